"""Audacity label tracks: start, end and label, with no header."""

import re
from collections.abc import Iterator
from pathlib import Path

from orca_models.labels.annotations import Annotation, Span, create_background_fill
from orca_models.labels.files import read_lines
from orca_models.labels.options import LabelOptions, UnannotatedPolicy
from orca_models.labels.table import HEADER_SEARCH_LINE_COUNT, Row, Table, split_line
from orca_models.labels.vocabulary import normalize_label
from orca_monitor.errors import OrcaError

_HEADER = ["start", "end", "label"]
_TIME = r'[ "]*-?\d[\d.,:]*(?:[eE][+-]?\d+| ?s)?[ "]*'
_ROW = re.compile(rf"\s*+{_TIME}([\t;]){_TIME}(?:\1|$)")
_COMMA_SEPARATED_ROW = re.compile(r'\s*"?[\d.]+"? *(,)[ "]*[\d.]+"? *,[ "]*[^\d\s"]')


def read_label_track(path: Path) -> Table:
    if track := find_label_track(path, read_lines(path)):
        return track
    raise OrcaError(f"{path}: not an Audacity label track; create one with File > Export Labels")


def find_label_track(path: Path, lines: list[str]) -> Table | None:
    """Return `lines` as a table, or None for another format. An empty file is an empty track."""
    if not any(map(str.strip, lines)):
        return Table(path, _HEADER, iter(()))
    for line in lines[:HEADER_SEARCH_LINE_COUNT]:
        if match := _ROW.match(line) or _COMMA_SEPARATED_ROW.match(line):
            # Skip title lines, but not a malformed first row, which must be reported.
            sep = match[1]
            row_like = re.compile(rf'[\s"]*-?\d.*{sep}|[^{sep}]*{sep}{_TIME}{sep} *[^{sep}\s]')
            start = next(i for i, text in enumerate(lines) if text == line or row_like.match(text))
            records = enumerate((split_line(text, sep) for text in lines[start:]), start + 1)
            # A line that starts with a backslash has the frequency range of the preceding label.
            return Table(path, _HEADER, (record for record in records if record[1][:1] != ["\\"]))
    return None


def iter_track_labels(track: Table) -> Iterator[tuple[Row, Span, str]]:
    """Yield each row with its interval in seconds and its raw label."""
    for row in track.rows:
        yield row, (row.get_seconds("start"), row.get_seconds("end")), row.get_text("label")


def read_annotations(track: Table, options: LabelOptions) -> Iterator[Annotation]:
    if not (path := options.locator.find_recording_for_label_file(track.path)):
        return
    for row, interval, raw_label in iter_track_labels(track):
        label_class = options.vocabulary.require_class(raw_label, row.location)
        name, call_type = normalize_label(raw_label), options.vocabulary.parse_call_type(raw_label)
        annotation = Annotation(path, label_class, name, path.stem, call_type=call_type)
        yield annotation.with_interval(*interval, row.location)
    if options.unannotated is UnannotatedPolicy.BACKGROUND:
        yield create_background_fill(path, path.stem)
