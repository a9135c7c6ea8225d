"""The operator's reviews, which are stored next to the model's output and never replace it.

`reviews` holds each segment's current review, and `review_changes` every review that it has had.
The ID of a segment's latest change is its version, which is 0 before the first one.
"""

import json
import math
import sqlite3
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.storage.schema import Row

Verdict = Literal["confirmed", "unsure", "rejected"]
Cause = Literal["humpback", "dolphin", "bird", "boat", "other"]
_RECENT_REVIEW_COUNT = 500
_UNDO_PREFIX = "undo:"
"""An undo's changes are recorded under this prefix and the ID of the request that it reverts."""


class _ReviewColumns(NamedTuple):
    """`calls` is JSON. Without a review, every field is None."""

    verdict: str | None = None
    cause: str | None = None
    calls: str | None = None


def get_call_intervals(segment: Row) -> list[tuple[float, float]]:
    """Return the intervals that can have a call type: each detected call, or else the segment.

    In a segment without detected calls, those that were labeled in a search take their place.
    """
    calls = segment["calls"] or segment["corrections"] or [segment]
    return [(call["start_s"], call["end_s"]) for call in calls]


def apply_call_type(segment: Row, intervals: Sequence[tuple[float, float]], label: str) -> Row:
    """Return `segment` with `label` as the correction at `intervals`, replacing any there."""
    corrections = [
        call
        for call in segment["corrections"] or ()
        if not any(
            call["start_s"] < end_s and start_s < call["end_s"] for start_s, end_s in intervals
        )
    ]
    corrections += [{"start_s": start, "end_s": end, "label": label} for start, end in intervals]
    return segment | {"corrections": sorted(corrections, key=lambda call: call["start_s"])}


def get_reviewed_call_types(segment: Row) -> list[str | None]:
    """Return the operator's call type, or None, for each of `get_call_intervals`."""
    labels_by_start = {call["start_s"]: call["label"] for call in segment["corrections"] or ()}
    return [labels_by_start.get(start_s) for start_s, _ in get_call_intervals(segment)]


def save_review(
    store: sqlite3.Connection,
    segment: Row,
    verdict: Verdict | None,
    types: Sequence[str | None] = (),
    cause: Cause | None = None,
    *,
    request_id: str | None = None,
    expected_version: int | None = None,
) -> None:
    """Set the segment's review, or clear it if `verdict` is None.

    Raises OrcaError if that would overwrite a change later than `expected_version`.
    """
    intervals = get_call_intervals(segment)
    _validate_review(verdict, types, cause, len(intervals))
    calls = [
        {"start_s": start_s, "end_s": end_s, "label": label}
        for (start_s, end_s), label in zip(intervals, types, strict=False)
        if label
    ]
    review = _ReviewColumns(verdict, cause, json.dumps(calls) if calls else None)
    query = "SELECT verdict, cause, calls FROM reviews WHERE id = ?"
    current = _ReviewColumns(*store.execute(query, [segment["id"]]).fetchone() or ())
    if review == current:
        return
    if expected_version is not None and _get_version(store, segment["id"]) > expected_version:
        raise OrcaError(
            f"Another device has changed the review to {_describe_review(current)}. "
            "Check it, and review again to replace it."
        )
    if current != _get_recorded_review(store, segment["id"], math.inf):
        # A review that was salvaged or imported has no history, which an undo needs.
        _write_review(store, segment["id"], current, None)
    _write_review(store, segment["id"], review, request_id)


def undo_request(store: sqlite3.Connection, request_id: str) -> None:
    """Restore the reviews that preceded `request_id`, except where a later change is in effect.

    Raises OrcaError if that is so for every segment that the request changed.
    """
    if get_request_versions(store, request_id, is_undo=True):
        return
    later_change_query = (
        "SELECT 1 FROM review_changes c WHERE segment_id = ?1 AND id > ?2 "
        "AND instr(ifnull(request_id, ''), ?3) != 1 "
        "AND NOT EXISTS (SELECT 1 FROM review_changes "
        "WHERE segment_id = ?1 AND request_id = ?3 || c.request_id)"
    )
    versions = get_request_versions(store, request_id)
    revertible_changes = [
        change
        for change in versions.items()
        if not store.execute(later_change_query, (*change, _UNDO_PREFIX)).fetchone()
    ]
    if versions and not revertible_changes:
        raise OrcaError("Another device has since changed the review, so it was retained.")
    for segment_id, version in revertible_changes:
        previous = _get_recorded_review(store, segment_id, version)
        _write_review(store, segment_id, previous, _UNDO_PREFIX + request_id)


def get_request_versions(
    store: sqlite3.Connection, request_id: str, is_undo: bool = False
) -> dict[str, int]:
    """Return the version that a request, or its undo, gave each segment that it changed."""
    query = "SELECT segment_id, id FROM review_changes WHERE request_id = ?"
    return dict(store.execute(query, [_UNDO_PREFIX * is_undo + request_id]).fetchall())


def get_latest_version(store: sqlite3.Connection) -> int:
    """Return the highest version of any segment."""
    return int(store.execute("SELECT ifnull(max(id), 0) FROM review_changes").fetchone()[0])


def get_review_history(store: sqlite3.Connection, segment_id: str) -> list[sqlite3.Row]:
    """Return the changes of one segment's review, newest first."""
    query = (
        "SELECT verdict, cause, calls, changed_ns, instr(request_id, ?) = 1 AS is_undo "
        "FROM review_changes WHERE segment_id = ? ORDER BY id DESC"
    )
    return store.execute(query, (_UNDO_PREFIX, segment_id)).fetchall()


def get_review_totals(store: sqlite3.Connection) -> Row:
    """Return the review count for each verdict, and the call types in recent reviews."""
    counts = store.execute("SELECT verdict, count(*) FROM reviews GROUP BY verdict")
    labels = store.execute(
        "SELECT DISTINCT json_extract(value, '$.label') AS name FROM (SELECT calls FROM reviews "
        "WHERE verdict = 'confirmed' ORDER BY reviewed_ns DESC LIMIT ?), json_each(calls) "
        "ORDER BY name",
        [_RECENT_REVIEW_COUNT],
    )
    totals: Row = dict.fromkeys(get_args(Verdict), 0) | dict(counts.fetchall())
    return totals | {"call_types": [row[0] for row in labels]}


def register_request(store: sqlite3.Connection, request_id: str) -> int | None:
    """Return a new, increasing revision number, or None if `request_id` was already applied."""
    cursor = store.execute("INSERT OR IGNORE INTO console_requests (id) VALUES (?)", [request_id])
    return cursor.lastrowid if cursor.rowcount else None


def _validate_review(
    verdict: Verdict | None, types: Sequence[str | None], cause: Cause | None, call_count: int
) -> None:
    if len(types) > call_count:
        raise UsageError(
            f"types: expected at most {call_count} values, got {len(types)}; reload the page"
        )
    if cause and verdict != "rejected":
        raise UsageError(f"cause: {cause!r} requires the verdict 'rejected', found {verdict!r}")
    for label in filter(None, types):
        if verdict != "confirmed":
            raise UsageError(f"types: only a confirmed segment has call types, found {label!r}")
        if label.lower().removesuffix("s") in get_args(Cause):
            raise UsageError(f"types: {label!r} is a cause of rejection, not an orca call type")


def _describe_review(review: _ReviewColumns) -> str:
    return f"{review.verdict or 'unreviewed'}{f' ({review.cause})' if review.cause else ''}"


def _get_recorded_review(
    store: sqlite3.Connection, segment_id: str, before_version: float
) -> _ReviewColumns:
    query = (
        "SELECT verdict, cause, calls FROM review_changes WHERE segment_id = ? AND id < ? "
        "ORDER BY id DESC LIMIT 1"
    )
    return _ReviewColumns(*store.execute(query, (segment_id, before_version)).fetchone() or ())


def _get_version(store: sqlite3.Connection, segment_id: str) -> int:
    query = "SELECT ifnull(max(id), 0) FROM review_changes WHERE segment_id = ?"
    return int(store.execute(query, [segment_id]).fetchone()[0])


def _write_review(
    store: sqlite3.Connection, segment_id: str, review: _ReviewColumns, request_id: str | None
) -> None:
    values = segment_id, *review, time.time_ns()
    store.execute(
        "INSERT INTO review_changes (segment_id, verdict, cause, calls, changed_ns, request_id) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        (*values, request_id),
    )
    if review.verdict is None:
        store.execute("DELETE FROM reviews WHERE id = ?", [segment_id])
        return
    store.execute(
        "INSERT INTO reviews (id, verdict, cause, calls, reviewed_ns) VALUES (?1, ?2, ?3, ?4, ?5) "
        "ON CONFLICT DO UPDATE SET verdict = ?2, cause = ?3, calls = ?4, reviewed_ns = ?5",
        values,
    )
