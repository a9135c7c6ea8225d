import numpy as np
import pytest

from orca_models.augmentation.stft import (
    BIN_FREQUENCIES_HZ,
    compute_stft,
    stretch_time,
    whiten_audio,
)
from orca_models.data.clips import TRAINING_RATE_HZ
from orca_monitor.simulator.synthesis import synthesize_colored_noise


def test_whitened_noise_has_unit_power_in_every_band():
    noise = 1e-3 * synthesize_colored_noise(np.random.default_rng(0), 2 * TRAINING_RATE_HZ, -4)
    power = (np.abs(compute_stft(whiten_audio(noise))) ** 2).mean(axis=0)
    for low_hz in (600, 3_000, 9_000):
        is_in_band = (low_hz < BIN_FREQUENCIES_HZ) & (low_hz + 1_000 > BIN_FREQUENCIES_HZ)
        assert power[is_in_band].mean() == pytest.approx(1, abs=0.3)


def test_time_stretch_preserves_pitch():
    tone = np.sin(np.arange(TRAINING_RATE_HZ) * 2 * np.pi * 2_000 / TRAINING_RATE_HZ).astype("f")
    stretched = stretch_time(tone, 1.5)
    peak_hz = BIN_FREQUENCIES_HZ[np.abs(compute_stft(stretched)).mean(axis=0).argmax()]
    assert len(stretched) == pytest.approx(1.5 * TRAINING_RATE_HZ, rel=0.02)
    assert peak_hz == pytest.approx(2_000, abs=25)
