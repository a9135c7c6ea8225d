"""Find the short broadband transients of one channel, and measure their waveforms."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orca_monitor.types import Floats

MIN_LONG_FILTER_RATE_HZ = 36_000
"""The high-pass cutoff is 0.11 of the sample rate from this rate up, and otherwise 0.18.
That is 4 to 5.5 kHz at common rates, below which ships and waves dominate."""
NOISE_BLOCK_S = 0.0625
"""Short, so that a call or a noise burst raises the threshold with it."""
NOISE_SAMPLE_COUNT = 192
THRESHOLD = 8.0
"""Relative to the median magnitude: 5.4 standard deviations of Gaussian noise, or 14.6 dB."""
MIN_NOISE_LEVEL = 1e-7
PEAK_RADIUS_S = 0.0015
WAVEFORM_RADIUS_S = 0.003


class Transients(NamedTuple):
    """Parallel arrays in time order. `waveforms` are high-passed and centered on their peaks."""

    times_s: NDArray[np.float64]
    peaks: Floats
    waveforms: list[Floats]

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(
            np.concatenate([part.times_s for part in parts]),
            np.concatenate([part.peaks for part in parts]),
            [waveform for part in parts for waveform in part.waveforms],
        )


NO_TRANSIENTS = Transients(np.empty(0), np.empty(0, np.float32), [])


def find_transients(
    samples: Floats, rate_hz: int, first_sample: int, history_samples: int
) -> Transients:
    """Return the transients in mono `samples`, whose first `history_samples` are overlap.

    A transient too close to the end for its waveform is deferred to the next call.
    """
    lags = (1, 3) if rate_hz >= MIN_LONG_FILTER_RATE_HZ else (1, 1, 1, 1)
    radius, delay = max(round(WAVEFORM_RADIUS_S * rate_hz), 1), sum(lags) // 2
    skipped_samples = max(history_samples - 2 * (radius + delay), 0)
    block_size = round(NOISE_BLOCK_S * rate_hz)
    if len(samples) - skipped_samples < block_size + 2 * (radius + delay):
        return NO_TRANSIENTS
    filtered = _apply_high_pass(samples[skipped_samples:], lags)
    indices = radius + _find_exceedances(filtered[radius:-radius], block_size)
    if not len(indices):
        return NO_TRANSIENTS
    peak_radius = max(round(PEAK_RADIUS_S * rate_hz), 1)
    indices = _select_peaks(indices, np.abs(filtered[indices]), peak_radius)
    waveforms = [filtered[index - radius : index + radius].copy() for index in indices.tolist()]
    times_s = (first_sample + skipped_samples + delay + indices) / rate_hz
    return Transients(times_s, np.abs(filtered[indices]), waveforms)


def measure_bandwidth_hz(waveforms: Floats, rate_hz: int) -> float:
    """Return the statistical bandwidth of the mean spectrum of (transients, samples) waveforms."""
    power = np.square(np.abs(np.fft.rfft(waveforms))).mean(axis=0, dtype=np.float64)
    power = np.maximum(power - np.quantile(power, 0.25), 0) + 1e-30
    return float(power.sum() ** 2 / np.square(power).sum() * rate_hz / waveforms.shape[1])


def measure_onset_db(waveforms: Floats) -> float:
    """Return the median rise in power from 1.5-3 ms before the peak to 0.5 ms around it."""
    center, power = waveforms.shape[1] // 2, np.square(waveforms, dtype=np.float64)
    radius = max(center // 12, 1)
    peak = power[:, center - radius : center + radius].mean(axis=1)
    pre_onset_power = power[:, : center // 2].mean(axis=1)
    return float(10 * np.log10(np.median(peak / (pre_onset_power + 1e-30))))


def _apply_high_pass(samples: Floats, lags: tuple[int, ...]) -> Floats:
    """Subtract a weighted moving average. These sums take a quarter of a convolution's time."""
    filtered, delay = samples, sum(lags) // 2
    for lag in lags:
        filtered = filtered[lag:] + filtered[:-lag]
    filtered *= -(0.5 ** len(lags))
    filtered += samples[delay:-delay]
    return filtered


def _find_exceedances(samples: Floats, block_size: int) -> NDArray[np.int64]:
    """Return the indices above the threshold of their block. The last block may be longer."""
    block_count = len(samples) // block_size
    blocks = samples[: block_count * block_size].reshape(block_count, block_size)
    subsampled = np.abs(blocks[:, :: max(block_size // NOISE_SAMPLE_COUNT, 1)])
    subsampled.sort()
    thresholds = THRESHOLD * np.maximum(subsampled[:, subsampled.shape[1] // 2], MIN_NOISE_LEVEL)
    min_threshold = thresholds.min()
    if max(samples.max(), -samples.min()) <= min_threshold:
        return np.empty(0, np.int64)
    magnitudes = np.abs(samples)
    (candidates,) = (magnitudes > min_threshold).nonzero()
    block_indices = np.minimum(candidates // block_size, block_count - 1)
    return candidates[magnitudes[candidates] > thresholds[block_indices]]


def _select_peaks(indices: NDArray[np.int64], values: Floats, radius: int) -> NDArray[np.int64]:
    """Keep the maximum of each cell of `radius` samples, unless a larger one is within `radius`."""
    is_first = np.ones(len(indices), np.bool_)
    cells = indices // radius
    is_first[1:] = cells[1:] != cells[:-1]
    maxima = np.maximum.reduceat(values, np.flatnonzero(is_first))
    is_maximum = values == maxima[np.cumsum(is_first) - 1]
    indices, values = indices[is_maximum], values[is_maximum]
    is_close, is_rising = indices[1:] - indices[:-1] <= radius, values[1:] > values[:-1]
    is_peak = np.ones(len(indices), np.bool_)
    is_peak[:-1] = ~(is_close & is_rising)
    is_peak[1:] &= ~(is_close & ~is_rising)
    return indices[is_peak]
