"""Correct stored rows after a step of the system clock, or after a crash inside a segment."""

from orca_monitor.storage.schema import TIMED_TABLES
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import MIN_CLOCK_STEP_NS, HostClock

_SHIFT_TIMES = "SET start_ns = start_ns + ?1, end_ns = end_ns + ?1"
_IS_UNFINISHED = "behavior_reason = 'unfinished'"

StreamOffset = tuple[int, float]
"""A stream's id, and seconds from its start."""


def shift_stream_times(store: StoreWriter, source: str, first_stream: int, shift_ns: int) -> None:
    """Add `shift_ns` to the times of every row of `source`, from `first_stream` on."""
    for table in TIMED_TABLES:
        store.queue_statement(
            f"UPDATE {table} {_SHIFT_TIMES} WHERE source = ?2 AND stream >= ?3",
            *(shift_ns, source, first_stream),
        )


def retime_host_records(store: StoreWriter, source: str, clock: HostClock) -> None:
    """Move the GPS fixes and notes of this boot to `clock`.

    They belong to no stream, so each time is stored with the `HostClock` on which it was taken.
    """
    for table, time_column, boot_column, version_update in (
        ("fixes", "time_ns", "boot_ns", ""),
        ("notes", "start_ns", "start_boot_ns", ", version = version + 1"),
        ("notes", "end_ns", "end_boot_ns", ", version = version + 1"),
    ):
        store.queue_statement(
            f"UPDATE OR REPLACE {table} SET {time_column} = {time_column} + ?3 - {boot_column}, "
            f"{boot_column} = ?3{version_update} WHERE source = ?1 AND boot_id = ?2 "
            f"AND abs(?3 - {boot_column}) >= {MIN_CLOCK_STEP_NS}",
            *(source, *clock),
        )


def shift_segment_times(
    store: StoreWriter, source: str, start: StreamOffset, end: StreamOffset, shift_ns: int
) -> None:
    """Add `shift_ns` to the segments that begin from `start` and before `end`, and their clips."""
    ids = (
        "SELECT id FROM segments WHERE source = ?2 "
        "AND (stream, start_s) >= (?3, ?4) AND (stream, start_s) < (?5, ?6)"
    )
    for table in ("clips", "segments"):
        store.queue_statement(
            f"UPDATE {table} {_SHIFT_TIMES} WHERE id IN ({ids})", shift_ns, source, *start, *end
        )


def close_unfinished_segments(store: StoreWriter) -> list[tuple[str, str]]:
    """Mark every open segment as interrupted, and return the id and source of each."""
    rows = store.select_rows(f"SELECT id, source FROM segments WHERE {_IS_UNFINISHED} ORDER BY id")
    for row in rows:
        store.queue_statement(
            "UPDATE segments SET behavior_reason = 'interrupted', calls_reason = 'interrupted' "
            f"WHERE id = ? AND {_IS_UNFINISHED}",
            row["id"],
        )
    return [(row["id"], row["source"]) for row in rows]
