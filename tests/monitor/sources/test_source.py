import time

import numpy as np
import pytest

from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.factory import open_source
from orca_monitor.sources.source import SampleClock

RATE_HZ, BLOCK_SIZE = 48_000, 4_800


def compute_errors_s(true_s, delays_s=0.0):
    """Return the timestamp errors of blocks that end at `true_s`."""
    clock = SampleClock(RATE_HZ)
    arrivals = ((true_s + delays_s) * 1e9).astype(np.int64).tolist()
    timestamps_ns = [
        clock.get_timestamp_ns(index * BLOCK_SIZE, BLOCK_SIZE, arrival_ns)
        for index, arrival_ns in enumerate(arrivals)
    ]
    return np.array(timestamps_ns) / 1e9 - (true_s - 0.1)


def test_late_blocks_do_not_shift_timestamps():
    delays_s = np.zeros(600)
    delays_s[100:120] = np.linspace(2, 0.1, 20)
    assert np.abs(compute_errors_s(np.arange(600) * 0.1, delays_s)).max() < 0.001


def test_drift_of_100_ppm_is_corrected():
    assert np.abs(compute_errors_s(np.arange(3 * 36_000) * 0.1 / 1.0001)).max() < 0.06


def test_timestamps_follow_a_system_clock_step_from_1970():
    true_s = np.arange(300) * 0.1
    true_s[100:] += 1.8e9
    assert np.abs(compute_errors_s(true_s)[160:]).max() < 0.001


def test_simulator_follows_a_step_of_the_system_clock(monkeypatch):
    blocks = open_source(SourceSettings(simulator_seed=0, unpaced=True)).blocks
    first, get_time_ns = next(blocks), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: get_time_ns() + 3_600 * 10**9)
    assert (next(blocks).time_ns - first.time_ns) / 1e9 == pytest.approx(3_601, abs=0.5)
