"""Analyze recordings: list their segments, scores or embeddings, or store their results."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.api.options import (
    FileOptions,
    ModelOptions,
    create_model_config,
    emit_warning,
    list_paths,
    validate_range,
    validate_spacing,
)
from orca_monitor.api.tables import Table, tabulate_rows
from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.audio.paths import find_recordings
from orca_monitor.dsp.signal_health import FLAT_DBFS
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_set import AnyPath, ModelSetHandle
from orca_monitor.lifecycle import StopFlag
from orca_monitor.output.activity import CLICK_COLUMNS, create_click_train_record
from orca_monitor.output.records import SegmentRecord
from orca_monitor.scanning.chunks import Chunk, ChunkOptions, get_remaining_chunks
from orca_monitor.scanning.deployment import Deployment, StoreOptions
from orca_monitor.scanning.effort import (
    FaultSummary,
    count_faults,
    format_fault_warnings,
    format_mono_warnings,
    format_rate_warnings,
)
from orca_monitor.scanning.events import (
    EffortInterval,
    FileError,
    FileErrorReporter,
    MeasurementResult,
    ScanEvent,
    ScoreRows,
    SegmentResult,
)
from orca_monitor.scanning.recordings import parse_file_names
from orca_monitor.scanning.runner import probe_in_batches, scan_chunks
from orca_monitor.scanning.sequences import FileSequence, build_sequences
from orca_monitor.scanning.workers import WorkerPool, start_local_workers
from orca_monitor.types import MAX_SENSITIVITY_DB, MIN_SENSITIVITY_DB

EMBEDDING_COLUMNS = "id", "file", "start_s", "end_s", "start_time", "score", "embedding"


class ScanError(OrcaError):
    """Some files failed. `problems` has a message for each, and `segments` all detections."""

    def __init__(self, problems: list[str], segments: list[SegmentRecord]) -> None:
        super().__init__(problems, segments)  # Makes it picklable, for process pools.
        self.problems, self.segments = problems, segments

    def __str__(self) -> str:
        return "\n".join(self.problems)

    def __repr__(self) -> str:
        return f"ScanError({str(self)!r})"


def scan(
    paths: AnyPath | Iterable[AnyPath], *, suppressed: bool = False, **options: Unpack[FileOptions]
) -> list[SegmentRecord]:
    """Return the segments in files, directories or globs, as in `scan --format jsonl`.

    The segments of other species than orca are included only with `suppressed`.
    """
    return _FileScan(paths, suppressed, **options).collect_segments(ChunkOptions())


def compute_frame_scores(
    paths: AnyPath | Iterable[AnyPath], **options: Unpack[FileOptions]
) -> dict[str, NDArray[np.generic]]:
    """Return the columns `file`, `start_s`, `end_s` and `score`, as in `scan --scores`."""
    batches: list[ScoreRows] = []

    def collect_scores(event: ScanEvent) -> None:
        if isinstance(event, ScoreRows):
            batches.append(event)

    _collect_events(paths, options, ChunkOptions(with_scores=True), collect_scores)
    files, frames = np.array([b.path for b in batches], object), [b.frames for b in batches]
    return {
        "file": files.repeat([len(batch.start_s) for batch in frames]),
        "start_s": np.concatenate([np.empty(0), *(batch.start_s for batch in frames)]),
        "end_s": np.concatenate([np.empty(0), *(batch.end_s for batch in frames)]),
        "score": np.concatenate([np.empty(0), *(batch.max_scores for batch in frames)]),
    }


def compute_embeddings(paths: AnyPath | Iterable[AnyPath], **options: Unpack[FileOptions]) -> Table:
    """Return `EMBEDDING_COLUMNS` for each orca segment.

    `embedding` is the mean of the detector's embeddings of the segment's detected frames.
    """
    rows = []

    def collect_embedding(event: ScanEvent) -> None:
        if not isinstance(event, SegmentResult) or "suppressed" in event.segment:
            return
        if event.embeddings is not None:
            rows.append({**event.segment, "embedding": event.embeddings.mean(axis=0)})

    _collect_events(paths, options, ChunkOptions(with_embeddings=True), collect_embedding)
    return tabulate_rows(rows, EMBEDDING_COLUMNS)


def find_click_trains(paths: AnyPath | Iterable[AnyPath], **options: Unpack[FileOptions]) -> Table:
    """Return the click trains of any species, with the columns of `scan --clicks`."""
    rows = []

    def collect_train(event: ScanEvent) -> None:
        if isinstance(event, MeasurementResult) and isinstance(event.result, ClickTrain):
            rows.append(create_click_train_record(event.origin, event.result, event.offset_s))

    _collect_events(paths, options, ChunkOptions(with_clicks=True), collect_train)
    return tabulate_rows(rows, CLICK_COLUMNS)


def store_recordings(
    paths: AnyPath | Iterable[AnyPath],
    data_dir: AnyPath,
    *,
    source: str | None = None,
    overwrite: bool = False,
    sensitivity_db: float | None = None,
    **options: Unpack[FileOptions],
) -> list[SegmentRecord]:
    """Run `scan --data-dir`, and return the orca segments of the newly analyzed audio."""
    limits_db = MIN_SENSITIVITY_DB, MAX_SENSITIVITY_DB
    sensitivity_db = validate_range("sensitivity_db", sensitivity_db, *limits_db)
    store_options = StoreOptions(Path(data_dir).expanduser(), source, overwrite, sensitivity_db)
    return _FileScan(paths, False, **options).collect_segments(ChunkOptions(), None, store_options)


def _collect_events(
    paths: AnyPath | Iterable[AnyPath],
    options: FileOptions,
    chunk_options: ChunkOptions,
    on_event: Callable[[ScanEvent], None],
) -> None:
    """Scan for a table that has no call types, and so skip their classification."""
    options = {**options, "call_type_model": False}
    _FileScan(paths, False, **options).collect_segments(chunk_options, on_event)


class _FileScan:
    """One scan, which warns where the command does, and raises `ScanError` at its end."""

    def __init__(
        self,
        paths: AnyPath | Iterable[AnyPath],
        suppressed: bool,
        *,
        jobs: int = 1,
        time_pattern: str | None = None,
        time_zone: str | None = None,
        flat_dbfs: float = FLAT_DBFS,
        hydrophone_spacing_m: float | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        self._paths, self._lists_suppressed = list_paths(paths, "paths"), suppressed
        if jobs < 1:
            raise UsageError(f"jobs: expected at least 1, found {jobs}")
        self._spacing_m = validate_spacing(hydrophone_spacing_m)
        self._models = ModelSetHandle.from_config(create_model_config(**options))
        self._time_parser = FilenameTimeParser(time_pattern, time_zone)
        self._jobs, self._flat_dbfs, self._stop = jobs, flat_dbfs, StopFlag()
        self._errors: list[OrcaError] = []
        self._pool: WorkerPool | None = None

    def collect_segments(
        self,
        options: ChunkOptions,
        on_event: Callable[[ScanEvent], None] | None = None,
        store_options: StoreOptions | None = None,
    ) -> list[SegmentRecord]:
        options = replace(options, flat_dbfs=self._flat_dbfs, hydrophone_spacing_m=self._spacing_m)
        with ExitStack() as exit_stack:
            if self._jobs > 1:
                workers = start_local_workers(self._jobs, self._models.on_gpu)
                self._pool = exit_stack.enter_context(workers)
            sequences = self._probe_files(needs_exact_lengths=bool(store_options))
            if store_options and any(sequence.end_s for sequence in sequences):
                deployment = Deployment(
                    store_options, self._models, options, sequences, emit_warning, exit_stack
                )
                segments = self._scan_chunks(
                    deployment.pending_chunks,
                    deployment.chunk_options,
                    deployment.write_event,
                )
                deployment.update_store()
            else:
                segments = self._scan_chunks(get_remaining_chunks(sequences), options, on_event)
        if self._errors:
            raise ScanError(list(map(str, self._errors)), segments)
        return segments

    def _probe_files(self, needs_exact_lengths: bool) -> list[FileSequence]:
        paths = find_recordings(self._paths, self._errors.append, emit_warning)
        files = parse_file_names(paths, self._time_parser, needs_exact_lengths)
        recordings = list(chain.from_iterable(probe_in_batches(files, self._pool, self._stop)))
        for message in chain(
            format_rate_warnings(recordings, self._models.get_models().detector),
            format_mono_warnings(recordings, self._spacing_m),
        ):
            emit_warning(message)
        return build_sequences(recordings, self._time_parser, emit_warning)

    def _scan_chunks(
        self,
        chunks: list[Chunk],
        options: ChunkOptions,
        on_event: Callable[[ScanEvent], None] | None,
    ) -> list[SegmentRecord]:
        segments: list[SegmentRecord] = []
        faults: dict[str, FaultSummary] = {}
        reporter = FileErrorReporter(self._errors.append, emit_warning)
        for event in scan_chunks(chunks, self._models, options, self._pool, self._stop):
            if on_event:
                on_event(event)
            if isinstance(event, FileError):
                reporter.add_error(event)
            elif isinstance(event, EffortInterval):
                count_faults(faults, event)
            elif isinstance(event, SegmentResult) and (
                self._lists_suppressed or "suppressed" not in event.segment
            ):
                segments.append(event.segment)
        reporter.flush_gaps()
        for message in format_fault_warnings(faults):
            emit_warning(message)
        return segments
