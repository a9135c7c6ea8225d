"""A file of uncommitted statements, so that a locked or corrupt store loses nothing at exit."""

import base64
import json
import sqlite3
import uuid
from contextlib import suppress
from pathlib import Path

from orca_monitor.filesystem import write_atomically
from orca_monitor.storage.schema import migrate_schema
from orca_monitor.storage.writer import StoreWriter

SPOOL_NAME = "spool.json"
_STATE_TABLES = "checkpoints", "outbox", "recipients", "encounters", "incidents"
"""The tables from which the detect process restores its state."""


class Spool:
    """The spool's id is committed with its statements, so they are never applied twice."""

    def __init__(self, data_dir: Path, store: StoreWriter) -> None:
        self._path, self._store = data_dir / SPOOL_NAME, store
        self._id: str | None = None

    def save_statements(self) -> None:
        """Replace the file with the store's queue. Raises `OSError` if the disk is failing too."""
        self._id = self._id or uuid.uuid4().hex
        self._store.upsert_row("spools", {"id": self._id})
        statements = [
            [key if isinstance(key, tuple) else None, statement, values]
            for key, (statement, values) in self._store.pending.items()
        ]
        content = json.dumps({"id": self._id, "statements": statements}, default=_encode_blob)
        write_atomically(self._path, content.encode())

    def restore_statements(self) -> int:
        """Queue the file's statements, unless they were committed, and return their number.

        Raises `ValueError` for an unreadable file, which is renamed so that it is not overwritten.
        """
        try:
            content = json.loads(self._path.read_bytes(), object_hook=_decode_blob)
            statements = {
                tuple(key) if key else object(): (statement, values)
                for key, statement, values in content["statements"]
            }
            self._id = str(content["id"])
        except FileNotFoundError:
            return 0
        except (OSError, ValueError, KeyError, TypeError) as error:
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".damaged"))
            raise ValueError(f"{SPOOL_NAME} cannot be read: {error}") from error
        if self._store.select_rows("SELECT 1 FROM spools WHERE id = ?", self._id):
            return 0
        self._store.add_statements(statements)
        return len(statements)

    def discard_file(self) -> None:
        """Call after each successful commit."""
        if self._id:
            self._id = None
            with suppress(OSError):
                self._path.unlink()


def create_state_preview(store: StoreWriter) -> sqlite3.Connection:
    """Return an in-memory copy of the station's state, as it will be once `store` can commit."""
    preview = sqlite3.connect(":memory:")
    migrate_schema(preview, Path(":memory:"))
    preview.row_factory = sqlite3.Row
    for table in _STATE_TABLES:
        for row in store.select_rows(f"SELECT * FROM {table} ORDER BY rowid"):
            columns, placeholders = ", ".join(row.keys()), ", ".join("?" * len(row))
            preview.execute(f"INSERT INTO {table} ({columns}) VALUES ({placeholders})", tuple(row))
    for statement, values in store.pending.values():
        with suppress(sqlite3.Error):  # The commit reports an invalid statement.
            preview.execute(statement, values)
    return preview


def _encode_blob(value: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(value).decode()}


def _decode_blob(value: dict[str, str]) -> object:
    return base64.b64decode(value["base64"]) if "base64" in value else value
