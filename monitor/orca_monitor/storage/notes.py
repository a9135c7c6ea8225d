"""Behavior notes: the operator's visual observations, each with a time interval."""

import sqlite3
import time
from collections.abc import Set
from dataclasses import dataclass, replace

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.timestamps import MIN_VALID_TIME_NS, NS_PER_S, read_host_clock

MAX_DURATION_H = 24
MAX_OPEN_H = 3
"""A note open for longer was probably never closed, so its end must be entered explicitly."""
CORRECTION_WINDOW_NS = 10 * NS_PER_S
"""A change this soon after a note's start corrects that note instead of starting another."""
MIN_DURATION_NS = NS_PER_S
"""An open note that is ended sooner was started by mistake, and is discarded."""
_FUTURE_TOLERANCE_NS = 60 * NS_PER_S
_COLUMNS = "id, source, start_ns, end_ns, behaviors, remark, version"
_HOUR_NS = 3_600 * NS_PER_S
_UPSERT_NOTE = f"""
    INSERT INTO notes ({_COLUMNS}, boot_id, start_boot_ns, end_boot_ns)
    VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
    ON CONFLICT DO UPDATE SET source = ?2, start_ns = ?3, end_ns = ?4, behaviors = ?5, remark = ?6,
        version = ?7, boot_id = ?8,
        start_boot_ns = iif(start_ns IS ?3, iif(boot_id = ?8, start_boot_ns, NULL), ?9),
        end_boot_ns = iif(end_ns IS ?4, iif(boot_id = ?8, end_boot_ns, NULL), ?10)
"""
"""A time that is unchanged keeps the clock on which it was taken, for `retime_host_records`."""


@dataclass(frozen=True, slots=True)
class Note:
    """`end_ns` is None while the note is open, and `id` is None until it is stored."""

    id: int | None
    source: str
    start_ns: int
    end_ns: int | None
    behaviors: tuple[str, ...]
    remark: str = ""
    version: int = 0


def get_notes(
    store: sqlite3.Connection, source: str, before: int | None = None, limit: int = -1
) -> list[Note]:
    """Return notes newest first, starting after the note whose id is `before`."""
    is_older = "(start_ns, id) < (SELECT start_ns, id FROM notes WHERE id = :before)"
    query = f"source = :source AND (:before IS NULL OR {is_older}) ORDER BY start_ns DESC, id DESC"
    return _select_notes(store, f"{query} LIMIT :limit", source=source, before=before, limit=limit)


def get_note(store: sqlite3.Connection, note_id: int | None) -> Note | None:
    return next(iter(_select_notes(store, "id = :id", id=note_id)), None)


def get_open_note(store: sqlite3.Connection, source: str) -> Note | None:
    query = "source = :source AND end_ns IS NULL ORDER BY start_ns DESC LIMIT 1"
    return next(iter(_select_notes(store, query, source=source)), None)


def check_note_version(store: sqlite3.Connection, note_id: int, version: int | None) -> None:
    """Raise OrcaError if the note has been changed since `version`. None matches any version."""
    if (note := get_note(store, note_id)) and version not in (None, note.version):
        raise OrcaError("Another device has changed this note; check it and try again.")


def save_note(store: sqlite3.Connection, note: Note) -> None:
    """Insert or replace `note`. Times that are unchanged are not validated again."""
    previous = get_note(store, note.id)
    if note.id is not None and not previous:
        raise UsageError(f"Note {note.id} has been deleted; add it again.")
    if not previous or (previous.start_ns, previous.end_ns) != (note.start_ns, note.end_ns):
        _validate_times(note)
        _reject_overlap(store, note)
    behaviors = " ".join(note.behaviors)
    values = note.id, note.source, note.start_ns, note.end_ns, behaviors, note.remark, note.version
    clock, max_time_ns = read_host_clock(), time.time_ns() + _FUTURE_TOLERANCE_NS
    # Any other time is of an earlier boot, or from the browser while the host's clock is unset.
    boot_times_ns = (
        clock.boot_ns if time_ns and clock.boot_ns <= time_ns <= max_time_ns else None
        for time_ns in (note.start_ns, note.end_ns)
    )
    store.execute(_UPSERT_NOTE, (*values, clock.boot_id, *boot_times_ns))


def delete_note(store: sqlite3.Connection, note_id: int | None) -> None:
    store.execute("DELETE FROM notes WHERE id = ?", [note_id])


def record_behavior_change(
    store: sqlite3.Connection,
    source: str,
    time_ns: int,
    started: Set[str],
    stopped: Set[str],
    version: int,
) -> None:
    """Close the open note at `time_ns`, and open one with the behaviors that then apply, if any.

    The change is a difference, so that two observers do not overwrite each other's behaviors.
    """
    open_note = get_open_note(store, source)
    previous = set(open_note.behaviors if open_note else ())
    if (current := (previous | started) - stopped) == previous:
        return
    behaviors = tuple(sorted(current))
    if open_note:
        open_note, elapsed_ns = replace(open_note, version=version), time_ns - open_note.start_ns
        if elapsed_ns < -CORRECTION_WINDOW_NS:
            raise UsageError("The open note began after this change; edit the notes instead.")
        if elapsed_ns > MAX_OPEN_H * _HOUR_NS:
            raise UsageError(
                f"The open note began over {MAX_OPEN_H} hours ago; edit it to say when it ended."
            )
        if behaviors and elapsed_ns < CORRECTION_WINDOW_NS:
            return save_note(store, replace(open_note, behaviors=behaviors))
        if elapsed_ns < MIN_DURATION_NS:
            return delete_note(store, open_note.id)
        save_note(store, replace(open_note, end_ns=time_ns))
    if behaviors:
        save_note(store, Note(None, source, time_ns, None, behaviors, version=version))


def _validate_times(note: Note) -> None:
    now_ns, hint = time.time_ns(), "check the date, and a.m. or p.m."
    if now_ns >= MIN_VALID_TIME_NS:
        if max(note.start_ns, note.end_ns or 0) > now_ns + _FUTURE_TOLERANCE_NS:
            raise UsageError(f"The note is in the future; {hint}")
        if note.end_ns is None and now_ns - note.start_ns > MAX_OPEN_H * _HOUR_NS:
            raise UsageError(f"An open note cannot begin over {MAX_OPEN_H} hours ago; {hint}")
    if note.end_ns is None:
        return
    if note.end_ns <= note.start_ns:
        raise UsageError(f"The note ends before it begins; {hint}")
    if note.end_ns - note.start_ns > MAX_DURATION_H * _HOUR_NS:
        raise UsageError(
            f"The note lasts over {MAX_DURATION_H} hours; check its dates, or split it."
        )


def _reject_overlap(store: sqlite3.Connection, note: Note) -> None:
    """An overlap under `MIN_DURATION_NS` is allowed, since times are entered in whole seconds."""
    overlaps = (
        "source = :source AND id IS NOT :id AND (end_ns IS NULL OR end_ns > :start_ns + :margin) "
        "AND (:end_ns IS NULL OR start_ns < :end_ns - :margin) LIMIT 1"
    )
    values = {name: getattr(note, name) for name in ("source", "id", "start_ns", "end_ns")}
    for other in _select_notes(store, overlaps, margin=MIN_DURATION_NS, **values):
        raise UsageError(
            f"The note overlaps {'another' if other.end_ns else 'the open'} note "
            f"({' and '.join(other.behaviors)}); change the times of one of them."
        )


def _select_notes(store: sqlite3.Connection, condition: str, **values: object) -> list[Note]:
    rows = store.execute(f"SELECT {_COLUMNS} FROM notes WHERE {condition}", values)
    return [
        Note(id_, source, start_ns, end_ns, tuple(behaviors.split()), remark, version)
        for id_, source, start_ns, end_ns, behaviors, remark, version in rows
    ]
