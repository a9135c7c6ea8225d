"""Endpoints that change reviews, and that draw the validation sample."""

import json
import sqlite3
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, Field

from orca_monitor.console.routes import schemas
from orca_monitor.console.routes.schemas import Context, RecordId, SourceName, TimeMs, UnsignedInt
from orca_monitor.console.routes.segments import require_segment
from orca_monitor.console.routes.status import require_encounter
from orca_monitor.output.records import JsonObject
from orca_monitor.reporting.validation import estimate_precision
from orca_monitor.search.searcher import require_embeddings
from orca_monitor.storage import reviews, segments, validation_samples
from orca_monitor.storage.encounters import iter_encounter_segments
from orca_monitor.storage.reports import get_sample_strata
from orca_monitor.timestamps import NS_PER_MS

MAX_SAMPLE_SIZE = 2_000
MAX_BULK_CALL_COUNT = 1_000
router = APIRouter()


def _require_printable(call_type: str) -> str:
    if not call_type.isprintable():
        raise ValueError(f"expected one line of printable text, found {call_type!r}")
    return call_type


CallType = Annotated[str, Field(max_length=64), AfterValidator(_require_printable)]


class VerdictBody(schemas.WriteBody):
    """A null `verdict` clears the review. `version` is the latest one that the client has shown."""

    verdict: reviews.Verdict | None
    cause: reviews.Cause | None = None
    version: UnsignedInt | None = None


class SegmentReviewBody(VerdictBody):
    """`types` has one entry per call of the segment. Null keeps the predicted type."""

    types: tuple[CallType | None, ...] = ()


class EncounterReviewBody(VerdictBody):
    """`end` is the encounter's end as the client showed it. Later segments are not reviewed."""

    end: TimeMs


class CallReference(schemas.RequestBody):
    """A search result. `version` is that of its segment, as the client has shown it."""

    id: RecordId
    call_index: UnsignedInt
    version: UnsignedInt


class CallsReviewBody(schemas.WriteBody):
    """The verdict applies to the calls' segments, and `call_type` only to the calls."""

    calls: list[CallReference] = Field(min_length=1, max_length=MAX_BULK_CALL_COUNT)
    verdict: reviews.Verdict
    cause: reviews.Cause | None = None
    call_type: Annotated[CallType, Field(min_length=1)] | None = None


class SampleBody(schemas.WriteBody):
    source: SourceName
    size: int = Field(ge=1, le=MAX_SAMPLE_SIZE)


@router.get("/reviews")
def get_review_totals(context: Context) -> JsonObject:
    with context.open_database() as connection:
        return reviews.get_review_totals(connection)


@router.get("/segments/{segment_id}/review-history")
def get_review_history(context: Context, segment_id: RecordId) -> list[JsonObject]:
    with context.open_database() as connection:
        changes = reviews.get_review_history(connection, segment_id)
    return [
        {key: change[key] for key in ("verdict", "cause", "is_undo")}
        | {"time": change["changed_ns"] // NS_PER_MS}
        | {"types": [call["label"] for call in json.loads(change["calls"] or "[]")]}
        for change in changes
    ]


@router.put("/segments/{segment_id}/review")
def review_segment(context: Context, segment_id: RecordId, body: SegmentReviewBody) -> JsonObject:
    def write_review(connection: sqlite3.Connection, _: int) -> None:
        segment = require_segment(connection, segment_id)
        if segments.is_unfinished(segment):  # The verdict would also label audio not yet recorded.
            raise HTTPException(
                409, f"Segment {segment_id} has not ended; review it after it ends."
            )
        _save_verdict(connection, segment, body, body.types)

    return _apply_review_request(context, body, write_review)


@router.put("/encounters/{encounter_id}/review")
def review_encounter(
    context: Context, encounter_id: RecordId, body: EncounterReviewBody
) -> JsonObject:
    """Give every finished, unsuppressed segment of the encounter the same verdict, atomically."""

    def write_reviews(connection: sqlite3.Connection, _: int) -> None:
        encounter = require_encounter(connection, encounter_id)
        for segment in list(iter_encounter_segments(connection, encounter)):
            was_shown = segment["start_ns"] < body.end * NS_PER_MS
            if was_shown and not (segment["suppressed"] or segments.is_unfinished(segment)):
                is_confirmed = body.verdict == "confirmed"
                types = reviews.get_reviewed_call_types(segment) if is_confirmed else []
                _save_verdict(connection, segment, body, tuple(types))

    return _apply_review_request(context, body, write_reviews)


@router.put("/search/results/review")
def review_calls(context: Context, body: CallsReviewBody) -> JsonObject:
    """Review the calls' segments atomically. If confirmed, other calls keep their types."""
    calls_by_id: dict[str, list[CallReference]] = {}
    for call in body.calls:
        calls_by_id.setdefault(call.id, []).append(call)
    with context.open_database() as connection:  # This may run inference, so it precedes the lock.
        intervals = {
            segment_id: _get_result_intervals(context, connection, calls)
            for segment_id, calls in calls_by_id.items()
        }

    def write_reviews(connection: sqlite3.Connection, _: int) -> None:
        for segment_id, calls in calls_by_id.items():
            segment = require_segment(connection, segment_id)
            if body.call_type:
                segment = reviews.apply_call_type(segment, intervals[segment_id], body.call_type)
            has_types = body.verdict == "confirmed" or body.call_type
            types = reviews.get_reviewed_call_types(segment) if has_types else []
            reviews.save_review(
                *(connection, segment, body.verdict, types, body.cause),
                request_id=body.request_id,
                expected_version=min(call.version for call in calls),
            )

    return _apply_review_request(context, body, write_reviews)


@router.post("/requests/{target_id}/undo")
def undo_request(
    context: Context, target_id: schemas.RequestId, body: schemas.WriteBody
) -> JsonObject:
    """`retained_count` segments keep a review that another device gave them later."""

    def write_undo(connection: sqlite3.Connection, _: int) -> None:
        reviews.undo_request(connection, target_id)

    response = _apply_review_request(context, body, write_undo, target_id)
    with context.open_database() as connection:
        changed_count = len(reviews.get_request_versions(connection, target_id))
    return response | {"retained_count": changed_count - len(response["versions"])}


@router.get("/sample")
def get_sample(context: Context, source: SourceName) -> JsonObject:
    with context.open_database() as connection:
        size, reviewed_count = validation_samples.get_sample_progress(connection, source)
        estimates = list(map(asdict, estimate_precision(get_sample_strata(connection, source))))
    return {"size": size, "reviewed_count": reviewed_count, "estimates": estimates}


@router.put("/sample")
def draw_sample(context: Context, body: SampleBody) -> JsonObject:
    with context.open_database() as connection:
        sample = validation_samples.draw_sample(connection, body.source, body.size)
    if not sample:
        raise HTTPException(409, f"Source {body.source} has no orca segment with a clip.")
    context.apply_idempotent_write(
        body.request_id,
        lambda connection, _: validation_samples.replace_sample(connection, body.source, sample),
    )
    return get_sample(context, body.source)


def _get_result_intervals(
    context: Context, connection: sqlite3.Connection, calls: list[CallReference]
) -> list[tuple[float, float]]:
    """Return the intervals of `calls`, which belong to one segment."""
    segment = require_segment(connection, calls[0].id)
    intervals, _ = require_embeddings(connection, context.data_dir, context.search_model, segment)
    indices = {call.call_index for call in calls}
    if max(indices) >= len(intervals):
        raise HTTPException(409, f"Segment {segment['id']} has no such call; search again.")
    return [intervals[index] for index in indices]


def _save_verdict(
    connection: sqlite3.Connection,
    segment: JsonObject,
    body: VerdictBody,
    types: tuple[str | None, ...],
) -> None:
    reviews.save_review(
        *(connection, segment, body.verdict, types, body.cause),
        request_id=body.request_id,
        expected_version=body.version,
    )


def _apply_review_request(
    context: Context,
    body: schemas.WriteBody,
    write: Callable[[sqlite3.Connection, int], None],
    undone_id: str | None = None,
) -> JsonObject:
    """Return the changed segments as they are now, and the `versions` that this request wrote."""
    context.apply_idempotent_write(body.request_id, write)
    with context.open_database() as connection:
        request_id = undone_id or body.request_id
        versions = reviews.get_request_versions(connection, request_id, bool(undone_id))
        rows = segments.get_segments_by_id(connection, list(versions))
    context.live.apply_verdicts({row["id"]: row["review"] for row in rows})
    return {"versions": versions, "segments": [schemas.serialize_segment(row) for row in rows]}
