"""Record a scan's progress in OUTPUT.resume, so that the same command resumes after a crash."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.output.files import (
    FileState,
    ResultFile,
    matches_file_state,
    translate_write_errors,
)
from orca_monitor.scanning.effort import FaultSummary
from orca_monitor.scanning.events import FileError, ProgressUpdate
from orca_monitor.scanning.sequences import FileSequence
from orca_monitor.text import format_duration

MAX_DISCARDED_S = 600
"""Discarding more processing time than this requires `--overwrite`."""
_MIN_INTERVAL_S, _MAX_INTERVAL_S = 0.5, 30.0


class ScanTotals(BaseModel, validate_by_name=True):
    """Running totals of the output. `species_counts` has other species, listed or not."""

    segment_count: Annotated[int, Field(alias="segments")] = 0
    species_counts: dict[str, int] = {}
    faults: dict[str, FaultSummary] = {}
    has_species_columns: bool = False


class JournalEntry(ScanTotals):
    """One line of the journal, whose keys are the aliases.

    `digest` covers the settings and every file read so far. `errors` are since the previous entry.
    """

    digest: str
    sequence_index: Annotated[int, Field(alias="chain")]
    time_s: float
    elapsed_s: Annotated[float, Field(alias="worked_s")]
    file_states: Annotated[list[FileState], Field(alias="written")]
    errors: Annotated[list[FileError], Field(alias="troubles")]

    @property
    def has_skipped_files(self) -> bool:
        """Whether a file was unavailable. It is retried: its disk may be mounted again."""
        return any(error.became_unavailable for error in self.errors)


class Journal:
    def __init__(self, output: Path, settings: object, sequences: list[FileSequence]) -> None:
        self.path = Path(f"{output.resolve()}.resume")
        self._output = output
        self._digests = dict(_compute_digests(settings, sequences))
        self._file_indices = {path: index for index, path in enumerate(self._digests)}
        self._furthest_path = ""
        with translate_write_errors(self.path, UsageError):
            self._file = self.path.open("a+b", buffering=0)
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:
                self._file.close()
                raise UsageError(
                    f"{output}: locked by another scan; wait, or choose another output path"
                ) from error
        self._start_s = self._last_save_s = time.monotonic()
        self.discarded_s = 0.0

    def load_entries(self, outputs: Sequence[Path], overwrite: bool) -> list[JournalEntry]:
        """Return the entries that are valid for these settings and files, and delete the rest."""
        self._file.seek(0)
        lines = self._file.readall().splitlines(keepends=True)
        entries = list(_parse_entries(lines))
        paths = {digest: path for path, digest in self._digests.items()}
        valid_entries = list(
            takewhile(lambda e: e.digest in paths and not e.has_skipped_files, entries)
        )
        if valid_entries and not all(
            map(matches_file_state, outputs, valid_entries[-1].file_states, strict=False)
        ):
            valid_entries = []
        elapsed_s = valid_entries[-1].elapsed_s if valid_entries else 0.0
        self.discarded_s = entries[-1].elapsed_s - elapsed_s if entries else 0.0
        if self.discarded_s > MAX_DISCARDED_S and not overwrite:
            raise UsageError(
                f"{self._output}: an unfinished scan had different settings, recordings or "
                f"results, and {format_duration(self.discarded_s)} of its work would be lost; "
                "repeat its command, choose another output path, or pass --overwrite"
            )
        self._file.truncate(sum(map(len, lines[: len(valid_entries)])))
        self._start_s -= elapsed_s
        self._furthest_path = paths[valid_entries[-1].digest] if valid_entries else ""
        return valid_entries

    def track_progress(self, update: ProgressUpdate) -> bool:
        """Return whether an entry is due. The interval grows, which keeps the journal small."""
        if self._file_indices[update.last_path] > self._file_indices.get(self._furthest_path, -1):
            self._furthest_path = update.last_path
        now_s = time.monotonic()
        interval_s = min(max((now_s - self._start_s) / 100, _MIN_INTERVAL_S), _MAX_INTERVAL_S)
        return update.is_resumable and now_s - self._last_save_s >= interval_s

    def append_entry(
        self,
        update: ProgressUpdate,
        files: Sequence[ResultFile],
        totals: ScanTotals,
        errors: list[FileError],
    ) -> None:
        """Sync `files` first, so that a power failure cannot leave the journal ahead of them."""
        entry = JournalEntry(
            digest=self._digests[self._furthest_path],
            sequence_index=update.sequence_index,
            time_s=update.time_s,
            elapsed_s=time.monotonic() - self._start_s,
            file_states=[file.sync_to_disk() for file in files],
            errors=errors,
            **totals.model_dump(include=set(ScanTotals.model_fields)),
        )
        with translate_write_errors(self.path, OrcaError):
            self._file.write(json.dumps(entry.model_dump(by_alias=True)).encode() + b"\n")
            os.fsync(self._file.fileno())
        self._last_save_s = time.monotonic()

    def clear_entries(self) -> None:
        self._file.truncate(0)

    def close(self) -> None:
        if not os.fstat(self._file.fileno()).st_size:
            self.path.unlink(missing_ok=True)
        self._file.close()


def _parse_entries(lines: list[bytes]) -> Iterator[JournalEntry]:
    """Yield the entries before the first truncated or invalid line."""
    for line in lines:
        try:
            entry = JournalEntry.model_validate(json.loads(line))
        except ValueError:
            return
        if line.endswith(b"\n"):
            yield entry


def _compute_digests(settings: object, sequences: list[FileSequence]) -> Iterator[tuple[str, str]]:
    """Yield each file's path, and a hash of all inputs to the results up to its end.

    Changing the hashed text, including the `repr` of `settings`, invalidates existing journals.
    """
    digest = hashlib.sha256(ascii(settings).encode())
    for sequence in sequences:
        for file in sequence.files:
            identity = file.path, file.absolute_path, file.size_and_mtime
            timing = file.start_candidates_ns, file.sample_count, file is sequence.files[-1]
            digest.update(ascii((*identity, *timing)).encode())
            yield file.path, digest.hexdigest()[:24]
