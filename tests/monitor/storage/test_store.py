import resource
import sqlite3
from contextlib import closing

import pytest

from orca_monitor.reporting.effort import EffortInterval, compute_effort
from orca_monitor.storage import schema
from orca_monitor.storage.queries import (
    Period,
    get_recorded_period,
    get_source_names,
    open_snapshot,
)
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import MIN_VALID_TIME_NS


@pytest.fixture
def store_path(tmp_path):
    with closing(StoreWriter(tmp_path / schema.STORE_NAME)) as store:
        store.upsert_row(
            "checkpoints", {"source": "north'); DROP TABLE segments; --", "state": "{}"}
        )
    return tmp_path / schema.STORE_NAME


def test_migration_preserves_rows(store_path, monkeypatch):
    monkeypatch.setattr(
        schema, "MIGRATIONS", (*schema.MIGRATIONS, "ALTER TABLE checkpoints ADD note TEXT;")
    )
    with closing(StoreWriter(store_path)) as store:
        assert [row["note"] for row in store.select_rows("SELECT * FROM checkpoints")] == [None]


def test_failed_migration_is_rolled_back(store_path, monkeypatch):
    with monkeypatch.context() as patch, closing(sqlite3.connect(store_path)) as connection:
        patch.setattr(
            schema, "MIGRATIONS", (*schema.MIGRATIONS, "DELETE FROM checkpoints; NONSENSE;")
        )
        with pytest.raises(sqlite3.Error):
            schema.migrate_schema(connection, store_path)
    with open_snapshot(store_path.parent) as store:
        assert get_source_names(store) == ["north'); DROP TABLE segments; --"]


def test_overlapping_effort_rows_count_once():
    def make_rows(*intervals, **columns):
        return [{"start_ns": a * 10**9, "end_ns": b * 10**9, **columns} for a, b in intervals]

    intervals = compute_effort(
        make_rows((0, 50), (30, 60), fault=None),
        make_rows((40, 70), cause="lost"),
        Period(0, 10**11),
    )
    expected = (0, 60, None), (60, 70, "lost"), (70, 100, "no_record")
    assert intervals == [EffortInterval(a * 10**9, b * 10**9, cause) for a, b, cause in expected]


def test_rows_are_readable_on_a_full_disk(store_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        store = StoreWriter(store_path)
        rows = store.select_rows("SELECT state FROM checkpoints")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.failure
    assert [row["state"] for row in rows] == ["{}"]


def test_recorded_period_includes_leading_gap(store_path):
    def make_row(start_s, end_s):
        times = {"start_ns": MIN_VALID_TIME_NS + start_s, "end_ns": MIN_VALID_TIME_NS + end_s}
        return {"source": "a", "stream": 1, "start_s": start_s, "end_s": end_s, **times}

    with closing(StoreWriter(store_path)) as store:
        store.upsert_row("gaps", make_row(0, 7) | {"cause": "overrun"})
        store.upsert_row("listening", make_row(7, 9) | {"simulated": 0})
    with open_snapshot(store_path.parent) as store:
        assert get_recorded_period(store) == Period(MIN_VALID_TIME_NS, MIN_VALID_TIME_NS + 9)
