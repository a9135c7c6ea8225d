"""Primitives for audio synthesis: random curves, harmonic tones, noise and envelopes."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from orca_monitor.types import Floats

Curve = NDArray[np.float64]
MAX_FREQUENCY_HZ = 11_500
"""No harmonic is synthesized above this, because no bundled model uses higher frequencies."""


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def db_to_gain(level_db: float) -> np.float32:
    return np.float32(10 ** (level_db / 20))


def normalize_rms(samples: ArrayLike) -> Floats:
    """Scale to a root mean square of 1."""
    values = np.asarray(samples, np.float32)
    return np.asarray(values / (np.sqrt(np.mean(np.square(values))) + np.float32(1e-20)))


def make_smooth_curve(rng: Generator, length: int, knot_count: int) -> Curve:
    """Return a smooth curve through `knot_count` random points, with about unit variance."""
    coarse = np.repeat(rng.standard_normal(max(knot_count, 2)), 8)
    smooth = np.convolve(coarse, np.hanning(15) / 7, "valid") if knot_count > 2 else coarse[[0, -1]]
    positions = np.linspace(0, len(smooth) - 1, length)
    return np.asarray(np.interp(positions, range(len(smooth)), smooth))


def make_pitch_contour(
    rng: Generator, length: int, depth_octaves: float, knot_range: tuple[int, int]
) -> Curve:
    """Return a smooth pitch deviation in octaves, with a knot count drawn from `knot_range`."""
    return depth_octaves * make_smooth_curve(rng, length, int(rng.integers(*knot_range)))


def apply_fade(samples: Floats, rise: int, fall: int) -> Floats:
    """Fade in linearly over `rise` samples, and out over `fall` samples."""
    position = np.arange(len(samples), dtype=np.float32)
    ramp = np.minimum(position / max(rise, 1), position[::-1] / max(fall, 1))
    return np.asarray(samples * np.minimum(ramp, 1), np.float32)


def synthesize_harmonics(pitch_hz: Curve, rate_hz: int, levels_db: ArrayLike) -> Floats:
    """Return a tone that follows `pitch_hz`, with one harmonic for each level."""
    phase = (np.cumsum(pitch_hz / rate_hz) % 1 * 2 * np.pi).astype(np.float32)
    max_hz, waveform = min(MAX_FREQUENCY_HZ, 0.48 * rate_hz), np.zeros(len(phase), np.float32)
    pitch, min_pitch_hz = pitch_hz.astype(np.float32), pitch_hz.min()
    for order, level_db in enumerate(np.atleast_1d(np.asarray(levels_db, float)), 1):
        if order * min_pitch_hz >= max_hz:
            break
        band_limit = np.clip((max_hz - order * pitch) / 300, 0, 1)
        waveform += db_to_gain(level_db) * band_limit * np.sin(order * phase + order**2)
    return waveform


def synthesize_colored_noise(rng: Generator, length: int, db_per_octave: float) -> Floats:
    """Return unit-RMS noise: 0 dB per octave is white and -3 pink. The lowest octaves are flat."""
    size = 1 << (length - 1).bit_length()
    spectrum = np.fft.rfft(rng.standard_normal(size, np.float32))
    slope = (np.linspace(0, 1, len(spectrum), dtype=np.float32) + 0.005) ** (db_per_octave / 6.02)
    return normalize_rms(np.fft.irfft(spectrum * slope, size)[:length])


def mix_waveform(track: Floats, waveform: Floats, position: int) -> None:
    """Mix `waveform` into `track`, starting at `position`, and drop out-of-range samples."""
    low, high = max(position, 0), min(position + len(waveform), len(track))
    if low < high:
        track[low:high] += waveform[low - position : high - position]
