"""Waveform augmentations that model the source, the propagation path and the recorder."""

import io

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import fft, signal

from orca_models.augmentation.stft import apply_spectral_gate, stretch_time
from orca_models.data.clips import TRAINING_RATE_HZ
from orca_monitor.simulator.synthesis import (
    db_to_gain,
    make_smooth_curve,
    mix_waveform,
    normalize_rms,
    sample_log_uniform,
)
from orca_monitor.types import Floats

LIMITED_RATES_HZ = (6_000, 8_000, 11_025, 16_000, 16_000, 20_000)
"""Every class is band-limited alike, so that a recording's bandwidth does not predict its label."""


def change_speed(samples: Floats, speed: float) -> Floats:
    """Resample, which multiplies both pitch and tempo by `speed`."""
    return np.asarray(soxr.resample(samples, 200, round(200 / speed), "LQ"))


def shift_pitch_and_tempo(rng: Generator, samples: Floats, std_octaves: float) -> Floats:
    """Randomize pitch, tempo and contour, to imitate dialects that are missing from the data.

    `std_octaves` is the standard deviation of the speed change.
    """
    octaves = np.clip(rng.normal(0, std_octaves), -2 * std_octaves, 2 * std_octaves)
    samples = change_speed(samples, 2**octaves)
    if len(samples) < TRAINING_RATE_HZ // 4:
        return samples
    if rng.random() < 0.25:
        samples = stretch_time(samples, sample_log_uniform(rng, 0.6, 1.6))
    if rng.random() < 0.3:
        knot_count = 2 + int(rng.uniform(1, 5) * len(samples) / TRAINING_RATE_HZ)
        depth_octaves = rng.uniform(0.1, 0.7) * std_octaves
        speeds = 2 ** (depth_octaves * make_smooth_curve(rng, len(samples), knot_count))
        positions = np.cumsum(speeds)
        upsampled = change_speed(samples, 0.25)
        samples = upsampled[(4 * positions[4 * positions < len(upsampled)]).astype(int)]
    return samples[::-1] if rng.random() < 0.15 else samples


def apply_random_eq(rng: Generator, samples: Floats) -> Floats:
    """Apply a random frequency response, biased toward attenuating high frequencies."""
    fft_size = fft.next_fast_len(len(samples), real=True)
    knots_hz = np.array([0, 700, 1_100, 1_700, 2_600, 4_000, 6_000, 9_000, 12_000])
    knots_db = rng.normal(0, rng.uniform(0, 5), 9) + rng.uniform(-2.8, 1.5) * np.arange(9)
    response = np.interp(
        fft.rfftfreq(fft_size, 1 / TRAINING_RATE_HZ), knots_hz, 10 ** (knots_db / 20)
    )
    response = (response / response[: len(response) * 2 // 3].max()).astype(np.float32)
    return np.asarray(fft.irfft(fft.rfft(samples, fft_size) * response, fft_size)[: len(samples)])


def add_reverb(rng: Generator, samples: Floats) -> Floats:
    """Convolve with a unit-energy response of discrete echoes and a diffuse tail, in full mode."""
    length = round(sample_log_uniform(rng, 0.08, 1.2) * TRAINING_RATE_HZ)
    decay = np.exp(np.linspace(0, -4, length, dtype=np.float32))
    response = normalize_rms(rng.standard_normal(length, np.float32) * decay) / length**0.5
    response *= db_to_gain(rng.uniform(-10, 8))
    response[0] = 1
    response[rng.integers(1, min(length, TRAINING_RATE_HZ // 4), 3)] += rng.uniform(-0.6, 0.6, 3)
    return np.asarray(signal.fftconvolve(samples, response / np.linalg.norm(response)), np.float32)


def add_recorder_artifacts(rng: Generator, samples: Floats) -> Floats:
    """Add random recorder and codec artifacts that preserve length, timing and audibility."""
    length = len(samples)
    if rng.random() < 0.1:
        knot_count = 3 + 2 * length // TRAINING_RATE_HZ
        log_gain = rng.uniform(0.1, 0.8) * make_smooth_curve(rng, length, knot_count)
        samples = samples * np.exp(log_gain).astype(np.float32)
    if rng.random() < 0.05:
        samples = samples.copy()
        samples[rng.integers(length) :] *= db_to_gain(rng.uniform(-20, 45))
    if rng.random() < 0.04:
        samples = apply_spectral_gate(samples, rng.uniform(1, 3))
    if rng.random() < 0.04:
        limit = np.quantile(np.abs(samples[::16]), rng.uniform(0.7, 0.99))
        samples = samples.clip(-limit, limit)
    if rng.random() < 0.24:
        rate_hz = int(rng.choice(LIMITED_RATES_HZ))
        downsampled = soxr.resample(samples, TRAINING_RATE_HZ, rate_hz)
        samples = soxr.resample(downsampled, rate_hz, TRAINING_RATE_HZ)
    if rng.random() < 0.03:
        samples = _apply_mp3_codec(samples, rng.uniform(0.3, 0.9))
    if rng.random() < 0.04:
        samples = np.round(normalize_rms(samples) * rng.uniform(0.8, 4))
    output = np.zeros(length, np.float32)
    mix_waveform(output, samples, 0)
    return output


def _apply_mp3_codec(samples: Floats, compression: float) -> Floats:
    file, scaled = io.BytesIO(), samples / (2 * np.abs(samples).max() + 1e-20)
    soundfile.write(file, scaled, TRAINING_RATE_HZ, format="MP3", compression_level=compression)
    file.seek(0)
    return np.asarray(soundfile.read(file, dtype="float32")[0])
