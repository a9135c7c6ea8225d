import numpy as np
import pytest
import torch

from orca_models.networks.resnet import ResNet, ResNetShape
from orca_models.training.bergler import (
    FRONT_END,
    compute_augmented_power,
    compute_band_power,
    compute_cropped_features,
)
from orca_monitor.dsp.features import compute_clip_features

TONE = np.sin(np.arange(3 * 44_100) * 2 * np.pi * 3_000 / 44_100).astype("f")


def test_backbone_maps_256_by_128_to_512_by_16_by_8():
    _, feature_maps = ResNet(ResNetShape(max_pool=False))(torch.rand(1, 1, 128, 256))
    assert feature_maps.shape == (1, 512, 8, 16)


def test_training_features_match_station_features():
    samples = 0.01 * np.random.default_rng(0).standard_normal(2 * 44_100, "f")
    offset = 5 * FRONT_END.hop - FRONT_END.left_context_samples + 1
    features = compute_cropped_features(compute_band_power(samples[offset:]), crop_position=0)
    assert features.shape == (128, 256)
    np.testing.assert_allclose(
        features[1:], compute_clip_features(FRONT_END, samples)[6:133], atol=1e-4
    )


def test_pitch_shift_and_time_stretch_are_independent():
    original = compute_band_power(TONE)
    warped = compute_band_power(TONE, pitch_factor=1.5, time_factor=2)
    peak_hz = FRONT_END.nearest_bins[warped.mean(axis=0).argmax()] * 44_100 / 4_096
    assert (len(warped), peak_hz) == (2 * len(original), pytest.approx(4_500, abs=40))


def test_noise_snr_ranges_from_minus_3_to_12_db():
    noise = np.random.default_rng(0).standard_normal(3 * 44_100, "f")
    snrs_db = []
    for seed in range(40):
        clean, noisy = (
            compute_augmented_power(np.random.default_rng(seed), TONE, n) for n in (None, noise)
        )
        snrs_db.append(10 * np.log10(clean.mean() / (noisy - clean).mean()))
    assert -3.01 < min(snrs_db) < 0
    assert 9 < max(snrs_db) < 12.01


def test_short_clip_is_zero_padded():
    features = compute_cropped_features(np.ones((28, 256), "f"), crop_position=0.5)
    assert np.flatnonzero(features[:, 0]).tolist() == list(range(50, 78))
