"""Orcasound's Pod.Cast annotations: every row is an orca, and files are annotated exhaustively."""

import re
from collections.abc import Iterator

from orca_models.labels.annotations import Annotation, create_background_fill
from orca_models.labels.columns import LabelColumns
from orca_models.labels.options import LabelOptions, UnannotatedPolicy, select_split_rows
from orca_models.labels.parsing import strip_time_of_day
from orca_models.labels.table import Table
from orca_models.labels.vocabulary import LabelClass, normalize_label

COLUMNS = _FILE, _START, _DURATION = "wav_filename", ("start_time_s", "start"), "duration_s"
_LABEL = "label", "class", "annotation"
_KNOWN_COLUMN = re.compile(
    r"file|dataset|location|date|split|source|uri|note|comment|_id$", re.IGNORECASE
)


def read_annotations(table: Table, options: LabelOptions) -> Iterator[Annotation]:
    columns = LabelColumns(table, options, _KNOWN_COLUMN)
    for row, path in options.locator.resolve_rows(select_split_rows(table, options, _FILE), _FILE):
        # The files of one date and location come from one encounter.
        date = strip_time_of_day(row.get_value("date"))
        group = ":".join(filter(None, [row.get_value("location"), date or path.stem]))
        start_s, duration_s = row.get_seconds(_START), row.get_seconds(_DURATION)
        if duration_s:
            raw_label = columns.resolve_label(row, row.get_value(_LABEL)) or LabelClass.ORCA.value
            label_class = columns.require_class(row, raw_label)
            call_type = options.vocabulary.parse_call_type(raw_label)
            name = normalize_label(raw_label)
            annotation = Annotation(path, label_class, name, group, call_type=call_type)
            yield annotation.with_interval(start_s, start_s + duration_s, row.location)
        elif start_s:  # A sound of unknown duration.
            annotation = Annotation(path, LabelClass.IGNORE, "", group)
            yield annotation.with_interval(start_s, start_s, row.location)
        # A start and a duration of zero denote a file without calls.
        if options.unannotated is not UnannotatedPolicy.UNKNOWN or not (start_s or duration_s):
            yield create_background_fill(path, group)
