"""Queries for stored segments, joined with their clips and reviews. Each one uses an index."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Literal

from orca_monitor.analysis.segmentation import MAX_SEGMENT_S
from orca_monitor.storage.queries import IS_ORCA_CONDITION, Period, decode_row
from orca_monitor.storage.reviews import Cause, Verdict
from orca_monitor.storage.schema import Row
from orca_monitor.timestamps import NS_PER_S

SegmentView = Literal[
    "all", "unreviewed", "confirmed", "unsure", "rejected", "species", "suppressed", "sample"
]
"""`species` lists other species, `suppressed` the site filter's results, and `sample` the
validation sample."""
ALL_TIME = Period(-(1 << 62), 1 << 62)
_RECORDING = "FROM recordings f WHERE f.source = s.source AND f.stream = s.stream"
_COLUMNS = (
    "s.*, c.path AS clip, c.offset_s, c.end_ns - c.start_ns AS clip_ns, "
    "r.verdict AS review, r.cause AS review_cause, r.calls AS corrections, "
    "(SELECT ifnull(max(id), 0) FROM review_changes WHERE segment_id = s.id) AS version, "
    "(SELECT position FROM validation_samples WHERE id = s.id) AS sample_position, "
    f"(SELECT CAST(path AS BLOB) {_RECORDING}) AS file_path, "
    f"(SELECT f.offset_s + s.start_s {_RECORDING}) AS file_offset_s, "
    f"(SELECT has_time {_RECORDING}) AS has_time"
)
_CLIP_COLUMNS = "c.id, c.path, c.offset_s, s.channel, s.end_s - s.start_s AS duration_s"
_SEGMENTS = "segments s LEFT JOIN clips c ON c.id = s.id LEFT JOIN reviews r ON r.id = s.id"
# CROSS JOIN makes SQLite use the smaller table as the outer loop, instead of scanning all segments.
_REVIEWS = "reviews r CROSS JOIN segments s ON s.id = r.id LEFT JOIN clips c ON c.id = s.id"
_CLIPS = "clips c LEFT JOIN reviews r ON r.id = c.id CROSS JOIN segments s ON s.id = c.id"
_VIEWS_ORDERED_BY_ID: dict[SegmentView, tuple[str, str, str]] = {
    "unreviewed": (_CLIPS, "c.id", "r.id IS NULL AND s.suppressed IS NULL"),
    "confirmed": (_REVIEWS, "r.id", "+r.verdict = 'confirmed'"),
    "unsure": (_REVIEWS, "r.id", "+r.verdict = 'unsure'"),
    "rejected": (_REVIEWS, "r.id", "+r.verdict = 'rejected'"),
}
# Each condition matches a partial index.
_VIEWS_ORDERED_BY_TIME: dict[SegmentView, str] = {
    "all": "true",
    "species": "s.suppressed = 'species'",
    "suppressed": "s.suppressed != 'species'",
}
_MAX_CHANGED_COUNT = 1_000


def get_latest_segments(
    connection: sqlite3.Connection,
    source: str,
    limit: int,
    view: SegmentView = "all",
    period: Period = ALL_TIME,
    before_id: str | None = None,
    cause: Cause | None = None,
) -> list[Row]:
    """Return up to `limit` segments that follow segment `before_id` in `view`.

    The validation sample is in the order of review, and every other view is newest first.
    """
    cursor = get_segments_by_id(connection, [before_id]) if before_id else []
    if view == "sample":
        query = (
            f"validation_samples v CROSS JOIN {_SEGMENTS} "
            "WHERE s.id = v.id AND v.source = ? AND v.position > ? ORDER BY v.position LIMIT ?"
        )
        position = cursor[0]["sample_position"] if cursor else None
        return _select_segments(connection, query, source, position or 0, limit)
    condition = "s.source = ? AND s.start_ns >= ? AND s.start_ns < ?"
    condition += " AND (? IS NULL OR r.cause = ?4)"
    if view in _VIEWS_ORDERED_BY_ID:
        tables, key, view_condition = _VIEWS_ORDERED_BY_ID[view]
        condition += f" AND {view_condition} AND {key} > ? AND {key} < ?"
        # A source's IDs start with its name and "-", and sort by time. "." follows "-" in ASCII.
        id_range = f"{source}-", before_id or f"{source}."
        query = f"{tables} WHERE {condition} ORDER BY {key} DESC LIMIT ?"
        return _select_segments(connection, query, source, *period, cause, *id_range, limit)
    if before_id:
        # If this segment has been pruned, all older ones have been too.
        end_ns = cursor[0]["start_ns"] if cursor else period.start_ns
        period = period._replace(end_ns=min(end_ns, period.end_ns))
    condition += f" AND {_VIEWS_ORDERED_BY_TIME[view]}"
    query = f"{_SEGMENTS} WHERE {condition} ORDER BY s.start_ns DESC LIMIT ?"
    return _select_segments(connection, query, source, *period, cause, limit)


def get_changed_segments(connection: sqlite3.Connection, version: int) -> list[Row]:
    """Return the segments whose reviews changed most recently, if that was after `version`."""
    changed_ids = "SELECT segment_id FROM review_changes WHERE id > ? ORDER BY id DESC LIMIT ?"
    query = f"{_SEGMENTS} WHERE s.id IN ({changed_ids})"
    return _select_segments(connection, query, version, _MAX_CHANGED_COUNT)


def get_segments_by_id(connection: sqlite3.Connection, ids: Sequence[str]) -> list[Row]:
    query = f"{_SEGMENTS} WHERE s.id IN (SELECT value FROM json_each(?)) ORDER BY s.start_ns DESC"
    return _select_segments(connection, query, json.dumps(ids))


def get_reviewed_segments(connection: sqlite3.Connection, after_id: str, limit: int) -> list[Row]:
    """Return up to `limit` reviewed segments of all sources, ordered by ID."""
    query = f"{_REVIEWS} WHERE r.id > ? ORDER BY r.id LIMIT ?"
    return _select_segments(connection, query, after_id, limit)


def get_overlapping_orca_segments(
    connection: sqlite3.Connection, source: str, period: Period
) -> list[Row]:
    """Return the segments overlapping `period` that are orcas by review, or else by the model."""
    overlaps = "s.end_ns > ?2 AND s.start_ns < ?3 AND s.start_ns > ?2 - ?4"
    query = f"{_SEGMENTS} WHERE s.source = ?1 AND {overlaps} AND {IS_ORCA_CONDITION}"
    return _select_segments(connection, query, source, *period, round(2 * MAX_SEGMENT_S * NS_PER_S))


def get_reviewed_clips(connection: sqlite3.Connection, verdict: Verdict) -> list[sqlite3.Row]:
    """Return the clips of the segments with `verdict`, most recently reviewed first.

    A segment of another species is omitted unless confirmed, since it was no false positive.
    """
    query = (
        f"SELECT {_CLIP_COLUMNS} FROM reviews r JOIN clips c USING (id) JOIN segments s USING (id) "
        "WHERE r.verdict = ? AND (s.suppressed IS NOT 'species' OR r.verdict = 'confirmed') "
        "ORDER BY r.reviewed_ns DESC"
    )
    return connection.execute(query, [verdict]).fetchall()


def get_unreviewed_clips(connection: sqlite3.Connection, limit: int) -> list[sqlite3.Row]:
    """Return the latest `limit` clips without a definite review, except other species."""
    query = (
        f"SELECT {_CLIP_COLUMNS} FROM clips c CROSS JOIN segments s USING (id) "
        "WHERE s.suppressed IS NOT 'species' "
        "AND NOT EXISTS (SELECT 1 FROM reviews WHERE id = c.id AND verdict != 'unsure') "
        "ORDER BY c.end_ns DESC LIMIT ?"
    )
    return connection.execute(query, [limit]).fetchall()


def is_period_simulated(connection: sqlite3.Connection, source: str, period: Period) -> bool:
    """Return whether the first segment that starts in `period` is simulated."""
    query = "SELECT simulated FROM segments WHERE source = ? AND start_ns BETWEEN ? AND ? LIMIT 1"
    row = connection.execute(query, (source, *period)).fetchone()
    return bool(row and row["simulated"])


def is_unfinished(segment: Row) -> bool:
    return bool(segment["behavior_reason"] == "unfinished")


def is_interrupted(segment: Row) -> bool:
    return bool(segment["behavior_reason"] == "interrupted")


def _select_segments(
    connection: sqlite3.Connection, from_clause: str, *parameters: object
) -> list[Row]:
    rows = connection.execute(f"SELECT {_COLUMNS} FROM {from_clause}", parameters)
    return [decode_row(row) for row in rows]
