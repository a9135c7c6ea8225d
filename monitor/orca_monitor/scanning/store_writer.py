"""Write a scan's events to a station's store.

A file's progress is committed with its rows, and a segment replaces those that it overlaps. So any
audio can be analyzed again, after a crash or next to a new file, without being counted twice.
"""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orca_monitor.analysis.segmentation import MAX_SEGMENT_S
from orca_monitor.errors import OrcaError
from orca_monitor.output.files import translate_write_errors
from orca_monitor.output.records import rebase_segment_record
from orca_monitor.scanning.chunks import PRE_ROLL_S, Chunk
from orca_monitor.scanning.effort import NOT_FINITE
from orca_monitor.scanning.events import (
    EffortInterval,
    FileError,
    MeasurementResult,
    ProgressUpdate,
    ScanEvent,
    SegmentResult,
)
from orca_monitor.scanning.matching import FileMatch
from orca_monitor.scanning.sequences import FileSequence
from orca_monitor.storage import recordings
from orca_monitor.storage.clips import delete_clip_files, make_clip_row, write_clip_files
from orca_monitor.storage.measurements import delete_measurements, upsert_measurement
from orca_monitor.storage.queries import Period
from orca_monitor.storage.recordings import StoredRecording
from orca_monitor.storage.schema import STORE_NAME, Row
from orca_monitor.storage.writer import StoreWriter, make_interval_row

COMMIT_INTERVAL_S = 2.0
_MAX_QUEUED_STATEMENTS = 5_000
_LOCK_TIMEOUT_S = 60.0
_TOLERANCE_S = 1e-6


class ScanStoreWriter:
    """Stores the events of `pending_chunks`, in order, and ignores those of other audio."""

    def __init__(
        self,
        data_dir: Path,
        store: StoreWriter,
        sequences: list[FileSequence],
        matches: list[FileMatch],
        sensitivity_db: float | None,
    ) -> None:
        self._sensitivity_db = sensitivity_db
        self._data_dir, self._store, self._sequences = data_dir, store, sequences
        matches = [match for match in matches if match.status != "duplicate"]
        self._obsolete_clips: list[str] = []
        self._register_files(matches)
        self._matches = {match.key: match for match in matches}
        self._streams = {match.row.stream: match for match in matches}
        self._unfinished = deque(match for match in matches if match.is_pending)
        self._pending_keys = {match.key for match in self._unfinished}
        self._failed_paths: set[str] = set()
        self.pending_chunks = self._find_pending_chunks()
        self._remaining_chunks = deque(self.pending_chunks)
        self._accepts_run = False
        self._effort_match: FileMatch | None = None
        self._effort_row: Row | None = None

    def write_event(self, event: ScanEvent) -> None:
        if isinstance(event, SegmentResult):
            self._write_segment(event)
        elif isinstance(event, EffortInterval) and event.key in self._pending_keys:
            self._write_effort(self._matches[event.key], event)
        elif isinstance(event, MeasurementResult) and event.key in self._pending_keys:
            if (recording := self._matches[event.key].row).has_time:
                upsert_measurement(
                    self._store, recording.origin, event.result, self._sensitivity_db
                )
        elif isinstance(event, FileError) and event.message:
            self._failed_paths.add(event.path)
        elif isinstance(event, ProgressUpdate) and event.is_resumable:
            self._record_progress(event)
        is_due = time.monotonic() - self._commit_time_s >= COMMIT_INTERVAL_S
        if is_due or self._store.pending_count >= _MAX_QUEUED_STATEMENTS:
            self.commit()

    def commit(self) -> None:
        deadline_s = time.monotonic() + _LOCK_TIMEOUT_S
        while not self._store.commit():
            if "locked" not in str(self._store.failure) or time.monotonic() > deadline_s:
                raise OrcaError(
                    f"{self._data_dir / STORE_NAME}: cannot be written ({self._store.failure}); "
                    "correct the cause, and repeat the command to resume"
                )
        while self._obsolete_clips:
            delete_clip_files(self._data_dir, self._obsolete_clips.pop())
        self._commit_time_s = time.monotonic()

    def _register_files(self, matches: list[FileMatch]) -> None:
        for match in matches:
            if match.status == "replaced" and match.previous:
                self._clear_recording(match.previous, match.row)
            if match.row != match.previous:
                recordings.upsert_recording(self._store, match.row)
            if self._store.pending_count >= _MAX_QUEUED_STATEMENTS:
                self.commit()
        self.commit()

    def _clear_recording(self, previous: StoredRecording, row: StoredRecording) -> None:
        """Delete the results of `previous`. Protected segments, and so their ids, move to `row`."""
        period = Period(previous.start_ns, previous.end_ns)
        for segment in recordings.get_segment_extents(self._store, row.source, period):
            if segment["stream"] == previous.stream and segment["is_protected"]:
                row.stream = previous.stream
                recordings.shift_segment(
                    self._store, segment["id"], row.start_ns - previous.start_ns
                )
            elif segment["stream"] == previous.stream:
                self._delete_segment(segment)
        recordings.truncate_effort(self._store, previous, 0.0)
        delete_measurements(self._store, previous.source, previous.stream)
        self._store.delete_row("recordings", previous.source, previous.stream)

    def _find_pending_chunks(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        for match in self._unfinished:
            index, offset_s = match.key.sequence_index, self._get_offset_s(match)
            sequence = self._sequences[index]
            is_last = match.key.offset == sequence.offsets[-1]
            end_s = (match.key.offset + match.file.sample_count) / sequence.rate_hz
            chunk = Chunk(
                index, sequence, offset_s + match.row.scanned_s, math.inf if is_last else end_s
            )
            previous = chunks[-1] if chunks and chunks[-1].sequence_index == index else None
            if chunk.start_s > (previous.end_s if previous else 0):
                chunk = replace(chunk, start_s=self._find_run_start(match, chunk.start_s))
            while chunks and (chunks[-1].sequence_index, chunks[-1].end_s) >= (
                index,
                chunk.start_s,
            ):
                chunk = replace(chunk, start_s=min(chunk.start_s, chunks.pop().start_s))
            chunks.append(chunk)
        return chunks

    def _find_run_start(self, match: FileMatch, time_s: float) -> float:
        """Return a time before any stored segments that the audio after `time_s` could extend."""
        time_s -= PRE_ROLL_S
        while starts_s := [start for _, start in self._find_overlaps(match, time_s, time_s + 1)]:
            time_s = min(starts_s) - PRE_ROLL_S
        return max(time_s, 0.0)

    def _find_overlaps(
        self, match: FileMatch, start_s: float, end_s: float
    ) -> Iterator[tuple[sqlite3.Row, float]]:
        """Yield stored segments and their starts. Times are relative to `match`'s sequence."""
        origin, offset_s = match.row.origin, self._get_offset_s(match)
        # The margins allow for imprecise times in the names of the sequence's other files.
        bounds_s = start_s - offset_s - 2 * MAX_SEGMENT_S, end_s - offset_s + MAX_SEGMENT_S
        period = Period(*map(origin.get_time_ns, bounds_s))
        for row in recordings.get_segment_extents(self._store, match.row.source, period):
            owner = self._streams.get(row["stream"])
            if owner and owner.key.sequence_index == match.key.sequence_index:
                low_s, high_s = (self._get_offset_s(owner) + row[k] for k in ("start_s", "end_s"))
                if min(high_s, end_s) - max(low_s, start_s) > _TOLERANCE_S:
                    yield row, low_s

    def _get_offset_s(self, match: FileMatch) -> float:
        return match.key.offset / match.file.rate_hz

    def _write_segment(self, result: SegmentResult) -> None:
        match, clip = self._matches.get(result.key), result.clip
        if not (match and clip):
            return
        origin, offset_s = match.row.origin, self._get_offset_s(match)
        record = rebase_segment_record(result.segment, origin, match.row.offset_s)
        start_s, end_s = offset_s + record["start_s"], offset_s + record["end_s"]
        is_pending = self._is_pending(result.key.sequence_index, start_s)
        self._accepts_run = is_pending or (record["continues"] and self._accepts_run)
        overlaps = [row for row, _ in self._find_overlaps(match, start_s, end_s)]
        if not self._accepts_run or any(row["is_protected"] for row in overlaps):
            return
        clip_row = make_clip_row(origin, record, clip.start_s, clip.end_s)
        with translate_write_errors(self._data_dir / "clips", OrcaError):
            clip_row = write_clip_files(self._data_dir, clip_row, clip.flac, clip.embeddings)
        for row in overlaps:
            if not self._store.has_pending_change("segments", row["id"]):
                self._delete_segment(row)
        if clip_row["path"] in self._obsolete_clips:
            self._obsolete_clips.remove(clip_row["path"])
        stored = {"evidence_s": result.evidence_s, "call_embeddings": result.call_embeddings}
        self._store.upsert_segment(origin, {**record, **stored})
        self._store.upsert_row("clips", clip_row)

    def _is_pending(self, sequence_index: int, time_s: float) -> bool:
        chunks, position = self._remaining_chunks, (sequence_index, time_s)
        while chunks and (chunks[0].sequence_index, chunks[0].end_s) <= position:
            chunks.popleft()
        return (
            bool(chunks)
            and (chunks[0].sequence_index, chunks[0].start_s - _TOLERANCE_S) <= position
        )

    def _delete_segment(self, segment: sqlite3.Row) -> None:
        recordings.delete_segment(self._store, segment["id"])
        self._obsolete_clips += filter(None, [segment["clip"]])

    def _write_effort(self, match: FileMatch, interval: EffortInterval) -> None:
        recording, start_s = match.row, interval.start_s
        if not recording.has_time:
            return
        if match is not self._effort_match:
            self._effort_match, self._effort_row = match, None
            if match.status == "stored":
                self._effort_row = recordings.get_effort_row_before(self._store, recording, start_s)
                recordings.truncate_effort(self._store, recording, start_s)
                self._set_progress(match, min(recording.scanned_s, start_s))
        is_gap, previous_row = interval.fault == NOT_FINITE, self._effort_row
        if (
            previous_row
            and previous_row.get("fault", NOT_FINITE) == interval.fault
            and previous_row["end_s"] >= start_s
        ):
            start_s = previous_row["start_s"]
        columns = {"cause": NOT_FINITE} if is_gap else {"fault": interval.fault, "simulated": False}
        self._effort_row = make_interval_row(recording.origin, start_s, interval.end_s, **columns)
        self._store.upsert_row("gaps" if is_gap else "listening", self._effort_row)

    def _record_progress(self, update: ProgressUpdate) -> None:
        """A file that failed stays pending, so that each scan retries it and reports its error."""
        while self._unfinished:
            match = self._unfinished[0]
            is_earlier = match.key.sequence_index < update.sequence_index
            scanned_s = math.inf if is_earlier else update.time_s - self._get_offset_s(match)
            if match.key.sequence_index > update.sequence_index or scanned_s <= 0:
                return
            duration_s = match.file.duration_s
            has_failed = match.file.path in self._failed_paths
            self._set_progress(match, 0.0 if has_failed else min(scanned_s, duration_s))
            if scanned_s < duration_s - _TOLERANCE_S:
                return
            self._unfinished.popleft()

    def _set_progress(self, match: FileMatch, scanned_s: float) -> None:
        match.row.scanned_s = scanned_s
        recordings.upsert_recording(self._store, match.row)
