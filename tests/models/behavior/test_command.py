import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from orca_export.export import export_model
from orca_models.behavior.config import PAPER_RECIPE
from orca_models.behavior.dataset import Example, TrainingData
from orca_models.behavior.experiment import Experiment
from orca_models.cli import app
from orca_models.labels.label_sets import parse_label_set
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.analysis.behavior import (
    classify_behavior,
    compute_behavior_features,
    pad_centered,
)
from orca_monitor.errors import UsageError
from orca_monitor.inference.model import Model, load_model
from tests.models.behavior.fakes import (
    RATE_HZ,
    add_background_noise,
    detect_segments,
    run_behavior_command,
    simulate_mono_bout,
)
from tests.support.command import ISOLATED_STATION_OPTIONS, run_monitor

TOLERANCE = 1e-4


def compute_expected_scores(checkpoint, audio, rate_hz, pad_frames=0):
    features = compute_behavior_features(checkpoint.card.front_end, audio, rate_hz)
    features = pad_centered(features, pad_frames)
    with torch.no_grad():
        scores = checkpoint.network(torch.from_numpy(features[None]))[0].softmax(dim=1)[0]
    return pytest.approx(
        dict(zip(checkpoint.card.classes, scores.tolist(), strict=True)), abs=TOLERANCE
    )


@pytest.fixture(scope="module")
def training_run(tmp_path_factory, detector):
    """Train from a field log and recordings, one of which is corrupt."""
    directory, rows = tmp_path_factory.mktemp("training_run"), ["file,start,end,behaviors"]
    for behavior in "traveling", "foraging":
        bouts = [
            np.pad(simulate_mono_bout(behavior, 1, seed), 3 * RATE_HZ // 2) for seed in range(30)
        ]
        soundfile.write(
            directory / f"{behavior}.wav", add_background_noise(np.concatenate(bouts)), RATE_HZ
        )
        rows.append(f"{behavior}.wav,0,10:00,{behavior}")
    (directory / "corrupt.wav").write_bytes(b"RIFF")
    (directory / "log.csv").write_text("\n".join([*rows, "corrupt.wav,0,60,milling"]))
    small_options = "--width", 8, "--bands", 40, "--epochs", 45, "--repeats", 1, "--folds", 0
    result = run_behavior_command(
        "--observations",
        "log.csv",
        "--audio",
        ".",
        "--detector",
        detector,
        *small_options,
        cwd=directory,
    )
    return result, directory / "runs" / "behavior"


@pytest.mark.slow
def test_command_writes_model_and_report_and_lists_skipped_files(training_run):
    result, directory = training_run
    assert "skipped: corrupt.wav" in result.stderr
    assert result.returncode == 1
    assert (directory / "report.txt").read_text() in result.stdout
    card = load_model(directory / "behavior.onnx", "behavior").card
    assert card.results == json.loads((directory / "results.json").read_text())
    assert card.results["candidate_accuracy"]["mean"] > 0.7
    assert card.behavior.unidentifiable == ("socializing", "milling")


@pytest.mark.parametrize("length_s", [0.001, 0.5, 0.51, 2, 17.3, 90])
@pytest.mark.slow
def test_exported_model_matches_pytorch_at_any_length(training_run, length_s):
    audio = add_background_noise(np.resize(simulate_mono_bout(), round(length_s * RATE_HZ)))
    behavior = classify_behavior(load_model(training_run[1] / "behavior.onnx"), audio, RATE_HZ)
    checkpoint = load_checkpoint(training_run[1] / "behavior.pt")
    assert behavior.probabilities == compute_expected_scores(checkpoint, audio, RATE_HZ)


@pytest.mark.slow
def test_station_matches_pytorch_from_half_a_second_to_90_s(training_run, detector, tmp_path):
    bouts = (
        simulate_mono_bout()[: round(0.54 * RATE_HZ)],
        simulate_mono_bout(),
        np.resize(simulate_mono_bout("socializing"), 93 * RATE_HZ),
    )
    audio = add_background_noise(np.concatenate([np.pad(bout, 3 * RATE_HZ) for bout in bouts]))
    soundfile.write(path := tmp_path / "whales.wav", audio, RATE_HZ)
    (tmp_path / "s.toml").write_text('[[sources]]\nname = "a"\nfile = "whales.wav"\nspeed = 50\n')
    model = "--model", detector, "--behavior-model", training_run[1] / "behavior.onnx"
    result = run_monitor(
        "run", "--config", "s.toml", *model, *ISOLATED_STATION_OPTIONS, cwd=tmp_path
    )
    events = [json.loads(line) for line in result.stdout.splitlines()]
    behaviors = [event["behavior"] for event in events if event["event"] == "segment"]
    segments = detect_segments(path, detector)
    lengths_s = [segment.end_s - segment.start_s for segment in segments]
    assert min(lengths_s) < 0.6 and max(lengths_s) == pytest.approx(90)
    checkpoint = load_checkpoint(training_run[1] / "behavior.pt")
    assert [behavior["probabilities"] for behavior in behaviors] == [
        compute_expected_scores(checkpoint, segment.audio, segment.audio_rate_hz)
        for segment in segments
    ], result.stderr


@pytest.mark.slow
def test_station_pads_input_of_paper_recipe_model():
    recipe = replace(PAPER_RECIPE.with_width(4), epochs=2, repeats=1, folds=0)
    data = TrainingData("two calls", simulated=True)
    for behavior in "traveling", "foraging":
        audio = add_background_noise(simulate_mono_bout(behavior, 0.1))
        features = compute_behavior_features(recipe.front_end, audio, RATE_HZ)
        data.segments.extend(Example(features, parse_label_set(behavior), "") for _ in range(10))
    experiment = Experiment(recipe, data, 0)
    [network] = experiment.run_trainings(log=print)
    checkpoint = experiment.create_checkpoint(network)
    audio = add_background_noise(simulate_mono_bout()[: RATE_HZ // 2])
    behavior = classify_behavior(Model(export_model(checkpoint, int8=False)[0]), audio, RATE_HZ)
    max_frames = max(len(example.spectrogram) for example in data.segments)
    assert behavior.probabilities == compute_expected_scores(checkpoint, audio, RATE_HZ, max_frames)
    assert behavior.probabilities != compute_expected_scores(checkpoint, audio, RATE_HZ)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "expected one of --wellard"),
        ("--simulate --wellard x", "expected one of --wellard"),
        ("--simulate --audacity x", "no effect without --wellard or --observations"),
        ("--observations x --log-zone Mars/Olympus", "unknown time zone"),
        ("--simulate --output .", "not empty"),
        ("--simulate --output model.onnx", "expected a directory"),
    ],
)
def test_invalid_options_are_rejected_before_training(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "behavior.pt").write_text("an earlier model")
    error = CliRunner().invoke(app, ["behavior", *arguments.split()]).exception
    assert isinstance(error, UsageError)
    assert message in str(error)
