"""Storage under a full disk, torn writes and unexpected files."""

import resource
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import soundfile

from tests.support.command import get_metric_value, run_monitor
from tests.support.programs import wait_until
from tests.support.stations import NOON_NS, make_replay_source
from tests.support.tone_detector import RATE_HZ, make_call_intervals, write_tone_audio

pytestmark = pytest.mark.slow


def limit_file_size(max_bytes, process):
    """Make every write beyond `max_bytes` fail, as on a full disk."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))


def test_segment_is_stored_with_clip_including_margins(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    samples, _ = soundfile.read(write_tone_audio(tmp_path / "one.wav", 30, [(10, 13)]))
    station = make_station(make_replay_source("one.wav"), detect=tone_detector_settings)
    run = start_monitor("run", *station.config)
    assert run.wait_for_exit() == (0, "")
    (event,), (row,), (clip,) = (
        run.get_events("segment"),
        station.get_rows("segments"),
        station.get_rows("clips"),
    )
    assert (row["id"], row["start_ns"], clip["offset_s"]) == (event["id"], NOON_NS + 10**10, 2)
    assert event["clip"] == clip["path"] == f"clips/2026-06-01/{event['id']}.flac"
    stored, rate_hz = soundfile.read(station.data_directory / clip["path"])
    np.testing.assert_array_equal(stored, samples[8 * rate_hz : 15 * RATE_HZ])


def test_full_disk_loses_no_rows_and_does_not_stop_logs_metrics_or_notifications(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 120, make_call_intervals(10, 110))
    station = make_station(
        make_replay_source("audio.wav"), detect=tone_detector_settings, notify=webhook.channel
    )
    detect = start_monitor("detect", *station.config)
    url = detect.get_metrics_url()
    limit_file_size(1, detect.process)
    assert start_monitor("capture", *station.config).wait_for_exit() == (0, "")
    detect.wait_for_event("notice_sent", 2)
    detect.wait_for_event("clip_missed", 20)
    assert [event["stored"] for event in detect.get_events("segment")] == [False] * 20
    assert (
        get_metric_value(url, "orca_segments_total")
        == get_metric_value(url, "orca_clips_missed_total")
        == 20
    )
    assert (
        get_metric_value(url, "orca_store_failing") == len(detect.get_events("store_failing")) == 1
    )

    limit_file_size(resource.RLIM_INFINITY, detect.process)
    detect.wait_for_event("store_recovered")
    detect.wait_for_exit(signal.SIGKILL)
    assert (len(station.get_rows("segments")), station.get_rows("outbox", "id")) == (20, [])
    assert station.is_store_intact()
    assert list(station.data_directory.glob("clips/**/*.*")) == []


def test_eviction_tolerates_unlisted_files_missing_clips_and_full_disk(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 120, make_call_intervals(10, 110))
    station = make_station(make_replay_source("audio.wav"), detect=tone_detector_settings)
    assert start_monitor("run", *station.config).wait_for_exit() == (0, "")
    clips = sorted(station.data_directory.glob("clips/*/*.flac"))
    unlisted_paths = [clips[0].with_name("notes.txt"), clips[0].with_name("mine.flac")]
    for path in unlisted_paths:
        path.write_text("keep me")
    (station.data_directory / "clips/lost+found").mkdir()
    clips[1].unlink()
    clips[2].unlink()
    clips[2].mkdir()

    station = make_station(
        make_replay_source("audio.wav"), detect=tone_detector_settings, records={"clips_gb": 1e-4}
    )
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("detect_started")
    limit_file_size(1, detect.process)
    wait_until(lambda: not clips[-5].exists(), "eviction of the old clips")
    assert clips[-1].exists()
    assert [path.read_text() for path in unlisted_paths] == ["keep me"] * 2


def test_clips_and_rows_expire_only_when_configured(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 30, [(10, 20)])
    stored = []
    for day, records in enumerate(({}, {}, {"clips_days": 15}, {"keep_days": 15})):
        source = make_replay_source("audio.wav", start_time=f"2020-01-{1 + 10 * day:02}T00:00:00Z")
        station = make_station(source, detect=tone_detector_settings, records=records)
        assert start_monitor("run", *station.config).wait_for_exit() == (0, "")
        directory_count = len(list(station.data_directory.glob("clips/*")))
        stored.append(
            (
                len(station.get_rows("segments")),
                len(station.get_rows("encounters")),
                directory_count,
            )
        )
    assert stored == [(1, 1, 1), (2, 2, 2), (3, 3, 2), (2, 2, 2)]


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.999])
def test_store_is_intact_after_torn_write(
    start_monitor, make_station, tone_detector_settings, tmp_path, fraction
):
    write_tone_audio(tmp_path / "audio.wav", 120, make_call_intervals(10, 110))
    station = make_station(make_replay_source("audio.wav"), detect=tone_detector_settings)
    detect = start_monitor("detect", *station.config)
    assert start_monitor("capture", *station.config).wait_for_exit() == (0, "")
    detect.wait_for_event("encounter_ended")
    detect.wait_for_exit(signal.SIGKILL)
    wal_path = station.data_directory / "station.sqlite-wal"
    content = wal_path.read_bytes()
    wal_path.write_bytes(content[: round(fraction * len(content))] + b"\xff" * 999)
    (station.data_directory / "clips/.partial").write_bytes(b"fLaC")

    run = start_monitor("run", *station.config)
    assert run.wait_for_exit() == (0, "")
    assert station.is_store_intact()
    assert {event["id"] for event in run.get_events("segment")} < {
        r["id"] for r in station.get_rows("segments")
    }


def test_newer_or_invalid_store_is_rejected_and_not_modified(make_station):
    station = make_station({"simulator_seed": 0})
    station.data_directory.mkdir()
    path = station.data_directory / "station.sqlite"
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA user_version = 1000")
    for command in ("detect", "report"):
        assert "schema version 1000 is newer" in run_monitor(command, *station.config).stderr
    path.write_text("field notes " * 100)
    result = run_monitor("detect", *station.config)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert path.read_text().startswith("field notes")
