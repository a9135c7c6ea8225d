"""Open a data directory for a scan, and find the audio that it does not have yet."""

import fcntl
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.filter_training.state import (
    ActiveDetector,
    load_applied_filter,
    write_active_detector,
)
from orca_monitor.inference.model_set import ModelSetHandle
from orca_monitor.output.files import translate_write_errors
from orca_monitor.scanning.chunks import Chunk, ChunkOptions, get_remaining_chunks
from orca_monitor.scanning.effort import format_file_list
from orca_monitor.scanning.events import ScanEvent
from orca_monitor.scanning.matching import (
    FileMatch,
    create_file_matches,
    find_stored_source,
    match_files,
)
from orca_monitor.scanning.sequences import FileSequence
from orca_monitor.scanning.store_writer import ScanStoreWriter
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.settings.validators import Name
from orca_monitor.storage.deployments import DeploymentTotals, rebuild_deployment
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.recordings import StoredRecording, get_recordings, is_station_source
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter

_MIN_UPDATE_INTERVAL_S, _MAX_UPDATE_TIME_FRACTION = 30.0, 0.02
_DEFAULT_SOURCE: str = SourceSettings.model_fields["name"].default


@dataclass(frozen=True, slots=True)
class StoreOptions:
    """Without a `source`, files join the source that has some of them, or the default one."""

    data_dir: Path
    source: str | None = None
    overwrite: bool = False
    sensitivity_db: float | None = None

    def __post_init__(self) -> None:
        if self.data_dir.exists() and not self.data_dir.is_dir():
            raise UsageError(f"--data-dir {self.data_dir}: expected a directory, found a file")
        try:
            TypeAdapter(Name | None).validate_python(self.source)
        except ValueError as error:
            raise UsageError(
                f'--source {self.source}: expected up to 64 of A-Z, a-z, 0-9, "_", "." and "-", '
                'such as "north-1"'
            ) from error


class Deployment:
    """One source of a data directory, locked for a scan.

    `pending_chunks` is the audio to analyze with `chunk_options`, for `write_event`.
    """

    def __init__(
        self,
        options: StoreOptions,
        models: ModelSetHandle,
        chunk_options: ChunkOptions,
        sequences: list[FileSequence],
        warn: Callable[[str], None],
        exit_stack: ExitStack,
    ) -> None:
        self._data_dir = data_dir = options.data_dir
        with translate_write_errors(data_dir, UsageError):
            data_dir.mkdir(parents=True, exist_ok=True)
        store = exit_stack.enter_context(closing(StoreWriter(data_dir / STORE_NAME)))
        if store.failure:
            raise OrcaError(f"{data_dir / STORE_NAME}: cannot be written ({store.failure})")
        status, site_filter = load_applied_filter(data_dir, models.get_models().detector.hash)
        if status.notice:
            warn(status.notice)
        self.chunk_options = replace(
            chunk_options,
            with_clips=True,
            with_clicks=True,
            with_levels=True,
            site_filter=site_filter,
        )
        calibration = chunk_options.hydrophone_spacing_m, options.sensitivity_db
        analysis_settings = json.dumps(
            [
                *models.hashes,
                models.get_models().threshold,
                chunk_options.flat_dbfs,
                *filter(None, calibration),
            ]
        )
        matches = create_file_matches(
            sequences, f"{analysis_settings}|{site_filter.id if site_filter else ''}"
        )
        with open_snapshot(data_dir) as connection:
            stored_source = find_stored_source(matches, get_recordings(connection))
        self.source = options.source or stored_source or _DEFAULT_SOURCE
        stored_rows = self._lock_source(exit_stack)
        match_files(matches, self.source, stored_rows, options.overwrite)
        for message in _format_warnings(matches, stored_rows, analysis_settings):
            warn(message)
        self.skipped_count = len(
            {m.file.path for m in matches if m.status == "stored" and not m.is_pending}
        )
        self._writer = ScanStoreWriter(data_dir, store, sequences, matches, options.sensitivity_db)
        # Unreadable files are included, so that their errors are reported.
        unreadable_chunks = [
            chunk for chunk in get_remaining_chunks(sequences) if not chunk.sequence.end_s
        ]
        self.pending_chunks = sorted(
            self._writer.pending_chunks + unreadable_chunks, key=lambda chunk: chunk.sequence_index
        )
        self._register_detector(models)
        self._next_update_s = time.monotonic() + _MIN_UPDATE_INTERVAL_S
        exit_stack.push(self._update_after_failure)

    def write_event(self, event: ScanEvent) -> None:
        self._writer.write_event(event)
        if time.monotonic() >= self._next_update_s:
            self.update_store()

    def get_chunks_before(self, sequence_index: int, time_s: float) -> list[Chunk]:
        """Return the pending audio that precedes the position at which a journal resumes."""
        return [
            replace(
                chunk,
                end_s=min(
                    chunk.end_s, time_s if chunk.sequence_index == sequence_index else math.inf
                ),
            )
            for chunk in self.pending_chunks
            if (chunk.sequence_index, chunk.start_s) < (sequence_index, time_s)
        ]

    def update_store(self) -> DeploymentTotals:
        """Commit, and rebuild the encounters, without which effort would be reported as absence."""
        start_s = time.monotonic()
        self._writer.commit()
        totals = rebuild_deployment(self._data_dir, self.source, EncounterRule())
        interval_s = (time.monotonic() - start_s) / _MAX_UPDATE_TIME_FRACTION
        self._next_update_s = start_s + max(interval_s, _MIN_UPDATE_INTERVAL_S)
        return totals

    def _update_after_failure(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            with suppress(OrcaError):  # The first error is the one to report.
                self.update_store()

    def _lock_source(self, exit_stack: ExitStack) -> list[StoredRecording]:
        """Return the source's recordings, which no other process can then change."""
        path = self._data_dir / f".scan-{self.source}.lock"
        with translate_write_errors(path, UsageError):
            lock = exit_stack.enter_context(path.open("w"))
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError) as error:
                raise UsageError(
                    f'{self._data_dir}: another scan is writing source "{self.source}"; wait for it'
                ) from error
        with open_snapshot(self._data_dir) as connection:
            if is_station_source(connection, self.source):
                raise UsageError(
                    f'{self._data_dir}: source "{self.source}" belongs to a station; '
                    "choose another --source or --data-dir"
                )
            return [row for row in get_recordings(connection) if row.source == self.source]

    def _register_detector(self, handle: ModelSetHandle) -> None:
        """Record the detector for site filter training, unless the store has a station source."""
        with open_snapshot(self._data_dir) as connection:
            if is_station_source(connection, None):
                return
        models, path = handle.get_models(), handle.config.detector
        detector = ActiveDetector(
            str(path) if path else None, models.detector.hash, models.frame_threshold
        )
        with translate_write_errors(self._data_dir, OrcaError):
            write_active_detector(self._data_dir, detector)


def _format_warnings(
    matches: list[FileMatch], stored_rows: list[StoredRecording], analysis_settings: str
) -> Iterator[str]:
    if paths := list({m.file.path: None for m in matches if m.status == "duplicate"}):
        yield f"{format_file_list(paths[0], len(paths))}: not stored, as a copy of another file"
    if paths := [match.file.path for match in matches if not match.row.has_time]:
        yield (
            f"{format_file_list(paths[0], len(paths))}: stored without a time; the segments can be "
            "reviewed, but count toward no effort, encounter or presence"
        )
    replaced_streams = {match.previous.stream for match in matches if match.previous}
    if paths := [
        r.path
        for r in stored_rows
        if r.stream not in replaced_streams and not r.settings.startswith(analysis_settings)
    ]:
        yield (
            f"{format_file_list(paths[0], len(paths))}: stored with other models, thresholds, "
            "spacing or sensitivity than this scan's; scan them again with --overwrite to make "
            "the results comparable"
        )
