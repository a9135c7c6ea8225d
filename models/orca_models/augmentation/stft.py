"""Whitening, time stretching and noise gating in the short-time Fourier domain."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import grey_opening, uniform_filter1d

from orca_models.data.clips import TRAINING_RATE_HZ
from orca_monitor.types import Floats

FFT_SIZE, HOP_SAMPLES = 1_024, 256
BIN_FREQUENCIES_HZ = np.fft.rfftfreq(FFT_SIZE, 1 / TRAINING_RATE_HZ).astype(np.float32)
_WINDOW = torch.hann_window(FFT_SIZE)
_WINDOW_ENERGY = 3 / 8 * FFT_SIZE
Spectrum = NDArray[np.complex64]


def compute_stft(samples: Floats) -> Spectrum:
    """Return (frames, bins), scaled so that white noise of unit variance has unit power."""
    waveform = torch.from_numpy(np.ascontiguousarray(samples, np.float32))
    bins = torch.stft(
        waveform, FFT_SIZE, HOP_SAMPLES, window=_WINDOW, pad_mode="constant", return_complex=True
    )
    return np.asarray(bins.T.numpy() / _WINDOW_ENERGY**0.5)


def invert_stft(spectrum: Spectrum, length: int) -> Floats:
    bins = torch.from_numpy(np.asarray(spectrum * _WINDOW_ENERGY**0.5, np.complex64)).T
    return np.asarray(torch.istft(bins, FFT_SIZE, HOP_SAMPLES, window=_WINDOW, length=length))


def whiten_audio(samples: Floats) -> Floats:
    """Equalize a clip so that its background noise is white, with unit variance.

    The detector's features are invariant to a fixed frequency response, so no information is
    lost, and one clip's level can be set relative to another's noise. Stationary tones are also
    removed if the clip is long enough to distinguish them from a call.
    """
    spectrum = compute_stft(samples)
    power = uniform_filter1d(spectrum.real**2 + spectrum.imag**2, 8, axis=0)
    sorted_power = np.sort(power[::2], axis=0)
    # The factors 2 and 1.5 convert these quantiles of smoothed noise to its mean.
    floor = (
        uniform_filter1d(grey_opening(sorted_power[len(sorted_power) // 4], 17, mode="nearest"), 17)
        * 2
    )
    if len(samples) > 2.2 * TRAINING_RATE_HZ:
        floor = np.maximum(floor, sorted_power[len(sorted_power) // 10] * 1.5)
    # A denoised or band-limited clip has almost no noise, so the gain must be bounded.
    mean_power = uniform_filter1d(power.mean(axis=0), 65)
    min_floor = np.maximum(mean_power * 1e-3, mean_power[BIN_FREQUENCIES_HZ > 1_200].max() * 1e-4)
    floor = np.maximum(floor, min_floor) + 1e-30
    high_pass = np.clip(BIN_FREQUENCIES_HZ / 150 - 1, 0, 1)
    return invert_stft(spectrum * (high_pass / np.sqrt(floor)), len(samples))


def stretch_time(samples: Floats, factor: float) -> Floats:
    """Multiply the duration by `factor` at constant pitch, with a phase vocoder."""
    spectrum = compute_stft(samples)
    frames = np.arange(0, len(spectrum) - 1, 1 / factor).astype(int).clip(0, len(spectrum) - 2)
    angles = np.angle(spectrum)
    advances = np.diff(angles, axis=0)[frames[:-1]]
    steps = np.vstack([angles[:1], advances])
    phases = np.cumsum(steps, axis=0)
    stretched = np.abs(spectrum[frames]) * (np.cos(phases) + 1j * np.sin(phases))
    return invert_stft(stretched, (len(frames) - 1) * HOP_SAMPLES)


def apply_spectral_gate(samples: Floats, strength: float) -> Floats:
    """Imitate the noise reduction of audio editors and low-bitrate codecs, with its artifacts."""
    spectrum = compute_stft(samples)
    power = uniform_filter1d(uniform_filter1d(np.abs(spectrum) ** 2, 4, axis=0), 4, axis=1)
    gains = 1 - strength * np.median(power[::4], axis=0) / (np.abs(power) + 1e-30)
    return invert_stft(spectrum * gains.clip(0.03, 1), len(samples))
