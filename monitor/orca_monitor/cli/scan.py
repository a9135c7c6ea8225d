"""The implementation of `orca-monitor scan`, with its messages and progress on standard error."""

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import accumulate

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.audio.paths import find_recordings
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_set import NO_BEHAVIOR_HINT, ModelConfig, ModelSetHandle
from orca_monitor.lifecycle import install_stop_handlers
from orca_monitor.output.files import OutputStream, validate_output_paths
from orca_monitor.output.formats import SEGMENT_FORMATS
from orca_monitor.scanning.chunks import Chunk, ChunkOptions, get_remaining_chunks
from orca_monitor.scanning.deployment import Deployment, StoreOptions
from orca_monitor.scanning.effort import (
    format_fault_warnings,
    format_mono_warnings,
    format_rate_warnings,
)
from orca_monitor.scanning.events import (
    FileError,
    FileErrorReporter,
    ProgressUpdate,
    ScanEvent,
    SegmentResult,
)
from orca_monitor.scanning.recordings import Recording, parse_file_names
from orca_monitor.scanning.runner import probe_in_batches, scan_chunks
from orca_monitor.scanning.sequences import FileSequence, build_sequences
from orca_monitor.scanning.workers import WorkerPool, connect_to_cluster, start_local_workers
from orca_monitor.scanning.writer import OutputOptions, ResultWriter
from orca_monitor.text import format_count, format_duration, print_error

INTERRUPTED_EXIT_CODE = 130
_BAR_INTERVAL_S, _LINE_INTERVAL_S = 0.2, 60.0


class ScanCommand:
    """One scan of many files, which continues after a file fails."""

    def __init__(
        self,
        models: ModelConfig,
        time_parser: FilenameTimeParser,
        options: OutputOptions,
        store_options: StoreOptions | None,
        flat_dbfs: float | None,
    ) -> None:
        self._models = ModelSetHandle.from_config(models)
        self._time_parser, self._options = time_parser, options
        self._store_options = store_options
        self._deployment: Deployment | None = None
        self._chunk_options = ChunkOptions(
            with_scores=bool(options.scores),
            with_clicks=bool(options.clicks),
            hydrophone_spacing_m=options.hydrophone_spacing_m,
        )
        if flat_dbfs is not None:
            self._chunk_options = replace(self._chunk_options, flat_dbfs=flat_dbfs)
        self._stop = install_stop_handlers()
        self._progress = ScanProgress()
        self._errors = FileErrorReporter(self._report_error, self._print_warning)
        self._pool: WorkerPool | None = None
        self._has_failed = False
        gc.freeze()  # Excludes loaded objects from collection in forked workers and at exit.

    def scan_paths(self, paths: list[str], jobs: int, scheduler: str | None) -> int:
        """Scan files, directories and globs, and return the exit code."""
        if not (self._options.output or sys.stdout):
            raise UsageError("standard output is closed; pass --output FILE")
        files = find_recordings(paths, self._report_error, self._print_warning)
        if self._models.on_gpu:
            self._print_note(f"running on {self._models.get_models().detector.provider}")
        validate_output_paths(self._options.paths, [*files, *self._models.config.files])
        for path in self._options.paths:
            if not path.is_fifo():  # Closing a pipe would send end of file to its reader.
                OutputStream(path, "").close()
        with closing(self._progress), ExitStack() as exit_stack:
            if scheduler:
                cluster = connect_to_cluster(scheduler, jobs, self._stop, self._print_note)
                self._pool = exit_stack.enter_context(cluster)
            elif jobs > 1:
                self._pool = exit_stack.enter_context(
                    start_local_workers(jobs, self._models.on_gpu)
                )
            sequences = self._probe_files(files)
            if self._stop.requested:
                self._print_message("interrupted; no audio was analyzed")
            elif any(sequence.end_s for sequence in sequences):
                self._open_deployment(sequences, exit_stack)
                settings = self._get_result_settings()
                writer = ResultWriter(self._options, settings, sequences, exit_stack)
                self._scan_sequences(sequences, writer)
            else:
                self._report_unreadable_files(sequences)
                if scheduler and sequences:
                    self._print_note("every worker needs the recordings at the same absolute path")
        return INTERRUPTED_EXIT_CODE if self._stop.requested else int(self._has_failed)

    def _probe_files(self, files: list[str]) -> list[FileSequence]:
        concatenated = SEGMENT_FORMATS[self._options.format].concatenates_files
        concatenated |= bool(self._store_options)  # Effort needs exact lengths too.
        self._progress.begin_stage(f"{len(files):,} files opened", len(files))
        unprobed = parse_file_names(files, self._time_parser, concatenated)
        recordings: list[Recording] = []
        for batch in probe_in_batches(unprobed, self._pool, self._stop):
            recordings += batch
            self._progress.show_progress(len(recordings))
        for message in format_rate_warnings(recordings, self._models.get_models().detector):
            self._print_warning(message)
        for message in format_mono_warnings(recordings, self._options.hydrophone_spacing_m):
            self._print_warning(message)
        return build_sequences(recordings, self._time_parser, self._print_warning)

    def _open_deployment(self, sequences: list[FileSequence], exit_stack: ExitStack) -> None:
        if self._store_options:
            self._deployment = Deployment(
                self._store_options,
                self._models,
                self._chunk_options,
                sequences,
                self._print_warning,
                exit_stack,
            )
            self._chunk_options = self._deployment.chunk_options

    def _report_unreadable_files(self, sequences: list[FileSequence]) -> None:
        """Report each file's error, without modifying the outputs or the journal."""
        chunks = get_remaining_chunks(sequences)
        for event in scan_chunks(chunks, self._models, ChunkOptions(), self._pool, self._stop):
            if isinstance(event, FileError):
                self._errors.add_error(event)

    def _get_result_settings(self) -> object:
        """Return the settings that affect the results, for the journal's digest."""
        models, site_filter = self._models.get_models(), self._chunk_options.site_filter
        settings = self._models.hashes, models.threshold, models.detector.provider
        # These are omitted where they do not apply, so that earlier releases' journals still match.
        optional_settings = [site_filter.id] if site_filter else []
        optional_settings += ["peak"] if models.threshold != models.frame_threshold else []
        return *settings, *optional_settings

    def _scan_sequences(self, sequences: list[FileSequence], writer: ResultWriter) -> None:
        offsets_s = list(accumulate((sequence.end_s for sequence in sequences), initial=0.0))

        def get_completed_s(sequence_index: int, time_s: float) -> float:
            return min(offsets_s[sequence_index] + time_s, offsets_s[sequence_index + 1])

        chunks, deployment = self._select_chunks(sequences, writer), self._deployment
        total_s = offsets_s[-1]
        resumed_s = (
            get_completed_s(chunks[0].sequence_index, chunks[0].start_s) if chunks else total_s
        )
        self._progress.begin_stage(f"{format_duration(total_s)} of audio", total_s, resumed_s)
        self._report_resumption(writer, resumed_s)
        if deployment:  # The store may lag behind the journal, or be a new one.
            for event in self._scan_chunks(deployment.get_chunks_before(*writer.resume_position)):
                deployment.write_event(event)
        writes_to_terminal = not self._options.output and sys.stdout.isatty()
        for event in self._scan_chunks(chunks):
            if deployment:
                deployment.write_event(event)
            if writes_to_terminal and (isinstance(event, SegmentResult) or not writer.has_started):
                self._progress.close()
            writer.write_event(event)
            if isinstance(event, ProgressUpdate):
                self._progress.show_progress(get_completed_s(event.sequence_index, event.time_s))
            elif isinstance(event, FileError):
                self._errors.add_error(event)
        self._errors.flush_gaps()
        for message in format_fault_warnings(writer.totals.faults):
            self._print_warning(message)
        if deployment:
            self._finish_deployment(deployment)
        self._finish_scan(writer)

    def _select_chunks(self, sequences: list[FileSequence], writer: ResultWriter) -> list[Chunk]:
        if self._options.is_requested or not self._deployment:
            return get_remaining_chunks(sequences, *writer.resume_position)
        if file_count := self._deployment.skipped_count:
            self._print_note(
                f"skipping {format_count(file_count, 'file')} that the data directory already has"
            )
        return self._deployment.pending_chunks

    def _scan_chunks(self, chunks: list[Chunk]) -> Iterator[ScanEvent]:
        return scan_chunks(chunks, self._models, self._chunk_options, self._pool, self._stop)

    def _finish_deployment(self, deployment: Deployment) -> None:
        totals = deployment.update_store()
        self._print_note(
            f'source "{deployment.source}" now has {format_count(totals.file_count, "file")}, '
            f"{format_duration(totals.effort_s)} of effort, "
            f"{format_count(totals.segment_count, 'orca segment')} and "
            f"{format_count(totals.encounter_count, 'encounter')}"
        )

    def _report_resumption(self, writer: ResultWriter, resumed_s: float) -> None:
        if writer.journal and writer.journal.discarded_s:
            self._print_note("settings, recordings or results changed; redoing the affected work")
        if writer.resumed_entries:
            duration = format_duration(resumed_s)
            self._print_note(f"resuming an unfinished scan, after {duration} of audio")
        for entry in writer.resumed_entries:
            for error in entry.errors:
                self._errors.add_error(error)

    def _finish_scan(self, writer: ResultWriter) -> None:
        if self._stop.requested:
            paths = " and ".join(str(file.path) for file in writer.files)
            results = f"the results in {paths}" if paths else "the results"
            hint = "; repeat the command to resume" if writer.journal or self._deployment else ""
            self._print_message(f"interrupted; {results} cover only the audio read so far{hint}")
            return
        writer.commit_results()
        totals = writer.totals
        if totals.species_counts and not totals.segment_count:
            counts = ", ".join(f"{n} {label}" for label, n in sorted(totals.species_counts.items()))
            self._print_note(
                f"no orca segments, only other species ({counts}); pass --suppressed to list them"
            )
        if (totals.segment_count or self._deployment) and self._time_parser.has_assumed_utc:
            self._print_note("times in file names were read as UTC; if local, pass --time-zone")
        if totals.segment_count and not self._models.config.behavior:
            self._print_note(NO_BEHAVIOR_HINT)

    def _report_error(self, error: OrcaError) -> None:
        self._print_message(f"error: {error}")
        self._has_failed = True

    def _print_warning(self, message: str) -> None:
        self._print_message(f"warning: {message}")

    def _print_note(self, message: str) -> None:
        self._print_message(f"note: {message}")

    def _print_message(self, message: str) -> None:
        self._progress.close()
        print_error(message)


class ScanProgress:
    """Shows a progress bar on a terminal, and otherwise prints one line per minute.

    The bar has no refresh thread, because the process must remain safe to fork.
    """

    def __init__(self) -> None:
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._task_id = self._bar.add_task("")
        self._next_update_s = 0.0 if self._bar else time.monotonic() + _LINE_INTERVAL_S
        self.begin_stage("", 0)

    def begin_stage(self, description: str, total: float, completed: float = 0.0) -> None:
        self._description, self._total, self._initial = description, total, completed
        self._start_s = time.monotonic()

    def show_progress(self, completed: float) -> None:
        if (now_s := time.monotonic()) < self._next_update_s or not self._total:
            return
        self._next_update_s = now_s + (_BAR_INTERVAL_S if self._bar else _LINE_INTERVAL_S)
        text = f"{min(completed / self._total, 1):.0%} of {self._description}"
        if self._initial < completed < self._total:
            seconds_per_unit = (now_s - self._start_s) / (completed - self._initial)
            text += f", about {format_duration(seconds_per_unit * (self._total - completed))} left"
        if self._bar:
            self._bar.update(
                self._task_id, description=text, completed=completed, total=self._total
            )
            self._bar.start()
            self._bar.refresh()
        else:
            print_error(f"progress: {text}")

    def close(self) -> None:
        """Erase the bar, so that other output can be written. `show_progress` redraws it."""
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
