"""The files of a scanned source, and the replacement of their results by a later scan.

Each file is one stream, so `start_s` in the other tables is relative to the start of its row here.
"""

import os
import re
import sqlite3
from dataclasses import asdict, dataclass
from typing import NamedTuple

from orca_monitor.output.records import Origin
from orca_monitor.storage.queries import Period
from orca_monitor.storage.schema import Row
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

_IS_PROTECTED = "(s.id IN (SELECT id FROM reviews) OR s.id IN (SELECT id FROM validation_samples))"
"""A later scan never replaces a segment that the operator has reviewed or is about to."""
_SELECT_SEGMENTS = f"""
    SELECT s.id, s.stream, s.start_s, s.end_s, c.path AS clip, {_IS_PROTECTED} AS is_protected
    FROM segments s LEFT JOIN clips c USING (id) WHERE s.source = ? AND s.start_ns BETWEEN ? AND ?
"""


@dataclass(slots=True)
class StoredRecording:
    """A row of `recordings`. It starts `offset_s` into the file, and is stored up to `scanned_s`.

    `settings` describes the models and thresholds that produced its results.
    """

    source: str
    stream: int
    start_ns: int
    end_ns: int
    has_time: bool
    path: str
    offset_s: float
    rate_hz: int
    fingerprint: str
    settings: str
    scanned_s: float = 0.0

    @property
    def is_complete(self) -> bool:
        return self.scanned_s * NS_PER_S >= self.end_ns - self.start_ns - NS_PER_MS

    @property
    def origin(self) -> Origin:
        return Origin.from_stream(self.source, self.stream, False, self.start_ns)


class RecordingOffset(NamedTuple):
    path: str
    offset_s: float


def locate_in_recordings(
    connection: sqlite3.Connection, source: str, stream: int, time_s: float
) -> RecordingOffset | None:
    """Return the file and offset of `time_s` in a scanned stream, or None for a station's.

    A segment may extend past the end of its file, into the contiguous files that follow it.
    """
    query = """
        SELECT CAST(path AS BLOB), offset_s, end_ns - start_ns FROM recordings
        WHERE source = ?1 AND start_ns >= (
            SELECT start_ns FROM recordings WHERE source = ?1 AND stream = ?2
        ) ORDER BY start_ns
    """
    location = None
    for path, offset_s, duration_ns in connection.execute(query, (source, stream)):
        location = RecordingOffset(os.fsdecode(path), offset_s + time_s)
        if (time_s := time_s - duration_ns / NS_PER_S) < 0:
            break
    return location


def find_stored_segment_id(connection: sqlite3.Connection, scan_id: str) -> str | None:
    """Translate an id that `scan` printed, which depends on the file's path, to the store's."""
    if match := re.fullmatch(r"([0-9a-f]{12})-(\d+)", scan_id):
        for recording in get_recordings(connection):
            if Origin.from_file(recording.path, recording.path, None).id_prefix == match[1]:
                return f"{recording.origin.id_prefix}-{match[2]}"
    return None


def get_recordings(connection: sqlite3.Connection) -> list[StoredRecording]:
    rows = connection.execute("SELECT * FROM recordings ORDER BY source, start_ns")
    return [StoredRecording(**{**row, "path": os.fsdecode(row["path"])}) for row in rows]


def get_recording_intervals(
    connection: sqlite3.Connection, source: str, period: Period
) -> list[tuple[int, int]]:
    """Return the times of the files with a time that overlap `period`. A station has none."""
    query = """
        SELECT start_ns, end_ns FROM recordings
        WHERE source = ?1 AND has_time AND start_ns <= ?3 AND start_ns >= ifnull(
            (SELECT max(start_ns) FROM recordings WHERE source = ?1 AND start_ns <= ?2), ?2
        ) ORDER BY start_ns
    """
    return [(row[0], row[1]) for row in connection.execute(query, (source, *period))]


def upsert_recording(store: StoreWriter, recording: StoredRecording) -> None:
    """SQLite's text is UTF-8, so a path in another encoding is stored as bytes."""
    path_bytes = os.fsencode(recording.path)
    is_utf8 = path_bytes.decode(errors="replace") == recording.path
    path = recording.path if is_utf8 else path_bytes
    store.upsert_row("recordings", asdict(recording) | {"path": path})


def get_segment_extents(store: StoreWriter, source: str, period: Period) -> list[sqlite3.Row]:
    """Return `id`, `stream`, times, `clip` and `is_protected` of segments starting in `period`."""
    return store.select_rows(f"{_SELECT_SEGMENTS} ORDER BY s.start_ns", source, *period)


def delete_segment(store: StoreWriter, segment_id: str) -> None:
    """Delete a segment's rows, but not the files of its clip."""
    store.delete_row("segments", segment_id)
    store.delete_row("clips", segment_id)


def shift_segment(store: StoreWriter, segment_id: str, shift_ns: int) -> None:
    for table in ("segments", "clips"):
        store.queue_statement(
            f"UPDATE {table} SET start_ns = start_ns + ?1, end_ns = end_ns + ?1 WHERE id = ?2",
            *(shift_ns, segment_id),
        )


def truncate_effort(store: StoreWriter, recording: StoredRecording, end_s: float) -> None:
    """Delete a recording's effort and gaps from `end_s` on."""
    values = recording.source, recording.stream, end_s
    for table in ("listening", "gaps"):
        condition = "source = ?1 AND stream = ?2"
        store.queue_statement(f"DELETE FROM {table} WHERE {condition} AND start_s >= ?3", *values)
        store.queue_statement(
            f"UPDATE {table} SET end_s = ?3, end_ns = ?4 WHERE {condition} AND end_s > ?3",
            *(*values, recording.origin.get_time_ns(end_s)),
        )


def get_effort_row_before(
    store: StoreWriter, recording: StoredRecording, time_s: float
) -> Row | None:
    """Return the `listening` row that reaches `time_s`, which a resumed scan extends."""
    query = (
        "SELECT * FROM listening WHERE source = ? AND stream = ? AND start_s < ?3 AND end_s >= ?3"
    )
    rows = store.select_rows(query, recording.source, recording.stream, time_s)
    return dict(rows[0]) if rows else None


def is_station_source(connection: sqlite3.Connection, source: str | None) -> bool:
    """With None, return whether a station has written any source."""
    query = "SELECT 1 FROM checkpoints WHERE source = ifnull(?, source)"
    return bool(connection.execute(query, [source]).fetchone())
