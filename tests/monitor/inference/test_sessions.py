import os

import numpy as np
import onnxruntime
import pytest
import soundfile

from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import UsageError
from orca_monitor.inference import model, sessions
from orca_monitor.inference.model import (
    BUNDLED_DETECTOR,
    SIMULATED_BEHAVIOR_MODEL,
    load_model,
    softmax,
)
from orca_monitor.inference.sessions import create_session_options, open_session
from orca_monitor.types import CPU_PROVIDER, CUDA_PROVIDER
from tests.support.command import run_monitor, run_scan

HAS_CUDA = load_model(BUNDLED_DETECTOR, device="auto").provider == CUDA_PROVIDER
with_cuda = pytest.mark.skipif(not HAS_CUDA, reason='needs an NVIDIA GPU and "make gpu"')
without_cuda = pytest.mark.skipif(HAS_CUDA, reason="needs a host without CUDA")


def load_features(recording, detector):
    samples, rate_hz = soundfile.read(recording, frames=480_000, dtype="float32")
    front_end = detector.card.front_end
    resampled = resample_audio(samples, rate_hz, front_end.rate_hz)
    return compute_clip_features(front_end, resampled)[None]


def assert_close(actual, expected):
    assert np.abs(actual - expected).mean() < 0.005
    assert np.abs(actual - expected).max() < 0.1


def test_dequantized_graph_has_float_convolutions_and_matching_scores(recording, tmp_path):
    detector, options = load_model(BUNDLED_DETECTOR), create_session_options(dequantize=True)
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    session = onnxruntime.InferenceSession(BUNDLED_DETECTOR, options, providers=[CPU_PROVIDER])
    assert b"QLinearConv" not in (tmp_path / "optimized.onnx").read_bytes()
    features = load_features(recording, detector)
    (logits,) = session.run(["logits"], {"features": features})
    assert_close(softmax(logits), detector.compute_probabilities(features))


def test_cuda_padding_preserves_scores_and_reuses_sessions(recording, monkeypatch):
    opened = []
    monkeypatch.setattr(
        sessions, "open_cuda_session", lambda data: opened.append(data) or open_session(data)
    )
    detector = load_model(BUNDLED_DETECTOR)
    grid, features = detector.card.grid, load_features(recording, detector)
    padded = load_model(BUNDLED_DETECTOR, device="cuda")
    for score_count in (1, 4, 9, 15, 16, 31):
        batch = features[:, : len(grid.get_input_frames(0, score_count)) + score_count % 2]
        np.testing.assert_array_equal(padded.compute_logits(batch), detector.compute_logits(batch))
    assert len(opened) == 2


def test_failed_gpu_inference_falls_back_only_with_auto(monkeypatch):
    wrong_graph = SIMULATED_BEHAVIOR_MODEL.read_bytes()
    monkeypatch.setattr(sessions, "open_cuda_session", lambda _: open_session(wrong_graph))
    monkeypatch.setattr(model, "is_cuda_installed", lambda: True)
    assert load_model(BUNDLED_DETECTOR, device="auto").provider == CPU_PROVIDER
    with pytest.raises(UsageError, match='device "cuda": the GPU cannot run the model'):
        load_model(BUNDLED_DETECTOR, device="cuda")


@pytest.mark.slow
@without_cuda
def test_unavailable_cuda_is_an_error(recording, make_station):
    station = make_station({"file": recording}, detect={"device": "cuda"})
    for command in (("scan", recording, "--device", "cuda"), ("run", *station.config)):
        result = run_monitor(*command)
        assert (result.returncode, '"event": "segment"' in result.stdout) == (2, False)
        assert result.stderr.startswith('error: device "cuda": ')
        assert "make gpu" in result.stderr


def test_doctor_reports_conflicting_onnxruntime_packages(recording, make_station, tmp_path):
    dist_info = tmp_path / "site/onnxruntime_other-1.0.dist-info"
    dist_info.mkdir(parents=True)
    (dist_info / "METADATA").write_text("Name: onnxruntime-other\nVersion: 1.0\n")
    (dist_info / "top_level.txt").write_text("onnxruntime\n")
    paths = os.pathsep.join([str(dist_info.parent), os.environ.get("PYTHONPATH", "")])
    station = make_station({"file": recording})
    result = run_monitor("doctor", *station.config, env=os.environ | {"PYTHONPATH": paths})
    assert (result.returncode, "overwrite each other" in result.stdout) == (1, True)


@with_cuda
def test_cuda_probabilities_match_cpu(recording):
    on_cpu, on_gpu = (load_model(BUNDLED_DETECTOR, device=device) for device in ("cpu", "cuda"))
    assert (on_cpu.provider, on_gpu.provider) == (CPU_PROVIDER, CUDA_PROVIDER)
    features = load_features(recording, on_cpu)
    assert_close(on_gpu.compute_probabilities(features), on_cpu.compute_probabilities(features))


@with_cuda
def test_cuda_scan_matches_cpu(recording):
    expected, actual = (run_scan(recording, "--device", device) for device in ("cpu", "cuda"))
    assert len(actual) == len(expected) > 0
    for segment, reference in zip(actual, expected, strict=True):
        for edge in ("start_s", "end_s"):
            assert segment[edge] == pytest.approx(reference[edge], abs=0.17)
