"""Endpoints for behavior notes."""

import sqlite3
from dataclasses import asdict
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, HTTPException
from pydantic import AfterValidator, Field

from orca_monitor.console.routes import schemas
from orca_monitor.console.routes.schemas import PAGE_SIZE, Context, SourceName, TimeMs, UnsignedInt
from orca_monitor.output.records import JsonObject
from orca_monitor.reporting.note_coverage import compute_note_coverage
from orca_monitor.storage import notes
from orca_monitor.storage.noted_segments import iter_noted_segments
from orca_monitor.timestamps import NS_PER_MS

BehaviorName = Literal["traveling", "foraging", "socializing", "milling"]
Behaviors = Annotated[
    tuple[BehaviorName, ...],
    AfterValidator(lambda names: tuple(name for name in get_args(BehaviorName) if name in names)),
]
router = APIRouter()


def _require_behavior(behaviors: Behaviors) -> Behaviors:
    if not behaviors:
        raise ValueError("expected at least one behavior")
    return behaviors


class VersionedBody(schemas.WriteBody):
    """`version` is that of the note as the client showed it."""

    version: UnsignedInt | None = None


class NoteBody(VersionedBody):
    source: SourceName
    start: TimeMs
    end: TimeMs | None
    behaviors: Annotated[Behaviors, AfterValidator(_require_behavior)]
    remark: str = Field("", max_length=1_000)


class BehaviorChangeBody(schemas.WriteBody):
    source: SourceName
    time: TimeMs
    started: frozenset[BehaviorName] = frozenset()
    stopped: frozenset[BehaviorName] = frozenset()


@router.get("/notes")
def list_notes(
    context: Context, source: SourceName, before: UnsignedInt | None = None
) -> JsonObject:
    with context.open_database() as connection:
        latest_notes = notes.get_notes(connection, source, before, PAGE_SIZE + 1)
        open_note = schemas.serialize_note(notes.get_open_note(connection, source))
    page = [schemas.serialize_note(note) for note in latest_notes[:PAGE_SIZE]]
    has_more = len(latest_notes) > PAGE_SIZE
    return {"source": source, "notes": page, "more": has_more, "open": open_note}


@router.get("/notes/coverage")
def get_note_coverage(context: Context) -> JsonObject:
    with context.open_database() as connection:
        segments = iter_noted_segments(connection)
        label_sets = [
            (noted_segment.day, noted_segment.behaviors)
            for noted_segment in segments
            if noted_segment.segment["clip"]
        ]
    return asdict(compute_note_coverage(label_sets))


@router.get("/notes/{note_id:int}")
def get_note(context: Context, note_id: UnsignedInt) -> JsonObject:
    with context.open_database() as connection:
        if note := schemas.serialize_note(notes.get_note(connection, note_id)):
            return note
    raise HTTPException(404, f"Note {note_id} has been deleted.")


@router.post("/notes/now")
def change_behaviors(context: Context, body: BehaviorChangeBody) -> JsonObject:
    def write_change(connection: sqlite3.Connection, revision: int) -> None:
        change = body.time * NS_PER_MS, body.started, body.stopped
        notes.record_behavior_change(connection, body.source, *change, revision)

    context.apply_idempotent_write(body.request_id, write_change)
    return list_notes(context, body.source)


@router.post("/notes")
def create_note(context: Context, body: NoteBody) -> JsonObject:
    return _save_note(context, None, body)


@router.put("/notes/{note_id}")
def update_note(context: Context, note_id: UnsignedInt, body: NoteBody) -> JsonObject:
    return _save_note(context, note_id, body)


@router.delete("/notes/{note_id}")
def delete_note(context: Context, note_id: UnsignedInt, body: VersionedBody) -> JsonObject:
    def write_deletion(connection: sqlite3.Connection, _: int) -> None:
        notes.check_note_version(connection, note_id, body.version)
        notes.delete_note(connection, note_id)

    context.apply_idempotent_write(body.request_id, write_deletion)
    return {}


def _save_note(context: Context, note_id: int | None, body: NoteBody) -> JsonObject:
    def write_note(connection: sqlite3.Connection, revision: int) -> None:
        if note_id is not None:
            notes.check_note_version(connection, note_id, body.version)
        times_ns = body.start * NS_PER_MS, body.end and body.end * NS_PER_MS
        note = notes.Note(note_id, body.source, *times_ns, body.behaviors, body.remark, revision)
        notes.save_note(connection, note)

    context.apply_idempotent_write(body.request_id, write_note)
    return list_notes(context, body.source)
