"""Embeddings of orca calls that every filter must preserve, even without confirmed segments."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.random import Generator

from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.filter_training.fitting import CallFrames
from orca_monitor.inference.model import BUNDLED_DETECTOR, Model
from orca_monitor.simulator.ambient_noise import synthesize_sea_noise
from orca_monitor.simulator.orcas import synthesize_pulsed_call, synthesize_whistle
from orca_monitor.simulator.synthesis import db_to_gain
from orca_monitor.storage.clips import NPZ_READ_ERRORS
from orca_monitor.types import Floats

BUNDLED_REFERENCE_CALLS_PATH = BUNDLED_DETECTOR.with_name("protected_calls.npz")
SIMULATED_CALL_COUNT, CALLS_PER_SCENE, RATE_HZ = 180, 12, 24_000
PRE_ROLL_S, CALL_GAP_S, GAIN_RANGE_DB = 5.0, 2.9, (-8.0, 12.0)
FINGERPRINT_TOLERANCE = 0.05
"""The relative difference between fingerprints that rounding on other processors can cause."""


def load_reference_calls(path: Path, detector: Model) -> CallFrames | None:
    """Return the calls in `path`, or None if it is unreadable or was made with another network."""
    with suppress(*NPZ_READ_ERRORS), path.open("rb") as file, np.load(file) as arrays:
        expected, actual = _compute_fingerprint(detector), arrays["probe"]
        tolerance = FINGERPRINT_TOLERANCE * np.linalg.norm(expected)
        if expected.shape == actual.shape and np.linalg.norm(expected - actual) <= tolerance:
            embeddings = arrays["levels"] * arrays["step"]
            return CallFrames(embeddings, arrays["call"], arrays["group"], arrays["real"])
    return None


def serialize_reference_calls(calls: CallFrames, detector: Model) -> bytes:
    """Return an .npz file with the embeddings quantized to int8."""
    scales = np.abs(calls.embeddings).max(axis=1, keepdims=True) / 127
    buffer = io.BytesIO()
    np.savez_compressed(
        buffer,
        levels=(calls.embeddings / scales).round().astype(np.int8),
        step=scales,
        call=calls.call_indices,
        group=calls.group_indices,
        real=calls.is_real,
        probe=_compute_fingerprint(detector),
    )
    return buffer.getvalue()


def simulate_reference_calls(detector: Model, threshold: float | None) -> CallFrames | None:
    """Return the embeddings of synthetic calls, or None if the detector finds none of them."""
    rng, calls = np.random.default_rng(0), []
    for _ in range(SIMULATED_CALL_COUNT // CALLS_PER_SCENE):
        background = synthesize_sea_noise(rng, RATE_HZ, 10 * RATE_HZ)
        sounds = [
            (synthesize_whistle if index % 6 == 0 else synthesize_pulsed_call)(rng, RATE_HZ)
            for index in range(CALLS_PER_SCENE)
        ]
        calls += [call for _, call in embed_sounds(background, sounds, rng, detector, threshold)]
    return CallFrames.from_calls(calls, is_real=False) if calls else None


def embed_sounds(
    background: Floats,
    sounds: Sequence[Floats],
    rng: Generator,
    detector: Model,
    threshold: float | None,
) -> Iterator[tuple[int, Floats]]:
    """Mix `sounds` into `background` at random gains; yield (sound index, detected embeddings)."""
    strides = [len(sound) + round(CALL_GAP_S * RATE_HZ) for sound in sounds]
    starts = np.cumsum([round(PRE_ROLL_S * RATE_HZ), *strides])
    scene = np.resize(np.r_[background, background[::-1]], starts[-1]).astype(np.float32)
    for start, sound in zip(starts, sounds, strict=False):
        scene[start : start + len(sound)] += sound * db_to_gain(rng.uniform(*GAIN_RANGE_DB))
    pipeline = Pipeline(detector, RATE_HZ, 1, threshold, embed=True)
    for event in pipeline.feed(0, 0.01 * scene[:, None]) + pipeline.finish():
        if isinstance(event, Segment) and event.embeddings is not None:
            for index, (start, sound) in enumerate(zip(starts, sounds, strict=False)):
                if start <= (event.start_s + event.end_s) / 2 * RATE_HZ < start + len(sound):
                    yield index, event.embeddings


def _compute_fingerprint(detector: Model) -> Floats:
    """Return the embeddings of a fixed input. Unlike the file hash, they ignore the metadata."""
    card = detector.card
    frames, bands = np.ogrid[: card.require_grid().context_frames, : card.front_end.bands]
    patterns = [
        0.2 + 0.4 * np.sin(bands / spacing + np.sin(frames / 20)) ** 8
        for spacing in (1.5, 3, 6, 12)
    ]
    return detector.compute_outputs(np.array(patterns, np.float32))[1]
