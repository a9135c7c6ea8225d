"""Replace a corrupt or deleted store with a new one that holds every readable row."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from orca_monitor.output.storage_events import IncidentCause, IncidentFields
from orca_monitor.storage.call_embeddings import discard_incomplete_embeddings
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.storage.queries import get_primary_error_code, is_store_intact
from orca_monitor.storage.schema import migrate_schema
from orca_monitor.storage.tallies import DERIVED_TABLES
from orca_monitor.storage.writer import StoreWriter, get_inode, is_corruption_error

_BATCH_SIZE = 500
_MAX_ROWS_PER_PAGE = 1_000
_MAX_ROWID = 2**63 - 1


def find_corrupt_inode(path: Path) -> int | None:
    """Read the whole store, and return its inode number if it is corrupt."""
    inode = get_inode(path)
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as store:
            return None if is_store_intact(store) else inode
    except sqlite3.Error as error:
        return inode if is_corruption_error(error) else None


def get_latest_incident_ns(store: StoreWriter) -> int:
    return sum(row[0] or 0 for row in store.select_rows("SELECT max(time_ns) FROM incidents"))


def replace_store(store: StoreWriter, cause: IncidentCause) -> IncidentFields:
    """Build the new store, then rename any existing file and move the new one to its path.

    A deleted store is still readable through its open connection. If `OSError` or `sqlite3.Error`
    is raised while the new store is built, nothing has changed.
    """
    path = store.path
    new_path = path.with_name(f"{path.name}.new")
    retained_path = path.with_name(f"{path.name}.damaged-{time.time_ns() // 10**6}")
    path.parent.mkdir(parents=True, exist_ok=True)
    new_path.unlink(missing_ok=True)
    try:
        incident = _build_store(
            store, new_path, cause, retained_path.name if path.exists() else None
        )
        wal_path = Path(f"{path}-wal")
        if cause == "deleted" and store.inodes and get_inode(wal_path) == store.inodes[1]:
            wal_path.unlink(missing_ok=True)  # It would corrupt any other database.
        store.disconnect()
        Path(f"{path}-shm").unlink(missing_ok=True)
        for suffix in ("-wal", ""):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{retained_path}{suffix}")
        new_path.rename(path)
    finally:
        new_path.unlink(missing_ok=True)
    store.is_corrupt = False
    return incident


def _build_store(
    store: StoreWriter, new_path: Path, cause: IncidentCause, kept_file: str | None
) -> IncidentFields:
    with closing(sqlite3.connect(new_path)) as target:
        target.execute("PRAGMA journal_mode = MEMORY")  # An interrupted build is discarded.
        migrate_schema(target, new_path)
        if store.connection:
            row_count, damaged_tables = _salvage_tables(store.connection, target)
        else:
            with closing(sqlite3.connect(store.path)) as source:
                row_count, damaged_tables = _salvage_tables(source, target)
        for clip_id, clip_path in target.execute("SELECT id, path FROM clips").fetchall():
            if not resolve_clip_path(store.path.parent, clip_path):
                target.execute("DELETE FROM clips WHERE id = ?", [clip_id])
        discard_incomplete_embeddings(target)
        target.execute(
            "INSERT INTO incidents VALUES (?, ?, ?, ?, ?)",
            (time.time_ns(), cause, kept_file, row_count, json.dumps(damaged_tables)),
        )
        target.commit()
        target.execute("PRAGMA journal_mode = WAL")
    return IncidentFields(
        cause=cause, kept_file=kept_file, salvaged_rows=row_count, damaged_tables=damaged_tables
    )


def _salvage_tables(
    source: sqlite3.Connection, target: sqlite3.Connection
) -> tuple[int, list[str]]:
    """Return the number of rows copied, and the tables that could not be read completely."""
    # Triggers recompute the tallies, which is fastest if the reviews precede their segments.
    tables = target.execute(
        "SELECT name, wr FROM pragma_table_list WHERE schema = 'main' "
        f"AND name NOT IN {DERIVED_TABLES} "
        "AND type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name != 'reviews', name"
    ).fetchall()
    row_count, damaged_tables = 0, []
    for table, is_without_rowid in tables:
        reader = _TableReader(source, table)
        if not reader.columns:  # The source's schema is older, or unreadable.
            rows: Iterator[tuple[object, ...]] = iter(())
        else:
            rows = (
                reader.iter_rows_from_both_ends()
                if is_without_rowid
                else reader.iter_rows_by_rowid()
            )
        columns, placeholders = ", ".join(reader.columns), ", ".join("?" * len(reader.columns))
        for row in rows:
            insert = f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({placeholders})"
            row_count += target.execute(insert, row).rowcount
        if reader.is_corrupt:
            damaged_tables.append(table)
    return row_count, damaged_tables


class _TableReader:
    """Reads the rows on both sides of a table's unreadable pages."""

    def __init__(self, source: sqlite3.Connection, table: str) -> None:
        self._source, self._table = source, table
        self.is_corrupt = False
        table_info = self._fetch_rows(f"SELECT name, pk FROM pragma_table_info('{table}')") or []
        self.columns = [row[0] for row in table_info]
        self._key_columns = [row[0] for row in sorted(table_info, key=lambda row: row[1]) if row[1]]

    def iter_rows_by_rowid(self) -> Iterator[tuple[object, ...]]:
        """After an error, read row by row. Skip exponentially if more than one page is lost."""
        query = (
            f"SELECT rowid, {', '.join(self.columns)} FROM {self._table} "
            "WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        )
        rowid, single_read_count, error_count = 0, 0, 0
        while rowid <= _MAX_ROWID:
            rows = self._fetch_rows(query, rowid, 1 if single_read_count else _BATCH_SIZE)
            if rows:
                yield from (row[1:] for row in rows)
                rowid = max(rows[-1][0], rowid) + 1
                single_read_count, error_count = max(single_read_count - 1, 0), 0
            elif rows is not None:
                return
            elif single_read_count:
                error_count += 1
                rowid += 2 ** (error_count // _MAX_ROWS_PER_PAGE)
            else:
                single_read_count = _BATCH_SIZE

    def iter_rows_from_both_ends(self) -> Iterator[tuple[object, ...]]:
        for direction in ("ASC", "DESC"):
            order = ", ".join(f"{column} {direction}" for column in self._key_columns)
            try:
                yield from self._source.execute(f"SELECT * FROM {self._table} ORDER BY {order}")
                return
            except sqlite3.DatabaseError:
                self.is_corrupt = True

    def _fetch_rows(self, query: str, *values: object) -> list[sqlite3.Row] | None:
        try:
            return self._source.execute(query, values).fetchall()
        except sqlite3.DatabaseError as error:
            if get_primary_error_code(error) == sqlite3.SQLITE_BUSY:
                raise
            self.is_corrupt = True
            return None
