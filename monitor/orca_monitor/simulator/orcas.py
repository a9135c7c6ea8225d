"""Synthetic orca sounds, each with an RMS of 1. They match no real dialect."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from orca_monitor.simulator.synthesis import (
    Curve,
    apply_fade,
    make_pitch_contour,
    make_smooth_curve,
    mix_waveform,
    normalize_rms,
    sample_log_uniform,
    synthesize_harmonics,
)
from orca_monitor.types import Floats


@dataclass(frozen=True, slots=True)
class CallStyle:
    """Parameter ranges of a pulsed call. `slope` and `bend` are in octaves per syllable."""

    length_s: tuple[float, float] = (0.55, 1.9)
    pitch_hz: tuple[float, float] = (500, 2_600)
    syllables: tuple[int, int] = (1, 3)
    slope: tuple[float, float] = (-0.6, 0.6)
    bend: tuple[float, float] = (0.02, 0.3)
    vibrato_probability: float = 0.15


DEFAULT_CALL_STYLE = CallStyle()


def synthesize_pulsed_call(
    rng: Generator, rate_hz: int, style: CallStyle = DEFAULT_CALL_STYLE
) -> Floats:
    """Return a harmonic call whose pulse rate jumps between syllables (Ford, 1989)."""
    length = round(rng.uniform(*style.length_s) * rate_hz)
    fractions = rng.dirichlet(
        np.full(rng.integers(style.syllables[0], style.syllables[1] + 1), 2.5)
    )
    base_hz = sample_log_uniform(rng, *style.pitch_hz)
    jumps = rng.permutation([0, *rng.uniform(-1, 0.8, len(fractions) - 1)])
    octaves = np.concatenate(
        [
            jump + _make_syllable_contour(rng, int(fraction * length) + 2, rate_hz, style)
            for fraction, jump in zip(fractions, jumps, strict=True)
        ]
    )[:length]
    pitch_hz = base_hz * 2 ** (octaves + 0.004 * make_smooth_curve(rng, length, 60))
    orders = np.arange(1, 25)
    peak_offset = np.log2(orders * base_hz / sample_log_uniform(rng, 1_100, 5_000))
    levels_db = -np.abs(peak_offset) * rng.uniform(4, 14) + rng.normal(0, 4, len(orders))
    waveform = normalize_rms(synthesize_harmonics(pitch_hz, rate_hz, levels_db))
    if rng.random() < 0.3:  # Many calls are biphonic.
        upper_hz = rng.uniform(4_500, 8_500) * 2 ** (0.12 * make_smooth_curve(rng, length, 4))
        waveform += synthesize_harmonics(upper_hz, rate_hz, rng.uniform(-16, 0))
    waveform *= np.exp(0.35 * make_smooth_curve(rng, length, 8)).astype(np.float32)
    rise, fall = round(0.02 * rate_hz), round(rng.uniform(0.02, 0.12) * rate_hz)
    return normalize_rms(apply_fade(waveform, rise, fall))


def _make_syllable_contour(rng: Generator, length: int, rate_hz: int, style: CallStyle) -> Curve:
    progress = np.linspace(0, 1, length)
    octaves = rng.uniform(*style.slope) * (progress ** sample_log_uniform(rng, 0.35, 3) - 0.5)
    octaves += make_pitch_contour(rng, length, sample_log_uniform(rng, *style.bend), (3, 7))
    if rng.random() < 0.35:
        octaves -= rng.uniform(0.2, 1) * np.exp(-progress * length / rate_hz / 0.04)
    if rng.random() < style.vibrato_probability:
        cycles = rng.uniform(5, 14) * progress * length / rate_hz
        octaves += rng.uniform(0.02, 0.1) * np.sin(2 * np.pi * cycles)
    return np.asarray(octaves)


def synthesize_whistle(rng: Generator, rate_hz: int) -> Floats:
    """Return a long tone with narrow frequency modulation."""
    length_s = rng.uniform(0.8, 2.2)
    length = round(length_s * rate_hz)
    depth_octaves, knot_count = rng.uniform(0.08, 0.2), round(length_s * rng.uniform(5, 10))
    octaves = depth_octaves * make_smooth_curve(rng, length, knot_count)
    pitch_hz = rng.uniform(3_000, 6_500) * 2**octaves
    waveform = synthesize_harmonics(pitch_hz, rate_hz, [0, rng.uniform(-25, -8)])
    return normalize_rms(apply_fade(waveform, rate_hz // 30, rate_hz // 15))


def synthesize_click_train(rng: Generator, rate_hz: int, length_s: float) -> Floats:
    """Return an echolocation click train. Clicks alone are not a positive for the detector."""
    track = np.zeros(round(length_s * rate_hz), np.float32)
    size = round(rng.uniform(0.001, 0.005) * rate_hz)
    click = np.diff(rng.standard_normal(size + 1)) * np.exp(-np.linspace(0, 5, size))
    interval_s, drift = sample_log_uniform(rng, 0.03, 0.4), rng.uniform(0.95, 1.03)
    time_s = rng.uniform(0, min(interval_s, length_s / 2))
    while time_s < length_s:
        mix_waveform(
            track, (click * rng.uniform(0.5, 1)).astype(np.float32), round(time_s * rate_hz)
        )
        interval_s = max(interval_s * drift, 0.02)
        time_s += interval_s * rng.uniform(0.93, 1.07)
    return normalize_rms(track)
