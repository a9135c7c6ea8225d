"""Steps of the system clock, with the real processes."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from orca_monitor.station.detect.checkpoint import Checkpoint
from orca_monitor.station.detect.clock import ClockTracker
from orca_monitor.station.system_clock import is_clock_synchronized
from orca_monitor.transport.frame import Frame
from tests.support.clocked_capture import BEGIN_S, ClockScript
from tests.support.command import run_monitor
from tests.support.tone_detector import make_call_intervals

HOUR_S, DAY_S = 3600, 86_400


@pytest.fixture
def play_scripts(start_monitor, make_station, tone_detector_settings):
    """Return a function that plays each script as a stream, and returns the station and detect."""

    def play_scripts(*scripts):
        source = {"simulator_seed": 0, "unpaced": True, "ring_s": 3000}
        station = make_station(source, detect=tone_detector_settings)
        detect = start_monitor("detect", *station.config)
        for script in scripts:
            assert script.start_capture(start_monitor, station).wait_for_exit() == (0, "")
        assert detect.wait_for_exit(signal.SIGTERM) == (0, "")
        return station, detect

    return play_scripts


def get_intervals_s(rows):
    return [
        tuple(round(row[key] / 1e9 - BEGIN_S) for key in ("start_ns", "end_ns")) for row in rows
    ]


@pytest.mark.slow
def test_backward_step_in_an_encounter_keeps_its_duration_and_segments(play_scripts):
    calls = make_call_intervals(10, 90)
    station, detect = play_scripts(ClockScript(100, calls, [(0, 0), (49, -HOUR_S)]))
    (step,) = detect.get_events("clock_stepped")
    assert (step["by_s"], step["retimed"]) == (-HOUR_S, False)
    assert get_intervals_s(station.get_rows("encounters")) == [(10 - HOUR_S, 87 - HOUR_S)]
    expected = [(start_s - HOUR_S, end_s - HOUR_S) for start_s, end_s in calls]
    assert get_intervals_s(station.get_rows("segments")) == expected
    assert all(end_s < 0 for _, end_s in get_intervals_s(station.get_rows("clips")))
    period = "--from", "2026-10-31T23:00Z", "--to", "2026-11-01T00:00Z"
    assert "16 segments" in run_monitor("report", *station.config, *period).stdout


@pytest.mark.slow
def test_records_after_a_stale_boot_are_retimed_and_the_downtime_is_a_gap(play_scripts):
    calls, boot_s = [(5, 15), (40, 50)], 5 * DAY_S
    before_shutdown = ClockScript(60, calls)
    # The clock resumes at its last saved time. It is set while capture is down, and then again.
    errors_s = [(0, 55 - boot_s), (boot_s + 65, -HOUR_S), (boot_s + 100, 0)]
    stale = ClockScript(60, calls, errors_s, boot_s, boot_s + 100, "second")
    corrected = replace(stale, start_s=boot_s + 70)
    station, detect = play_scripts(before_shutdown, stale, corrected)

    assert [step["retimed"] for step in detect.get_events("clock_stepped")] == [True, True]
    starts_s = 0, boot_s, boot_s + 70
    expected = [(start_s + a, start_s + b) for start_s in starts_s for a, b in calls]
    assert get_intervals_s(station.get_rows("segments")) == expected
    clips = zip(get_intervals_s(station.get_rows("clips")), expected, strict=True)
    assert all(clip[0] <= segment[0] < segment[1] <= clip[1] for clip, segment in clips)
    assert get_intervals_s(station.get_rows("gaps")) == [(60, boot_s), (boot_s + 60, boot_s + 70)]
    encounters = get_intervals_s(station.get_rows("encounters"))
    assert encounters == [(5, 50), (boot_s + 5, boot_s + 50), (boot_s + 75, boot_s + 120)]
    covered = sorted(get_intervals_s(station.get_rows("listening") + station.get_rows("gaps")))
    assert [start_s for start_s, _ in covered[1:]] == [end_s for _, end_s in covered[:-1]]


def test_replay_across_a_correction_does_not_repeat_it():
    stale = Frame("a", 1, 0, BEGIN_S * 10**9, 1, np.zeros((1, 1), np.float32), provisional=True)
    corrected = replace(stale, first_sample=9, time_ns=(BEGIN_S + 9 + DAY_S) * 10**9)
    corrected, checkpoint = replace(corrected, step_parity=True), Checkpoint()
    steps = list(map(ClockTracker(checkpoint).add_frame, (stale, corrected)))
    assert steps == [None, (DAY_S * 10**9, checkpoint.provisional)]
    restarted = ClockTracker(checkpoint)
    assert list(map(restarted.add_frame, (stale, corrected))) == [None, None]
    assert restarted.get_zero_ns(stale) == corrected.zero_ns


def test_kernel_clock_state_is_readable():
    assert is_clock_synchronized() in (True, False)
