"""Model files and training checkpoints from each release open without loss."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from orca_export.cli import app as export_app
from orca_models.cli import app as train_app
from orca_models.embeddings.autoencoder import load_autoencoder
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.errors import UsageError
from tests.compatibility.assertions import assert_contains
from tests.support.command import run_scan

pytestmark = pytest.mark.usefixtures("sample_directory")


def read_metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def read_raw_checkpoint(path):
    contents = torch.load(path, weights_only=True)
    return contents | {key: json.loads(contents[key]) for key in contents.keys() & {"card", "spec"}}


def write_training_clips(directory):
    """Write the clips that the unfinished detector checkpoints were trained on."""
    rng, time_s = np.random.default_rng(0), np.arange(96_000) / 24_000
    sweep = np.sin(2 * np.pi * (1_000 + 100 * time_s) * time_s) * (abs(time_s - 2) < 0.6)
    for label, amplitude in ("orca_call", 0.2), ("background", 0):
        (directory / label).mkdir(parents=True)
        for index in range(4):
            samples = amplitude * sweep + 0.01 * rng.standard_normal(len(time_s))
            soundfile.write(directory / label / f"{label}{index}.wav", samples, 24_000)


def test_models_reproduce_the_original_scan():
    expected = json.loads(Path("scan.jsonl").read_text())
    del expected["id"]  # It includes a hash of the absolute path.
    call_type_model = "call_types.onnx" if "calls" in expected else "none"
    options = "--behavior-model", "behavior.onnx", "--call-type-model", call_type_model

    assert_contains(run_scan(expected["file"], "--model", "tone.onnx", *options), [expected])


def test_checkpoints_round_trip(tmp_path):
    for path in sorted(tmp_path.glob("*.pt")):
        load = load_autoencoder if "autoencoder" in path.name else load_checkpoint
        load(path).save(tmp_path / "copy")
        assert_contains(read_raw_checkpoint("copy"), read_raw_checkpoint(path), path.name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "task"), [("0.1.0", "detector"), ("0.2.0", "call_types"), ("0.3.0", "behavior")]
)
def test_export_writes_the_original_metadata(task):
    arguments = [f"{task}.pt", "--output", "copy.onnx"]

    assert CliRunner().invoke(export_app, arguments, catch_exceptions=False).exit_code == 0

    assert_contains(read_metadata("copy.onnx"), read_metadata(f"{task}.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.3.0"])
def test_interrupted_paper_training_resumes(tmp_path):
    write_training_clips(tmp_path / "clips")
    output = "unfinished_paper.pt"
    step = read_raw_checkpoint(output)["progress"]["step"]
    command = f"detector clips --output {output} --recipe paper --steps 2 --width 4 --workers 0"

    result = CliRunner().invoke(
        train_app, f"{command} --validation-share 0.3", catch_exceptions=False
    )

    assert result.exit_code == 0
    assert f"at step {step}" in result.output
    assert not read_raw_checkpoint(output)["progress"]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["0.3.0"])
def test_interrupted_four_class_training_continues_with_start(tmp_path):
    write_training_clips(tmp_path / "clips")
    command = "detector clips --steps 1 --workers 0 --validation-share 0.3"
    with pytest.raises(UsageError, match=r"--start unfinished_streaming\.pt and another --output"):
        CliRunner().invoke(
            train_app, f"{command} --output unfinished_streaming.pt", catch_exceptions=False
        )

    result = CliRunner().invoke(
        train_app,
        f"{command} --start unfinished_streaming.pt --output new.pt",
        catch_exceptions=False,
    )

    assert result.exit_code == 0
    checkpoint = load_checkpoint(Path("new.pt"))
    assert (checkpoint.card.classes[-1], checkpoint.network.spec.trunk.width) == ("dolphin", 4)
