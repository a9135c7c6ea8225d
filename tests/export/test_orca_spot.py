import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

from orca_export.orca_spot.conversion import import_checkpoint
from orca_export.orca_spot.options import ImportOptions, Scaling
from orca_export.orca_spot.reader import read_legacy_format
from orca_monitor.analysis.events import Scores
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model import load_model, softmax
from orca_monitor.simulator.scene import simulate_scenes
from tests.export import reference_model

SMALL_DATA_OPTIONS = reference_model.DATA_OPTIONS | {"n_freq_bins": 32, "n_fft": 1_024}
DECIBEL = ImportOptions(Scaling.DECIBEL, 0.4)
OPTIONS = ("--scaling", "decibel", "--window-s", "0.4")


@pytest.fixture(scope="module")
def samples():
    return next(simulate_scenes(1, 44_100)).samples[2 * 44_100 : 6 * 44_100, 0]


@pytest.fixture(scope="module")
def spectrograms(samples):
    return reference_model.compute_features(samples, SMALL_DATA_OPTIONS, False)[:380].reshape(
        10, 38, -1
    )


@pytest.fixture(scope="module")
def model(spectrograms):
    return reference_model.create_random_model(spectrograms, SMALL_DATA_OPTIONS)


@pytest.fixture(scope="module", autouse=True)
def reuse_calibration_scene():
    """Each import would otherwise simulate two scenes."""
    scenes = [next(simulate_scenes(0, 48_000))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("orca_export.calibration.simulate_scenes", lambda *_: scenes)
        yield


def save_model(model, directory, **options):
    torch.save(model, directory / "model.pk", **options)
    return directory / "model.pk"


@pytest.mark.parametrize("scaling", list(Scaling))
@pytest.mark.slow
def test_pipeline_scores_match_the_reference(tmp_path, run_export, samples, scaling):
    frame_count, hop, score_indices = 37, 20, range(2, 18)
    # The samples under each window: 37 frames of 1024 samples, centered on a 20-hop score frame.
    starts = [(index * hop - 8) * 441 - (1_024 - 441) // 2 - 1 for index in score_indices]
    windows = [samples[start : start + (frame_count - 1) * 441 + 1_025] for start in starts]
    is_min_max = scaling is Scaling.MIN_MAX
    spectrograms = torch.stack(
        [reference_model.compute_features(w, SMALL_DATA_OPTIONS, is_min_max) for w in windows]
    )
    original = reference_model.create_random_model(spectrograms, SMALL_DATA_OPTIONS)
    expected = reference_model.compute_probabilities(original, spectrograms)[:, 1]

    options = "--scaling", scaling, "--window-s", 0.39, "--hop-s", 0.2
    output = tmp_path / "model.onnx"
    assert run_export(save_model(original, tmp_path), "--output", output, *options) == (0, "")
    pipeline = Pipeline(load_model(output, "detector"), 44_100, 1)
    events = pipeline.feed(0, samples[:, None]) + pipeline.finish()
    scores = np.concatenate([event.max_scores for event in events if isinstance(event, Scores)])

    assert np.ptp(expected) > 0.5
    assert scores[score_indices] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"sr": 48_000, "n_fft": 1_024, "hop_length": 172, "fmin": 750, "fmax": 18_000},
        {"sr": 22_050, "n_fft": 2_048, "hop_length": 220, "fmin": 0, "fmax": 11_025},
        {"n_freq_bins": 200, "preemphases": 0.9, "min_level_db": -80, "ref_level_db": 0},
    ],
)
def test_features_match_the_reference(tmp_path, model, samples, changes):
    data = reference_model.DATA_OPTIONS | changes
    checkpoint = import_checkpoint(save_model(model | {"dataOpts": data}, tmp_path), DECIBEL)
    front_end = checkpoint.card.front_end
    actual = compute_clip_features(front_end, samples)[16:116]
    expected = reference_model.compute_features(
        samples[16 * front_end.hop - front_end.left_context_samples :], data, False
    )
    assert np.abs(actual - expected[:100].numpy()).max() < 1e-3


@pytest.mark.parametrize(
    "layout",
    [
        {"max_pool": 0, "kernel": 5},
        {"max_pool": 2, "pooling": "max", "kernel": 4},
        {"resnet_size": 34},
        {"resnet_size": 50},
    ],
)
@pytest.mark.slow
def test_every_architecture_matches_the_reference(tmp_path, spectrograms, layout):
    original = reference_model.create_random_model(spectrograms[:4], SMALL_DATA_OPTIONS, **layout)
    network = import_checkpoint(save_model(original, tmp_path), DECIBEL).network
    with torch.inference_mode():
        actual = softmax(network(spectrograms[:4])[0][:, 0].numpy())
    assert actual == pytest.approx(
        reference_model.compute_probabilities(original, spectrograms[:4]), abs=1e-3
    )


def test_legacy_format_equals_zip_format(tmp_path, model):
    path = save_model(model, tmp_path, _use_new_zipfile_serialization=False)
    legacy_checkpoint = import_checkpoint(path, DECIBEL)
    zip_checkpoint = import_checkpoint(save_model(model, tmp_path), DECIBEL)
    assert legacy_checkpoint.card == zip_checkpoint.card
    torch.testing.assert_close(
        legacy_checkpoint.network.state_dict(), zip_checkpoint.network.state_dict(), rtol=0, atol=0
    )


def test_legacy_tensors_may_be_parameters_or_views_of_one_storage(tmp_path):
    base = torch.arange(24.0).reshape(4, 6)
    state = {
        "transposed": base.T,
        "slice": base[1:, ::2],
        "parameter": torch.nn.Parameter(base.half()),
    }
    with save_model({"state": state}, tmp_path, _use_new_zipfile_serialization=False).open(
        "rb"
    ) as file:
        torch.testing.assert_close(read_legacy_format(file), {"state": state})


@pytest.mark.parametrize("byte_count", [20, 3_000, -1])
def test_truncated_legacy_file_is_reported_as_corrupt(tmp_path, model, byte_count):
    path = save_model(model, tmp_path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(OrcaError, match="corrupt"):
        import_checkpoint(path, DECIBEL)


def test_two_second_window_has_the_reference_frame_count(tmp_path, model):
    path = save_model(model | {"dataOpts": reference_model.DATA_OPTIONS}, tmp_path)
    grid = import_checkpoint(path, ImportOptions(Scaling.DECIBEL, 2)).card.grid
    frame_count = len(
        reference_model.compute_features(
            np.ones(88_201, np.float32), reference_model.DATA_OPTIONS, False
        )
    )
    assert (grid.context_frames, grid.hop_frames, grid.threshold) == (frame_count, 100, 0.5)


class MkdirPayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickle_with_code_is_rejected(tmp_path, run_export, is_zip):
    contents = {"encoderOpts": MkdirPayload(tmp_path / "ran")}
    path = save_model(contents, tmp_path, _use_new_zipfile_serialization=is_zip)
    code, stderr = run_export(path, "--output", tmp_path / "model.onnx", *OPTIONS)
    assert (code, stderr.count("\n")) == (1, 1)
    assert "could execute code" in stderr
    assert list(tmp_path.iterdir()) == [path]
    torch.load(path, weights_only=False)
    assert (tmp_path / "ran").exists(), "the test payload must execute in an unrestricted loader"


def test_torchscript_archive_is_rejected(tmp_path):
    """PyTorch no longer writes TorchScript, so this builds a minimal archive."""
    with zipfile.ZipFile(tmp_path / "model.pk", "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02c__torch__\nModel\n)\x81.")
        archive.writestr("model/code/__torch__.py", "class Model(Module):\n  training : bool\n")
        archive.writestr("model/constants.pkl", pickle.dumps((), protocol=2))
        archive.writestr("model/version", "3\n")
    with pytest.raises(OrcaError, match="without --jit_save"):
        import_checkpoint(tmp_path / "model.pk", DECIBEL)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "--scaling"),
        (OPTIONS[:2], "--window-s"),
        (OPTIONS[2:], "--scaling"),
        ((*OPTIONS, "--int8"), "--calibration"),
        ((*OPTIONS[:3], "1280"), "expected seconds"),
    ],
)
def test_missing_import_option_is_reported(tmp_path, run_export, model, options, message):
    code, stderr = run_export(
        save_model(model, tmp_path), "--output", tmp_path / "m.onnx", *options
    )
    assert code == 2
    assert message in stderr


def test_multiclass_model_requires_orca_class(tmp_path, spectrograms):
    original = reference_model.create_random_model(spectrograms[:2], SMALL_DATA_OPTIONS, classes=3)
    path = save_model(original | {"classes": {"noise": 2, "killer": 1, "humpback": 0}}, tmp_path)
    with pytest.raises(UsageError, match="--orca-class with one of humpback, killer, noise"):
        import_checkpoint(path, DECIBEL)
    checkpoint = import_checkpoint(path, ImportOptions(Scaling.DECIBEL, 0.4, orca_class="killer"))
    assert checkpoint.card.classes == ("humpback", "orca", "noise")


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("dataOpts", {"freq_compression": "mel"}, 'unsupported freq_compression "mel"'),
        ("dataOpts", {"fmax": 30_000}, "at most half"),
        ("encoderOpts", {"resnet_size": 34}, "do not match the ResNet-34"),
        ("encoderOpts", {"max_pool": 3}, "encoderOpts.max_pool"),
    ],
)
def test_unsupported_model_is_rejected(tmp_path, model, section, changes, message):
    with pytest.raises(OrcaError, match=message):
        import_checkpoint(
            save_model(model | {section: model[section] | changes}, tmp_path), DECIBEL
        )


def test_truncated_file_is_reported_as_corrupt(tmp_path, model):
    path = save_model(model, tmp_path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(OrcaError, match=r"model\.pk: corrupt"):
        import_checkpoint(path, DECIBEL)


@pytest.mark.parametrize("text", ["<!DOCTYPE html>", "version https://git-lfs.github.com/spec/v1"])
def test_text_file_is_reported_as_corrupt(tmp_path, text):
    (tmp_path / "model.pk").write_text(text)
    with pytest.raises(OrcaError, match="corrupt, or not a checkpoint"):
        import_checkpoint(tmp_path / "model.pk", DECIBEL)


def test_binary_model_defaults_to_the_class_named_orca(tmp_path, model):
    path = save_model(model | {"classes": {"orca": 0, "ship": 1}}, tmp_path)
    assert import_checkpoint(path, DECIBEL).card.classes == ("orca", "ship")
