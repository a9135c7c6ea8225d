"""A store that is deleted, damaged, locked or hung while the real processes run."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import get_metric_value, run_monitor
from tests.support.programs import wait_until
from tests.support.stations import make_replay_source
from tests.support.stores import zero_root_page
from tests.support.tone_detector import make_call_intervals, write_tone_audio

pytestmark = pytest.mark.slow

HANG_PATCH = """
import os, time
from orca_monitor.storage.writer import StoreWriter
commit = StoreWriter.commit
def wait_and_commit(self):
    while os.path.exists("{flag}"):
        time.sleep(0.05)
    return commit(self)
StoreWriter.commit = wait_and_commit
"""
FREE_SPACE_PATCH = """
import shutil
usage = shutil.disk_usage("/")._replace(free=50 << 20)
shutil.disk_usage = lambda path: usage
"""


@pytest.fixture
def station(make_station, tone_detector_settings, webhook, tmp_path):
    """Five calls in each of three periods of 40 s."""
    calls = [call for start in (5, 45, 85) for call in make_call_intervals(start, start + 25)]
    write_tone_audio(tmp_path / "audio.wav", 150, calls)
    station = make_station(
        make_replay_source("audio.wav"), detect=tone_detector_settings, notify=webhook.channel
    )
    station.store_path = station.data_directory / "station.sqlite"
    return station


@pytest.fixture
def play_until(station, start_gated_capture):
    return start_gated_capture(station)


def patch_environment(directory, code):
    (directory / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(directory)}


def get_ids(records):
    return [record["id"] for record in records]


def test_deleted_store_and_data_directory_are_recreated(station, play_until, start_monitor):
    detect = start_monitor("detect", *station.config)
    url = detect.get_metrics_url()
    play_until(40)
    detect.wait_for_event("segment", 5)
    assert get_metric_value(url, "orca_store_replaced") == 0

    station.store_path.unlink()
    play_until(80)
    event = detect.wait_for_event("store_replaced")
    detect.wait_for_event("segment", 10)
    assert (event["cause"], event["kept_file"], event["damaged_tables"]) == ("deleted", None, [])
    assert get_ids(station.get_rows("segments")) == get_ids(detect.get_events("segment"))
    assert len(station.get_rows("clips")) == 10

    deleted_directory = station.data_directory.rename(station.data_directory.with_name("deleted"))
    shutil.rmtree(deleted_directory)
    detect.wait_for_event("store_replaced", 2)
    assert get_metric_value(url, "orca_store_replaced") == 1
    assert (len(station.get_rows("segments")), station.get_rows("clips")) == (10, [])

    detect.process.kill()
    detect = start_monitor("detect", *station.config)
    play_until(120)
    wait_until(lambda: len(station.get_rows("clips")) == 5, "the clips after the restart")
    assert len(station.get_rows("segments")) == 15
    assert get_metric_value(detect.get_metrics_url(), "orca_store_replaced") == 1


def test_damaged_store_is_salvaged_kept_and_reported(station, play_until, start_monitor):
    detect = start_monitor("detect", *station.config)
    play_until(40)
    detect.wait_for_event("segment", 5)
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")
    zero_root_page(station.store_path, "listening")

    detect = start_monitor("detect", *station.config)
    play_until(80)
    event = detect.wait_for_event("store_replaced")
    wait_until(lambda: len(station.get_rows("clips")) == 10, "the clips after the salvage")
    assert (event["cause"], event["damaged_tables"]) == ("damaged", ["listening"])
    assert (station.data_directory / event["kept_file"]).is_file()
    assert station.is_store_intact()
    assert len(station.get_rows("segments")) == 10
    report = run_monitor("report", *station.config)
    assert event["kept_file"] in report.stdout + report.stderr


def test_rows_are_spooled_while_the_store_is_locked(station, play_until, start_monitor, webhook):
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("detect_started")
    announced = []
    with closing(sqlite3.connect(station.store_path, timeout=30)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        for position_s in (40, 80):  # The second process starts with a spool and a locked store.
            play_until(position_s)
            detect.wait_for_event("segment", 5)
            assert detect.wait_for_exit(signal.SIGTERM) == (0, "")
            assert detect.get_events("store_spooled")
            announced += detect.get_events("segment")
            assert station.get_rows("segments") == []
            if position_s == 80:
                other_program.rollback()
            detect = start_monitor("detect", *station.config)

    detect.wait_for_event("store_unspooled")
    assert [event["stored"] for event in announced] == [False] * 10
    assert get_ids(station.get_rows("segments")) == get_ids(announced)
    assert get_ids(station.get_rows("clips")) == get_ids(announced)
    assert [row["segments"] for row in station.get_rows("encounters")] == [10]
    assert len(webhook.posts) == 1
    wait_until(lambda: not (station.data_directory / "spool.json").exists(), "spool removal")


def test_hung_disk_does_not_stall_detection(station, start_monitor, tmp_path):
    flag = tmp_path / "hang"
    env = patch_environment(tmp_path, HANG_PATCH.format(flag=flag))
    detect = start_monitor("detect", *station.config, env=env)
    url = detect.get_metrics_url()
    flag.touch()
    start_monitor("capture", *station.config)
    detect.wait_for_event("notice_sent", 2)
    segments = detect.get_events("segment")
    assert [(event["stored"], event["clip"]) for event in segments] == [(False, None)] * 15
    assert get_metric_value(url, "orca_store_failing") == 1

    flag.unlink()
    wait_until(lambda: len(station.get_rows("clips")) == 15, "the queued clips")
    detect.wait_for_event("store_recovered")
    assert get_ids(station.get_rows("segments")) == get_ids(segments)


def test_clips_are_evicted_only_if_it_helps_and_each_is_logged(
    station, start_monitor, make_station, tone_detector_settings, tmp_path
):
    env = patch_environment(tmp_path, FREE_SPACE_PATCH)
    run = start_monitor("run", *station.config, env=env)
    assert run.wait_for_exit() == (0, "")
    clips = station.get_rows("clips")
    assert (len(clips), run.get_events("clip_evicted")) == (15, [])

    limit = {"clips_gb": (sum(clip["bytes"] for clip in clips[-3:]) + 1) / 1e9}
    station = make_station({"simulator_seed": 0}, detect=tone_detector_settings, records=limit)
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("clip_evicted", 12)
    assert get_ids(detect.get_events("clip_evicted")) == get_ids(clips[:12])
    url = detect.get_metrics_url()
    assert get_metric_value(url, "orca_clips_evicted_total", reason="quota") == 12
    remaining = sorted(station.data_directory.glob("clips/*/*"))
    assert remaining == [station.data_directory / Path(clip["path"]) for clip in clips[12:]]
