"""The store's schema and its migrations.

Never edit a released migration: append one. `PRAGMA user_version` counts the migrations applied.
Columns that end in `_ns` are UTC, and those that end in `_s` are relative to the stream's start.
"""

import sqlite3
from pathlib import Path
from typing import Any

from orca_monitor.errors import UsageError
from orca_monitor.storage.tallies import CLICK_TRAIN_TRIGGERS, REBUILD_TALLIES

STORE_NAME = "station.sqlite"
MIGRATION_TIMEOUT_MS = 600_000
"""How long to wait for another process that is migrating the same store."""
MEASUREMENT_TABLES = ("click_trains", "band_levels")
PRIMARY_KEYS = {
    **dict.fromkeys(("segments", "clips", "encounters", "reviews", "notes", "spools"), ("id",)),
    **dict.fromkeys(("listening", "gaps"), ("source", "stream", "start_s")),
    **dict.fromkeys(MEASUREMENT_TABLES, ("source", "stream", "start_s", "channel")),
    "fixes": ("source", "time_ns"),
    "outbox": ("channel", "id"),
    "recipients": ("id",),
    "recordings": ("source", "stream"),
    "checkpoints": ("source",),
}
TIMED_TABLES = ("segments", "clips", "encounters", "listening", "gaps", *MEASUREMENT_TABLES)
"""Each has `source`, `stream`, `start_ns` and `end_ns`."""

Row = dict[str, Any]
"""A table row or query result, by column name."""

AGGREGATES_MIGRATION = """
    CREATE TABLE tallies (
        source TEXT NOT NULL, slot INTEGER NOT NULL, kind TEXT NOT NULL, label TEXT NOT NULL,
        amount INTEGER NOT NULL,
        PRIMARY KEY (source, slot, kind, label)
    ) WITHOUT ROWID;
"""
"""Release 0.3.0 also filled the table and added triggers. The next migration replaces both."""


_MAX_BLOCK_CALLS = 256
_LAST_BLOCK = "FROM embedding_blocks WHERE model = new.model ORDER BY id DESC LIMIT 1"
_CALL_EMBEDDINGS_MIGRATION = f"""
    ALTER TABLE segments ADD embedding_model TEXT NOT NULL DEFAULT '';
    CREATE INDEX segments_by_embedding_model ON segments (embedding_model, suppressed);
    CREATE TABLE embedding_blocks (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, call_count INTEGER NOT NULL,
        records BLOB NOT NULL
    );
    CREATE INDEX embedding_blocks_by_model ON embedding_blocks (model);
    CREATE TABLE call_embeddings (
        segment_id TEXT NOT NULL, model TEXT NOT NULL, intervals TEXT NOT NULL,
        block_id INTEGER NOT NULL, first_index INTEGER NOT NULL, call_count INTEGER NOT NULL,
        PRIMARY KEY (segment_id, model)
    );
    CREATE INDEX call_embeddings_by_block ON call_embeddings (block_id, first_index);

    CREATE VIEW new_call_embeddings (segment_id, model, intervals, records)
    AS SELECT NULL, NULL, NULL, NULL WHERE false;
    CREATE TRIGGER call_embeddings_added INSTEAD OF INSERT ON new_call_embeddings
    WHEN EXISTS (SELECT 1 FROM segments WHERE id = new.segment_id) AND NOT EXISTS (
        SELECT 1 FROM call_embeddings WHERE segment_id = new.segment_id AND model = new.model
    ) BEGIN
        INSERT INTO embedding_blocks (model, call_count, records) SELECT new.model, 0, x''
        WHERE ifnull((SELECT call_count >= {_MAX_BLOCK_CALLS} {_LAST_BLOCK}), true);
        INSERT INTO call_embeddings
        SELECT new.segment_id, model, new.intervals, id, call_count,
            json_array_length(new.intervals) {_LAST_BLOCK};
        UPDATE embedding_blocks SET records = CAST(records || new.records AS BLOB),
            call_count = call_count + json_array_length(new.intervals)
        WHERE id = (SELECT id {_LAST_BLOCK});
        UPDATE segments SET embedding_model = new.model WHERE id = new.segment_id;
    END;
    CREATE TRIGGER call_embeddings_removed AFTER DELETE ON call_embeddings BEGIN
        UPDATE segments SET embedding_model = '' WHERE id = old.segment_id;
        DELETE FROM embedding_blocks WHERE id = old.block_id
        AND NOT EXISTS (SELECT 1 FROM call_embeddings WHERE block_id = old.block_id);
    END;
    CREATE TRIGGER embedded_segment_removed AFTER DELETE ON segments
    BEGIN DELETE FROM call_embeddings WHERE segment_id = old.id; END;
    CREATE TRIGGER embedded_segment_replaced AFTER UPDATE OF calls ON segments
    BEGIN DELETE FROM call_embeddings WHERE segment_id = old.id; END;
"""
"""See `storage.call_embeddings`. The view makes an insert one statement, which a queue needs."""
INSERT_CALL_EMBEDDINGS = "INSERT INTO new_call_embeddings VALUES (?, ?, ?, ?)"


_ENCOUNTER_END_S = "substr({0}id, -12) / 1e3 + ({0}end_ns - {0}start_ns) / 1e9"
"""An encounter's end in its stream. The argument is the table's prefix, which an index omits."""


def _build_revision_trigger(name: str, operation: str, row_name: str) -> str:
    """Return a trigger that marks a reviewed segment's encounter, for the station to recheck.

    An encounter's id ends in its offset in the stream, which holds across a clock step.
    """
    return f"""
        CREATE TRIGGER {name} AFTER {operation} ON reviews BEGIN
            UPDATE encounters SET revision = revision + 1 WHERE id IN (
                SELECT e.id FROM segments s CROSS JOIN encounters e
                WHERE s.id = {row_name}.id AND +e.source = s.source
                AND e.end_ns > s.start_ns AND e.start_ns < s.end_ns
                UNION ALL
                SELECT e.id FROM segments s CROSS JOIN encounters e
                WHERE s.id = {row_name}.id AND e.source = s.source AND e.stream = s.stream
                AND {_ENCOUNTER_END_S.format("e.")} > +s.start_s
                AND substr(e.id, -12) / 1e3 < s.end_s
            );
        END;
    """


def _build_review_condition(start_ns: str) -> str:
    """Return whether encounter `new` has a reviewed segment from about `start_ns` on, in SQL."""
    return f"""EXISTS (
        SELECT 1 FROM segments s CROSS JOIN reviews USING (id)
        WHERE s.source = new.source AND s.start_ns BETWEEN {start_ns} - 1000000 AND new.end_ns
    )"""


MIGRATIONS = (
    """
    CREATE TABLE segments (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        start_s REAL NOT NULL, end_s REAL NOT NULL,
        channel INTEGER NOT NULL, score REAL NOT NULL, continues INTEGER NOT NULL,
        simulated INTEGER NOT NULL, model TEXT NOT NULL,
        behavior TEXT, behavior_reason TEXT, position TEXT
    );
    CREATE INDEX segments_by_time ON segments (start_ns);
    CREATE INDEX segments_by_source ON segments (source, start_ns);

    CREATE TABLE clips (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        path TEXT NOT NULL, bytes INTEGER NOT NULL, offset_s REAL NOT NULL
    );
    CREATE INDEX clips_by_time ON clips (end_ns);

    CREATE TABLE encounters (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        segments INTEGER NOT NULL, sound_s REAL NOT NULL, score REAL NOT NULL,
        simulated INTEGER NOT NULL, behavior TEXT, position TEXT, end_reason TEXT
    );
    CREATE INDEX encounters_by_time ON encounters (end_ns);

    CREATE TABLE listening (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, fault TEXT,
        simulated INTEGER NOT NULL,
        PRIMARY KEY (source, stream, start_s)
    );
    CREATE INDEX listening_by_time ON listening (end_ns);

    CREATE TABLE gaps (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, cause TEXT NOT NULL,
        PRIMARY KEY (source, stream, start_s)
    );
    CREATE INDEX gaps_by_time ON gaps (end_ns);

    CREATE TABLE fixes (
        source TEXT NOT NULL, time_ns INTEGER NOT NULL,
        latitude REAL NOT NULL, longitude REAL NOT NULL,
        PRIMARY KEY (source, time_ns)
    ) WITHOUT ROWID;
    CREATE INDEX fixes_by_time ON fixes (time_ns);

    CREATE TABLE outbox (
        channel TEXT NOT NULL, id TEXT NOT NULL, title TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (channel, id)
    );

    CREATE TABLE checkpoints (source TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL);
    """,
    """
    ALTER TABLE segments ADD calls TEXT;
    ALTER TABLE segments ADD calls_model TEXT;
    ALTER TABLE segments ADD calls_reason TEXT;
    ALTER TABLE segments ADD suppressed TEXT;
    ALTER TABLE segments ADD filtered_s REAL NOT NULL DEFAULT 0;
    CREATE INDEX segments_suppressed ON segments (source, start_ns) WHERE suppressed IS NOT NULL;

    ALTER TABLE encounters ADD call_types TEXT;

    ALTER TABLE clips ADD suppressed INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX clips_suppressed ON clips (suppressed) WHERE suppressed = 1;

    CREATE TABLE reviews (
        id TEXT NOT NULL PRIMARY KEY, verdict TEXT NOT NULL, calls TEXT,
        reviewed_ns INTEGER NOT NULL
    );
    CREATE INDEX reviews_by_verdict ON reviews (verdict, reviewed_ns);

    CREATE TABLE notes (
        id INTEGER PRIMARY KEY, source TEXT NOT NULL, start_ns INTEGER NOT NULL, end_ns INTEGER,
        behaviors TEXT NOT NULL, remark TEXT NOT NULL DEFAULT ''
    );
    CREATE INDEX notes_by_time ON notes (source, start_ns);
    """,
    AGGREGATES_MIGRATION,
    f"""
    ALTER TABLE segments ADD species TEXT;
    ALTER TABLE segments ADD evidence_s REAL;
    CREATE INDEX segments_other_species ON segments (source, start_ns) WHERE suppressed = 'species';
    CREATE INDEX segments_by_offset ON segments (source, stream, start_s);
    CREATE INDEX segments_filtered ON segments (source, start_ns) WHERE suppressed != 'species';
    CREATE INDEX clips_of_other_species ON clips (suppressed) WHERE suppressed = 2;

    ALTER TABLE reviews ADD cause TEXT;
    CREATE TABLE review_changes (
        id INTEGER PRIMARY KEY, request_id TEXT, segment_id TEXT NOT NULL,
        verdict TEXT, cause TEXT, calls TEXT, changed_ns INTEGER NOT NULL
    );
    CREATE INDEX review_changes_by_segment ON review_changes (segment_id, id);
    CREATE INDEX review_changes_by_request ON review_changes (request_id);
    INSERT INTO review_changes (segment_id, verdict, calls, changed_ns)
    SELECT id, verdict, calls, reviewed_ns FROM reviews ORDER BY reviewed_ns;
    ALTER TABLE notes ADD version INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE console_requests (revision INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
    CREATE TABLE validation_samples (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, position INTEGER NOT NULL,
        min_score REAL NOT NULL, max_score REAL NOT NULL, population_count INTEGER NOT NULL
    );
    CREATE INDEX validation_samples_by_source ON validation_samples (source, position);

    ALTER TABLE encounters ADD rule TEXT;
    ALTER TABLE encounters ADD announced_review TEXT;
    ALTER TABLE encounters ADD review_event_count INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE encounters ADD revision INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE encounters ADD checked_revision INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX encounters_unchecked ON encounters (source) WHERE revision != checked_revision;
    CREATE INDEX encounters_by_offset ON encounters (source, stream, {_ENCOUNTER_END_S.format("")});
    {_build_revision_trigger("encounter_review_added", "INSERT", "new")}
    {_build_revision_trigger("encounter_review_changed", "UPDATE", "new")}
    {_build_revision_trigger("encounter_review_removed", "DELETE", "old")}
    UPDATE encounters SET revision = 1 WHERE end_reason IS NULL;
    CREATE TRIGGER encounter_added AFTER INSERT ON encounters
    WHEN {_build_review_condition("new.start_ns")}
    BEGIN UPDATE encounters SET revision = revision + 1 WHERE id = new.id; END;
    CREATE TRIGGER encounter_extended AFTER UPDATE OF end_ns ON encounters
    WHEN new.end_ns != old.end_ns AND (new.revision > 0 OR {_build_review_condition("old.end_ns")})
    BEGIN UPDATE encounters SET revision = revision + 1 WHERE id = new.id; END;

    ALTER TABLE encounters ADD recording INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE listening ADD recording INTEGER NOT NULL DEFAULT 0;

    ALTER TABLE outbox ADD event TEXT;
    CREATE TABLE recipients (id TEXT NOT NULL PRIMARY KEY, channels TEXT);
    INSERT INTO recipients (id) SELECT id FROM encounters;
    CREATE TRIGGER encounter_removed AFTER DELETE ON encounters
    BEGIN DELETE FROM recipients WHERE id = old.id; END;

    CREATE TABLE recordings (
        source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, has_time INTEGER NOT NULL,
        path TEXT NOT NULL, offset_s REAL NOT NULL, rate_hz INTEGER NOT NULL,
        fingerprint TEXT NOT NULL, settings TEXT NOT NULL, scanned_s REAL NOT NULL,
        PRIMARY KEY (source, stream)
    );
    CREATE INDEX recordings_by_time ON recordings (source, start_ns);

    CREATE TABLE incidents (
        time_ns INTEGER NOT NULL PRIMARY KEY, cause TEXT NOT NULL, kept_file TEXT,
        salvaged_rows INTEGER NOT NULL, damaged_tables TEXT NOT NULL
    );
    CREATE TABLE spools (id TEXT NOT NULL PRIMARY KEY);
    {REBUILD_TALLIES}
    """,
    f"""
    {_CALL_EMBEDDINGS_MIGRATION}
    ALTER TABLE segments ADD bearing_deg REAL;
    ALTER TABLE segments ADD bearing_error_deg REAL;
    ALTER TABLE segments ADD pulsed_call_count INTEGER;
    ALTER TABLE segments ADD whistle_count INTEGER;
    ALTER TABLE segments ADD true_bearings_deg TEXT;
    ALTER TABLE encounters ADD activity TEXT;
    ALTER TABLE encounters ADD population TEXT;
    ALTER TABLE encounters ADD bearing TEXT;
    ALTER TABLE fixes ADD course_deg REAL;
    ALTER TABLE fixes ADD boot_id TEXT;
    ALTER TABLE fixes ADD boot_ns INTEGER;
    ALTER TABLE notes ADD boot_id TEXT;
    ALTER TABLE notes ADD start_boot_ns INTEGER;
    ALTER TABLE notes ADD end_boot_ns INTEGER;
    ALTER TABLE recipients ADD eligible_channels TEXT;

    CREATE TABLE click_trains (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, channel INTEGER NOT NULL,
        click_count INTEGER NOT NULL, median_interval_s REAL NOT NULL, kind TEXT NOT NULL,
        PRIMARY KEY (source, stream, start_s, channel)
    );
    CREATE INDEX click_trains_by_time ON click_trains (end_ns);
    {CLICK_TRAIN_TRIGGERS}

    CREATE TABLE band_levels (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, channel INTEGER NOT NULL,
        levels_dbfs TEXT NOT NULL, call_band_dbfs REAL NOT NULL, sensitivity_db REAL,
        PRIMARY KEY (source, stream, start_s, channel)
    );
    CREATE INDEX band_levels_by_time ON band_levels (end_ns, source, call_band_dbfs DESC);
    """,
)


def get_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise UsageError(
            f"{path}: schema version {version} is newer than the supported {len(MIGRATIONS)}; "
            "upgrade orca-monitor"
        )
    return version


def migrate_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Apply each pending migration in its own transaction, so that power loss cannot split one."""
    previous_timeout_ms = connection.execute("PRAGMA busy_timeout").fetchone()[0]
    connection.execute(f"PRAGMA busy_timeout = {MIGRATION_TIMEOUT_MS}")
    while (version := get_schema_version(connection, path)) < len(MIGRATIONS):
        try:
            connection.executescript(
                f"BEGIN IMMEDIATE; {MIGRATIONS[version]} "
                f"PRAGMA user_version = {version + 1}; COMMIT;"
            )
        except sqlite3.OperationalError:
            connection.rollback()
            if get_schema_version(connection, path) == version:  # No other process applied it.
                raise
    connection.execute(f"PRAGMA busy_timeout = {previous_timeout_ms}")
