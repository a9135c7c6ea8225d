"""Manifests: tables of files and labels, optionally with times, channels, groups and splits."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orca_models.labels.annotations import Annotation, Span, create_background_fill
from orca_models.labels.columns import SPECIES_COLUMNS, LabelColumns
from orca_models.labels.options import LabelOptions, UnannotatedPolicy, select_split_rows
from orca_models.labels.table import Row, Table
from orca_models.labels.vocabulary import LabelClass, Vocabulary, normalize_label
from orca_monitor.errors import OrcaError

_FILE = ("file", "filename", "path", "filepath", "recording")
_CALL_TYPE = "call_type"
_MANUAL_LABEL = ("label", "class", _CALL_TYPE, "type", "annotation")
_LABEL = (*_MANUAL_LABEL, *SPECIES_COLUMNS)
_KNOWN_COLUMN = re.compile(r"file|path|recording|split|group|same_call|population", re.IGNORECASE)
_SECONDS_SUFFIXES = ("_s", "", "_time_s", "_time", "_sec", "_secs", "_seconds")
_START = tuple(word + unit for word in ("start", "begin", "onset") for unit in _SECONDS_SUFFIXES)
_END = tuple(word + unit for word in ("end", "stop", "offset") for unit in _SECONDS_SUFFIXES)
_DURATION = tuple(f"duration{unit}" for unit in _SECONDS_SUFFIXES)
_START_LIKE_COLUMN = re.compile(
    r"(?!.*(date|utc|freq|hz))(.*(start|begin|onset)|t_?min$)", re.IGNORECASE
)
COLUMNS = (_FILE, _LABEL)


def read_annotations(table: Table, options: LabelOptions) -> Iterator[Annotation]:
    if table.has_column("species_probability") and not table.has_column(_MANUAL_LABEL):
        options.issues.add_warning(
            f'{table.path}: not read as labels, because "species" is a scan\'s prediction; '
            'add a column "label"'
        )
        return
    _reject_unknown_time_columns(table)
    whole_file_rows: dict[tuple[Path, int | None], Row] = {}
    rows = select_split_rows(table, options, _FILE, "group", "same_call")
    columns = LabelColumns(table, options, _KNOWN_COLUMN)
    for row, path in options.locator.resolve_rows(rows, _FILE):
        raw_label = columns.resolve_label(row, row.get_text(_LABEL))
        annotation = Annotation(
            path,
            columns.require_class(row, raw_label),
            normalize_label(raw_label),
            group=row.get_value("group") or path.stem,
            channel=row.get_channel(),
            sound_id=row.get_value("same_call"),
            population=row.get_value("population"),
            simulated=row.get_flag("simulated"),
        )
        annotation = annotation.with_species(row.get_value("species"), options.vocabulary)
        annotation = _add_call_type(annotation, row, options.vocabulary)
        if not row.get_value(_START):
            first_row = whole_file_rows.setdefault((path, annotation.channel), row)
            if first_row.cells != row.cells:  # The time columns probably have unknown names.
                raise row.create_error(
                    f"{path.name} already has a whole-file label on line {first_row.line_number}; "
                    "keep one row, or add times in columns named start_s and end_s"
                )
        yield annotation.with_interval(*_parse_interval(row), row.location)
        if options.unannotated is UnannotatedPolicy.BACKGROUND:
            yield create_background_fill(path, annotation.group)


def _reject_unknown_time_columns(table: Table) -> None:
    """Reject an unrecognized start column, since each row would label its whole file."""
    for name in () if table.has_column(_START) else filter(_START_LIKE_COLUMN.match, table.header):
        if any(re.fullmatch(r"[\d.,:]+", row.get_text(name)) for row in table.rows):
            raise OrcaError(
                f'{table.path}: unknown time column "{name}"; expected seconds in columns named '
                "start_s and end_s, or no such column if each row labels a whole file"
            )


def _add_call_type(annotation: Annotation, row: Row, vocabulary: Vocabulary) -> Annotation:
    """In a catalog, a call type such as "boat" or "S01?" also overrides the label class."""
    if not annotation.label_class.is_orca:
        return annotation
    raw_type = row.get_value(_CALL_TYPE if row.table.has_column(_CALL_TYPE) else _LABEL)
    call_type = vocabulary.parse_call_type(raw_type)
    if not vocabulary.is_catalog:
        return replace(annotation, call_type=row.get_value(_CALL_TYPE) or call_type)
    type_class = vocabulary.require_class(raw_type, row.location) if raw_type else LabelClass.ORCA
    label_class = annotation.label_class if type_class is LabelClass.ORCA else type_class
    return replace(annotation, label_class=label_class, call_type=call_type)


def _parse_interval(row: Row) -> Span:
    has_start, has_end = row.get_value(_START), row.get_value(_END)
    if not has_start and not has_end:
        return 0.0, math.inf
    start_s = row.get_seconds(_START)
    if row.get_value(_DURATION) and not has_end:
        return start_s, start_s + row.get_seconds(_DURATION)
    # A start without an end is an error: the end may be in a column with an unknown name.
    return start_s, row.get_seconds(_END)
