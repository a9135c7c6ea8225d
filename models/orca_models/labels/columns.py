"""Read a row's label and certainty from columns that each annotation tool names differently."""

import re
from functools import cached_property

from orca_models.labels.options import LabelOptions
from orca_models.labels.table import Row, Table
from orca_models.labels.vocabulary import LabelClass, Vocabulary, normalize_label
from orca_monitor.errors import OrcaError

SPECIES_COLUMNS = (
    *("Species", "Sound ID Species", "Species Name", "Common Name", "Scientific Name"),
    *("Species ID", "Species Code", "Taxon", "Manual ID"),
)
MIN_CONFIDENCE = 0.5
_SPECIES_COLUMN = re.compile(r"(?!predicted)(.*_)?(species|taxon|common_name|scientific_name).*")
_LABEL_WITHOUT_SPECIES = re.compile(r"(pulsed_)?(call|whistle|vocali[sz]ation|positive|target)s?")
_CERTAINTY_COLUMN = re.compile(
    r"(?!behaviou?r|call_type)(.*(confiden|certain|doubt|questionable).*|(.*_)?(conf|(un)?sure))"
)
_UNCERTAINTY_COLUMN = re.compile(r"uncertain|unsure|not_sure|doubt|questionable")
_SCORE_COLUMN = re.compile(r"(detection_|model_)?(score|prob|probability)")
_TRUE_VALUES, _FALSE_VALUES = {"true", "yes", "y", "x"}, {"false", "no", "n"}
_CERTAIN_VALUE = re.compile(r"(very_)?(sure|certain|confident|confirmed|definite(ly)?|high|good)")
_UNCERTAIN_VALUE = re.compile(
    r"(very_)?((not_|un)(sure|certain|confident|confirmed|likely)|low|medium|moderate|poor|maybe"
    r"|likely|(possi|proba)bl[ey]|doubt(ful)?|questionable|unknown)|.*\?"
)
_NUMBER = re.compile(r"(\d*[.,]?\d+(?:e-\d+)?) ?(%|/ ?[1-9]\d*)?", re.IGNORECASE)
_MAX_RATING = 10


class LabelColumns:
    """Classifies the rows of one table. `known_columns` are those that its format interprets."""

    def __init__(self, table: Table, options: LabelOptions, known_columns: re.Pattern[str]) -> None:
        self._table, self._options = table, options
        names = {name: normalize_label(name) for name in table.header if name}
        self._certainty_columns = [n for n in names if _CERTAINTY_COLUMN.fullmatch(names[n])]
        self._score_columns = [n for n in names if _SCORE_COLUMN.fullmatch(names[n])]
        self._species_columns = [n for n in names if _SPECIES_COLUMN.fullmatch(names[n])]
        self._other_columns = [
            name
            for name in names
            if not known_columns.search(name) and name not in self._certainty_columns
        ]
        self._maxima: dict[str, float] = {}

    def resolve_label(self, row: Row, raw_label: str) -> str:
        """Return the row's species in place of a label, such as "call", that names no animal."""
        if raw_label and not _LABEL_WITHOUT_SPECIES.fullmatch(normalize_label(raw_label)):
            return raw_label
        for species in filter(_is_text, map(row.get_value, self._species_columns)):
            label_class = self._options.vocabulary.find_class(species)
            return raw_label if raw_label and label_class and label_class.is_orca else species
        if not self._options.vocabulary.is_catalog:
            self._reject_unknown_label_column(row, raw_label)
        return raw_label

    def require_class(self, row: Row, raw_label: str) -> LabelClass:
        """Return the class of `raw_label`, or IGNORE if a certainty column marks it uncertain."""
        try:
            label_class = self._options.vocabulary.require_class(raw_label, row.location)
        except OrcaError as error:
            names = [name for name in self._other_columns if _is_text(row.get_value(name))]
            if raw_label or not names:
                raise
            # Mapping the empty label, as `error` suggests, would give all rows one class.
            candidates = " or ".join(f'"{name}"' for name in names)
            raise row.create_error(
                f"no label in a Species, Label or Annotation column; add one, or if {candidates} "
                'has the labels, rename it to "Species"'
            ) from error
        for column in self._score_columns if label_class.is_orca else ():
            if (
                score := _parse_confidence(row.get_value(column))
            ) is not None and score < MIN_CONFIDENCE:
                self._warn_about_column(
                    column, "has low scores on orca rows, which count as true calls"
                )
        if all(self._is_label_certain(row, column) for column in self._certainty_columns):
            return label_class
        return LabelClass.IGNORE

    @cached_property
    def _classes_by_column(self) -> dict[str, set[LabelClass]]:
        """The classes that the cells of each column of unknown meaning would have as labels."""
        vocabulary, classes = Vocabulary(), {}
        for name in self._other_columns:
            cells = filter(_is_text, {row.get_value(name) for row in self._table.rows})
            classes[name] = set(filter(None, map(vocabulary.find_class, cells)))
        return classes

    def _reject_unknown_label_column(self, row: Row, raw_label: str) -> None:
        """A row labeled "call" may have a comment such as "boat", so its test is stricter."""
        for name, classes in self._classes_by_column.items():
            non_orca_classes = {
                label_class for label_class in classes if not label_class.may_be_orca
            }
            has_species = LabelClass.ORCA in classes and non_orca_classes - {LabelClass.BACKGROUND}
            if row.get_value(name) and (has_species if raw_label else non_orca_classes):
                raise row.create_error(
                    f'no species, but the column "{name}" appears to contain labels; '
                    'rename it to "Species" if it does, or else remove it'
                )

    def _is_label_certain(self, row: Row, column: str) -> bool:
        if not (text := row.get_value(column)):
            return True
        value = normalize_label(text)
        is_inverted = bool(_UNCERTAINTY_COLUMN.search(normalize_label(column)))
        if value in _TRUE_VALUES | _FALSE_VALUES:
            return (value in _TRUE_VALUES) != is_inverted
        if (confidence := self._read_confidence(text, column)) is not None:
            if is_inverted:
                confidence = 1 - confidence
            if 0 < confidence < MIN_CONFIDENCE:
                self._warn_about_column(
                    column, f"is below {MIN_CONFIDENCE} in rows that were left out"
                )
            return confidence >= MIN_CONFIDENCE
        is_level = re.fullmatch(r"(very_)?(high|low)", value)
        if (is_certain := _CERTAIN_VALUE.fullmatch(value)) or _UNCERTAIN_VALUE.fullmatch(value):
            return bool(is_certain) != bool(is_inverted and is_level)
        raise row.create_error(
            f'{column} "{text}": expected certain or uncertain, yes or no, or a number from 0 to '
            "1; replace the values, or rename the column if it is not the label's certainty"
        )

    def _read_confidence(self, text: str, column: str) -> float | None:
        """Return a value from 0 to 1. A rating such as 1 to 5 may be ascending or descending."""
        if (value := _parse_confidence(text)) is None or text.endswith("%") or "/" in text:
            return value
        if column not in self._maxima:
            cells = {row.get_value(column) for row in self._table.rows}
            self._maxima[column] = max(_parse_confidence(cell) or 0 for cell in cells)
        if _MAX_RATING < self._maxima[column] <= 100:
            return value / 100
        return value if value <= 1 else None

    def _warn_about_column(self, column: str, message: str) -> None:
        self._options.issues.add_warning(
            f'{self._table.path}: the column "{column}" {message}; '
            "if the table is a model's output, it is not ground truth"
        )


def _is_text(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _NUMBER.fullmatch(cell)


def _parse_confidence(text: str) -> float | None:
    if not (match := _NUMBER.fullmatch(text)):
        return None
    divisor = 100 if match[2] == "%" else int((match[2] or "/1")[1:])
    return float(match[1].replace(",", ".")) / divisor
