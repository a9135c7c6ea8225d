"""Migration of a store with schema version 1."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.schema import MIGRATIONS, STORE_NAME
from tests.support.command import run_monitor
from tests.support.stations import make_replay_source
from tests.support.tone_detector import make_call_intervals, write_tone_audio

TABLES = "segments", "clips", "encounters", "listening"


@pytest.fixture
def station(make_station, tone_detector_settings, tmp_path):
    write_tone_audio(tmp_path / "audio.wav", 20, make_call_intervals(5, 15))
    station = make_station(
        make_replay_source("audio.wav", start_time="2026-06-01T12:01:00Z"),
        detect=tone_detector_settings,
    )
    station.data_directory.mkdir()
    with closing(sqlite3.connect(station.data_directory / STORE_NAME)) as store:
        store.executescript(Path(__file__).with_name("version_1.sql").read_text())
        store.execute("PRAGMA journal_mode = WAL")
    return station


def test_report_migrates_store_and_preserves_values(station):
    before = {table: station.get_rows(table) for table in TABLES}
    report = run_monitor("report", *station.config, "--segments")
    assert (report.returncode, report.stdout.count("  segment  ")) == (0, 4)
    for table, rows in before.items():
        row_pairs = zip(rows, station.get_rows(table), strict=True)
        assert rows
        assert all(old.items() <= new.items() for old, new in row_pairs)


@pytest.mark.slow
def test_open_encounter_continues_after_migration(station, start_monitor):
    (before,) = station.get_rows("encounters")
    assert start_monitor("run", *station.config).wait_for_exit() == (0, "")
    (after,) = station.get_rows("encounters")
    assert (after["id"], after["segments"]) == (before["id"], before["segments"] + 2)


def test_concurrent_migrations_succeed(station):
    def get_version(_):
        with open_snapshot(station.data_directory) as store:
            return store.execute("PRAGMA user_version").fetchone()[0]

    with ThreadPoolExecutor(8) as readers:
        assert set(readers.map(get_version, range(8))) == {len(MIGRATIONS)}
