"""`orca-monitor backup`."""

import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from orca_monitor.errors import OrcaError
from orca_monitor.filter_training.state import APPLIED_FILTER_PATH, FILTER_DIRECTORY
from orca_monitor.storage.backup import back_up_data_directory
from orca_monitor.storage.clips import Clip, ClipStore
from orca_monitor.storage.queries import is_store_intact, open_snapshot
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from tests.support.command import run_monitor
from tests.support.stations import make_replay_source
from tests.support.stores import make_segment_row, zero_root_page
from tests.support.tone_detector import make_call_intervals, write_tone_audio


def add_segments(directory, starts_s, max_bytes=10**9):
    directory.mkdir(exist_ok=True)
    with closing(StoreWriter(directory / STORE_NAME)) as store:
        clips = ClipStore(directory, store, max_bytes)
        for row in map(make_segment_row, starts_s):
            store.upsert_row("segments", row)
            clip_row = {key: row[key] for key in ("id", "source", "stream", "start_ns", "end_ns")}
            clip = Clip([np.zeros(80, np.float32)], 8_000, 0)
            clips.write_clip(clip_row | {"offset_s": 0, "suppressed": 0}, clip, b"frames")


def read_clip_paths(directory):
    with open_snapshot(directory) as store:
        assert is_store_intact(store)
        paths = [row[0] for row in store.execute("SELECT path FROM clips")]
    assert all((directory / path).is_file() for path in paths)
    return paths


def back_up(output="copy"):
    return back_up_data_directory(Path("data"), Path(output), FILTER_DIRECTORY)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_segments(Path("data"), range(3))
    return Path("data")


@pytest.mark.slow
def test_backup_of_a_busy_station_opens_as_a_data_directory(
    make_station, start_monitor, tone_detector_settings, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 600, make_call_intervals(5, 595))
    source = make_replay_source("audio.wav", unpaced=False, speed=30)
    station = make_station(source, detect=tone_detector_settings)
    run = start_monitor("run", *station.config)
    run.wait_for_event("segment", 5)
    result = run_monitor("backup", "--data-dir", station.data_directory, "--output", tmp_path / "b")
    assert (result.returncode, result.stderr) == (0, "")
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")
    assert not run.get_events("store_failing")
    paths = read_clip_paths(tmp_path / "b")
    assert len(paths) >= 5
    report = run_monitor("report", "--data-dir", tmp_path / "b", "--segments", "--format", "csv")
    assert all(event["clip"] in report.stdout for event in run.get_events("segment")[:5])
    for path in paths[:5]:
        assert (tmp_path / "b" / path).read_bytes() == (station.data_directory / path).read_bytes()


def test_backup_copies_only_changes_and_retains_evicted_clips(data):
    (data / FILTER_DIRECTORY).mkdir()
    (data / APPLIED_FILTER_PATH).write_text("first")
    assert back_up().copied_count == 7
    assert back_up().copied_count == 0

    add_segments(data, [3], max_bytes=1)
    (data / APPLIED_FILTER_PATH).write_text("other")
    result = back_up()
    assert (result.copied_count, result.kept_file) == (3, None)
    assert (len(read_clip_paths(data)), len(read_clip_paths(Path("copy")))) == (1, 4)
    assert ("copy" / APPLIED_FILTER_PATH).read_text() == "other"

    (data / APPLIED_FILTER_PATH).unlink()
    back_up()
    assert not ("copy" / APPLIED_FILTER_PATH).exists()


def test_missing_clip_is_named(data):
    path = read_clip_paths(data)[0]
    (data / path).unlink()
    assert back_up().missing_clips == [path]
    assert len(read_clip_paths(Path("copy"))) == 2


def test_damaged_or_emptied_store_does_not_destroy_the_backup(data):
    back_up()
    zero_root_page(data / STORE_NAME, "segments")
    with pytest.raises(OrcaError, match="the store is corrupt"):
        back_up()
    assert len(read_clip_paths(Path("copy"))) == 3

    (data / STORE_NAME).unlink()
    add_segments(data, [10])
    with closing(sqlite3.connect(Path("copy", back_up().kept_file))) as previous:
        assert previous.execute("SELECT count(*) FROM segments").fetchone() == (3,)


def test_output_must_be_new_or_a_backup_of_the_same_directory(data):
    add_segments(Path("other"), [0])
    back_up_data_directory(Path("other"), Path("other-copy"), FILTER_DIRECTORY)
    Path("file").touch()
    for output, message in {
        "data": "outside",
        "data/copy": "outside",
        "file": "found a file",
        "other": "not a backup",
        "other-copy": "another data directory",
    }.items():
        with pytest.raises(OrcaError, match=message):
            back_up(output)
