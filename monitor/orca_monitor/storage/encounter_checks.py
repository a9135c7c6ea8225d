"""Find the encounters whose review status may differ from what the station has published.

Triggers increment `revision` when an encounter's reviews change, or a reviewed encounter grows. The
station copies it to `checked_revision`, so it also finds reviews made while it was stopped.
"""

import sqlite3

from orca_monitor.storage.encounters import apply_reviews, iter_encounter_segments
from orca_monitor.storage.queries import decode_row
from orca_monitor.storage.schema import Row
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import NS_PER_S

_MAX_QUIET_NS = 86_400 * NS_PER_S


class EncounterChecker:
    """Recomputes each revision of an encounter once."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, int], Row] = {}
        self._extra_condition = "OR revision > 0 AND end_reason IS NULL"

    def get_unchecked_encounters(self, store: StoreWriter) -> list[Row]:
        """Return `apply_reviews` of each such encounter, or nothing if the store is unreadable.

        An open one also has `stored_segments` and the `stored_start_ns` that their times agree
        with, and is always included in the first result.
        """
        if not (connection := store.connection):
            return []
        cache = {}
        try:
            connection.execute("BEGIN")
            query = "SELECT * FROM encounters WHERE revision != checked_revision"
            for row in connection.execute(f"{query} {self._extra_condition}").fetchall():
                key = row["id"], row["revision"]
                cache[key] = self._cache.get(key) or _read_reviews(connection, decode_row(row))
        except sqlite3.Error as error:
            store.record_failure(error)
            return []
        finally:
            connection.rollback()
        self._cache, self._extra_condition = cache, ""
        return sorted(cache.values(), key=lambda encounter: encounter["start_ns"])


def _read_reviews(connection: sqlite3.Connection, encounter: Row) -> Row:
    reviewed = apply_reviews(connection, encounter)
    if not encounter["end_reason"]:
        # Later isolated segments join the encounter if more calling follows.
        extended = encounter | {"end_ns": encounter["end_ns"] + _MAX_QUIET_NS}
        reviewed["stored_segments"] = list(iter_encounter_segments(connection, extended))
        reviewed["stored_start_ns"] = encounter["start_ns"]
    return reviewed


def get_open_retracted_ids(store: StoreWriter) -> set[str]:
    query = "SELECT id FROM encounters WHERE end_reason IS NULL AND announced_review = 'retracted'"
    return {row["id"] for row in store.select_rows(query)}


def queue_check_result(store: StoreWriter, encounter: Row, event_count: int) -> None:
    """Record that this revision's status has been published, in `event_count` review events."""
    store.queue_statement(
        "UPDATE encounters SET checked_revision = ?, announced_review = ?, review_event_count = ? "
        "WHERE id = ?",
        *(encounter["revision"], encounter["review"], event_count, encounter["id"]),
    )
