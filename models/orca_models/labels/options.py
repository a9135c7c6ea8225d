"""The options that every label reader takes, and the selection of splits."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING

from orca_models.labels.parsing import normalize_name
from orca_models.labels.vocabulary import Vocabulary
from orca_monitor.errors import OrcaError, UsageError

if TYPE_CHECKING:  # "--help" imports this module, and must not load FFmpeg.
    from orca_models.labels.recordings import RecordingLocator
    from orca_models.labels.table import Column, Row, Table

ALL_SPLITS = "all"
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "dev": "dev",
    "val": "val",
    "valid": "val",
    "validation": "val",
}


class UnannotatedPolicy(StrEnum):
    """How to label the audio between annotations."""

    BACKGROUND = "background"
    UNKNOWN = "unknown"


@dataclass(slots=True)
class LabelIssues:
    """The warnings, each once, and the errors of the rows that were skipped."""

    warnings: dict[str, None] = field(default_factory=dict)
    row_errors: list[OrcaError] = field(default_factory=list)

    def add_warning(self, message: str) -> None:
        self.warnings[message] = None


@dataclass(frozen=True, slots=True)
class LabelOptions:
    """`unannotated` None selects the default of each format."""

    locator: RecordingLocator
    vocabulary: Vocabulary
    split: str | None
    unannotated: UnannotatedPolicy | None
    issues: LabelIssues = field(default_factory=LabelIssues)

    def select_splits(self, available: Collection[str], location: object) -> set[str]:
        """Return the normalized split names to read: all `available`, if the labels have none."""
        if not self.split or normalize_split_name(self.split) == ALL_SPLITS or not any(available):
            return set(available)
        if normalize_split_name(self.split) not in available:
            raise UsageError(
                f'{location}: no labels in split "{self.split}"; '
                f"pass --split with one of {', '.join(sorted(filter(None, available)))}, all"
            )
        return {normalize_split_name(self.split)}


class LeakageChecker:
    """Rejects a recording that is in both a selected and an unselected split."""

    def __init__(self, selected_splits: Collection[str]) -> None:
        self._selected_splits = selected_splits
        self._first_occurrences: dict[Hashable, tuple[str, object]] = {}

    def check_assignment(self, key: Hashable, name: str, split: str, location: object) -> None:
        first_split, first_location = self._first_occurrences.setdefault(key, (split, location))
        if (first_split in self._selected_splits) != (split in self._selected_splits):
            raise OrcaError(
                f'{location}: "{name}" is in the split {split} here and in {first_split} at '
                f"{first_location}; assign each recording to one split, and use unique names"
            )


def normalize_split_name(text: str) -> str:
    return SPLIT_NAMES.get(normalize_name(text), normalize_name(text))


def select_split_rows(
    table: Table, options: LabelOptions, file_column: Column, *group_columns: Column
) -> list[Row]:
    """Return the rows whose "split" is selected. No file or group may leak into another split."""
    splits = [normalize_split_name(row.get_value("split")) for row in table.rows]
    selected_splits = options.select_splits(set(splits), table.path)
    if selected_splits == set(splits):
        return table.rows
    checker = LeakageChecker(selected_splits)
    for row, split in zip(table.rows, splits, strict=True):
        row.require_value("split")
        for column in (file_column, *group_columns):
            if name := row.get_value(column):
                normalized = normalize_name(name)
                key = PureWindowsPath(normalized) if column == file_column else normalized
                checker.check_assignment((column, key), name, split, row.location)
    return [row for row, split in zip(table.rows, splits, strict=True) if split in selected_splits]
