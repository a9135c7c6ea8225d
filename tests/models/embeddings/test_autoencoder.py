from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from orca_models.data.audio_cache import Track
from orca_models.data.clips import Clip
from orca_models.embeddings import autoencoder
from orca_models.embeddings.autoencoder import (
    AutoencoderCheckpoint,
    AutoencoderConfig,
    Recipe,
    compute_autoencoder_input,
    load_autoencoder,
    split_segments,
)
from orca_models.labels.annotations import Label
from orca_models.networks.autoencoder import Autoencoder
from tests.support.catalog import STYLES, run_orca_train, write_calls


def test_network_shapes_match_the_paper():
    with torch.device("meta"):
        network, features = Autoencoder(64), torch.empty(2, 128, 256)
        assert network.encoder(features[:, None])[-1].shape == (2, 512, 8, 16)
        assert network.encode(features).shape == (2, 4, 8, 16)
        assert network(features).shape == features.shape
    assert (network.squeeze.kernel_size, network.last.stride) == ((1, 1), (1, 1))


def test_only_the_floor_recipe_is_gain_invariant(tmp_path):
    path = write_calls(tmp_path / "call.wav", ["rising"], [0, 0])
    samples, _ = soundfile.read(path, dtype="float32")
    for recipe, expected_offset in (Recipe.FLOOR, 0), (Recipe.PAPER, 0.2):
        loud, quiet = (compute_autoencoder_input(samples * gain, recipe) for gain in (10, 1))
        assert abs(np.mean(loud - quiet) - expected_offset) < 0.01


def test_validation_split_is_disjoint_by_recording():
    clip = Clip(Track(Path(), 9_000), 0, 9_000, Label.ORCA_RECORDING, "")
    segments = [replace(clip, source=f"{index % 7}") for index in range(30)]
    training, validation = split_segments(segments, 0)
    assert validation
    assert not {chunk.source for chunk in validation} & {chunk.source for chunk in training}


def test_job_hash_input_matches_release_0_3_0():
    chunk = Clip(Track(Path("cache/a.raw"), 9_000), 5, 9_000, Label.ORCA_RECORDING, "")
    config = AutoencoderConfig(Recipe.FLOOR, width=4, max_steps=9, seed=1)
    assert config.format_settings([chunk]) == "([('a.raw', 5)], <Recipe.FLOOR: 'floor'>, 4, 1)"


@pytest.mark.slow
def test_training_reduces_error_resumes_and_provides_features_to_discover(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(autoencoder, "BATCH_SIZE", 4)
    write_calls(Path("input.wav"), list(STYLES), 0, every_s=4)
    command = "autoencoder", "input.wav", "--width", 4, "--recipe", "floor", "--output"
    errors = []
    for name, steps in ("one.pt", 1), ("reference.pt", 6):
        assert run_orca_train(*command, name, "--steps", steps) == 0
        errors.append(float(capsys.readouterr().out.split()[4]))
    assert errors[1] < errors[0]
    save = AutoencoderCheckpoint.save

    def save_and_raise(checkpoint, path):
        save(checkpoint, path)
        raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr("orca_models.training.loop.SAVE_INTERVAL_S", 0)
        patch.setattr(AutoencoderCheckpoint, "save", save_and_raise)
        assert run_orca_train(*command, "resumed.pt") == 1
    assert run_orca_train(*command, "resumed.pt", "--steps", 6) == 0
    assert "Resuming resumed.pt at step 1" in capsys.readouterr().err
    reference, resumed = (load_autoencoder(Path(n)).network for n in ("reference.pt", "resumed.pt"))
    assert torch.equal(reference.squeeze.weight, resumed.squeeze.weight)
    assert run_orca_train(*command, "resumed.pt") == 2

    for index in range(6):
        write_calls(Path(f"calls/{index}.wav"), ["rising"], [0, index])
    assert run_orca_train("discover", "calls", "--features", "resumed.pt", "--clusters", 2) == 0
    assert Path("runs/discovery/report.html").read_text().count("Its reconstruction") == 2
