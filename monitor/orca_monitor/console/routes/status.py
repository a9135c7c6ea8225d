"""Endpoints for the live state, the summary, encounters and the timeline."""

import sqlite3
import time
from typing import Annotated

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Response

from orca_monitor.console.encounters import serialize_bearing, summarize_activity
from orca_monitor.console.history import summarize_history
from orca_monitor.console.listening import LISTENING_RATE_HZ
from orca_monitor.console.live import MAX_LAG_S
from orca_monitor.console.noise import get_latest_noise
from orca_monitor.console.routes import schemas
from orca_monitor.console.routes.schemas import Context, RecordId, SourceName, TimeMs, UnsignedInt
from orca_monitor.filter_training.workflow import get_filter_status
from orca_monitor.output.records import JsonObject
from orca_monitor.storage.encounters import iter_encounter_segments
from orca_monitor.storage.history import (
    get_encounter,
    get_latest_bearing_segment,
    get_latest_effort,
    get_latest_encounters,
)
from orca_monitor.storage.notes import get_open_note
from orca_monitor.storage.reviews import get_latest_version
from orca_monitor.storage.segments import ALL_TIME, get_latest_segments
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

MAX_HISTORY_DAYS = 31
MAX_LISTED_ENCOUNTERS = 10_000
_SUMMARY_SEGMENT_COUNT = 3
router = APIRouter()


@router.get("/live")
async def get_live_state(
    context: Context,
    source: SourceName | None = None,
    stream: UnsignedInt | None = None,
    column: UnsignedInt | None = None,
) -> JsonObject:
    """Reads no database, so it still responds if the database is locked or corrupt."""
    waterfall = None
    if source is not None and column is not None:
        waterfall = context.live.get_waterfall_update(source, stream, column)
    return {
        "now": time.time_ns() // NS_PER_MS,
        "sources": [
            context.live.get_source_state(name, name in context.scanned_periods)
            for name in context.source_names
        ],
        "waterfall": waterfall,
        "change_count": context.live.change_count,
    }


@router.get("/live/audio")
async def get_live_audio(
    context: Context, source: SourceName, cursor: UnsignedInt | None = None
) -> Response:
    """Return the audio after `cursor` as little-endian int16, in units of the `x-scale` header."""
    if not (chunk := context.live.read_audio(source, cursor)):
        raise HTTPException(404, f"Source {source} has no live audio.")
    scale = max(float(np.abs(chunk.samples).max(initial=0)), 1e-9) / 32_767
    headers = {"x-scale": scale, "x-rate-hz": LISTENING_RATE_HZ}
    headers |= {"x-cursor": chunk.cursor, "x-max-delay-s": chunk.max_delay_s}
    return Response(
        (chunk.samples / scale).round().astype("<i2").tobytes(),
        headers={name: str(value) for name, value in headers.items()},
        media_type="application/octet-stream",
    )


@router.get("/summary")
def get_summary(context: Context, source: SourceName) -> JsonObject:
    with context.open_database() as connection:
        effort = get_latest_effort(connection, source)
        encounters = get_latest_encounters(connection, source, ALL_TIME, 1)
        encounter = context.encounters.serialize(connection, encounters[0]) if encounters else None
        segments = get_latest_segments(connection, source, _SUMMARY_SEGMENT_COUNT)
        bearing_segment = get_latest_bearing_segment(connection, source)
        noise = effort and get_latest_noise(connection, source, effort["end_ns"])
        open_note = get_open_note(connection, source)
        context.refresh_sources(connection)
    return {
        "recorded": context.has_database,
        "scanned": source in context.scanned_periods,
        "simulated": any(row and row["simulated"] for row in (effort, *segments)),
        "heard_until": effort["end_ns"] // NS_PER_MS if effort else None,
        "encounter": encounter,
        "bearing": bearing_segment and serialize_bearing(bearing_segment),
        "noise": noise,
        "segments": [schemas.serialize_segment(segment) for segment in segments],
        "open_note": schemas.serialize_note(open_note),
        "filter_notice": get_filter_status(context.data_dir).notice,
    }


@router.get("/encounters")
def list_encounters(
    context: Context,
    source: SourceName,
    start: TimeMs,
    end: TimeMs,
    limit: Annotated[int, Query(ge=1, le=MAX_LISTED_ENCOUNTERS)] = 10,
) -> JsonObject:
    """This is separate from the timeline, since a reviewed encounter is recomputed to list it."""
    period = schemas.parse_period(start, end, MAX_HISTORY_DAYS)
    with context.open_database() as connection:
        rows = get_latest_encounters(connection, source, period, limit + 1)
        encounters = [context.encounters.serialize(connection, row) for row in rows[:limit]]
    return {"encounters": encounters, "has_more": len(rows) > limit}


@router.get("/encounters/{encounter_id}")
def describe_encounter(context: Context, encounter_id: RecordId) -> JsonObject:
    """`version` is the one to send with a review of the whole encounter."""
    with context.open_database() as connection:
        encounter = require_encounter(connection, encounter_id)
        segments = list(iter_encounter_segments(connection, encounter))
        reviews = [row["review"] for row in segments if not row["suppressed"]]
        return context.encounters.serialize(connection, encounter) | {
            "segment_count": len(reviews),
            "reviewed_count": sum(map(bool, reviews)),
            "version": get_latest_version(connection),
            "timeline": summarize_activity(connection, encounter, segments),
        }


def require_encounter(connection: sqlite3.Connection, encounter_id: str) -> JsonObject:
    if not (encounter := get_encounter(connection, encounter_id)):
        raise HTTPException(404, f"Encounter {encounter_id!r} not found; it may have been pruned.")
    return encounter


@router.get("/history")
def get_history(context: Context, source: SourceName, start: TimeMs, end: TimeMs) -> JsonObject:
    period, now_ns = schemas.parse_period(start, end, MAX_HISTORY_DAYS), time.time_ns()
    with context.open_database() as connection:
        effort = get_latest_effort(connection, source)
        effort_end_ns = effort["end_ns"] if effort else 0
        # The detect process commits periodically. The time since its last commit is not an outage.
        is_recent = now_ns - effort_end_ns < MAX_LAG_S * NS_PER_S
        is_commit_pending = is_recent and context.live.get_source_state(source)["listening"]
        known_until_ns = effort_end_ns if is_commit_pending else max(now_ns, effort_end_ns)
        history = summarize_history(connection, source, period, known_until_ns)
    scanned_period = context.scanned_periods.get(source)
    return history | {
        "heard_until": effort_end_ns // NS_PER_MS if effort else None,
        "scanned": source in context.scanned_periods,
        "scanned_from": scanned_period and scanned_period.start_ns // NS_PER_MS,
    }
