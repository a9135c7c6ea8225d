import numpy as np
import pytest
import soxr

from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import Resampler
from orca_monitor.dsp.spectrogram import FrontEnd
from tests.support.pipeline import load_bundled_detector

RATE_HZ = 24_000


@pytest.fixture
def front_end():
    return load_bundled_detector().card.front_end


def make_noise(seconds):
    return np.random.default_rng(0).standard_normal(round(seconds * RATE_HZ), np.float32)


def make_tone(seconds, frequency_hz=2_000):
    return np.sin(2 * np.pi * frequency_hz * np.arange(round(seconds * RATE_HZ)) / RATE_HZ).astype(
        np.float32
    )


def compute_levels_db(front_end, samples):
    range_db = front_end.max_db - front_end.min_db
    return compute_clip_features(front_end, samples) * range_db + front_end.min_db


def test_features_are_invariant_to_gain(front_end):
    samples = make_noise(4) + make_tone(4)
    attenuated = compute_clip_features(front_end, samples * np.float32(1e-4))
    np.testing.assert_allclose(attenuated, compute_clip_features(front_end, samples), atol=1e-4)


def test_stationary_tone_is_absorbed_into_the_floor_gradually(front_end):
    levels = compute_levels_db(front_end, make_noise(8) + 3 * make_tone(8))
    assert levels[10:90].mean(axis=0).max() > 25
    assert levels[500:790].mean(axis=0).max() < 4


def test_digital_silence_is_excluded_from_the_floor(front_end):
    levels = compute_levels_db(
        front_end, np.concatenate([make_noise(2), np.zeros(12 * RATE_HZ, "f"), make_noise(3)])
    )
    assert (levels[210:1390] == front_end.min_db).all()
    assert levels[1410:1690].mean() == pytest.approx(levels[10:190].mean(), abs=1)


def test_unit_variance_white_noise_is_0_db_full_scale(front_end):
    absolute = front_end.model_copy(update={"reference": "full_scale", "min_db": -80})
    power = 10 ** (compute_levels_db(absolute, make_noise(10))[5:-5] / 10)
    assert power.mean() == pytest.approx(1, abs=0.03)


def test_peak_reference_maps_maximum_to_one(front_end):
    relative = front_end.model_copy(update={"reference": "peak", "min_db": -80, "max_db": 0})
    assert compute_clip_features(relative, 1e-3 * make_tone(1)).max() == 1
    assert not compute_clip_features(relative, np.zeros(RATE_HZ, "f")).any()


def test_frequency_above_nyquist_is_rejected(front_end):
    with pytest.raises(ValueError, match="half of rate_hz"):
        FrontEnd.model_validate({**front_end.model_dump(), "high_hz": 13_000})


@pytest.mark.parametrize("from_hz", [16_000, 44_100, 192_000])
def test_stream_resampler_has_no_discontinuity_at_restarts(from_hz):
    samples = np.sin(np.arange(17 * from_hz) * 2 * np.pi * 3_000 / from_hz).astype("f")[:, None]
    actual = Resampler(from_hz, RATE_HZ, 1, 0).push(samples, flush=True)
    np.testing.assert_allclose(
        actual[50:-50], soxr.resample(samples, from_hz, RATE_HZ)[50:-50], atol=1e-5
    )
