"""A writing connection to the store, which buffers statements while commits fail."""

import json
import sqlite3
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from orca_monitor.errors import OrcaError
from orca_monitor.output.records import Origin
from orca_monitor.storage.queries import get_primary_error_code
from orca_monitor.storage.schema import INSERT_CALL_EMBEDDINGS, PRIMARY_KEYS, Row, migrate_schema

MAX_BACKLOG = 50_000
"""Statements buffered while commits fail: enough for days of continuous calling."""
_SEGMENT_COLUMNS = (
    *("id", "channel", "score", "continues", "simulated", "model", "suppressed", "position"),
    *("behavior", "behavior_reason", "calls", "calls_model", "calls_reason"),
    *("species", "evidence_s", "bearing_deg", "bearing_error_deg", "true_bearings_deg"),
    *("pulsed_call_count", "whistle_count"),
)

_MIN_PAGE_BYTES = 512

type Statements = Mapping[Hashable, tuple[str, Sequence[object]]]
"""SQL and parameters in order. A statement replaces an earlier one with the same key."""


class StoreWriter:
    """Queues statements until a `commit` succeeds. Only one thread at a time may use it.

    `failure` is the latest error, and `dropped_count` counts statements that were discarded.
    With `is_fault_tolerant`, a corrupt store only sets `is_corrupt`, and a statement that violates
    a constraint is discarded, so that it cannot block all later ones.
    """

    def __init__(self, path: Path, is_fault_tolerant: bool = False) -> None:
        self.path, self._is_fault_tolerant = path, is_fault_tolerant
        self.connection: sqlite3.Connection | None = None
        self.inodes: tuple[int | None, int | None] | None = None
        self.pending: OrderedDict[Hashable, tuple[str, Sequence[object]]] = OrderedDict()
        self.failure: str | None = None
        self.is_corrupt = False
        self.dropped_count = 0
        try:
            self._get_connection()
        except sqlite3.OperationalError as error:  # A full disk must not prevent detection.
            self.record_failure(error)
        except sqlite3.DatabaseError as error:
            if not is_fault_tolerant or _is_foreign_file(path, error):
                raise OrcaError(f"{path}: {error}; rename the file to start a new store") from error
            self.record_failure(error)

    @property
    def pending_count(self) -> int:
        return len(self.pending)

    def upsert_row(self, table: str, row: Mapping[str, object]) -> None:
        """Queue an insert or update by primary key. Lists and dictionaries are stored as JSON."""
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        self._enqueue_statement(
            (table, *(row[column] for column in PRIMARY_KEYS[table])),
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT DO UPDATE SET {updates}",
            [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in row.values()],
        )

    def delete_row(self, table: str, *key: object) -> None:
        condition = " AND ".join(f"{column} = ?" for column in PRIMARY_KEYS[table])
        self._enqueue_statement((table, *key), f"DELETE FROM {table} WHERE {condition}", key)

    def queue_statement(self, statement: str, *values: object) -> None:
        self._enqueue_statement(object(), statement, values)

    def has_pending_change(self, table: str, *key: object) -> bool:
        """Return whether the row has a queued change, which `select_rows` does not show."""
        return (table, *key) in self.pending

    def add_statements(self, statements: Statements) -> None:
        for key, (statement, values) in statements.items():
            self._enqueue_statement(key, statement, values)

    def drain_statements(self) -> Statements:
        statements, self.pending = self.pending, OrderedDict()
        return statements

    def is_deleted(self) -> bool:
        """Return whether the open database or its WAL is no longer at its path.

        SQLite would still report commits as successful.
        """
        return bool(self.inodes) and self.inodes != self._get_inodes()

    def record_failure(self, error: sqlite3.Error) -> None:
        self.failure = str(error)
        self.is_corrupt |= is_corruption_error(error)

    def commit(self) -> bool:
        """Execute the queued statements in one transaction, and return whether it succeeded."""
        if not self.pending and not self.failure:
            return True
        if self.is_deleted():
            self.failure = f"{self.path.name} was deleted"
            return False
        try:
            with self._get_connection() as connection:
                for key in list(self.pending):
                    self._execute_statement(connection, key)
        except sqlite3.Error as error:
            self.record_failure(error)
            if self.connection:
                with suppress(sqlite3.Error):  # A checkpoint makes the WAL's space reusable.
                    self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
            return False
        self.pending.clear()
        self.failure = f"{self.path.name} was deleted" if self.is_deleted() else None
        return not self.failure

    def select_rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        """Return committed rows, or an empty list if the store is unreadable."""
        try:
            return self._get_connection().execute(query, values).fetchall()
        except sqlite3.Error as error:
            self.record_failure(error)
        # A full disk has no space for the WAL index, which an exclusive reader does not need.
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.path, timeout=0)) as reader:
            reader.row_factory = sqlite3.Row
            reader.execute("PRAGMA locking_mode = EXCLUSIVE")
            return reader.execute(query, values).fetchall()
        return []

    def get_checkpoint_state(self, source: str) -> str | None:
        rows = self.select_rows("SELECT state FROM checkpoints WHERE source = ?", source)
        return rows[0]["state"] if rows else None

    def get_latest_fixes(self, source: str, limit: int) -> list[sqlite3.Row]:
        """Return the last `limit` GPS fixes of `source`, oldest first."""
        columns = "time_ns, latitude, longitude, course_deg, boot_id, boot_ns"
        query = f"SELECT {columns} FROM fixes WHERE source = ?"
        return self.select_rows(f"{query} ORDER BY time_ns DESC LIMIT ?", source, limit)[::-1]

    def get_outbox_rows(self) -> list[sqlite3.Row]:
        return self.select_rows("SELECT channel, id, title, body, event FROM outbox ORDER BY rowid")

    def get_recipient_rows(self) -> list[sqlite3.Row]:
        return self.select_rows("SELECT id, channels, eligible_channels FROM recipients")

    def upsert_segment(self, origin: Origin, segment: Mapping[str, Any]) -> None:
        self.upsert_row("segments", make_segment_row(origin, segment))
        if records := segment.get("call_embeddings"):
            intervals = json.dumps([(call["start_s"], call["end_s"]) for call in segment["calls"]])
            values = segment["id"], segment["calls_model"], intervals, records
            self.queue_statement(INSERT_CALL_EMBEDDINGS, *values)

    def close(self) -> None:
        self.commit()
        self.disconnect()

    def disconnect(self) -> None:
        """Close the connection. The next use opens another."""
        if self.connection:
            self.connection.close()
        self.connection = self.inodes = None

    def _execute_statement(self, connection: sqlite3.Connection, key: Hashable) -> None:
        try:
            connection.execute(*self.pending[key])
        except sqlite3.IntegrityError:
            if not self._is_fault_tolerant:
                raise
            del self.pending[key]
            self.dropped_count += 1

    def _get_inodes(self) -> tuple[int | None, int | None]:
        return get_inode(self.path), get_inode(Path(f"{self.path}-wal"))

    def _enqueue_statement(self, key: Hashable, statement: str, values: Sequence[object]) -> None:
        self.pending[key] = statement, values
        self.pending.move_to_end(key)
        if len(self.pending) > MAX_BACKLOG:
            self.pending.popitem(last=False)
            self.dropped_count += 1

    def _get_connection(self) -> sqlite3.Connection:
        if not self.connection:
            connection = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
            try:
                connection.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    "PRAGMA journal_size_limit = 8000000; PRAGMA cache_size = -256;"
                )
                migrate_schema(connection, self.path)
            except Exception:
                connection.close()
                raise
            connection.row_factory = sqlite3.Row
            self.connection, self.inodes = connection, self._get_inodes()
        return self.connection


def get_inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


def is_corruption_error(error: sqlite3.Error) -> bool:
    return get_primary_error_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _is_foreign_file(path: Path, error: sqlite3.Error) -> bool:
    """Return whether `path` never was a database. A corrupt one is a multiple of a page."""
    has_header = get_primary_error_code(error) != sqlite3.SQLITE_NOTADB
    return not has_header and path.stat().st_size % _MIN_PAGE_BYTES != 0


def make_segment_row(origin: Origin, segment: Mapping[str, Any]) -> Row:
    row = make_interval_row(origin, segment["start_s"], segment["end_s"])
    row |= {column: segment.get(column) for column in _SEGMENT_COLUMNS}
    return row | {"filtered_s": segment.get("filtered_s", 0.0)}


def make_time_columns(origin: Origin, start_s: float, end_s: float) -> Row:
    """Return the columns that all `TIMED_TABLES` have."""
    stream = {"source": origin.fields["source"], "stream": origin.fields["stream"]}
    return stream | {"start_ns": origin.get_time_ns(start_s), "end_ns": origin.get_time_ns(end_s)}


def make_interval_row(origin: Origin, start_s: float, end_s: float, **columns: object) -> Row:
    return make_time_columns(origin, start_s, end_s) | dict(columns, start_s=start_s, end_s=end_s)
