"""The DCLDE killer whale annotations, in which unannotated audio may contain calls."""

import re
from collections.abc import Iterator

from orca_models.labels.annotations import Annotation
from orca_models.labels.options import LabelOptions, UnannotatedPolicy, select_split_rows
from orca_models.labels.parsing import strip_time_of_day
from orca_models.labels.table import Row, Table
from orca_models.labels.vocabulary import LabelClass, normalize_label
from orca_monitor.errors import OrcaError, UsageError

COLUMNS = _FILE, _START, _END, _SPECIES = "Soundfile", "FileBeginSec", "FileEndSec", "ClassSpecies"


def read_annotations(table: Table, options: LabelOptions) -> Iterator[Annotation]:
    if options.unannotated is UnannotatedPolicy.BACKGROUND:
        raise UsageError(
            f"{table.path}: DCLDE annotations are not exhaustive; omit --unmarked background"
        )
    rows = list(options.locator.resolve_rows(select_split_rows(table, options, _FILE), _FILE))
    errors: list[OrcaError] = []
    for row, path in rows:
        raw_label = row.get_text(_SPECIES)
        label_class = options.vocabulary.require_class(raw_label, row.location)
        if label_class.may_be_orca and not _is_label_certain(row):
            label_class = LabelClass.IGNORE
        date = strip_time_of_day(row.get_value("UTC"))
        group = ":".join(filter(None, [row.get_value("Dataset").rstrip("."), date or path.stem]))
        is_file_level = row.get_text("AnnotationLevel").casefold() == "file"
        if is_file_level and label_class is LabelClass.ORCA:
            label_class = LabelClass.ORCA_RECORDING
        annotation = Annotation(path, label_class, normalize_label(raw_label), group)
        if not is_file_level:
            try:
                interval = row.get_seconds(_START), row.get_seconds(_END)
                annotation = annotation.with_interval(*interval, row.location)
            except OrcaError as error:  # The published table has a few such rows.
                errors.append(error)
                continue
        yield annotation
    if 2 * len(errors) > len(rows):  # Most rows failed, so the columns are invalid.
        raise errors[0]
    options.issues.row_errors.extend(errors)


def _is_label_certain(row: Row) -> bool:
    match re.sub(r"[.,]0+$", "", row.get_value("KW_certain").casefold()):
        case "" | "1" | "true" | "yes":
            return True
        case "0" | "false" | "no":
            return False
    raise row.create_error(f'KW_certain "{row.get_text("KW_certain")}": expected 1, 0 or NA')
