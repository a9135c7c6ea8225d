"""A disk cache of decoded recordings, from which training reads short intervals."""

import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from orca_monitor.audio.decoding import AudioFile
from orca_monitor.dsp.resampling import Resampler
from orca_monitor.errors import OrcaError
from orca_monitor.filesystem import replace_atomically
from orca_monitor.types import Floats

STORAGE_SCALE = np.float32(1024)
"""Maps -140 to +36 dBFS to the normal range of float16."""
MAX_AMPLITUDE = 63
ErrorCallback = Callable[[OrcaError], None]


@dataclass(frozen=True, slots=True)
class Track:
    """One cached channel, as raw float16. It is not memory-mapped, to keep memory use constant."""

    path: Path
    sample_count: int

    def read_samples(self, start: int, end: int) -> Floats:
        stored_samples = np.fromfile(self.path, np.float16, count=end - start, offset=2 * start)
        return stored_samples.astype(np.float32) / STORAGE_SCALE


_get_shared_track = lru_cache(maxsize=1_000)(Track)
"""Interns tracks, since one recording may have thousands of excerpts."""


def load_track(
    path: Path,
    channel: int | None,
    rate_hz: int,
    cache_directory: Path,
    on_corruption: ErrorCallback | None = None,
) -> Track:
    """Return a channel of `path`, decoding it into `cache_directory` on a cache miss.

    With `on_corruption`, a corrupt file is reported to it and its recoverable audio is returned.
    The error is cached with the audio, so that a resumed run reports it again.
    """
    try:
        status = path.stat()
    except OSError as error:
        raise OrcaError(
            f"{path}: {error.strerror}; correct the labels or restore the file"
        ) from error
    cache_key = path.resolve(), status.st_size, status.st_mtime_ns, channel, rate_hz
    cache_path = (
        cache_directory / f"{hashlib.sha256(repr(cache_key).encode()).hexdigest()[:24]}.f16"
    )
    error_path = cache_path.with_suffix(".error")
    if not cache_path.exists():
        channel = channel or _find_most_variable_channel(path)
        with replace_atomically(cache_path, sync=False) as temporary_path:
            errors: list[OrcaError] = []
            _decode_channel(path, channel, rate_hz, temporary_path, errors.append)
            if errors:
                error_path.write_bytes(os.fsencode(str(errors[0])))
    if error_path.exists():
        corruption = OrcaError(os.fsdecode(error_path.read_bytes()))
        if not on_corruption:
            raise corruption
        on_corruption(corruption)
    return _get_shared_track(cache_path, cache_path.stat().st_size // 2)


def _decode_channel(
    path: Path, channel: int, rate_hz: int, output_path: Path, on_corruption: ErrorCallback
) -> None:
    with AudioFile(path) as audio, output_path.open("wb") as output:
        if channel > audio.channels:
            raise OrcaError(
                f"{path}: channel {channel} is labeled, but the file has {audio.channels} channels"
            )
        resampler = Resampler(audio.rate_hz, rate_hz, 1, 0)

        def write_samples(samples: Floats, flush: bool) -> None:
            resampled = resampler.push(samples, flush)
            if np.abs(resampled).max(initial=0) > MAX_AMPLITUDE:
                raise OrcaError(
                    f"{path}: sample magnitudes exceed {MAX_AMPLITUDE}; normalize to -1 to 1"
                )
            output.write((resampled * STORAGE_SCALE).astype(np.float16).tobytes())

        for block in _iter_finite_blocks(audio, on_corruption):
            write_samples(block[:, channel - 1 : channel], flush=False)
        write_samples(np.empty((0, 1), np.float32), flush=True)


def _iter_finite_blocks(audio: AudioFile, on_corruption: ErrorCallback) -> Iterator[Floats]:
    try:
        for block in audio.read_blocks():
            yield np.nan_to_num(block, nan=0, posinf=0, neginf=0)
    except OrcaError as error:
        on_corruption(error)


def _find_most_variable_channel(path: Path) -> int:
    """Return the 1-based channel of highest level variance; a faulty one has stationary noise."""
    with AudioFile(path) as audio:
        if audio.channels == 1:
            return 1
        frame_size = audio.rate_hz // 10
        count, total, square_sum = np.zeros((3, audio.channels))
        for block in _iter_finite_blocks(audio, on_corruption=lambda _: None):
            frames = block[: len(block) // frame_size * frame_size].reshape(
                -1, frame_size, audio.channels
            )
            # The first difference attenuates DC offset and low-frequency noise.
            levels = np.abs(np.diff(frames, axis=1)).mean(axis=1, dtype=np.float64)
            log_levels = np.log(np.where(levels > 0, levels, 1))
            count += (levels > 0).sum(axis=0)
            total += log_levels.sum(axis=0)
            square_sum += (log_levels**2).sum(axis=0)
    variance = square_sum / np.maximum(count, 1) - (total / np.maximum(count, 1)) ** 2
    # Exclude channels that are mostly digital silence, which also have high variance.
    return int(np.where(count >= max(count.max() / 2, 1), variance, -1).argmax()) + 1
