"""Write rows to a store directly, and damage its file."""

import json
import sqlite3
import time
from contextlib import closing

from orca_monitor.storage.queries import open_transaction
from tests.support.stations import NOON_NS

PAGE_BYTES = 4096


def make_segment_row(start_s, length_s=2, **columns):
    """Return a segment of source "a", whose stream starts at `NOON`."""
    return {
        **{"id": f"a-{start_s:05}", "source": "a", "stream": 1},
        **{"start_s": start_s, "end_s": start_s + length_s},
        "start_ns": NOON_NS + start_s * 10**9,
        "end_ns": NOON_NS + (start_s + length_s) * 10**9,
        **{"channel": 1, "score": 0.9, "continues": 0, "simulated": 0, "model": "test"},
        **columns,
    }


def set_reviews(data_directory, segment_ids, verdict, cause=None, calls=None):
    """Review the segments, or delete their reviews if `verdict` is None."""
    with open_transaction(data_directory) as store:
        for segment_id in segment_ids:
            if verdict:
                store.execute(
                    "INSERT OR REPLACE INTO reviews (id, verdict, cause, calls, reviewed_ns) "
                    "VALUES (?, ?, ?, ?, ?)",
                    (segment_id, verdict, cause, calls and json.dumps(calls), time.time_ns()),
                )
            else:
                store.execute("DELETE FROM reviews WHERE id = ?", [segment_id])


def zero_page(path, page_number):
    with path.open("r+b") as file:
        file.seek((page_number - 1) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


def zero_root_page(path, table):
    with closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        query = "SELECT rootpage FROM sqlite_schema WHERE name = ?"
        (page_number,) = store.execute(query, [table]).fetchone()
    zero_page(path, page_number)
