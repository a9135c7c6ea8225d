"""Request parameter types and response serializers shared by the routes."""

import os
import uuid
from pathlib import PurePath
from typing import Annotated

from fastapi import Depends, Request
from pydantic import BaseModel, ConfigDict, Field

from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.console.context import ConsoleContext
from orca_monitor.console.encounters import serialize_bearing
from orca_monitor.errors import UsageError
from orca_monitor.output.records import JsonObject
from orca_monitor.settings.validators import Name
from orca_monitor.storage.notes import Note
from orca_monitor.storage.queries import Period
from orca_monitor.storage.reviews import get_reviewed_call_types
from orca_monitor.storage.segments import is_interrupted, is_unfinished
from orca_monitor.text import escape_unprintable
from orca_monitor.timestamps import NS_PER_MS

PAGE_SIZE = 50
_YEAR_2100_MS = 4_102_444_800_000
_DAY_MS = 86_400_000


async def _get_context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


Context = Annotated[ConsoleContext, Depends(_get_context)]
SourceName = Name
TimeMs = Annotated[int, Field(ge=-_YEAR_2100_MS, le=_YEAR_2100_MS)]
UnsignedInt = Annotated[int, Field(ge=0, le=1 << 62)]
RecordId = Annotated[str, Field(max_length=200)]
RequestId = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class WriteBody(RequestBody):
    """A request that is repeated with the same `request_id` is applied only once."""

    request_id: RequestId = Field(default_factory=lambda: uuid.uuid4().hex)


def parse_period(start_ms: int, end_ms: int, max_days: int | None = None) -> Period:
    if end_ms <= start_ms:
        raise UsageError(f"end {end_ms}: expected a time after start {start_ms}")
    if max_days and end_ms - start_ms > max_days * _DAY_MS:
        raise UsageError(f"end {end_ms}: expected at most {max_days} days after start {start_ms}")
    return Period(start_ms * NS_PER_MS, end_ms * NS_PER_MS)


def serialize_segment(segment: JsonObject) -> JsonObject:
    """`start` is in milliseconds, and call times are in seconds from the segment's start."""
    start_s, verdict = segment["start_s"], segment["review"]
    keys = "id", "source", "score", "channel", "behavior", "offset_s", "species", "suppressed"
    review = {"verdict": verdict, "cause": segment["review_cause"]}
    return {key: segment[key] for key in (*keys, "version", "sample_position")} | {
        "start": segment["start_ns"] // NS_PER_MS,
        "seconds": segment["end_s"] - start_s,
        "calls": [
            call | {"start_s": call["start_s"] - start_s, "end_s": call["end_s"] - start_s}
            for call in segment["calls"] or _get_labeled_calls(segment)
        ],
        "review": verdict and review | {"types": get_reviewed_call_types(segment)},
        "bearing": serialize_bearing(segment),
        **{key: segment[key] for key in ("pulsed_call_count", "whistle_count")},
        "unfinished": is_unfinished(segment),
        "interrupted": is_interrupted(segment),
        "file": _serialize_file(segment) if segment["file_path"] else None,
        **{key: bool(segment[key]) for key in ("clip", "simulated")},
    }


def _get_labeled_calls(segment: JsonObject) -> list[JsonObject]:
    """Return the calls that a search located and the operator labeled. They have no prediction."""
    return [
        call | {"label": UNKNOWN, "score": None}
        for call in segment["corrections"] or ()
        if (call["start_s"], call["end_s"]) != (segment["start_s"], segment["end_s"])
    ]


def _serialize_file(segment: JsonObject) -> JsonObject:
    """Describe where a scanned segment is in its recording."""
    return {
        "name": escape_unprintable(PurePath(os.fsdecode(segment["file_path"])).name),
        "offset_s": segment["file_offset_s"],
        "has_time": bool(segment["has_time"]),
    }


def serialize_note(note: Note | None) -> JsonObject | None:
    if not note:
        return None
    times = {"start": note.start_ns // NS_PER_MS, "end": note.end_ns and note.end_ns // NS_PER_MS}
    return times | {key: getattr(note, key) for key in ("id", "behaviors", "remark", "version")}
