"""Synthetic confusers: tonal sounds that are not orca, each with an RMS of 1."""

import numpy as np
from numpy.random import Generator

from orca_monitor.simulator.synthesis import (
    apply_fade,
    make_pitch_contour,
    make_smooth_curve,
    mix_waveform,
    normalize_rms,
    sample_log_uniform,
    synthesize_harmonics,
)
from orca_monitor.types import Floats


def synthesize_squeak(
    rng: Generator, rate_hz: int, pitch_hz: tuple[float, float] = (4_400, 5_200)
) -> Floats:
    """Return the squeak of a mooring line: one short harmonic glide."""
    length = round(rng.uniform(0.08, 0.4) * rate_hz)
    start_hz, end_hz = rng.uniform(*pitch_hz, 2)
    glide = np.linspace(start_hz, end_hz, length) * 2 ** (0.01 * make_smooth_curve(rng, length, 6))
    waveform = synthesize_harmonics(glide, rate_hz, [0, *rng.uniform(-20, -3, 3)])
    return normalize_rms(apply_fade(waveform, length // 6, length // 4))


def repeat_waveform(
    rng: Generator, waveform: Floats, length: int, interval_range: tuple[float, float]
) -> Floats:
    """Repeat `waveform` for `length` samples, at periods drawn from `interval_range` samples."""
    track, position = np.zeros(length, np.float32), 0
    while position < length:
        mix_waveform(track, waveform * np.float32(rng.uniform(0.6, 1)), position)
        position += round(rng.uniform(*interval_range))
    return track


def synthesize_birdsong(rng: Generator, rate_hz: int) -> Floats:
    """Return a few phrases, each a rapidly repeated note."""
    phrases = []
    for _ in range(rng.integers(1, 4)):
        length = round(sample_log_uniform(rng, 0.03, 0.3) * rate_hz)
        octaves = make_pitch_contour(rng, length, rng.uniform(0.03, 0.4), (2, 7))
        levels_db = [0, *rng.uniform(-45, -12, 2)]
        pitch_hz = sample_log_uniform(rng, 1_800, 7_500) * 2**octaves
        note = synthesize_harmonics(pitch_hz, rate_hz, levels_db)
        period = length + sample_log_uniform(rng, 0.015, 0.25) * rate_hz
        phrase_length = round(period * max(rng.uniform(0.2, 1.3) * rate_hz // period, 1))
        note = apply_fade(note, length // 5, length // 3)
        phrases.append(repeat_waveform(rng, note, phrase_length, (period, 1.08 * period)))
    return normalize_rms(np.concatenate(phrases))


def synthesize_bird_calls(rng: Generator, rate_hz: int) -> Floats:
    """Return a gull-like or crow-like series of one arched, harmonic note with a formant."""
    length = round(sample_log_uniform(rng, 0.06, 0.5) * rate_hz)
    position = np.linspace(-1, 1, length)
    octaves = rng.normal(0, 0.2) * position - sample_log_uniform(rng, 0.03, 0.6) * position**2
    jitter_octaves = sample_log_uniform(rng, 0.003, 0.05)
    octaves += jitter_octaves * make_smooth_curve(rng, length, 3 + length * 150 // rate_hz)
    pitch_hz = sample_log_uniform(rng, 350, 3_500)
    formant_offset = np.log2(pitch_hz * np.arange(1, 17) / sample_log_uniform(rng, 1_200, 5_000))
    levels_db = rng.normal(0, 3, 16) - rng.uniform(6, 22) * np.abs(formant_offset)
    note = synthesize_harmonics(pitch_hz * 2**octaves, rate_hz, levels_db)
    depth, modulation_hz = rng.uniform(0, 1), sample_log_uniform(rng, 30, 200)
    note *= 1 + depth * np.sin(modulation_hz * np.pi * position * length / rate_hz)
    period = length + sample_log_uniform(rng, 0.03, 0.3) * rate_hz
    series_length = round(period * max(rng.uniform(1, 2.5) * rate_hz // period, 2))
    note = apply_fade(note, length // 8, length // 4)
    return normalize_rms(repeat_waveform(rng, note, series_length, (period, 1.15 * period)))


def synthesize_bird_whistles(rng: Generator, rate_hz: int) -> Floats:
    """Return two to four long, nearly pure notes at similar frequencies."""
    center_hz, notes = sample_log_uniform(rng, 1_200, 6_000), []
    for _ in range(rng.integers(2, 5)):
        length = round(sample_log_uniform(rng, 0.15, 0.7) * rate_hz)
        offset_octaves, depth_octaves = rng.normal(0, 0.2), sample_log_uniform(rng, 0.005, 0.3)
        contour = make_smooth_curve(rng, length, int(rng.integers(2, 4)))
        pitch_hz = center_hz * 2 ** (offset_octaves + depth_octaves * contour)
        note = synthesize_harmonics(pitch_hz, rate_hz, rng.uniform((-5, -55, -60), (0, -25, -30)))
        pause = round(sample_log_uniform(rng, 0.03, 0.25) * rate_hz)
        notes.append(np.pad(apply_fade(note, length // 6, length // 5), (0, pause)))
    return normalize_rms(np.concatenate(notes))


def synthesize_warble(rng: Generator, rate_hz: int) -> Floats:
    """Return a thrush-like song: distinct, nearly pure notes, some of them trilled."""
    center_hz, notes = sample_log_uniform(rng, 2_000, 5_500), []
    for _ in range(rng.integers(3, 10)):
        length = round(sample_log_uniform(rng, 0.04, 0.4) * rate_hz)
        octaves = make_pitch_contour(rng, length, sample_log_uniform(rng, 0.02, 0.3), (2, 9))
        cycles = sample_log_uniform(rng, 20, 120) * np.arange(length) / rate_hz
        octaves += rng.choice([0, rng.uniform(0, 0.15)]) * np.sin(2 * np.pi * cycles)
        pitch_hz = center_hz * 2 ** (rng.uniform(-0.5, 0.5) + octaves)
        note = synthesize_harmonics(pitch_hz, rate_hz, rng.uniform((-8, -50, -55), (0, -18, -22)))
        pause = round(sample_log_uniform(rng, 0.01, 0.2) * rate_hz)
        notes.append(np.pad(apply_fade(note, length // 5, length // 3), (0, pause)))
    return normalize_rms(np.concatenate(notes))


def synthesize_dolphin_whistle(rng: Generator, rate_hz: int) -> Floats:
    """Return a wide tonal sweep, mostly above the frequency range of orca whistles."""
    length = round(rng.uniform(0.3, 1.3) * rate_hz)
    contour = make_smooth_curve(rng, length, int(rng.integers(2, 6)))
    contour = (contour - contour.min()) / (np.ptp(contour) + 1e-9)
    pitch_hz = rng.uniform(4_500, 7_000) * 2 ** (rng.uniform(0.6, 1.5) * contour)
    waveform = synthesize_harmonics(pitch_hz, rate_hz, [0, -20])
    return normalize_rms(apply_fade(waveform, length // 10, length // 10))


def synthesize_humpback_moan(rng: Generator, rate_hz: int) -> Floats:
    """Return a low-frequency, slowly modulated unit of humpback song."""
    length = round(rng.uniform(0.5, 2.8) * rate_hz)
    octaves = make_pitch_contour(rng, length, sample_log_uniform(rng, 0.03, 0.35), (2, 6))
    octaves += rng.choice([0, 0, 1.2]) * np.linspace(0, 1, length) ** 4
    # Higher-pitched units have weaker harmonics.
    pitch_hz = sample_log_uniform(rng, 120, 900)
    db_per_octave = rng.uniform(3, 10) + pitch_hz / 100
    levels_db = rng.normal(0, 3, 24) - db_per_octave * np.log2(np.arange(1, 25))
    waveform = synthesize_harmonics(pitch_hz * 2**octaves, rate_hz, levels_db)
    return normalize_rms(apply_fade(waveform, length // 6, length // 5))


def synthesize_humpback_cry(rng: Generator, rate_hz: int) -> Floats:
    """Return a humpback song unit with jitter and formants. One in four is a rising whoop."""
    is_whoop = rng.random() < 0.25
    length_s = rng.uniform(0.15, 0.7) if is_whoop else rng.uniform(0.6, 3)
    length, pitch_hz = round(length_s * rate_hz), sample_log_uniform(rng, 90, 750)
    progress = np.linspace(0, 1, length)
    octaves = make_pitch_contour(rng, length, sample_log_uniform(rng, 0.02, 0.25), (2, 8))
    octaves += rng.normal(0, 0.25) * progress
    if is_whoop:
        octaves += rng.uniform(0.7, 2.2) * progress ** rng.uniform(1, 4)
        pitch_hz = min(pitch_hz, 400)
    elif rng.random() < 0.3:
        octaves += rng.uniform(-0.4, 0.4) * (progress > rng.random())
    jitter = make_smooth_curve(rng, length, 3 + int(length_s * rng.uniform(10, 50)))
    octaves += sample_log_uniform(rng, 0.002, 0.03) * jitter
    harmonic_hz = pitch_hz * np.arange(1, 41)
    knee_octaves = np.log2(np.maximum(harmonic_hz / rng.uniform(300, 900), 1))
    levels_db = rng.normal(0, 2.5, 40) - rng.uniform(3, 11) * knee_octaves
    for _ in range(rng.integers(3)):
        formant_offset = np.log2(harmonic_hz / sample_log_uniform(rng, 600, 4_000)) / 0.3
        levels_db += rng.uniform(3, 14) * np.exp(-(formant_offset**2))
    waveform = synthesize_harmonics(pitch_hz * 2**octaves, rate_hz, levels_db)
    waveform *= np.exp(0.4 * make_smooth_curve(rng, length, 8))
    rise, fall = (int(length * fraction) for fraction in rng.uniform((0.03, 0.1), (0.3, 0.5)))
    return normalize_rms(apply_fade(waveform, rise, fall))


def synthesize_ping(rng: Generator, rate_hz: int) -> Floats:
    """Return a sonar or alarm ping: a constant tone or a linear sweep."""
    length = round(sample_log_uniform(rng, 0.05, 2) * rate_hz)
    start_hz = sample_log_uniform(rng, 700, 9_000)
    pitch_hz = np.linspace(start_hz, start_hz * rng.choice([1, rng.uniform(0.7, 1.4)]), length)
    waveform = synthesize_harmonics(pitch_hz, rate_hz, [0, *rng.uniform(-50, -15, 3)])
    return normalize_rms(apply_fade(waveform, rate_hz // 200, rate_hz // 200))


def synthesize_sonar(rng: Generator, rate_hz: int) -> Floats:
    """Return a sequence of constant tones and linear sweeps at similar frequencies."""
    center_hz, pulses = sample_log_uniform(rng, 900, 8_000), []
    for _ in range(rng.integers(2, 6)):
        length = round(sample_log_uniform(rng, 0.08, 0.9) * rate_hz)
        start_hz = center_hz * 2 ** rng.normal(0, 0.1)
        end_hz = start_hz * rng.choice([1, 1, rng.uniform(0.85, 1.2)])
        levels_db = [0, *rng.uniform(-45, -12, 2)]
        tone = synthesize_harmonics(np.linspace(start_hz, end_hz, length), rate_hz, levels_db)
        pulses.append(apply_fade(tone, rate_hz // 240, rate_hz // 240))
    return normalize_rms(np.concatenate(pulses))


def synthesize_clang(rng: Generator, rate_hz: int) -> Floats:
    """Return struck or rubbed metal: steady inharmonic resonances."""
    length = round(rng.uniform(0.5, 3) * rate_hz)
    waveform = np.zeros(length, np.float32)
    for _ in range(rng.integers(2, 8)):
        center_hz = sample_log_uniform(rng, 500, 9_000)
        pitch_hz = center_hz * 2 ** (0.002 * make_smooth_curve(rng, length, 30))
        waveform += synthesize_harmonics(pitch_hz, rate_hz, rng.uniform(-15, 0))
    decay = np.linspace(0, rng.uniform(0, 6), length)
    waveform *= np.exp(rng.uniform(0, 0.8) * make_smooth_curve(rng, length, 20) - decay)
    rise = round(sample_log_uniform(rng, 0.002, 0.3) * rate_hz)
    return normalize_rms(apply_fade(waveform, rise, length // 6))


def synthesize_singing_propeller(rng: Generator, rate_hz: int) -> Floats:
    """Return a tone whose amplitude and pitch are modulated at the shaft rate."""
    length = round(rng.uniform(0.5, 3) * rate_hz)
    modulation = np.sin(2 * np.pi * sample_log_uniform(rng, 1, 12) * np.arange(length) / rate_hz)
    center_hz = sample_log_uniform(rng, 400, 4_000)
    pitch_hz = center_hz * 2 ** (sample_log_uniform(rng, 0.001, 0.015) * modulation)
    levels_db = rng.normal(0, 6, 6) - np.arange(6) * rng.uniform(2, 10)
    waveform = synthesize_harmonics(pitch_hz, rate_hz, levels_db)
    waveform *= np.exp(rng.uniform(0.5, 2.5) * modulation)
    return normalize_rms(apply_fade(waveform, length // 8, length // 8))
