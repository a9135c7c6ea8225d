"""Endpoints that preview, apply and remove the site filter."""

import threading
from dataclasses import asdict

from fastapi import APIRouter, HTTPException

from orca_monitor.console.routes import schemas
from orca_monitor.console.routes.reviews import get_review_totals
from orca_monitor.console.routes.schemas import PAGE_SIZE, Context
from orca_monitor.filter_training import workflow
from orca_monitor.output.records import JsonObject
from orca_monitor.storage.reviews import get_latest_version
from orca_monitor.storage.segments import get_segments_by_id
from orca_monitor.timestamps import NS_PER_MS

router = APIRouter()
_fit_lock = threading.Lock()
_change_lock = threading.Lock()


class FilterChangeBody(schemas.RequestBody):
    """`replaces` is the ID of the applied filter that the client showed, if there was one."""

    replaces: schemas.RecordId | None = None


class ApplyFilterBody(FilterChangeBody):
    id: schemas.RecordId


@router.get("/filter")
def get_filter_status(context: Context) -> JsonObject:
    status = asdict(workflow.get_filter_status(context.data_dir))
    status["taught_from"] = status.pop("example_count")
    status["applied"] = status["applied_ns"] and status["applied_ns"] // NS_PER_MS
    return status | {
        "reviews": get_review_totals(context),
        "review_version": _get_review_version(context),
    }


@router.post("/filter/preview")
def preview_filter(context: Context) -> JsonObject:
    """Fit a filter and return the segments that it would suppress, without applying it."""
    if not _fit_lock.acquire(blocking=False):
        raise HTTPException(409, "Another request is fitting a filter; retry when it finishes.")
    try:
        review_version = _get_review_version(context)
        preview = workflow.propose_filter(context.data_dir)
    finally:
        _fit_lock.release()
    response: JsonObject = {
        "id": preview.id,
        "warnings": preview.warnings,
        "review_version": review_version,
    }
    with context.open_database() as connection:
        for group in ("rejected", "confirmed", "others"):
            summary = getattr(preview, group)
            rows = get_segments_by_id(connection, summary.suppressed_ids[:PAGE_SIZE])
            response[group] = {
                "total": summary.total_count,
                "count": len(summary.suppressed_ids),
                "newest": [schemas.serialize_segment(row) for row in rows],
            }
    return response


@router.put("/filter")
def apply_filter(context: Context, body: ApplyFilterBody) -> JsonObject:
    return _change_filter(context, body.replaces, body.id)


@router.delete("/filter")
def remove_filter(context: Context, body: FilterChangeBody) -> JsonObject:
    return _change_filter(context, body.replaces, None)


def _get_review_version(context: Context) -> int:
    with context.open_database() as connection:
        return get_latest_version(connection)


def _change_filter(context: Context, expected_id: str | None, new_id: str | None) -> JsonObject:
    """Apply filter `new_id`, or remove the filter if that is None. A retry changes nothing."""
    with _change_lock:
        current_id = workflow.get_filter_status(context.data_dir).id
        if current_id not in (expected_id, new_id):
            raise HTTPException(409, "Another device has changed the site filter; check it first.")
        if not new_id:
            workflow.remove_filter(context.data_dir)
        elif new_id != current_id:
            workflow.apply_filter(context.data_dir, new_id)
    context.live.increment_change_count()
    return get_filter_status(context)
