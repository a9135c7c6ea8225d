"""Streamed exports. They read in short transactions, so a slow client never pins the WAL."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path

from orca_monitor.console.context import ConsoleContext
from orca_monitor.output.formats import format_csv_row
from orca_monitor.output.records import JsonObject
from orca_monitor.reporting.entries import (
    Entry,
    create_encounter_entry,
    get_effort_entries,
    iter_segment_entries,
    iter_total_entries,
)
from orca_monitor.reporting.formats import format_raven_recordings
from orca_monitor.reporting.scope import Deployment
from orca_monitor.storage import segments
from orca_monitor.storage.clip_channels import find_clip_channel
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.storage.notes import Note, get_notes, get_open_note
from orca_monitor.storage.queries import Period
from orca_monitor.storage.reports import get_encounters
from orca_monitor.storage.reviews import get_call_intervals
from orca_monitor.timestamps import NS_PER_S, format_iso_time

ArchiveMember = tuple[str, Path]
"""A file's name in the archive, and its path on disk."""
_MANIFEST_COLUMNS = (
    "file",
    "start_s",
    "end_s",
    "label",
    "call_type",
    "group",
    "simulated",
    "id",
    "channel",
)
OMISSIONS_NAME = "omitted.txt"
_BATCH_SIZE = 200
_MISSING_CLIPS_MESSAGE = "Segments omitted because the clip is missing: {}."
_CHUNK_BYTES = 8 << 10
_PADDING_S, _MAX_PADDED_DURATION_S = 1.0, 4.0
"""Training needs 2 s of background, so a short rejected segment is padded on both sides."""


def iter_report_entries(
    context: ConsoleContext, source: str, period: Period, with_segments: bool, with_suppressed: bool
) -> Iterator[Entry]:
    """Yield the same entries as `orca-monitor report`."""
    with context.open_database() as connection:
        effort_entries = get_effort_entries(connection, source, period)
    yield from effort_entries
    with context.open_database() as connection:
        encounters = get_encounters(connection, source, period)
    for rows in batched(encounters, _BATCH_SIZE, strict=False):
        with context.open_database() as connection:
            batch = [create_encounter_entry(connection, row) for row in rows]
        yield from batch
    with context.open_database() as connection:
        batch = list(iter_total_entries(connection, source, period, effort_entries))
    yield from batch
    while with_segments:
        with context.open_database() as connection:
            entries = iter_segment_entries(connection, source, period, with_suppressed)
            batch = list(islice(entries, _BATCH_SIZE))
        yield from batch
        if len(batch) < _BATCH_SIZE:
            return
        period = period._replace(start_ns=batch[-1].start_ns + 1)


def get_scanned_raven_lines(
    context: ConsoleContext, source: str, period: Period, with_suppressed: bool
) -> list[str]:
    """Return a Raven table that refers to the scanned audio files."""
    with context.open_database() as connection:
        deployment = Deployment(context.data_dir, connection, source, True, period)
        return list(format_raven_recordings([deployment], with_suppressed))


def iter_manifest_lines(context: ConsoleContext, members: list[ArchiveMember]) -> Iterator[str]:
    """Yield a manifest for `orca-train detector`, appending each listed clip to `members`."""
    yield format_csv_row(_MANIFEST_COLUMNS)
    for segment in _iter_reviewed_segments(context):
        path = resolve_clip_path(context.data_dir, segment["clip"])
        if path and segment["review"] != "unsure":
            name = path.relative_to(context.data_dir.resolve()).as_posix()
            members.append((name, path))
            # Clips of one day share their background noise, so they must be in the same split.
            group = f"{segment['source']}:{format_iso_time(segment['start_ns'])[:10]}"
            channel = find_clip_channel(path, segment["channel"])
            metadata = group, bool(segment["simulated"]), segment["id"], channel
            clip_start_s = segment["start_s"] - segment["offset_s"]
            for start_s, end_s, *labels in _iter_annotations(segment):
                start_s = max(start_s - clip_start_s, 0)
                end_s = min(end_s - clip_start_s, segment["clip_ns"] / NS_PER_S)
                yield format_csv_row((name, round(start_s, 3), round(end_s, 3), *labels, *metadata))


def iter_observation_lines(context: ConsoleContext, source: str) -> Iterator[str]:
    """Yield an observation table for `orca-train behavior`."""
    yield format_csv_row(("start", "end", "behaviors", "simulated", "remark"))
    notes = _get_finished_notes(context, source)
    with context.open_database() as connection:
        flags = [segments.is_period_simulated(connection, source, period) for period, _ in notes]
    for (period, note), is_simulated in zip(notes, flags, strict=True):
        start, end = map(format_iso_time, period)
        yield format_csv_row((start, end, " ".join(note.behaviors), is_simulated, note.remark))


def iter_observed_clips(context: ConsoleContext, source: str) -> Iterator[ArchiveMember]:
    """Yield the clips that overlap a note, named by start time so that training can align them."""
    for segment in _iter_observed_segments(context, source):
        if path := resolve_clip_path(context.data_dir, segment["clip"]):
            start = format_iso_time(segment["start_ns"] - round(segment["offset_s"] * NS_PER_S))
            yield f"clips/{start.replace('-', '').replace(':', '')}_{path.name}", path


def iter_review_omissions(context: ConsoleContext) -> Iterator[str]:
    """Yield a sentence for each kind of review that the manifest omits."""
    unsure_count = missing_count = 0
    for segment in _iter_reviewed_segments(context):
        if segment["review"] == "unsure":
            unsure_count += 1
        elif not resolve_clip_path(context.data_dir, segment["clip"]):
            missing_count += 1
    if unsure_count:
        yield f"Segments omitted because the verdict is unsure: {unsure_count}."
    if missing_count:
        yield _MISSING_CLIPS_MESSAGE.format(missing_count)


def iter_note_omissions(context: ConsoleContext, source: str) -> Iterator[str]:
    """Yield a sentence for each kind of note or clip that the observations omit."""
    with context.open_database() as connection:
        open_note = get_open_note(connection, source)
    if open_note:
        yield "The open note is omitted because it has no end time."
    if missing_ids := {
        segment["id"]
        for segment in _iter_observed_segments(context, source)
        if not resolve_clip_path(context.data_dir, segment["clip"])
    }:
        yield _MISSING_CLIPS_MESSAGE.format(len(missing_ids))


def encode_chunks(lines: Iterable[str]) -> Iterator[bytes]:
    """Encode `lines` as UTF-8, in chunks of about `_CHUNK_BYTES`."""
    chunk = bytearray()
    for line in lines:
        chunk += line.encode()
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def stream_zip_archive(
    table_name: str,
    lines: Iterable[str],
    members: Iterable[ArchiveMember],
    omissions: Iterable[str],
) -> Iterator[bytes]:
    """Yield a ZIP archive. `members` is read after `lines`, and duplicates are skipped."""
    buffer = _UnseekableBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        with archive.open(_create_zip_info(table_name), "w") as file:
            for chunk in encode_chunks(lines):
                file.write(chunk)
                yield buffer.drain_bytes()
        for name, path in members:
            if name not in archive.NameToInfo:
                with suppress(FileNotFoundError):  # The clip was pruned after the query.
                    archive.writestr(_create_zip_info(name), path.read_bytes())
                yield buffer.drain_bytes()
        if text := "".join(f"{sentence}\n" for sentence in omissions):
            archive.writestr(_create_zip_info(OMISSIONS_NAME), text)
    yield buffer.drain_bytes()


def _create_zip_info(name: str) -> zipfile.ZipInfo:
    """The entry has no date, since an unset clock reads earlier than ZIP's minimum year, 1980."""
    info = zipfile.ZipInfo(name)
    info.external_attr = 0o100644 << 16
    return info


class _UnseekableBuffer(io.BytesIO):
    """Without `tell`, ZipFile writes sequentially and never seeks into drained bytes."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def drain_bytes(self) -> bytes:
        content = self.getvalue()
        self.truncate(self.seek(0))
        return content


def _iter_reviewed_segments(context: ConsoleContext) -> Iterator[JsonObject]:
    after_id = ""
    while True:
        with context.open_database() as connection:
            batch = segments.get_reviewed_segments(connection, after_id, _BATCH_SIZE)
        yield from batch
        if len(batch) < _BATCH_SIZE:
            return
        after_id = batch[-1]["id"]


def _iter_observed_segments(context: ConsoleContext, source: str) -> Iterator[JsonObject]:
    for period, _ in _get_finished_notes(context, source):
        with context.open_database() as connection:
            orca_segments = segments.get_overlapping_orca_segments(connection, source, period)
        yield from orca_segments


def _iter_annotations(segment: JsonObject) -> Iterator[tuple[float, float, str, str]]:
    """Yield (start_s, end_s, label, call type) from the review. Predicted types are omitted."""
    start_s, end_s = segment["start_s"], segment["end_s"]
    if segment["review"] == "rejected":
        is_short = end_s - start_s < _MAX_PADDED_DURATION_S and not segment["continues"]
        padding_s = _PADDING_S if is_short else 0.0
        yield start_s - padding_s, end_s + padding_s, segment["review_cause"] or "not_orca", ""
        return
    corrections = segment["corrections"] or []
    yield from ((call["start_s"], call["end_s"], "orca", call["label"]) for call in corrections)
    typed_intervals = {(call["start_s"], call["end_s"]) for call in corrections}
    if not typed_intervals.issuperset(get_call_intervals(segment | {"corrections": None})):
        yield start_s, end_s, "orca", ""


def _get_finished_notes(context: ConsoleContext, source: str) -> list[tuple[Period, Note]]:
    with context.open_database() as connection:
        notes = reversed(get_notes(connection, source))
    return [(Period(note.start_ns, note.end_ns), note) for note in notes if note.end_ns is not None]
