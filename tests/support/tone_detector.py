"""A detector that responds only to a 1 kHz tone, so that a test controls the segment times.

It is a valid ONNX model file, with negligible inference cost. With species, a higher tone stands
for each of the other species.
"""

import numpy as np
import soundfile
from onnx import TensorProto, helper, numpy_helper

from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model_card import (
    METADATA_KEY,
    SPECIES,
    ModelCard,
    ScoreGrid,
    SpeciesClassifier,
)

RATE_HZ = 4_000
TONES_HZ = dict(zip(SPECIES, range(1_000, 1_800, 200), strict=True))
_CLASSIFIER = SpeciesClassifier(weights=np.tile(np.eye(4), 2).tolist(), biases=[0] * 4)


def write_tone_detector(path, with_species=False):
    labels = SPECIES if with_species else ("orca",)
    bands = len(labels)
    front_end = FrontEnd(
        **{"rate_hz": RATE_HZ, "fft_size": 400, "hop": 400, "bands": bands, "spacing": "nearest"},
        **{"low_hz": 1_000, "high_hz": 1_000 + 200 * bands},
        **{"reference": "full_scale", "min_db": -30, "max_db": 10},
    )
    card = ModelCard(
        task="detector",
        classes=("noise", *labels),
        front_end=front_end,
        species=_CLASSIFIER if with_species else None,
        grid=ScoreGrid(context_frames=1, hop_frames=1, threshold=0.5),
        **dict.fromkeys(("recipe", "training_data", "licence"), "none"),
    )
    weights = {"slope": 10 * np.eye(bands, bands + 1, 1), "offset": [0] + [-5] * bands}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["features", "slope"], ["embedding"]),
            helper.make_node("Add", ["embedding", "offset"], ["logits"]),
        ],
        "tone_detector",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", "frames", bands])],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in ("logits", "embedding")
        ],
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_KEY: card.model_dump_json()})
    path.write_bytes(model.SerializeToString())
    return path


def make_tone_audio(length_s, intervals, rate_hz=RATE_HZ):
    """Return white noise with a tone in each interval: (start_s, end_s[, species[, gain]])."""
    noise = np.random.default_rng(0).standard_normal(61 * rate_hz, np.float32) * 0.003
    samples = np.resize(noise, round(length_s * rate_hz))
    for interval in intervals:
        _add_tone(samples, rate_hz, *interval)
    return samples


def _add_tone(samples, rate_hz, start_s, end_s, species="orca", gain=1):
    indices = np.arange(round(start_s * rate_hz), round(end_s * rate_hz))
    samples[indices] += 0.2 * gain * np.sin(2 * np.pi * TONES_HZ[species] * indices / rate_hz)


def write_tone_audio(path, length_s, intervals):
    soundfile.write(path, make_tone_audio(length_s, intervals), RATE_HZ, "PCM_16")
    return path


def make_call_intervals(start_s, end_s, period_s=5, length_s=2):
    return [(time_s, time_s + length_s) for time_s in range(start_s, end_s, period_s)]
