"""Measure band levels, and detect a flat line, clipping, hum, inverted polarity or NaN."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from orca_monitor.dsp.invalid_samples import are_samples_valid
from orca_monitor.types import Floats

Fault = Literal["flat", "clipping", "hum", "inverted", "not_finite"]
FAULTS: tuple[Fault, ...] = get_args(Fault)

MEASUREMENT_INTERVAL_S = 5
"""One second per interval is measured: faults persist, and a one-second FFT is expensive."""
RAISE_AFTER_COUNT, CLEAR_AFTER_COUNT = 6, 2
"""The consecutive measurements needed to raise and to clear a fault."""
FLAT_DBFS = -70.0
SILENCE_DBFS = -200.0
STEADY_RATIO = 2.0
"""In real ambient noise some 50 ms window exceeds the median power by this ratio."""
MIN_CLIPPED_FRACTION = 0.01
INVERTED_CORRELATION = -0.95
MIN_HUM_FRACTION = 0.85
HUM_BAND_HZ = (20, 1_000)
BANDS_HZ = ((10, 100), (100, 1_000), (1_000, 10_000), (10_000, 100_000))


@dataclass(frozen=True, slots=True)
class ChannelMeasurement:
    """The result for one second of one channel. `bands_dbfs` is keyed by band edges in Hz."""

    fault: Fault | None
    bands_dbfs: dict[tuple[int, int], float]


def power_to_db(power: float) -> float:
    return float(10 * np.log10(power)) if power > 10 ** (SILENCE_DBFS / 10) else SILENCE_DBFS


def measure_channel(samples: Floats, flat_dbfs: float = FLAT_DBFS) -> ChannelMeasurement:
    """Measure exactly one second of mono audio, so that FFT bins are 1 Hz wide."""
    is_valid = are_samples_valid(samples)
    samples = samples if is_valid else np.zeros_like(samples)
    centered = samples.astype(np.float64) - samples.mean(dtype=np.float64)
    power = np.abs(np.fft.rfft(centered * _make_hann_window(len(samples)))) ** 2
    nyquist_hz = len(samples) // 2
    bands_dbfs = {
        (low, min(high, nyquist_hz)): power_to_db(power[low:high].sum())
        for low, high in BANDS_HZ
        if low < nyquist_hz
    }
    fault: Fault | None = None
    if not is_valid:
        fault = "not_finite"
    elif power_to_db(power[BANDS_HZ[0][0] :].sum()) < flat_dbfs and _is_stationary(centered):
        fault = "flat"
    elif _is_clipped(samples):
        fault = "clipping"
    elif _compute_hum_fraction(power) >= MIN_HUM_FRACTION:
        fault = "hum"
    return ChannelMeasurement(fault, bands_dbfs)


def measure_channels(samples: Floats, flat_dbfs: float = FLAT_DBFS) -> list[ChannelMeasurement]:
    """Measure each channel. Of two anticorrelated healthy channels, the later one is inverted."""
    measurements = [measure_channel(channel, flat_dbfs) for channel in samples.T]
    healthy = [index for index, measurement in enumerate(measurements) if not measurement.fault]
    if len(healthy) > 1:
        is_inverted = np.tril(np.corrcoef(samples.T[healthy]) < INVERTED_CORRELATION).any(axis=1)
        for index in np.array(healthy)[is_inverted]:
            measurements[index] = replace(measurements[index], fault="inverted")
    return measurements


def _is_stationary(samples: NDArray[np.float64]) -> bool:
    squared_differences = np.diff(samples) ** 2
    window_power = (
        squared_differences[: len(squared_differences) // 20 * 20].reshape(20, -1).mean(axis=1)
    )
    median_power = np.median(window_power)
    return bool(window_power.max() <= STEADY_RATIO * median_power or not median_power)


def _is_clipped(samples: Floats) -> bool:
    """Return whether many samples are at full scale, or at a preamplifier's lower limit."""
    low, high = float(samples.min()), float(samples.max())
    margin = (high - low) * 2.5e-5  # A sine wave spends far less than 1% of its time within this.
    is_at_limit = (samples <= max(low + margin, -0.99)) | (samples >= min(high - margin, 0.99))
    if np.count_nonzero(is_at_limit) < MIN_CLIPPED_FRACTION * len(samples):
        return False
    # A signal of only a few quantization steps is also often at its extremes.
    return high - low > 0.01


def _compute_hum_fraction(power: NDArray[np.float64]) -> float:
    """Return the fraction of the power in `HUM_BAND_HZ` that is at mains harmonics."""
    low, high = HUM_BAND_HZ[0], min(HUM_BAND_HZ[1], len(power) - 1)
    harmonic_power = max(power[comb].sum(axis=1).max() for comb in _make_mains_combs(high))
    return float(harmonic_power / max(power[low:high].sum(), np.finfo(float).tiny))


@cache
def _make_mains_combs(max_hz: int) -> list[NDArray[np.int64]]:
    """Return the (detunings, bins) harmonic bins of 50 Hz and of 60 Hz, detuned by up to 1%."""
    combs = []
    for mains_hz in (50, 60):
        harmonics = np.outer(np.linspace(0.99, 1.01, 81), np.arange(1, max_hz // mains_hz))
        bins = np.rint(harmonics * mains_hz).astype(np.int64)[:, :, None] + np.arange(-1, 2)
        combs.append(bins.reshape(len(bins), -1))
    return combs


@cache
def _make_hann_window(size: int) -> NDArray[np.float64]:
    """Return a Hann window scaled so that the one-sided spectrum sums to the mean square."""
    hann = np.hanning(size)
    return np.asarray(hann * np.sqrt(2 / size / np.sum(hann**2)))


class SignalHealthMonitor:
    """Tracks debounced faults. `faults` and `latest_measurements` have one entry per channel."""

    def __init__(self, rate_hz: int, channels: int, flat_dbfs: float = FLAT_DBFS) -> None:
        self._rate_hz, self._flat_dbfs = rate_hz, flat_dbfs
        self._chunks: list[Floats] = []
        self._phase = 0
        self._histories: list[deque[Fault | None]] = [
            deque(maxlen=RAISE_AFTER_COUNT) for _ in range(channels)
        ]
        self.faults: list[Fault | None] = [None] * channels
        self.latest_measurements: list[ChannelMeasurement] = []

    @property
    def fault(self) -> Fault | None:
        """The source's fault, which is set only if no channel is usable."""
        has_usable_channel = any(fault in (None, "inverted") for fault in self.faults)
        return None if has_usable_channel else self.faults[0]

    def restore_faults(self, faults: list[Fault | None]) -> None:
        """Assume the `faults` of an earlier run. A fault-free first measurement clears each."""
        if len(faults) == len(self.faults):
            self.faults = list(faults)

    def feed(self, samples: Floats) -> bool:
        """Process (samples, channels) audio, and return whether a measurement was made."""
        has_measured, period = False, MEASUREMENT_INTERVAL_S * self._rate_hz
        while len(samples):
            boundary = self._rate_hz if self._phase < self._rate_hz else period
            chunk, samples = samples[: boundary - self._phase], samples[boundary - self._phase :]
            self._chunks += [chunk] if boundary < period else []
            self._phase = (self._phase + len(chunk)) % period
            if self._phase == self._rate_hz:
                window, self._chunks = np.concatenate(self._chunks), []
                self._update_faults(measure_channels(window, self._flat_dbfs))
                has_measured = True
        return has_measured

    def _update_faults(self, measurements: list[ChannelMeasurement]) -> None:
        """A fault replaces any other state, once no recent measurement supports that state."""
        self.latest_measurements = measurements
        for index, history in enumerate(self._histories):
            history.append(measurements[index].fault)
            if not any(list(history)[-CLEAR_AFTER_COUNT:]):
                self.faults[index] = None
            elif len(history) == RAISE_AFTER_COUNT and {None, self.faults[index]}.isdisjoint(
                history
            ):
                self.faults[index] = history[-1]
