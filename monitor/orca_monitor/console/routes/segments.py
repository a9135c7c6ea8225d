"""Endpoints for segments and their clips."""

import sqlite3
from pathlib import Path
from typing import Annotated

import soundfile
from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import FileResponse, Response

from orca_monitor.console import media
from orca_monitor.console.routes import schemas
from orca_monitor.console.routes.schemas import PAGE_SIZE, Context, RecordId, SourceName, TimeMs
from orca_monitor.output.records import JsonObject
from orca_monitor.storage import reviews, segments
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.types import Floats

_MAX_CLIP_S = 3_600
ClipTime = Annotated[float, Query(ge=0, le=_MAX_CLIP_S)]
router = APIRouter()


@router.get("/segments")
def list_segments(
    context: Context,
    source: SourceName,
    view: segments.SegmentView = "all",
    start: TimeMs | None = None,
    end: TimeMs | None = None,
    before: RecordId | None = None,
    cause: reviews.Cause | None = None,
    since: schemas.UnsignedInt | None = None,
) -> JsonObject:
    """`changed_rows` has the segments of any view that were reviewed after version `since`."""
    period = segments.ALL_TIME if start is None or end is None else schemas.parse_period(start, end)
    with context.open_database() as connection:
        selection = view, period, before, cause
        rows = segments.get_latest_segments(connection, source, PAGE_SIZE + 1, *selection)
        changed_rows = [] if since is None else segments.get_changed_segments(connection, since)
        version = reviews.get_latest_version(connection)
    return {
        "segments": [schemas.serialize_segment(row) for row in rows[:PAGE_SIZE]],
        "next": rows[PAGE_SIZE - 1]["id"] if len(rows) > PAGE_SIZE else None,
        "changed": [schemas.serialize_segment(row) for row in changed_rows],
        "version": version,
    }


@router.get("/segments/{segment_id}")
def get_segment(context: Context, segment_id: RecordId) -> JsonObject:
    with context.open_database() as connection:
        return schemas.serialize_segment(require_segment(connection, segment_id))


@router.get("/segments/{segment_id}/spectrogram")
def get_spectrogram(
    context: Context, segment_id: RecordId, region: Annotated[media.Region, Query()]
) -> JsonObject:
    return media.render_clip_spectrogram(*_read_samples(context, segment_id), region)


@router.get("/segments/{segment_id}/sound")
def get_playback_audio(
    context: Context, segment_id: RecordId, start_s: ClipTime = 0, end_s: ClipTime = _MAX_CLIP_S
) -> Response:
    samples, rate_hz = _read_samples(context, segment_id)
    samples = samples[round(start_s * rate_hz) : round(end_s * rate_hz)]
    if not len(samples):
        raise HTTPException(422, f"start_s {start_s} to end_s {end_s}: the clip has no such audio.")
    return Response(media.encode_playback_wav(samples, rate_hz), media_type="audio/wav")


@router.get("/segments/{segment_id}/clip")
def download_clip(context: Context, segment_id: RecordId) -> FileResponse:
    path, _ = _locate_clip(context, segment_id)
    return FileResponse(path, media_type="audio/flac", filename=path.name)


def require_segment(connection: sqlite3.Connection, segment_id: str) -> JsonObject:
    if not (rows := segments.get_segments_by_id(connection, [segment_id])):
        raise HTTPException(404, f"Segment {segment_id!r} not found; it may have been pruned.")
    return rows[0]


def _locate_clip(context: Context, segment_id: str) -> tuple[Path, int]:
    """Return the path of the segment's clip, and the segment's channel."""
    with context.open_database() as connection:
        segment = require_segment(connection, segment_id)
    if not (path := resolve_clip_path(context.data_dir, segment["clip"])):
        raise HTTPException(404, f"Segment {segment_id}: no clip found in the clips directory.")
    return path, segment["channel"]


def _read_samples(context: Context, segment_id: str) -> tuple[Floats, int]:
    try:
        return media.read_clip(*_locate_clip(context, segment_id))
    except (OSError, soundfile.SoundFileError) as error:
        raise HTTPException(404, f"Segment {segment_id}: corrupt or unreadable clip.") from error
