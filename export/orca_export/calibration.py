"""Features for calibrating a detector's int8 ranges and for checking its export."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from orca_models.labels.recordings import raise_error
from orca_monitor.analysis.behavior import pad_centered
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.paths import find_recordings
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.simulator.scene import simulate_scenes
from orca_monitor.types import Floats

MIN_CHUNK_S = 4.0
MAX_CHUNK_COUNT = 64


def sample_calibration_features(paths: Sequence[Path], card: ModelCard) -> list[Floats]:
    """Return the features of a deterministic reservoir sample of chunks of the recordings."""
    rng = np.random.default_rng(0)
    reservoir: list[tuple[Floats, int]] = []
    for index, chunk in enumerate(_iter_chunks(paths, _get_chunk_duration_s(card))):
        if index < MAX_CHUNK_COUNT:
            reservoir.append(chunk)
        elif (slot := rng.integers(index + 1)) < MAX_CHUNK_COUNT:
            reservoir[slot] = chunk
    if not reservoir:
        raise OrcaError(
            f"--calibration {paths[0]}: expected recordings with calls, found only silence"
        )
    return [_compute_features(samples, rate_hz, card) for samples, rate_hz in reservoir]


def simulate_calibration_features(card: ModelCard) -> list[Floats]:
    """Return synthetic features for a float parity check. Their levels are unsuitable for int8."""
    rate_hz = 48_000
    interval = slice(2 * rate_hz, round((2 + _get_chunk_duration_s(card)) * rate_hz))
    scenes = islice(simulate_scenes(0, rate_hz), 2)
    return [_compute_features(scene.samples[interval, 0], rate_hz, card) for scene in scenes]


def _iter_chunks(paths: Sequence[Path], duration_s: float) -> Iterator[tuple[Floats, int]]:
    """Yield the samples and sample rate of each finite, non-silent chunk of each channel."""
    for path in find_recordings([str(path) for path in paths], raise_error):
        with AudioFile(path) as file:
            for block in file.read_blocks(duration_s):
                for channel in block.T:
                    if channel.any() and np.isfinite(channel).all():
                        yield channel.copy(), file.rate_hz


def _compute_features(samples: Floats, rate_hz: int, card: ModelCard) -> Floats:
    resampled = resample_audio(samples, rate_hz, card.front_end.rate_hz)
    features = compute_clip_features(card.front_end, resampled)
    return pad_centered(features, card.require_grid().context_frames)


def _get_chunk_duration_s(card: ModelCard) -> float:
    return max(MIN_CHUNK_S, card.require_grid().context_frames * card.front_end.frame_s)
