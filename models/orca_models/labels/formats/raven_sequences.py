"""Locate Raven selections in the recordings of a sequence, whose times are cumulative."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orca_models.labels.annotations import Span
from orca_models.labels.options import LabelOptions
from orca_models.labels.table import Row, Table
from orca_monitor.errors import OrcaError

BEGIN, END, _OFFSET = "Begin Time (s)", "End Time (s)", "File Offset (s)"
_FILE = "Begin Path", "Begin File", "File", "Filename"
_END_FILE = "End Path", "End File"
_FIRST_SAMPLE = "Beg File Samp (samples)", "Beg File Samp", "Begin File Sample"
_TOLERANCE_S = 0.01
"""Raven writes offsets with fewer decimals than times."""


@dataclass(frozen=True, slots=True)
class Selection:
    """`file_start_s` is the cumulative time at which the recording `path` starts."""

    row: Row
    path: Path
    interval: Span
    file_start_s: float


class RavenSequence:
    """The selections of a table, and the recordings that they lie in."""

    def __init__(self, table: Table, options: LabelOptions) -> None:
        self._table, self._options, self._locator = table, options, options.locator
        self.paths: list[Path] = []
        self._has_file_names = any(row.get_value(_FILE) for row in table.rows)
        if self._has_file_names:
            rows = list(self._locator.resolve_rows(table.rows, _FILE))
        elif recording := self._locator.find_recording_for_label_file(table.path):
            self.paths.append(recording)
            rows = [(row, recording) for row in table.rows]
        else:
            rows = []
        has_offsets = table.has_column((_OFFSET, *_FIRST_SAMPLE))
        starts_s = self._infer_file_starts(rows) if self._has_file_names and not has_offsets else {}
        self.selections = [self._locate_row(row, path, starts_s.get(path, 0)) for row, path in rows]
        self._file_starts = sorted({(round(s.file_start_s, 4), s.path) for s in self.selections})

    def iter_continuations(self, selection: Selection) -> Iterator[tuple[Path, float]]:
        """Yield each later recording that `selection` overlaps, and its end in that recording."""
        row = selection.row
        begin_s, end_s = (selection.file_start_s + time_s for time_s in selection.interval)
        low = bisect_right(self._file_starts, begin_s, key=lambda start: start[0])
        high = bisect_left(self._file_starts, end_s - _TOLERANCE_S, key=lambda start: start[0])
        ends_s = {path: end_s - start_s for start_s, path in self._file_starts[low:high]}
        name = row.get_value(_END_FILE)
        if name and (
            path := self._locator.find_recording_by_name(name, row.table.path, row.location)
        ):
            remainder_s = selection.interval[1] - self._get_duration_s(selection.path)
            if remainder_s > 0:
                ends_s.setdefault(path, remainder_s)
        ends_s.pop(selection.path, None)
        yield from ((path, round(time_s, 9)) for path, time_s in ends_s.items())

    def _locate_row(self, row: Row, path: Path, file_start_s: float) -> Selection:
        begin_s, end_s = row.get_seconds(BEGIN), row.get_seconds(END)
        if row.get_value(_OFFSET):
            file_start_s = begin_s - row.get_seconds(_OFFSET)
        elif row.get_value(_FIRST_SAMPLE):
            offset_s = row.get_count(_FIRST_SAMPLE) / self._locator.read_length(path).rate_hz
            file_start_s = begin_s - offset_s
        if abs(file_start_s) <= _TOLERANCE_S:
            return Selection(row, path, (begin_s, end_s), 0)
        if not self._has_file_names:
            raise row.create_error(
                'the selection is in a later recording; add the measurement "Begin File"'
            )
        interval = max(round(begin_s - file_start_s, 9), 0), round(end_s - file_start_s, 9)
        return Selection(row, path, interval, file_start_s)

    def _infer_file_starts(self, rows: list[tuple[Row, Path]]) -> dict[Path, float]:
        """Return the cumulative start times for a table without offsets.

        The sequence is assumed to be the directory's recordings by name, from the one that the
        table is named after or else the first. That must put every selection in its own file.
        """
        begins_s: dict[Path, list[float]] = defaultdict(list)
        for row, path in rows:
            begins_s[path].append(row.get_seconds(BEGIN))
        if not begins_s:
            return {}
        first_path, last_begin_s = min(begins_s), max(map(max, begins_s.values()))
        stem_match = self._locator.find_recording_by_label_stem(self._table.path)
        is_single_file = len({row.get_value(_FILE) for row in self._table.rows}) == 1
        is_relative = is_single_file and last_begin_s < self._get_duration_s(first_path)
        if is_relative and stem_match and stem_match.samefile(first_path):
            return {}
        starts_s = dict(self._iter_file_starts(first_path.parent, stem_match, last_begin_s))
        is_cumulative = all(
            -_TOLERANCE_S <= begin_s - starts_s.get(path, math.inf) < self._get_duration_s(path)
            for path, times_s in begins_s.items()
            for begin_s in times_s
        )
        if is_relative and not (is_cumulative and starts_s[first_path]):
            return {}
        if is_relative or not is_cumulative:
            raise OrcaError(
                f"{self._table.path}: Raven's times are cumulative over several recordings; in "
                f'Raven, add the measurement "{_OFFSET}" and save again, or, if each time is '
                "relative to its own recording, name the columns file, start_s, end_s and label"
            )
        self._options.issues.add_warning(
            f'{self._table.path}: no column "{_OFFSET}", so times were read as cumulative over '
            f"the recordings in name order from {next(iter(starts_s)).name}"
        )
        return starts_s

    def _iter_file_starts(
        self, directory: Path, first_path: Path | None, limit_s: float
    ) -> Iterator[tuple[Path, float]]:
        start_s = 0.0
        for path in self._locator.list_recordings(directory):
            if start_s > limit_s + _TOLERANCE_S:
                return
            if not first_path or path.name >= first_path.name:
                yield path, start_s
                start_s += self._get_duration_s(path)

    def _get_duration_s(self, path: Path) -> float:
        """An unreadable file is reported when it is decoded, so that the others are used."""
        try:
            return self._locator.read_length(path).duration_s
        except OrcaError:
            return math.inf
