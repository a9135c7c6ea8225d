"""Estimate a call's bearing from two hydrophones by generalized cross-correlation.

Only the time-frequency cells in which the call exceeds the noise are correlated, after the noise's
own cross-spectrum is subtracted, so a steady source on another bearing does not bias the result.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orca_monitor.dsp.short_time import compute_short_time_spectra, estimate_noise_power
from orca_monitor.types import Floats

SOUND_SPEED_M_S, SOUND_SPEED_ERROR = 1_485.0, 0.012
"""Sea water at 8 °C. The relative error covers about 3 to 14 °C at one standard deviation."""
MIN_WINDOW_S = 0.04
LOW_HZ, HIGH_HZ = 400, 10_000
MIN_CELL_SNR, FULL_WEIGHT_SNR = 8.0, 30.0
BAND_WIDTH_HZ, NOISE_MEDIAN_SNR = 800, 0.6
MIN_CELL_COUNT = 30
MIN_COHERENCE = 0.35
MAX_AMBIGUITY = 0.93
"""The second-highest correlation peak relative to the highest. A steady tone has equal peaks."""
MIN_CALL_SNR = 20.0
MAX_NOISE_CORRELATION = 0.2
"""A call below `MIN_CALL_SNR` is rejected if the noise correlation at its lag exceeds this."""
UPSAMPLING = 8
GROUP_COUNT, RESAMPLE_COUNT = 12, 64
MIN_ERROR_DEG, MAX_ERROR_DEG = 0.5, 15.0


@dataclass(frozen=True, slots=True)
class Bearing:
    """0° if channel 1 receives the sound first, 90° abeam. The error is a standard deviation.

    `true_deg` is from `compute_true_bearings`, which only a station with a GPS course can apply.
    """

    angle_deg: float
    error_deg: float
    true_deg: list[float] | None = None


def compute_true_bearings(angle_deg: float, axis_deg: float) -> list[float]:
    """Return the directions at `angle_deg` to the left and right of the true bearing `axis_deg`."""
    return [round((axis_deg + sign * angle_deg) % 360, 1) % 360 for sign in (-1, 1)]


def estimate_bearing(audio: Floats, rate_hz: int, spacing_m: float) -> Bearing | None:
    """Return the bearing of the calls in (samples, 2) `audio`, which includes noise around them.

    Return None if the channels are incoherent, the delay is ambiguous or a ship dominates.
    """
    max_delay_s = spacing_m / SOUND_SPEED_M_S
    window_size = 1 << int(max(MIN_WINDOW_S, 6 * max_delay_s) * rate_hz).bit_length()
    is_duplicated = np.array_equal(audio[:, 0], audio[:, 1])  # Mono audio saved as stereo.
    if len(audio) < 4 * window_size or is_duplicated:
        return None
    first, second = (compute_short_time_spectra(channel, window_size) for channel in audio.T)
    cross_spectra, snr = second * first.conj(), _compute_snr(first, second)
    is_noise = snr < MIN_CELL_SNR / 2
    snr /= _estimate_broadband_gain(snr, round(BAND_WIDTH_HZ * window_size / rate_hz))
    snr[:, : round(LOW_HZ * window_size / rate_hz)] = snr[
        :, round(HIGH_HZ * window_size / rate_hz) :
    ] = 0
    is_noise &= snr > 0
    is_call = snr > MIN_CELL_SNR
    frames, bins = np.nonzero(is_call)
    if len(bins) < MIN_CELL_COUNT:
        return None
    noise_cross = (cross_spectra * is_noise).sum(axis=0) / np.maximum(is_noise.sum(axis=0), 1)
    weights = np.minimum(snr[is_call] / FULL_WEIGHT_SNR, 1)
    groups = np.zeros((GROUP_COUNT, cross_spectra.shape[1]), np.complex128)
    group_indices = np.arange(len(bins)) * GROUP_COUNT // len(bins)
    cells = weights * _normalize_magnitudes(cross_spectra[frames, bins] - noise_cross[bins])
    np.add.at(groups, (group_indices, bins), cells)
    # The margin keeps an endfire peak inside the lag range, at any plausible speed of sound.
    max_lag = int(np.ceil(1.05 * max_delay_s * rate_hz * UPSAMPLING)) + 1
    correlations = _compute_correlation(groups, max_lag) / weights.sum()
    total = correlations.sum(axis=0)
    peak = int(total.argmax())
    if total[peak] < MIN_COHERENCE or _is_ambiguous(total, peak):
        return None
    if np.quantile(snr[is_call], 0.75) < MIN_CALL_SNR:
        noise_phases = (_normalize_magnitudes(cross_spectra) * is_noise).sum(axis=0) / max(
            int(is_noise.sum()), 1
        )
        if _compute_correlation(noise_phases, max_lag)[peak] > MAX_NOISE_CORRELATION:
            return None
    cosines = np.arange(-max_lag, max_lag + 1) / (max_delay_s * rate_hz * UPSAMPLING)
    return _create_bearing(correlations, cosines)


def _compute_snr(first: NDArray[np.complex64], second: NDArray[np.complex64]) -> Floats:
    """Return the geometric mean of both channels' power over the noise."""
    powers = np.square(np.abs(first)), np.square(np.abs(second))
    snr = np.sqrt(np.prod([power / estimate_noise_power(power) for power in powers], axis=0))
    return np.asarray(snr, np.float32)


def _estimate_broadband_gain(snr: Floats, band_size: int) -> Floats:
    """Return how far each cell's band exceeds the noise between a call's harmonics, at least 1.

    Cavitation and snaps raise whole bands, and must not be classified as the call.
    """
    padded = np.pad(snr, ((0, 0), (0, -snr.shape[1] % band_size)))
    medians = np.median(padded.reshape(len(snr), -1, band_size), axis=2)
    return np.repeat(np.maximum(medians / NOISE_MEDIAN_SNR, 1), band_size, axis=1)[
        :, : snr.shape[1]
    ]


def _normalize_magnitudes(values: NDArray[np.complex64]) -> NDArray[np.complex64]:
    return np.asarray(values / (np.abs(values) + 1e-30))


def _compute_correlation(spectra: NDArray[np.complexfloating], max_lag: int) -> NDArray[np.float64]:
    """Return the sum of the phase-shifted bins at upsampled lags from `-max_lag` to `max_lag`."""
    window_size = 2 * (spectra.shape[-1] - 1) * UPSAMPLING
    lags = np.arange(-max_lag, max_lag + 1)
    return np.asarray(np.fft.irfft(spectra, window_size)[..., lags] * window_size / 2)


def _is_ambiguous(correlation: NDArray[np.float64], peak: int) -> bool:
    if peak in (0, len(correlation) - 1):
        return True
    is_peak = (np.diff(correlation, prepend=-np.inf) > 0) & (
        np.diff(correlation, append=-np.inf) <= 0
    )
    is_peak[peak] = False
    return bool((correlation[is_peak] > MAX_AMBIGUITY * correlation[peak]).any())


def _create_bearing(
    correlations: NDArray[np.float64], cosines: NDArray[np.float64]
) -> Bearing | None:
    """The error combines a bootstrap over groups of cells with that of the speed of sound."""
    counts = np.random.default_rng(0).multinomial(
        GROUP_COUNT, np.full(GROUP_COUNT, 1 / GROUP_COUNT), RESAMPLE_COUNT
    )
    cosine = cosines[correlations.sum(axis=0).argmax()]
    resampled = cosines[(counts @ correlations).argmax(axis=1)]
    variance = np.square(resampled - cosine).mean() + (cosines[1] - cosines[0]) ** 2 / 12
    cosine_std = np.sqrt(variance + (SOUND_SPEED_ERROR * cosine) ** 2)
    cosine = np.clip(cosine, -1, 1)
    angles_deg = np.degrees(
        np.arccos(np.clip(cosine + np.array([0, -cosine_std, cosine_std]), -1, 1))
    )
    error_deg = float(np.hypot(np.abs(angles_deg - angles_deg[0]).max(), MIN_ERROR_DEG))
    if error_deg > MAX_ERROR_DEG:
        return None
    return Bearing(round(float(angles_deg[0]), 1), round(error_deg, 1))
