"""Restarts of detect, with downtime shorter and longer than the ring buffer."""

import os
import random
import shutil
import signal
import time
from functools import partial

import numpy as np
import pytest
import soundfile

from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from orca_monitor.station.data_directory import is_locked
from tests.support.command import get_metric_value, run_monitor
from tests.support.gated_capture import start_gated_capture
from tests.support.hanging import extend_timeouts
from tests.support.pipeline import simulate_bouts
from tests.support.programs import IS_FULL_SCALE, wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import write_tone_audio

KILL_COUNT, REPETITION_COUNT = (50, 3) if IS_FULL_SCALE else (10, 2)

pytestmark = pytest.mark.slow


def strip_stream_ids(rows):
    """Remove the values that may differ between two runs: stream ids and counts of updates."""
    return [
        {
            key: str(value).replace(str(row["stream"]), "")
            for key, value in row.items()
            if not key.endswith("revision")
        }
        for row in rows
    ]


def test_random_kills_do_not_change_stored_rows(start_monitor, make_station, tmp_path):
    rate_hz = 16_000
    calls = simulate_bouts(12, rate_hz)[0][:, 0]
    quiet = np.resize(calls[: 2 * rate_hz], 70 * rate_hz)
    continuous = np.resize(
        calls[round(simulate_bouts(12, rate_hz)[1][0][0] * rate_hz) :][: 3 * rate_hz], 100 * rate_hz
    )
    samples = np.concatenate(
        [calls, quiet, np.full(rate_hz, np.nan), continuous, quiet] * REPETITION_COUNT
    )
    soundfile.write(tmp_path / "audio.wav", samples, rate_hz, "FLOAT")
    settings = {
        "detect": {"behavior_model": SIMULATED_BEHAVIOR_MODEL},
        "encounters": {"within_s": 30, "quiet_s": 45},
    }
    # A short ring buffer limits the batch size, which spreads the kills over the recording.
    reference, killed = (
        make_station(make_replay_source("audio.wav", ring_s=200), name=name, **settings)
        for name in ("reference", "killed")
    )
    start_monitor = partial(start_monitor, env=extend_timeouts(tmp_path))
    assert start_monitor("run", *reference.config).wait_for_exit(timeout_s=300) == (0, "")

    # The gate withholds the end of the recording until the last kill, however fast detect runs.
    capture, gate_path = start_gated_capture(start_monitor, killed)
    rng, emitted_ids = random.Random(0), set()
    for run_index in range(KILL_COUNT):
        # Each run is killed a random time after it has passed `target_s`.
        target_s = run_index / KILL_COUNT * (len(samples) / rate_hz - 300)
        os.truncate(gate_path, round(target_s) + 250)
        detect = start_monitor("detect", *killed.config)
        detect.wait_for_event("detect_started")
        wait_until(
            lambda due_s=target_s: killed.get_total_duration_s("listening") >= due_s, "progress"
        )
        time.sleep(rng.uniform(0, 0.15))
        detect.wait_for_exit(signal.SIGKILL)
        emitted_ids |= {event["id"] for event in detect.get_events() if "segment" in event["event"]}
        assert emitted_ids <= {row["id"] for row in killed.get_rows("segments")}
    assert capture.process.poll() is None, "the recording ended before the last kill"
    gate_path.unlink()
    detect = start_monitor("detect", *killed.config)
    assert capture.wait_for_exit(timeout_s=300) == detect.wait_for_exit(signal.SIGTERM) == (0, "")

    assert len(reference.get_rows("segments")) > 20
    for table in ("segments", "encounters", "gaps"):
        assert (
            strip_stream_ids(killed.get_rows(table))
            == strip_stream_ids(reference.get_rows(table))
            != []
        )
    assert killed.get_total_duration_s("listening") == pytest.approx(
        reference.get_total_duration_s("listening")
    )
    assert len(list(killed.data_directory.glob("clips/*/*.flac"))) == len(
        killed.get_rows("segments")
    )
    assert killed.is_store_intact()


def test_open_segment_is_completed_after_restart(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "long.wav", 70, [(1, 60)])
    station = make_station({"file": "long.wav", "speed": 16}, detect=tone_detector_settings)
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("detect_started")
    capture = start_monitor("capture", *station.config)
    detect.wait_for_event("segment_started")
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")
    detect = start_monitor("detect", *station.config)
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")
    assert [(row["start_s"], row["end_s"]) for row in station.get_rows("segments")] == [(1, 60)]
    assert [row["sound_s"] for row in station.get_rows("encounters")] == [59]


def test_downtime_beyond_ring_buffer_is_reported_as_overrun_gap(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 500, [(2, 490)])
    station = make_station(
        {"file": "audio.wav", "speed": 100, "ring_s": 200}, detect=tone_detector_settings
    )
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("detect_started")
    capture = start_monitor("capture", *station.config)
    detect.wait_for_event("segment_started")
    detect.wait_for_exit(signal.SIGKILL)
    url = capture.get_metrics_url("capture")
    wait_until(
        lambda: get_metric_value(url, "orca_capture_audio_seconds_total") > 499,
        "the ring buffer to wrap",
    )
    detect = start_monitor("detect", *station.config)
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")

    (gap,) = station.get_rows("gaps")
    assert (gap["cause"], gap["end_s"]) == ("overrun", pytest.approx(300, abs=0.2))
    assert station.get_total_duration_s("listening") + station.get_total_duration_s(
        "gaps"
    ) == pytest.approx(500)
    truncated = [row for row in station.get_rows("segments") if row["start_s"] < 300][-1]
    assert truncated["behavior_reason"] == truncated["calls_reason"] == "interrupted"
    assert [event["id"] for event in detect.get_events("segment_interrupted")] == [truncated["id"]]
    report = run_monitor("report", *station.config).stdout
    assert "not listening  detect down" in report


def test_station_recovers_from_the_deletion_of_its_sockets_and_closes_a_killed_segment(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "long.wav", 900, [(1, 900)])
    station = make_station({"file": "long.wav", "speed": 4}, detect=tone_detector_settings)
    run = start_monitor("run", *station.config)
    run.wait_for_event("segment_started")
    shutil.rmtree(station.data_directory / "sockets")
    run.wait_for_event("sockets_restored", 2)
    assert is_locked(station.data_directory, "detect")
    os.kill(*run.get_process_ids("detect"), signal.SIGKILL)
    run.wait_for_event("detect_started", 2)
    run.wait_for_event("segment_started", 2)
    wait_until(lambda: station.get_rows("encounters"), "the encounter")
    run.kill_processes()

    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("segment_interrupted")
    assert get_metric_value(detect.get_metrics_url(), "orca_interrupted_segments_total") == 1
    assert station.get_rows("segments")[-1]["behavior_reason"] == "interrupted"
    assert [row["recording"] for row in station.get_rows("encounters")] == [1]


def test_encounter_is_notified_once_across_station_restart(start_monitor, make_station, webhook):
    station = make_station(
        {"simulator_seed": 0, "speed": 10}, notify=webhook.channel, detect={"threshold": 1e-30}
    )
    first = start_monitor("run", *station.config)
    first.wait_for_event("notice_sent")
    assert first.wait_for_exit(signal.SIGTERM) == (0, "")
    second = start_monitor("run", *station.config)
    url = second.get_metrics_url()
    wait_until(lambda: get_metric_value(url, "orca_audio_seconds_total") > 20, "more calling")
    assert get_metric_value(url, "orca_encounter_active", simulated="true") == 1
    assert second.wait_for_exit(signal.SIGTERM) == (0, "")
    assert webhook.titles == ["[TEST, simulated sound] Orcas heard at hydrophone"]
    assert len(station.get_rows("encounters")) == 1
