"""Salvage of a damaged store, and the spool of uncommitted statements."""

import sqlite3
from contextlib import closing

import pytest

from orca_monitor.storage.queries import get_incidents, is_store_intact, open_snapshot
from orca_monitor.storage.recovery import find_corrupt_inode, replace_store
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.spool import SPOOL_NAME, Spool
from orca_monitor.storage.writer import StoreWriter
from tests.support.stores import PAGE_BYTES, make_segment_row, zero_page

SEGMENT_COUNT = 1_200


@pytest.fixture
def path(tmp_path):
    with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
        for index in range(SEGMENT_COUNT):
            store.upsert_row("segments", make_segment_row(index, model=f"<model {index}>"))
    return tmp_path / STORE_NAME


def salvage_segments(path):
    assert find_corrupt_inode(path)
    damaged_content = path.read_bytes()
    with closing(StoreWriter(path, is_fault_tolerant=True)) as store:
        incident = replace_store(store, "damaged")
    assert path.with_name(incident["kept_file"]).read_bytes() == damaged_content
    with open_snapshot(path.parent) as store:
        assert is_store_intact(store)
        assert "segments" in get_incidents(store)[0]["damaged_tables"]
        return {row[0] for row in store.execute("SELECT model FROM segments")}


def test_only_the_rows_of_a_zeroed_page_are_lost(path):
    content = path.read_bytes()
    page_index = content.rindex(b"<model 600>") // PAGE_BYTES
    page = content[page_index * PAGE_BYTES :][:PAGE_BYTES]
    zero_page(path, page_index + 1)
    models = {f"<model {index}>" for index in range(SEGMENT_COUNT)}
    assert salvage_segments(path) == {model for model in models if model.encode() not in page}


def test_store_without_a_header_is_kept_and_replaced(path):
    zero_page(path, 1)
    assert salvage_segments(path) == set()


def test_spool_is_applied_once_even_if_its_file_survives_the_commit(path):
    with closing(StoreWriter(path)) as store:
        store.queue_statement("UPDATE segments SET channel = channel + ?, model = ?", 1, b"\xff")
        Spool(path.parent, store).save_statements()
        store.drain_statements()
    for expected_count in (2, 0):
        with closing(StoreWriter(path)) as store:
            assert Spool(path.parent, store).restore_statements() == expected_count
    with closing(sqlite3.connect(path)) as store:
        rows = store.execute("SELECT DISTINCT channel, model FROM segments").fetchall()
    assert rows == [(2, b"\xff")]


def test_unreadable_spool_is_reported_and_kept(tmp_path):
    (tmp_path / SPOOL_NAME).write_text('{"id": "a", "statem')
    store = StoreWriter(tmp_path / STORE_NAME)
    with closing(store), pytest.raises(ValueError, match="cannot be read"):
        Spool(tmp_path, store).restore_statements()
    assert (tmp_path / "spool.damaged").exists()


def test_invalid_row_is_counted_and_does_not_block_the_others(tmp_path):
    with closing(StoreWriter(tmp_path / STORE_NAME, is_fault_tolerant=True)) as store:
        store.upsert_row("segments", make_segment_row(0, score=float("nan")))
        store.upsert_row("segments", make_segment_row(1))
        assert (store.commit(), store.dropped_count) == (True, 1)
        assert len(store.select_rows("SELECT id FROM segments")) == 1
