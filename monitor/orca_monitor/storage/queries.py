"""Open the store from outside the detect process, and query it. The station may be running."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from orca_monitor.errors import OrcaError
from orca_monitor.filesystem import is_path_missing
from orca_monitor.storage.schema import (
    MIGRATIONS,
    STORE_NAME,
    Row,
    get_schema_version,
    migrate_schema,
)
from orca_monitor.timestamps import MIN_VALID_TIME_NS

IS_ORCA_CONDITION = "ifnull(nullif(r.verdict, 'unsure') = 'confirmed', s.suppressed IS NULL)"
"""Segment `s` is an orca by its review `r`, or else by the model and the site filter."""
_LOCK_TIMEOUT_S = 10.0
_JSON_COLUMNS = (
    *("behavior", "calls", "call_types", "corrections", "position", "species", "rule"),
    *("damaged_tables", "activity", "levels_dbfs", "bearing", "true_bearings_deg"),
)
_SELECT_SEGMENTS = (
    "SELECT s.*, c.path AS clip, c.offset_s, r.verdict AS review, r.calls AS corrections, "
    "r.cause AS review_cause "
    "FROM segments s LEFT JOIN clips c USING (id) LEFT JOIN reviews r USING (id)"
)
_CORRUPTION_HINT = "the store is corrupt: start the station to recover it, or restore a backup"
_ERROR_HINTS = {
    sqlite3.SQLITE_BUSY: "another program has locked it: close that program and retry",
    sqlite3.SQLITE_CORRUPT: _CORRUPTION_HINT,
    sqlite3.SQLITE_NOTADB: _CORRUPTION_HINT,
    sqlite3.SQLITE_FULL: "free some disk space",
    sqlite3.SQLITE_IOERR: "check the disk for errors and free space",
}


class Period(NamedTuple):
    start_ns: int
    end_ns: int


@contextmanager
def open_snapshot(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield a read-only connection that sees one consistent state of the store."""
    path = data_dir / STORE_NAME
    try:
        with _open_for_reading(data_dir) as connection:
            if get_schema_version(connection, path) < len(MIGRATIONS):
                migrate_schema(connection, path)
            connection.executescript("PRAGMA query_only = ON; BEGIN;")
            connection.row_factory = sqlite3.Row
            yield connection
    except (FileNotFoundError, NotADirectoryError) as error:
        raise OrcaError(
            f"{data_dir}: {STORE_NAME} not found; pass the station's --config or --data-dir"
        ) from error
    except (PermissionError, sqlite3.Error) as error:
        raise OrcaError(f"{path}: cannot be read ({error}); {_get_error_hint(error)}") from error


@contextmanager
def _open_for_reading(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """SQLite cannot create a read-only store's WAL index, so one without a WAL is not locked."""
    path = data_dir / STORE_NAME
    modified_ns = path.stat().st_mtime_ns
    is_immutable = is_store_read_only(data_dir) and not Path(f"{path}-wal").exists()
    uri = f"{path.absolute().as_uri()}?immutable={is_immutable:d}"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        yield connection
    if is_immutable and path.stat().st_mtime_ns != modified_ns:
        raise OrcaError(f"{path}: modified by another process during the read; retry")


@contextmanager
def open_transaction(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield a transaction that acquires the write lock at its first write.

    Read first and write last, to avoid blocking detect. The disk sync follows the lock's release.
    """
    path = data_dir / STORE_NAME
    try:
        if is_path_missing(path):
            raise OrcaError(f"{STORE_NAME} not found in the data directory; start the station.")
        connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_S, isolation_level="IMMEDIATE")
        with closing(connection):
            migrate_schema(connection, path)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.row_factory = sqlite3.Row
            with connection:
                yield connection
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    except (PermissionError, sqlite3.Error) as error:
        raise OrcaError(f"{path}: cannot be written ({error}); {_get_error_hint(error)}") from error


def is_store_read_only(data_dir: Path) -> bool:
    path = data_dir / STORE_NAME
    is_writable = os.access(path, os.W_OK) and os.access(data_dir, os.W_OK)
    return os.access(path, os.R_OK) and not is_writable


def copy_store(data_dir: Path, target_dir: Path) -> None:
    """Copy the database of a read-only data directory, without writing to that directory."""
    path = data_dir / STORE_NAME
    try:
        with (
            _open_for_reading(data_dir) as source,
            closing(sqlite3.connect(target_dir / STORE_NAME)) as target,
        ):
            source.backup(target)
    except sqlite3.Error as error:
        raise OrcaError(f"{path}: cannot be copied ({error}); {_get_error_hint(error)}") from error


def get_primary_error_code(error: Exception) -> int:
    """Return SQLite's result code without its extension, or 0 for another error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _get_error_hint(error: Exception) -> str:
    return _ERROR_HINTS.get(get_primary_error_code(error), "run the command as the station's user")


def is_store_intact(store: sqlite3.Connection) -> bool:
    return bool(store.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")


def get_source_names(store: sqlite3.Connection) -> list[str]:
    query = "SELECT source FROM checkpoints UNION SELECT source FROM recordings ORDER BY source"
    return [row[0] for row in store.execute(query)]


def get_recorded_period(store: sqlite3.Connection) -> Period | None:
    """Return the extent of the records. Those with an unset clock count only if all have one."""
    query = (
        "SELECT min(start_ns), max(end_ns) FROM (SELECT start_ns, end_ns FROM listening "
        "UNION ALL SELECT start_ns, end_ns FROM gaps) WHERE start_ns >= ?"
    )
    for min_start_ns in (MIN_VALID_TIME_NS, -MIN_VALID_TIME_NS):
        start_ns, end_ns = store.execute(query, [min_start_ns]).fetchone()
        if end_ns is not None:
            return Period(start_ns, end_ns)
    return None


def get_overlapping_rows(
    store: sqlite3.Connection, table: str, source: str, period: Period
) -> list[Row]:
    """Return the rows of `encounters`, `gaps` or `listening` that overlap `period`, in order."""
    query = f"SELECT * FROM {table} WHERE +source = ? AND end_ns > ? AND start_ns < ?"
    return list(map(decode_row, store.execute(f"{query} ORDER BY start_ns", (source, *period))))


def get_orca_segments_with_clips(store: sqlite3.Connection) -> list[Row]:
    """Return every segment with a clip that is confirmed, or neither rejected nor suppressed."""
    query = (
        f"{_SELECT_SEGMENTS} WHERE c.path IS NOT NULL AND {IS_ORCA_CONDITION} ORDER BY s.start_ns"
    )
    return list(map(decode_row, store.execute(query)))


def get_incidents(store: sqlite3.Connection) -> list[Row]:
    """Return each replacement of a corrupt or deleted store, oldest first."""
    return list(map(decode_row, store.execute("SELECT * FROM incidents ORDER BY time_ns")))


def decode_row(row: sqlite3.Row) -> Row:
    """Return `row` as a dictionary, with its JSON columns parsed."""
    columns = dict(zip(row.keys(), row, strict=True))  # dict(row) takes quadratic time.
    return columns | {key: json.loads(columns[key]) for key in _JSON_COLUMNS if columns.get(key)}
