"""Synthetic stationary noise. Each function returns `length` samples with an RMS of 1."""

import numpy as np
from numpy.random import Generator

from orca_monitor.simulator.synthesis import (
    make_smooth_curve,
    normalize_rms,
    sample_log_uniform,
    synthesize_colored_noise,
    synthesize_harmonics,
)
from orca_monitor.types import Floats


def synthesize_sea_noise(rng: Generator, rate_hz: int, length: int) -> Floats:
    """Return wind and wave noise."""
    envelope = np.exp(rng.uniform(0, 0.15) * make_smooth_curve(rng, length, 3 + length // rate_hz))
    return normalize_rms(synthesize_colored_noise(rng, length, rng.uniform(-5, 0)) * envelope)


def synthesize_ship_noise(rng: Generator, rate_hz: int, length: int) -> Floats:
    """Return cavitation noise modulated at the blade rate, plus engine tonals."""
    cycles = rng.uniform(1.5, 12) * np.arange(length, dtype=np.float32) / rate_hz
    modulation = 1 + rng.uniform(0.1, 0.8) * np.sin(np.float32(2 * np.pi) * cycles)
    noise = synthesize_colored_noise(rng, length, rng.uniform(-6, -2)) * modulation
    engine_gain = sample_log_uniform(rng, 0.03, 0.5)
    return normalize_rms(noise + engine_gain * synthesize_engine_noise(rng, rate_hz, length))


def synthesize_engine_noise(rng: Generator, rate_hz: int, length: int) -> Floats:
    """Return a harmonic series whose fundamental drifts slowly."""
    knot_count = 3 + length // rate_hz // 3
    drift = sample_log_uniform(rng, 0.0005, 0.05) * make_smooth_curve(rng, length, knot_count)
    levels_db = rng.normal(0, 8, 14) - np.arange(14) * rng.uniform(0, 2.5)
    pitch_hz = sample_log_uniform(rng, 90, 2_500) * 2**drift
    return normalize_rms(synthesize_harmonics(pitch_hz, rate_hz, levels_db))


def synthesize_mains_hum(rng: Generator, rate_hz: int, length: int) -> Floats:
    """Return hum at 50 or 60 Hz, with harmonics up to near the Nyquist frequency."""
    mains_hz = int(rng.choice([50, 60]))
    orders = np.arange(1, int(0.45 * rate_hz / mains_hz))
    levels_db = rng.normal(0, 6, len(orders)) - rng.uniform(0, 9) * np.log2(orders)
    levels_db[1::2] -= rng.uniform(0, 25)
    spectrum = np.zeros(rate_hz // 2 + 1, complex)
    phases = np.exp(2j * np.pi * rng.random(len(orders)))
    spectrum[orders * mains_hz] = 10 ** (levels_db / 20) * phases
    return normalize_rms(np.resize(np.fft.irfft(spectrum, rate_hz), length))
