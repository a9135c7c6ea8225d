"""Raven selection tables, for one recording or a sequence of recordings."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from orca_models.labels.annotations import Annotation, create_background_fill
from orca_models.labels.columns import SPECIES_COLUMNS, LabelColumns
from orca_models.labels.formats.raven_sequences import BEGIN, END, RavenSequence, Selection
from orca_models.labels.options import LabelOptions, UnannotatedPolicy
from orca_models.labels.table import Table
from orca_models.labels.vocabulary import (
    LabelClass,
    find_standard_call_types,
    is_uncertain_or_clicks,
    normalize_label,
)

COLUMNS = (BEGIN, END)
_LABELS = (
    *SPECIES_COLUMNS[:2],
    *("Label", "Class", "Annotation"),
    *SPECIES_COLUMNS[2:],
    *("Call Type", "Sound Type", "Type", "Tags", "Prediction/Comments"),
)
_MEASUREMENT_COLUMN = re.compile(r"^(selection|view|channel)$|path|file|time|date", re.IGNORECASE)
_MIN_FIRST_FRACTION = 0.25
"""A selection with less than this in its first recording labels the next one instead."""


def read_annotations(table: Table, options: LabelOptions) -> Iterator[Annotation]:
    sequence = RavenSequence(table, options)
    columns = LabelColumns(table, options, _MEASUREMENT_COLUMN)
    paths = dict.fromkeys(sequence.paths)
    for selection in sequence.selections:
        selection_annotation = _read_selection(selection, columns, options)
        for annotation in _split_annotation(
            selection_annotation, list(sequence.iter_continuations(selection))
        ):
            paths[annotation.path] = None
            yield annotation
    if options.unannotated is UnannotatedPolicy.BACKGROUND:
        yield from (create_background_fill(path, path.stem) for path in paths)


def _read_selection(
    selection: Selection, columns: LabelColumns, options: LabelOptions
) -> Annotation:
    row, path = selection.row, selection.path
    raw_label, *notes = [text for text in map(row.get_value, _LABELS) if text] or [""]
    raw_label = columns.resolve_label(row, raw_label)
    label_class = columns.require_class(row, raw_label)
    if label_class.may_be_orca and is_uncertain_or_clicks(" ".join(notes)):
        label_class = LabelClass.IGNORE
    name = normalize_label(raw_label)
    annotation = Annotation(path, label_class, name, path.stem, channel=row.get_channel())
    if label_class.is_orca:
        # The other columns are free text, so only a standard name such as "S01" counts there.
        texts = [row.get_value("Call Type"), raw_label, *filter(find_standard_call_types, notes)]
        call_types = filter(None, map(options.vocabulary.parse_call_type, texts))
        annotation = replace(annotation, call_type=next(call_types, ""))
    return annotation.with_interval(*selection.interval, row.location)


def _split_annotation(
    annotation: Annotation, continuations: list[tuple[Path, float]]
) -> Iterator[Annotation]:
    """Label one part of a selection that spans recordings, so that the sound counts once."""
    if not continuations:
        yield annotation
        return
    boundary_s = max(round(annotation.end_s - continuations[0][1], 9), annotation.start_s)
    parts = [replace(annotation, end_s=boundary_s)] + [
        replace(annotation, path=path, group=path.stem, start_s=0, end_s=end_s)
        for path, end_s in continuations
    ]
    is_short = boundary_s - annotation.start_s < _MIN_FIRST_FRACTION * (
        annotation.end_s - annotation.start_s
    )
    labeled_part = parts[1] if is_short else parts[0]
    for part in parts:
        yield part if part is labeled_part else replace(part, label_class=LabelClass.IGNORE)
