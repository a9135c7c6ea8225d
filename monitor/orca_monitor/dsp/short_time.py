"""Complex short-time spectra of a clip, and its noise power at each frequency."""

import numpy as np
from numpy.typing import NDArray

from orca_monitor.types import Floats

NOISE_QUANTILE = 0.3
"""Low, so that a call may fill most of the clip."""
MAX_DYNAMIC_RANGE = 1e-7
_BATCH_SIZE = 64


def compute_short_time_spectra(samples: Floats, size: int) -> NDArray[np.complex64]:
    """Return the (frames, bins) spectra of half-overlapping Hann windows of `size` samples."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, size)[:: size // 2]
    spectra = np.fft.rfft(frames * np.hanning(size).astype(np.float32), norm="forward")
    return np.asarray(spectra, np.complex64)


def compute_short_time_power(samples: Floats, size: int, bins: NDArray[np.bool_]) -> Floats:
    """Return the (frames, `bins`) power. Batches bound the memory that a long clip needs."""
    hop = size // 2
    power = np.empty(((len(samples) - size) // hop + 1, bins.sum()), np.float32)
    for start in range(0, len(power), _BATCH_SIZE):
        batch = samples[start * hop : (start + _BATCH_SIZE - 1) * hop + size]
        spectra = compute_short_time_spectra(batch, size)[:, bins]
        power[start : start + _BATCH_SIZE] = np.square(np.abs(spectra))
    return power


def estimate_noise_power(power: Floats) -> Floats:
    """Return each bin's mean noise power, given (frames, bins) `power` and Gaussian noise."""
    rank, quantile = int(NOISE_QUANTILE * len(power)), np.empty(power.shape[1], power.dtype)
    for start in range(0, len(quantile), _BATCH_SIZE):
        bins = slice(start, start + _BATCH_SIZE)
        quantile[bins] = np.sort(power[:, bins].T)[:, rank]
    floor = MAX_DYNAMIC_RANGE * power.max() + 1e-30
    mean_power = quantile / -np.log(1 - NOISE_QUANTILE)
    noise_power = np.maximum(mean_power, floor)
    return np.asarray(noise_power, np.float32)
