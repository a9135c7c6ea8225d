import re
import shutil

import numpy as np
import pytest
import soundfile
import torch
from typer.testing import CliRunner

from orca_export.export import export_model
from orca_models.call_types import dataset, paper, training
from orca_models.call_types.dataset import compute_sampling_weights
from orca_models.call_types.extraction import extract_examples
from orca_models.cli import app
from orca_models.labels.reader import read_labels
from orca_models.networks.resnet import ResNetShape
from orca_models.training.bergler import compute_band_power, compute_cropped_features
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.analysis.call_types import classify_calls, compute_call_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import UsageError
from orca_monitor.inference.model import BUNDLED_DETECTOR, Model
from orca_monitor.simulator.orcas import CallStyle, synthesize_pulsed_call

RATE_HZ = 24_000
STYLE_DEFAULTS = {
    "length_s": (0.9, 1.1),
    "syllables": (1, 1),
    "bend": (0.01, 0.02),
    "vibrato_probability": 0,
}
STYLES = {
    "high": CallStyle(pitch_hz=(2_400, 2_600), slope=(0.5, 0.6), **STYLE_DEFAULTS),
    "low": CallStyle(pitch_hz=(400, 450), slope=(-0.1, 0), **STYLE_DEFAULTS),
}


def simulate_clip(name, seed):
    rng = np.random.default_rng(seed)
    call = np.pad(synthesize_pulsed_call(rng, RATE_HZ, STYLES[name]), RATE_HZ // 2)
    return 0.05 * call + 0.01 * rng.standard_normal(len(call), np.float32)


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    directory = tmp_path_factory.mktemp("catalog")
    for name in STYLES:
        (directory / name).mkdir()
        for seed in range(5):
            soundfile.write(
                directory / name / f"{name}{seed}.wav", simulate_clip(name, seed), RATE_HZ
            )
    return directory


@pytest.fixture(autouse=True)
def small_model(monkeypatch):
    monkeypatch.setattr(dataset, "SIMULATED_CALL_COUNT", 4)
    monkeypatch.setattr(dataset, "SIMULATED_NOISE_COUNT", 2)
    monkeypatch.setattr(dataset, "MAX_VIEWS_PER_CALL", 2)
    monkeypatch.setattr(training, "BATCH_SIZE", 12)
    monkeypatch.setattr(training, "SHAPE", ResNetShape(blocks=(1, 1, 0, 0), width=16))
    monkeypatch.setattr(paper, "SHAPE", paper.SHAPE.model_copy(update={"width": 4}))


def run_training(data, output, *options, exit_code=0):
    arguments = ["call-types", str(data), "--output", str(output), "--start", "random", *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code
    return load_checkpoint(output), result


@pytest.mark.slow
def test_exported_model_classifies_new_calls(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "PEAK_LEARNING_RATE", 1e-2)
    checkpoint, result = run_training(catalog, tmp_path / "a.pt", "--steps", "100")
    assert "accuracy 100.0% (2 of 2 calls)" in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]
    card = checkpoint.card
    assert card.classes == ("high", "low", "unknown")
    model = Model(export_model(checkpoint, int8=True)[0])
    predictions = [
        classify_calls(model, simulate_clip(name, 99), RATE_HZ, [(0.4, 1.6)])[0].label
        for name in STYLES
    ]
    assert predictions == list(STYLES)


@pytest.mark.slow
def test_base_model_keeps_its_backbone_and_license(catalog, tmp_path):
    base, _ = run_training(catalog, tmp_path / "a.pt", "--steps", "20", "--licence", "CC BY-NC")
    options = "--steps", "100", "--start", str(tmp_path / "a.pt")
    checkpoint, result = run_training(catalog, tmp_path / "b.pt", *options)
    assert "accuracy 100.0% (2 of 2 calls)" in result.stdout
    assert checkpoint.card.licence == "not stated; derived from weights under: CC BY-NC"
    torch.testing.assert_close(
        checkpoint.network.trunk.state_dict(), base.network.trunk.state_dict(), rtol=0, atol=0
    )


@pytest.mark.slow
def test_bundled_model_can_be_the_base(catalog, tmp_path):
    checkpoint, _ = run_training(catalog, tmp_path / "a.pt", "--steps", "1", "--start", "shipped")
    assert checkpoint.card.classes == ("high", "low", "unknown")
    assert "derived from weights under: CC BY-NC-SA" in checkpoint.card.licence


def test_base_model_of_another_task_is_rejected(catalog, tmp_path):
    with pytest.raises(UsageError, match="expected a call-type model"):
        run_training(catalog, tmp_path / "a.pt", "--start", str(BUNDLED_DETECTOR))


@pytest.mark.parametrize("recipe", ["station", "paper"])
@pytest.mark.slow
def test_training_is_deterministic_for_a_seed(catalog, tmp_path, recipe):
    first, second = (
        run_training(catalog, tmp_path / name, "--recipe", recipe, "--steps", "3")[0]
        for name in ("a.pt", "b.pt")
    )
    assert first.card.recipe == recipe
    assert all(
        map(torch.equal, first.network.parameters(), second.network.parameters(), strict=True)
    )


@pytest.mark.slow
def test_paper_recipe_repeats_small_dataset_within_epoch(catalog, tmp_path):
    _, result = run_training(catalog, tmp_path / "a.pt", "--recipe", "paper", "--steps", "6")
    assert result.stderr.count("validation accuracy") == 1


@pytest.mark.slow
def test_paper_recipe_keeps_last_of_tied_epochs(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(paper, "MIN_EPOCH_SIZE", 1)
    checkpoint, result = run_training(
        catalog, tmp_path / "a.pt", "--recipe", "paper", "--steps", "6"
    )
    first, second, third = re.findall(r"validation accuracy (\S+)", result.stderr)
    assert first == third >= second
    assert checkpoint.network.trunk.bn1.num_batches_tracked == 6


@pytest.mark.slow
def test_paper_model_runs_on_station_with_paper_features(catalog, tmp_path):
    checkpoint, _ = run_training(catalog, tmp_path / "a.pt", "--recipe", "paper", "--steps", "1")
    assert checkpoint.calibration[0].shape == (128, 256)
    model = Model(export_model(checkpoint, int8=False)[0])
    (prediction,) = classify_calls(model, simulate_clip("low", 9), RATE_HZ, [(0.4, 1.6)])
    assert 0.5 <= prediction.score <= 1


def test_station_features_match_paper_training_features(catalog, tmp_path):
    card = run_training(catalog, tmp_path / "a.pt", "--recipe", "paper", "--steps", "1")[0].card
    samples = resample_audio(simulate_clip("high", 0), RATE_HZ, card.front_end.rate_hz)
    station_features = compute_call_features(card, samples, card.front_end.rate_hz, (0.5, 2))
    # Training's frames are not centered, as the station's are.
    training_features = compute_cropped_features(compute_band_power(samples[50 * 441 - 1_827 :]), 0)
    np.testing.assert_allclose(station_features, training_features, atol=0.01)


@pytest.mark.slow
def test_invalid_files_are_reported_and_skipped(catalog, tmp_path):
    directory = shutil.copytree(catalog, tmp_path / "copy")
    soundfile.write(directory / "low" / "silent.wav", np.zeros(RATE_HZ), RATE_HZ)
    (directory / "low" / "broken.wav").write_bytes(b"no sound")
    _, result = run_training(directory, tmp_path / "a.pt", "--steps", "1", exit_code=1)
    assert "silent.wav" in result.stderr
    assert "broken.wav" in result.stderr


def test_existing_checkpoint_is_not_overwritten(catalog, tmp_path):
    (tmp_path / "a.pt").write_text("mine")
    with pytest.raises(UsageError, match="already exists"):
        run_training(catalog, tmp_path / "a.pt")


def test_station_clip_directory_is_rejected(catalog, tmp_path):
    (tmp_path / "station.sqlite").touch()
    shutil.copytree(catalog, tmp_path / "clips")
    with pytest.raises(UsageError, match="grouped by day"):
        run_training(tmp_path / "clips", tmp_path / "a.pt", "--steps", "1")


def test_clip_annotated_whole_is_cropped_to_its_call(tmp_path):
    pre_roll = 0.01 * np.random.default_rng(0).standard_normal(2 * RATE_HZ + 7)
    soundfile.write(tmp_path / "a.wav", np.append(pre_roll, simulate_clip("high", 0)), RATE_HZ)
    manifest = tmp_path / "calls.csv"
    end_s = soundfile.info(tmp_path / "a.wav").duration
    manifest.write_text(f"file,start_s,end_s,call_type\na.wav,0.000,{end_s:.3f},S01\n")
    (example,) = extract_examples(read_labels([manifest]), tmp_path, pytest.fail)
    assert example.span == pytest.approx((2.5, 3.5), abs=0.4)


def test_only_calls_of_long_recordings_are_cached(tmp_path):
    recordings = 0.1 * np.random.default_rng(0).standard_normal((2, 60 * RATE_HZ))
    for name, recording in zip("ab", recordings, strict=True):
        soundfile.write(tmp_path / f"{name}.wav", recording, RATE_HZ)
    manifest = tmp_path / "calls.csv"
    manifest.write_text("file,start_s,end_s,call_type\na,5,6,S01\nb,20,21,S01\na,40,41,S02\n")
    (directory := tmp_path / "decoded").mkdir()
    examples = extract_examples(read_labels([manifest]), directory, pytest.fail)
    assert sum(file.stat().st_size for file in directory.rglob("*")) == 3 * 3 * RATE_HZ * 2
    for example, (index, start_s) in zip(examples, [(0, 5), (0, 40), (1, 20)], strict=True):
        samples, span = example.read_with_context()
        assert span == (1, 2)
        expected = recordings[index, (start_s - 1) * RATE_HZ : (start_s + 2) * RATE_HZ]
        np.testing.assert_allclose(samples, expected, atol=1e-3)


@pytest.mark.slow
def test_held_out_calls_are_never_sampled(catalog, tmp_path):
    examples = extract_examples(read_labels([catalog], is_catalog=True), tmp_path, pytest.fail)
    cache = dataset.build_spectrogram_cache(examples, 0)
    sampling = compute_sampling_weights(cache, examples, list(STYLES), held_out={0, 7})
    is_sampled = sum(sampling.weights) > 0
    assert set(cache.example_indices[~is_sampled]) == {0, 7}
