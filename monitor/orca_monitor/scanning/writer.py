"""Write a scan's events to its outputs, with a journal if all of them are regular files."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Self

from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.output.activity import CLICKS_HEADER, create_click_train_record, format_click_row
from orca_monitor.output.files import FileState, OutputStream, ResultFile
from orca_monitor.output.formats import (
    SCORES_HEADER,
    FileLocation,
    create_segment_formats,
    format_score_rows,
    get_species_label,
)
from orca_monitor.output.records import SegmentRecord
from orca_monitor.scanning.effort import count_faults
from orca_monitor.scanning.events import (
    EffortInterval,
    FileError,
    MeasurementResult,
    ProgressUpdate,
    ScanEvent,
    ScoreRows,
    SegmentResult,
)
from orca_monitor.scanning.journal import Journal, JournalEntry, ScanTotals
from orca_monitor.scanning.sequences import FileSequence


@dataclass(frozen=True, slots=True)
class OutputOptions:
    """If `output` is None, segments are written to standard output.

    With `is_requested`, the user requested a listing, which must then cover every file.
    """

    format: str
    output: Path | None = None
    scores: Path | None = None
    overwrite: bool = False
    suppressed: bool = False
    is_requested: bool = False
    clicks: Path | None = None
    hydrophone_spacing_m: float | None = None

    @classmethod
    def from_arguments(
        cls,
        format_name: str | None,
        output: Path | None,
        scores: Path | None,
        overwrite: bool,
        suppressed: bool,
        clicks: Path | None,
        hydrophone_spacing_m: float | None,
    ) -> Self:
        """Infer the format from the suffix, and map aliases of standard output to None."""
        is_requested = bool(format_name or output or scores or suppressed or clicks)
        suffix = output.suffix[1:].lower() if output else ""
        format_name = format_name or (suffix if suffix in ("csv", "jsonl") else "table")
        output = None if str(output) in ("-", "/dev/stdout") else output
        return cls(
            str(format_name),
            output,
            scores,
            overwrite,
            suppressed,
            is_requested,
            clicks,
            hydrophone_spacing_m,
        )

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.output, self.scores, self.clicks) if path]


class ResultWriter:
    """`resumed_entries` are the journal entries of the unfinished scan that this one resumes.

    `resume_position` is the sequence index, and the time in that sequence, at which to resume.
    """

    def __init__(
        self,
        options: OutputOptions,
        settings: object,
        sequences: list[FileSequence],
        exit_stack: ExitStack,
    ) -> None:
        self._lists_suppressed, self._exit_stack = options.suppressed, exit_stack
        self._locations = dict(_locate_files(sequences))
        with_bearing = bool(options.hydrophone_spacing_m)
        self.files: list[ResultFile] = []
        self.journal: Journal | None = None
        self.resumed_entries: list[JournalEntry] = []
        if options.output and all(path.is_file() for path in options.paths):
            paths = [path.resolve() for path in options.paths]
            header = create_segment_formats(with_species=False)[options.format].header
            layout = options.format, header, paths, len(self._locations) > 1
            selection = ["suppressed"] if options.suppressed else []
            selection += ["clicks"] if options.clicks else []
            selection += [f"{options.hydrophone_spacing_m} m"] if with_bearing else []
            journal = Journal(options.output, (settings, layout, *selection), sequences)
            self.journal = exit_stack.enter_context(closing(journal))
            self.resumed_entries = journal.load_entries(options.paths, options.overwrite)
        last_entry = self.resumed_entries[-1] if self.resumed_entries else None
        self.resume_position = (
            (last_entry.sequence_index, last_entry.time_s) if last_entry else (0, 0.0)
        )
        self.totals = (
            last_entry.model_copy(deep=True) if last_entry else ScanTotals(has_species_columns=True)
        )
        self._format = create_segment_formats(self.totals.has_species_columns, with_bearing)[
            options.format
        ]
        self.has_started = False
        states = iter(last_entry.file_states if last_entry else ())
        self._output = self._open_output(options.output, self._format.header, next(states, None))
        self._scores = None
        if options.scores:
            self._scores = self._open_output(options.scores, SCORES_HEADER, next(states, None))
        self._clicks = None
        if options.clicks:
            self._clicks = self._open_output(options.clicks, CLICKS_HEADER, next(states, None))
        self._unsaved_errors: list[FileError] = []

    def write_event(self, event: ScanEvent) -> None:
        if isinstance(event, SegmentResult):
            self._write_segment(event.segment)
        elif isinstance(event, ScoreRows) and self._scores:
            self._scores.write(format_score_rows(event.path, event.frames))
        elif isinstance(event, MeasurementResult):
            self._write_click_train(event)
        elif isinstance(event, EffortInterval):
            count_faults(self.totals.faults, event)
        elif isinstance(event, FileError):
            self._unsaved_errors.append(event)
        elif isinstance(event, ProgressUpdate):
            self._record_progress(event)

    def commit_results(self) -> None:
        for file in self.files:
            file.replace_target()
        if self.journal:
            self.journal.clear_entries()

    def _write_segment(self, segment: SegmentRecord) -> None:
        totals, species = self.totals, get_species_label(segment)
        if species != "orca":
            totals.species_counts[species] = totals.species_counts.get(species, 0) + 1
        if self._lists_suppressed or "suppressed" not in segment:
            totals.segment_count += 1
            location = self._locations[segment["file"]]
            self._output.write(self._format.format_row(segment, totals.segment_count, location))

    def _write_click_train(self, event: MeasurementResult) -> None:
        if self._clicks and isinstance(train := event.result, ClickTrain):
            record = create_click_train_record(event.origin, train, event.offset_s)
            self._clicks.write(format_click_row(record))

    def _record_progress(self, update: ProgressUpdate) -> None:
        if update.has_audio and not self.has_started:
            self.has_started = True
            for output in filter(None, (self._output, self._scores, self._clicks)):
                output.write("")  # Writes the header, even if no segment follows.
        if self.journal and self.journal.track_progress(update):
            self.journal.append_entry(update, self.files, self.totals, self._unsaved_errors)
            self._unsaved_errors = []

    def _open_output(
        self, path: Path | None, header: str, state: FileState | None
    ) -> OutputStream | ResultFile:
        if not (path and path.is_file()):
            return self._exit_stack.enter_context(closing(OutputStream(path, header)))
        self.files.append(self._exit_stack.enter_context(closing(ResultFile(path, header, state))))
        return self.files[-1]


def _locate_files(sequences: list[FileSequence]) -> Iterator[tuple[str, FileLocation]]:
    files = {file.path: file for sequence in sequences for file in sequence.files}.values()
    offsets_s = accumulate((file.file_duration_s for file in files), initial=0.0)
    for file, offset_s in zip(files, offsets_s, strict=False):
        yield file.path, FileLocation(file.absolute_path, offset_s, len(files) == 1, file.rate_hz)
