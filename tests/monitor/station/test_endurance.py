"""Hours of audio through the real processes, on the recording's own clock."""

import os
import signal

import numpy as np
import pytest
import soundfile

from orca_monitor.simulator.confusers import repeat_waveform, synthesize_squeak
from orca_monitor.simulator.synthesis import db_to_gain, synthesize_colored_noise
from tests.support.clocked_capture import BEGIN_S, ClockScript
from tests.support.command import get_metric_value, run_monitor
from tests.support.gated_capture import start_gated_capture
from tests.support.pipeline import compute_intersection_s, simulate_bouts
from tests.support.programs import IS_FULL_SCALE, wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import make_call_intervals, write_tone_audio

HOUR_S = 3600
LONG_TIMEOUT_S = 600

pytestmark = pytest.mark.slow


def test_encounters_are_notified_once_and_in_order_despite_network_failure(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path
):
    isolated_calls = make_call_intervals(HOUR_S + 360, 2 * HOUR_S - 360, period_s=360, length_s=1)
    encounter_calls = make_call_intervals(600, 600 + 2000, 10) + make_call_intervals(
        2 * HOUR_S, 2 * HOUR_S + 2000, 10
    )
    write_tone_audio(tmp_path / "hours.wav", 3 * HOUR_S, encounter_calls + isolated_calls)
    station = make_station(
        make_replay_source("hours.wav", ring_s=1200),
        detect=tone_detector_settings,
        notify=webhook.channel,
    )
    detect = start_monitor("detect", *station.config)
    capture = start_monitor("capture", *station.config)
    detect.wait_for_event("encounter_ended")
    capture.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: len(webhook.posts) == 3, "the first encounter's notifications")
    webhook.is_available = False
    capture.process.send_signal(signal.SIGCONT)
    assert capture.wait_for_exit(timeout_s=LONG_TIMEOUT_S) == (0, "")
    detect.wait_for_event("encounter_ended", 2)
    detect.wait_for_event("notice_delayed")
    assert get_metric_value(detect.get_metrics_url(), "orca_notices_pending") == 3
    detect.wait_for_exit(signal.SIGKILL)  # The outbox must survive SIGKILL.

    webhook.is_available = True
    restarted = start_monitor("detect", *station.config)
    restarted.wait_for_event("notice_sent", 3)
    started, updated, ended = "Orcas heard", "Orcas still heard", "Encounter ended"
    assert (
        webhook.titles
        == [f"[Recording] {title} at hydrophone" for title in (started, updated, ended)] * 2
    )
    assert (
        "First heard 2026-06-01 14:00:00 UTC, last heard 2026-06-01 14:33:12"
        in (webhook.posts[-1]["message"])
    )
    wait_until(lambda: not station.get_rows("outbox", "id"), "an empty outbox")
    stored = b"".join(path.read_bytes() for path in station.data_directory.glob("station.sqlite*"))
    assert b"hunter2" not in stored + str(detect.get_events() + restarted.get_events()).encode()
    report = run_monitor("report", *station.config, "--to", "2026-06-01T15:00").stdout
    assert "listening      3 h 00 min (100.0%)" in report
    assert report.count("200 segments, 7 min of sound") == 2


def test_thousands_of_segments_leak_no_memory_or_file_descriptors(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    count = 10_000 if IS_FULL_SCALE else 1_500
    calls, max_bytes = make_call_intervals(1, 3 * count, period_s=3, length_s=0.8), 1000 * count
    write_tone_audio(tmp_path / "busy.wav", 3 * count + 3, calls)
    station = make_station(
        make_replay_source("busy.wav"),
        detect=tone_detector_settings,
        records={"clips_gb": max_bytes / 1e9},
    )
    capture, gate_path = start_gated_capture(start_monitor, station)
    processes = start_monitor("detect", *station.config), capture
    urls = processes[0].get_metrics_url(), processes[1].get_metrics_url("capture")

    def measure_usage(segments):
        os.truncate(gate_path, round(3 * segments) + 10)
        wait_until(
            lambda: len(processes[0].get_events("segment")) >= segments, "segments", LONG_TIMEOUT_S
        )
        names = "orca_process_resident_memory_bytes", "orca_process_open_fds"
        return np.array([[get_metric_value(url, name) for url in urls] for name in names])

    # A backlog of audio and clips adds up to 10% to one sample, whereas a leak raises them all.
    memory, fd_counts = np.max([measure_usage(x * count) for x in (0.2, 0.25, 0.3)], axis=0)
    later_samples = [measure_usage(x * count) for x in (0.9, 0.91, 0.92, 0.93)]
    later_memory, later_fd_counts = np.min(later_samples, axis=0)
    gate_path.unlink()
    assert all(later_memory < 1.05 * memory)
    assert all(later_fd_counts <= fd_counts + 2)  # A clip or a scrape may be open.
    assert processes[1].wait_for_exit() == processes[0].wait_for_exit(signal.SIGTERM) == (0, "")
    assert len(station.get_rows("segments")) == count
    sizes = [path.stat().st_size for path in station.data_directory.glob("*/2026-*/*")]
    assert (
        0.9 * max_bytes
        < sum(sizes)
        == sum(row["bytes"] for row in station.get_rows("clips"))
        <= max_bytes
    )


def test_timestamps_follow_utc_despite_unset_clock_drift_and_clock_steps(
    start_monitor, make_station, tone_detector_settings
):
    station = make_station(
        {"simulator_seed": 0, "unpaced": True, "ring_s": 3000}, detect=tone_detector_settings
    )
    length_s = (12 if IS_FULL_SCALE else 8) * HOUR_S
    skewed_s = 20_000, 25_000  # In this interval the system clock is an hour behind.
    errors_s = [(0, -BEGIN_S), (2500, 0), (skewed_s[0], -3600), (skewed_s[1], 0)]
    script = ClockScript(length_s, [(990, 998)], errors_s, synchronized_s=2500, ppm=100, block_s=5)
    capture = script.start_capture(start_monitor, station)
    detect = start_monitor(
        "detect", *station.config, env=os.environ | {"TZ": "America/Los_Angeles"}
    )
    assert (
        capture.wait_for_exit(timeout_s=LONG_TIMEOUT_S)
        == detect.wait_for_exit(signal.SIGTERM)
        == (0, "")
    )

    segments = station.get_rows("segments", "id")
    assert [row["start_s"] for row in segments] == list(range(990, length_s, 1000))
    for row in segments:
        true_s = row["start_s"] / 1.0001
        if not skewed_s[0] < true_s < skewed_s[1]:
            assert row["start_ns"] / 1e9 == pytest.approx(BEGIN_S + true_s, abs=0.5)
    assert [round(step["by_s"]) for step in detect.get_events("clock_stepped")] == [
        BEGIN_S,
        -3600,
        3600,
    ]
    assert min(row["start_ns"] for row in station.get_rows("encounters")) > BEGIN_S * 1e9
    assert (station.get_total_duration_s("listening"), station.get_rows("gaps")) == (
        pytest.approx(length_s),
        [],
    )


def test_calls_in_mooring_noise_are_detected_and_notified_once(
    start_monitor, make_station, webhook, tmp_path
):
    rate_hz, rng = 24_000, np.random.default_rng(0)
    length_s = HOUR_S if IS_FULL_SCALE else 600
    calls, intervals = simulate_bouts(4, rate_hz)
    squeaks = repeat_waveform(
        rng, synthesize_squeak(rng, rate_hz), 600 * rate_hz, (rate_hz, 2 * rate_hz)
    )
    background = np.resize(
        synthesize_colored_noise(rng, 60 * rate_hz, -3), len(squeaks)
    ) * db_to_gain(-40)
    background[300 * rate_hz :][: len(calls)] = calls[:, 0]
    with soundfile.SoundFile(tmp_path / "hour.wav", "w", rate_hz, 1, "PCM_16") as file:
        for _ in range(length_s // 600):
            file.write(background + squeaks * db_to_gain(-35))
    station = make_station(
        make_replay_source("hour.wav"), notify=webhook.channel, records={"clips_gb": 0}
    )
    assert start_monitor("run", *station.config).wait_for_exit(timeout_s=LONG_TIMEOUT_S) == (0, "")
    detected = [(row["start_s"], row["end_s"]) for row in station.get_rows("segments")]
    expected = [
        (offset_s + a, offset_s + b) for offset_s in range(300, length_s, 600) for a, b in intervals
    ]
    assert all(
        compute_intersection_s([interval], detected) > 0.5 * (interval[1] - interval[0])
        for interval in expected
    )
    assert webhook.titles.count("[Recording] Orcas heard at hydrophone") == 1
