"""Bearings and whistles of simulated calls."""

import numpy as np
import pytest

from orca_monitor.analysis.bearing import estimate_bearing
from orca_monitor.analysis.whistles import find_whistles
from orca_monitor.simulator.orcas import synthesize_pulsed_call, synthesize_whistle
from orca_monitor.simulator.synthesis import mix_waveform
from tests.support.arrays import receive_plane_wave

RATE_HZ, SPACING_M, LENGTH = 24_000, 3.0, 96_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def receive_call(rng, bearing_deg):
    track = np.zeros(LENGTH, np.float32)
    mix_waveform(track, 2 * synthesize_pulsed_call(rng, RATE_HZ), RATE_HZ)
    noise = rng.standard_normal((LENGTH, 2), np.float32)
    return noise + receive_plane_wave(track, bearing_deg, RATE_HZ, SPACING_M)


@pytest.mark.parametrize("expected_deg", [0, 25, 90, 140, 180])
def test_the_bearing_is_within_its_error(rng, expected_deg):
    bearing = estimate_bearing(receive_call(rng, expected_deg), RATE_HZ, SPACING_M)
    assert abs(bearing.angle_deg - expected_deg) <= bearing.error_deg
    assert bearing.error_deg < (10 if expected_deg in (0, 180) else 2)


def test_a_ship_neither_biases_a_bearing_nor_gets_one(rng):
    ship = receive_plane_wave(3 * rng.standard_normal(LENGTH), 30, RATE_HZ, SPACING_M)
    audio = receive_call(rng, 120)
    assert estimate_bearing(audio + ship, RATE_HZ, SPACING_M).angle_deg == pytest.approx(120, abs=1)
    assert estimate_bearing(audio + 30 * ship, RATE_HZ, SPACING_M) is None


def test_incoherent_dead_and_duplicated_channels_give_no_bearing(rng):
    first, second = receive_call(rng, 60)[:, 0], receive_call(rng, 60)[:, 0]
    for other in second, np.zeros_like(first), first:
        assert estimate_bearing(np.c_[first, other], RATE_HZ, SPACING_M) is None


def test_whistles_are_told_from_pulsed_calls(rng):
    audio, intervals = rng.standard_normal(18 * RATE_HZ, np.float32), []
    for index, synthesize in enumerate([synthesize_whistle, synthesize_pulsed_call] * 3):
        sound = synthesize(rng, RATE_HZ)
        mix_waveform(audio, 2 * sound, 3 * index * RATE_HZ)
        intervals.append((3 * index, 3 * index + len(sound) / RATE_HZ))
    assert find_whistles(audio, RATE_HZ, intervals) == [True, False] * 3
