"""Match a scan's files with the recordings that a data directory already has.

A recording is identified by its content and time, so a copied or moved file is not added twice.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePath
from typing import Literal

from orca_monitor.errors import UsageError
from orca_monitor.scanning.events import FileKey
from orca_monitor.scanning.recordings import Recording
from orca_monitor.scanning.sequences import FileSequence
from orca_monitor.storage.recordings import StoredRecording
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S, format_iso_time

_FINGERPRINT_BLOCK_BYTES = 1 << 14
_MAX_RETIMING_NS = 24 * 3_600 * NS_PER_S
"""Equal files with equal names are one recording only within the range of time zone errors."""

Status = Literal["new", "stored", "replaced", "duplicate"]


@dataclass(slots=True, eq=False)
class FileMatch:
    """`row` describes `file` as it will be stored, and `previous` is the row that it replaces."""

    key: FileKey
    file: Recording
    row: StoredRecording
    status: Status = "new"
    previous: StoredRecording | None = None

    @property
    def is_pending(self) -> bool:
        return self.status != "duplicate" and not self.row.is_complete


def create_file_matches(sequences: Sequence[FileSequence], settings: str) -> list[FileMatch]:
    """Return the readable files, all as new, and still without a source or stream."""
    matches, get_fingerprint = [], cache(_compute_fingerprint)  # A file may have many parts.
    for index, sequence in enumerate(sequences):
        for file, offset in zip(sequence.files, sequence.offsets, strict=True):
            if file.sample_count:
                start_ns = file.start_ns or 0
                row = StoredRecording(
                    source="",
                    stream=0,
                    start_ns=start_ns,
                    end_ns=start_ns + file.duration_ns,
                    has_time=file.start_ns is not None,
                    path=file.absolute_path,
                    offset_s=file.first_sample / file.rate_hz,
                    rate_hz=file.rate_hz,
                    fingerprint=get_fingerprint(file.absolute_path, file.size_and_mtime[0]),
                    settings=settings,
                )
                matches.append(FileMatch(FileKey(index, offset), file, row))
    return matches


def find_stored_source(matches: list[FileMatch], stored: list[StoredRecording]) -> str | None:
    """Return the source that already has one of the files."""
    sources = {(row.fingerprint, PurePath(row.path).name): row.source for row in stored}
    keys = ((match.row.fingerprint, PurePath(match.row.path).name) for match in matches)
    return next(filter(None, map(sources.get, keys)), None)


def match_files(
    matches: list[FileMatch], source: str, stored: list[StoredRecording], overwrite: bool
) -> None:
    """Set each match's status, source and stream, given the `stored` rows of `source`.

    Raises `UsageError` if results would be replaced without `overwrite`, or recorders mixed.
    """
    index = _RowIndex(stored)
    unmatched = list(matches)
    # Exact matches have priority, so that a similar file cannot match another file's row.
    for find_row in (index.find_exact_row, index.find_similar_row):
        for match in unmatched:
            match.row.source = source
            if row := find_row(match.row):
                _reconcile_stored_row(match, row, overwrite)
        unmatched = [match for match in unmatched if match.status == "new"]
    _mark_duplicates(matches)
    _check_overlaps(matches, index.unclaimed_rows)
    _allocate_streams(matches, stored)


class _RowIndex:
    """Finds stored rows, each at most once."""

    def __init__(self, rows: list[StoredRecording]) -> None:
        self._unclaimed = {row.stream: row for row in rows}
        self._by_identity = {_get_identity(row): row for row in rows}
        self._by_name: dict[object, list[StoredRecording]] = defaultdict(list)
        for row in rows:
            self._by_name[PurePath(row.path).name, row.offset_s].append(row)

    @property
    def unclaimed_rows(self) -> list[StoredRecording]:
        return list(self._unclaimed.values())

    def find_exact_row(self, row: StoredRecording) -> StoredRecording | None:
        stored = self._by_identity.get(_get_identity(row))
        return stored and self._unclaimed.pop(stored.stream, None)

    def find_similar_row(self, row: StoredRecording) -> StoredRecording | None:
        """Find the same file with another time, or an earlier version of it."""
        for stored in self._by_name.get((PurePath(row.path).name, row.offset_s), ()):
            if stored.stream in self._unclaimed and _is_same_recording(stored, row):
                return self._unclaimed.pop(stored.stream)
        return None


def _get_identity(row: StoredRecording) -> object:
    return row.fingerprint, row.offset_s, row.start_ns if row.has_time else PurePath(row.path).name


def _is_same_recording(stored: StoredRecording, row: StoredRecording) -> bool:
    has_times, shift_ns = stored.has_time and row.has_time, abs(stored.start_ns - row.start_ns)
    if stored.fingerprint == row.fingerprint:
        return stored.path == row.path or not has_times or shift_ns < _MAX_RETIMING_NS
    return stored.path == row.path and (not shift_ns if has_times else not stored.is_complete)


def _reconcile_stored_row(match: FileMatch, stored: StoredRecording, overwrite: bool) -> None:
    row, path = match.row, match.file.path
    # An imprecise name is corrected from the previous file, which only one scan may have had.
    is_rounding = not overwrite and abs(stored.start_ns - row.start_ns) < 60 * NS_PER_S
    if stored.has_time and (is_rounding or not row.has_time):
        row.start_ns, row.end_ns = stored.start_ns, stored.start_ns + row.end_ns - row.start_ns
        row.has_time = True
    is_retimed = row.has_time and (not stored.has_time or stored.start_ns != row.start_ns)
    if is_retimed and stored.has_time and not overwrite:
        raise UsageError(
            f"{path}: stored as starting at {format_iso_time(stored.start_ns)}, but now read as "
            f"{format_iso_time(row.start_ns)}; repeat the earlier --time-zone, or pass --overwrite"
        )
    was_partial = stored.end_ns < row.end_ns or not stored.is_complete
    if stored.fingerprint != row.fingerprint and not (was_partial or overwrite):
        raise UsageError(
            f"{path}: differs from the file stored under this path; pass --source if it is another "
            "recorder's, or --overwrite to replace the unreviewed results"
        )
    # The settings end with the site filter, which applies to stored files only on request.
    if stored.settings.split("|")[0] != row.settings.split("|")[0] and not overwrite:
        raise UsageError(
            f"{path}: stored with other models, thresholds, spacing or sensitivity; pass "
            "--overwrite to replace its unreviewed results, or choose another --data-dir"
        )
    has_new_settings = overwrite and stored.settings != row.settings
    if is_retimed or has_new_settings or stored.fingerprint != row.fingerprint:
        match.status, match.previous = "replaced", stored
    else:
        has_moved = stored.path != row.path and not Path(stored.path).exists()
        match.status, match.previous = "stored", stored
        match.row = replace(stored, path=row.path) if has_moved else replace(stored)


def _mark_duplicates(matches: list[FileMatch]) -> None:
    identities = {_get_identity(match.row) for match in matches if match.status != "new"}
    for match in matches:
        if match.status == "new" and _get_identity(match.row) in identities:
            match.status = "duplicate"
        identities.add(_get_identity(match.row))


def _check_overlaps(matches: list[FileMatch], other_rows: list[StoredRecording]) -> None:
    """Mark converted copies as duplicates, and reject simultaneous files of two recorders."""
    entries: list[tuple[StoredRecording, FileMatch | None]] = [(row, None) for row in other_rows]
    entries += [(match.row, match) for match in matches if match.status != "duplicate"]
    for (row, match), (other_row, other_match) in _find_overlaps(entries):
        new_match = next((m for m in (other_match, match) if m and m.status == "new"), None)
        if not new_match or (match and other_match and _has_same_recorder(match, other_match)):
            continue
        first, second = PurePath(row.path), PurePath(other_row.path)
        has_same_end = abs(row.end_ns - other_row.end_ns) < 100 * NS_PER_MS
        if not (first.stem == second.stem and first.suffix != second.suffix and has_same_end):
            raise UsageError(
                f"{first} and {second} were recorded at the same time, so they cannot both belong "
                f'to source "{row.source}"; scan each recorder\'s files with its own --source'
            )
        new_match.status = "duplicate"


def _find_overlaps[T](
    entries: list[tuple[StoredRecording, T]],
) -> Iterator[tuple[tuple[StoredRecording, T], tuple[StoredRecording, T]]]:
    """Yield pairs that share over half of the shorter one. Less is the drift of one clock."""
    latest_entry = None
    for entry in sorted((e for e in entries if e[0].has_time), key=lambda e: e[0].start_ns):
        row = entry[0]
        if latest_entry:
            shorter_ns = min(r.end_ns - r.start_ns for r in (row, latest_entry[0]))
            if min(row.end_ns, latest_entry[0].end_ns) - row.start_ns > shorter_ns / 2:
                yield latest_entry, entry
        if not latest_entry or row.end_ns > latest_entry[0].end_ns:
            latest_entry = entry


def _has_same_recorder(first: FileMatch, second: FileMatch) -> bool:
    """One recorder's files overlap if its clock was set back."""
    names = {
        (PurePath(m.row.path).parent, m.file.recorder, m.file.counter) for m in (first, second)
    }
    return len(names) == 1 and first.row.start_ns != second.row.start_ns


def _allocate_streams(matches: list[FileMatch], stored: list[StoredRecording]) -> None:
    """Number streams by their start, so that ids sort by time. Files without one follow 1970."""
    streams = {row.stream for row in stored}
    untimed_end_ns = max((row.end_ns for row in stored if not row.has_time), default=0)
    for match in (match for match in matches if match.status in ("new", "replaced")):
        row = match.row
        if not row.has_time:
            start_ns = (untimed_end_ns // NS_PER_S + 1) * NS_PER_S
            row.start_ns, row.end_ns = start_ns, start_ns + row.end_ns
            untimed_end_ns = row.end_ns
        row.stream = max(row.start_ns // NS_PER_S, 0)
        while row.stream in streams and not (
            match.previous and row.stream == match.previous.stream
        ):
            row.stream += 1
        streams.add(row.stream)


def _compute_fingerprint(path: str, size: int) -> str:
    """Hash the size and three blocks, because reading whole files would double a scan's I/O."""
    digest = hashlib.sha256(str(size).encode())
    with suppress(OSError), Path(path).open("rb") as content:  # The scan reports it.
        for offset in (0, size // 2, max(size - _FINGERPRINT_BLOCK_BYTES, 0)):
            digest.update(os.pread(content.fileno(), _FINGERPRINT_BLOCK_BYTES, offset))
    return digest.hexdigest()[:24]
