"""The state shared by all requests: the data directory, its database and the live monitor."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path

from orca_monitor.console.encounters import EncounterSerializer
from orca_monitor.console.live import LiveMonitor
from orca_monitor.errors import OrcaError
from orca_monitor.filesystem import is_path_missing
from orca_monitor.inference.model import Model
from orca_monitor.search.searcher import load_search_model
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.storage.history import get_scanned_periods
from orca_monitor.storage.queries import Period, get_source_names, open_snapshot, open_transaction
from orca_monitor.storage.reviews import register_request
from orca_monitor.storage.schema import STORE_NAME, migrate_schema

_DEFAULT_SOURCE: str = SourceSettings.model_fields["name"].default


class ConsoleContext:
    """An unreadable database does not prevent startup, so that the pages can report the error."""

    def __init__(
        self, data_dir: Path, configured_sources: Sequence[str], call_type_model: Path | None = None
    ) -> None:
        self._call_type_model = call_type_model
        self.data_dir, self.live = data_dir, LiveMonitor(data_dir)
        self._configured_sources = configured_sources
        self.encounters = EncounterSerializer()
        self._stored_sources: list[str] = []
        self.scanned_periods: dict[str, Period | None] = {}
        self.startup_error: OrcaError | None = None
        try:
            with self.open_database() as connection:
                self.refresh_sources(connection)
        except OrcaError as error:
            self.startup_error = error

    @cached_property
    def search_model(self) -> Model:
        return load_search_model(self._call_type_model)

    @property
    def has_database(self) -> bool:
        try:
            return not is_path_missing(self.data_dir / STORE_NAME)
        except OSError:
            return True  # `open_snapshot` reports the error.

    @property
    def source_names(self) -> list[str]:
        """The configured sources, followed by any other live or stored ones."""
        names = [*self._configured_sources, *self.live.source_names, *self._stored_sources]
        return list(dict.fromkeys(names)) or [_DEFAULT_SOURCE]

    def refresh_sources(self, connection: sqlite3.Connection) -> None:
        """Cache the stored sources, so that the live state needs no query."""
        self._stored_sources = get_source_names(connection)
        self.scanned_periods = get_scanned_periods(connection)

    def apply_idempotent_write(
        self, request_id: str, write: Callable[[sqlite3.Connection, int], None]
    ) -> None:
        """Call `write(connection, revision)` under the write lock, unless this is a retry."""
        with open_transaction(self.data_dir) as connection:
            if revision := register_request(connection, request_id):
                write(connection, revision)
        self.live.increment_change_count()

    @contextmanager
    def open_database(self) -> Iterator[sqlite3.Connection]:
        """Yield a read-only snapshot, or an empty database if the station has never run."""
        if self.has_database:
            with open_snapshot(self.data_dir) as connection:
                yield connection
        else:
            with closing(sqlite3.connect(":memory:")) as connection:
                migrate_schema(connection, self.data_dir)
                connection.row_factory = sqlite3.Row
                yield connection
