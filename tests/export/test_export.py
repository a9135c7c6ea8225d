import json
from copy import deepcopy
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch
from typer.testing import CliRunner

import orca_monitor
from orca_export import export, quantization
from orca_export.calibration import (
    MAX_CHUNK_COUNT,
    sample_calibration_features,
    simulate_calibration_features,
)
from orca_export.cli import app
from orca_models.embeddings.autoencoder import AutoencoderCheckpoint, Recipe
from orca_models.networks.autoencoder import Autoencoder
from orca_models.networks.network import Network, NetworkSpec, SlidingWindow
from orca_models.networks.pretrained import load_network_from_onnx
from orca_models.networks.resnet import STREAMING_CONTEXT_FRAMES, STREAMING_HOP_FRAMES, ResNetShape
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model import Model, load_model, softmax
from orca_monitor.inference.model_card import ModelCard, ScoreGrid
from orca_monitor.simulator.scene import simulate_scenes

FRONT_END = FrontEnd(
    rate_hz=16_000,
    fft_size=512,
    hop=160,
    low_hz=500,
    high_hz=7_000,
    bands=32,
    spacing="mel",
    reference="floor",
    min_db=-12,
    max_db=48,
)
CARD = ModelCard(
    task="detector",
    classes=("noise", "orca"),
    front_end=FRONT_END,
    grid=ScoreGrid(
        context_frames=STREAMING_CONTEXT_FRAMES, hop_frames=STREAMING_HOP_FRAMES, threshold=0.5
    ),
    recipe="test",
    training_data="none",
    licence="MIT",
    results={"validation": {"auroc": 0.5}},
)
ARCHITECTURES = ("streaming", "windowed", "classifier")


@cache
def get_calibration():
    return simulate_calibration_features(CARD)


@cache
def make_checkpoint(architecture):
    """Return an untrained checkpoint, with realistic batch statistics so that outputs vary."""
    torch.manual_seed(0)
    windows = SlidingWindow(frames=STREAMING_CONTEXT_FRAMES, hop_frames=STREAMING_HOP_FRAMES)
    shape = ResNetShape(width=8, streaming=architecture == "streaming")
    network = Network(
        NetworkSpec(trunk=shape, classes=2, windows=windows if architecture == "windowed" else None)
    )
    calibration = get_calibration()
    for name, module in network.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            if name.endswith("bn2"):  # At scale 1, random branches amplify rounding errors.
                torch.nn.init.constant_(module.weight, 0.2)
    with torch.no_grad():
        network(torch.from_numpy(np.stack(calibration)))
    card = CARD
    if architecture == "classifier":
        card = CARD.model_copy(update={"task": "behavior", "grid": None})
    return Checkpoint(network.eval(), card, calibration)


@cache
def get_float_graph(architecture):
    checkpoint = make_checkpoint(architecture)
    # Traced from a single window, so that the tests also check that the time axis stays dynamic.
    example = checkpoint.calibration[0][:STREAMING_CONTEXT_FRAMES]
    return export.export_float_graph(export.fold_batch_norm(checkpoint.network), example)


def reuse_float_graph(architecture):
    """Skip tracing, which takes most of an export's time."""
    return mock.patch.object(
        export, "export_float_graph", return_value=deepcopy(get_float_graph(architecture))
    )


@cache
def get_exported_model(architecture, int8):
    with reuse_float_graph(architecture):
        return export.export_model(make_checkpoint(architecture), int8).model_bytes


def compute_probabilities(network, features):
    with torch.inference_mode():
        return softmax(network(torch.from_numpy(features))[0].numpy())


@pytest.fixture
def checkpoint_path(tmp_path):
    make_checkpoint("streaming").save(tmp_path / "model.pt")
    return tmp_path / "model.pt"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.08)])
@pytest.mark.parametrize(("batch_size", "frame_count"), [(1, 131), (2, 203)])
@pytest.mark.slow
def test_export_matches_pytorch_for_any_batch_size_and_length(
    architecture, int8, tolerance, batch_size, frame_count
):
    features = np.stack(make_checkpoint(architecture).calibration)[
        :batch_size, 150 : 150 + frame_count
    ]
    expected = compute_probabilities(make_checkpoint(architecture).network, features)
    model = Model(get_exported_model(architecture, int8))
    assert model.card.int8 == int8
    assert model.compute_probabilities(features).shape == expected.shape
    assert model.compute_probabilities(features) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("architecture", ["streaming", "windowed"])
@pytest.mark.slow
def test_detector_outputs_one_score_per_hop(architecture):
    features = np.zeros((3, len(CARD.grid.get_input_frames(0, 7)), FRONT_END.bands), np.float32)
    assert Model(get_exported_model(architecture, False)).compute_logits(features).shape == (
        3,
        7,
        2,
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.slow
def test_every_convolution_runs_in_int8(tmp_path, architecture):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(
        get_exported_model(architecture, True), options, ["CPUExecutionProvider"]
    )
    operators = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    conv_count = sum(
        isinstance(m, torch.nn.Conv2d) for m in make_checkpoint(architecture).network.modules()
    )
    assert operators.count("QLinearConv") == conv_count
    assert not {"Conv", "FusedConv"} & set(operators)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.08)])
@pytest.mark.slow
def test_exported_model_loads_as_a_trainable_network(tmp_path, architecture, int8, tolerance):
    (tmp_path / "model.onnx").write_bytes(get_exported_model(architecture, int8))
    features = np.stack(make_checkpoint(architecture).calibration)[:, :200]
    network = load_network_from_onnx(tmp_path / "model.onnx", torch.from_numpy(features))
    expected = compute_probabilities(make_checkpoint(architecture).network, features)
    assert compute_probabilities(network, features) == pytest.approx(expected, abs=tolerance)
    assert compute_probabilities(network.train(), features) == pytest.approx(
        expected, abs=tolerance + 0.02
    )


@pytest.mark.slow
def test_sensitive_stage_stays_float(tmp_path, checkpoint_path, monkeypatch):
    def round_with_error(network, calibration):
        weights = quantization.round_weights(network, calibration)
        return {name: w * (-3 if ".layer3." in name else 1) for name, w in weights.items()}

    monkeypatch.setattr(export, "round_weights", round_with_error)
    output = tmp_path / "model.onnx"
    with reuse_float_graph("streaming"):
        result = CliRunner().invoke(app, [str(checkpoint_path), "--int8", "--output", str(output)])
    assert result.stdout.endswith("int8 tolerance: layer3\n")
    names = {tensor.name for tensor in onnx.load(output).graph.initializer}
    assert {"trunk.layer3.0.conv1.weight", "trunk.layer4.0.conv1.weight_quantized"} <= names
    features = np.stack(get_calibration())
    network = load_network_from_onnx(output, torch.from_numpy(features))
    expected = compute_probabilities(make_checkpoint("streaming").network, features)
    assert compute_probabilities(network, features) == pytest.approx(expected, abs=0.08)


@pytest.mark.slow
def test_failed_parity_check_keeps_the_existing_output(tmp_path, run_export, checkpoint_path):
    checkpoint = make_checkpoint("streaming")
    replace(checkpoint, network=Network(checkpoint.network.spec)).save(checkpoint_path)
    output = tmp_path / "model.onnx"
    output.write_text("the model in use")
    with reuse_float_graph("streaming"):
        code, stderr = run_export(checkpoint_path, "--output", output)
    assert code == 1
    assert "no model written" in stderr
    assert output.read_text() == "the model in use"
    assert sorted(tmp_path.iterdir()) == [output, checkpoint_path]


@pytest.mark.slow
def test_diverged_network_is_not_written(tmp_path, run_export):
    network = Network(make_checkpoint("streaming").network.spec)
    torch.nn.init.constant_(network.head.bias, float("nan"))
    replace(make_checkpoint("streaming"), network=network).save(tmp_path / "model.pt")
    with reuse_float_graph("streaming"):
        code, _ = run_export(tmp_path / "model.pt", "--int8", "--output", tmp_path / "model.onnx")
    assert code == 1
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.slow
def test_overrides_are_stored_in_the_model(tmp_path, run_export, checkpoint_path):
    (tmp_path / "harbor.json").write_text(json.dumps({"auroc": 0.9}))
    for name, scene in zip(("a.wav", "b.flac"), simulate_scenes(3, 24_000), strict=False):
        soundfile.write(tmp_path / name, scene.samples, 24_000)
    output = tmp_path / "model.onnx"
    assert run_export(
        *(checkpoint_path, "--int8", "--threshold", 0.7, "--results", tmp_path / "harbor.json"),
        *("--calibration", tmp_path / "a.wav", tmp_path / "b.flac", "--output", output),
    ) == (0, "")
    card = load_model(output).card
    assert card.grid.threshold == 0.7
    assert card.results == {"validation": {"auroc": 0.5}, "harbor": {"auroc": 0.9}}

    def get_scales(graph):
        return [tensor for tensor in graph.graph.initializer if tensor.name.endswith("_scale")]

    assert get_scales(onnx.load(output)) != get_scales(
        onnx.load_from_string(get_exported_model("streaming", True))
    )


def test_calibration_samples_the_entire_recording(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, 800 * 2_000)
    noise[len(noise) // 2 :] *= 10
    soundfile.write(tmp_path / "long.wav", noise, 2_000)
    absolute = FRONT_END.model_copy(update={"reference": "full_scale", "min_db": -80})
    chunks = sample_calibration_features(
        [tmp_path], CARD.model_copy(update={"front_end": absolute})
    )
    levels = np.array([chunk[:, 0].mean() for chunk in chunks])
    assert len(chunks) == MAX_CHUNK_COUNT
    assert 0.3 < np.mean(levels > (levels.min() + levels.max()) / 2) < 0.7


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (("--threshold", "1.5"), 2, "above 0 and below 1"),
        (("--results", "notes.json"), 1, "notes.json: invalid JSON"),
        (("--calibration", "silence.wav"), 1, "only silence"),
        (("--calibration", "absent.wav"), 1, "absent.wav: no such file"),
        (("second.pt",), 2, "expected one checkpoint"),
    ],
)
def test_invalid_option_prints_one_error_line(
    tmp_path, monkeypatch, run_export, checkpoint_path, options, code, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.json").write_text("AUROC was 0.9")
    soundfile.write("silence.wav", np.zeros(16_000), 16_000)
    exit_code, stderr = run_export(checkpoint_path, "--output", "model.onnx", *options)
    assert (exit_code, stderr.count("\n")) == (code, 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (
            lambda path: AutoencoderCheckpoint(Autoencoder(4), Recipe("paper")).save(path),
            "holds an autoencoder",
        ),
        (lambda path: torch.save({"encoderOpts": {}}, path), "--scaling and --window-s"),
        (lambda path: path.mkdir(), "Is a directory"),
        (lambda path: path.write_bytes(b"PK"), "invalid or truncated checkpoint"),
    ],
)
def test_wrong_file_type_is_identified(tmp_path, run_export, write_file, message):
    write_file(tmp_path / "model.pt")
    code, stderr = run_export(tmp_path / "model.pt", "--output", tmp_path / "model.onnx")
    assert (code, stderr.count("\n")) == (1, 1)
    assert message in stderr


@pytest.mark.slow
@pytest.mark.parametrize("int8", [False, True])
def test_exported_model_contains_no_source_paths(int8):
    assert b"network.py" not in get_exported_model("streaming", int8)


def test_version_option_needs_no_checkpoint():
    result = CliRunner().invoke(app, ["--version"], prog_name="orca-export")
    assert (result.exit_code, result.stdout) == (0, f"orca-export {orca_monitor.__version__}\n")
