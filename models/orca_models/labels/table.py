"""Read delimited text tables, tolerating the variations that spreadsheets produce."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from orca_models.labels.files import read_lines
from orca_models.labels.parsing import detect_decimal_separators, parse_number, parse_seconds
from orca_monitor.errors import OrcaError

HEADER_SEARCH_LINE_COUNT = 50
_SEPARATORS = "\t,;|"
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "-")

Column = str | tuple[str, ...]
"""A column name, or aliases in order of preference. Case, spaces and punctuation are ignored."""


class Table:
    """A header and its rows, without empty rows, comment lines and repeated headers."""

    def __init__(self, path: Path, header: list[str], records: Iterator[tuple[int, list[str]]]):
        self.path, self.header = path, header
        self._keys = [_normalize_column_name(name) for name in header]
        self._column_indices: dict[Column, int | None] = {}
        self.rows: list[Row] = []
        for line_number, cells in records:
            is_comment = cells[:1] and cells[0].startswith("#") and not any(cells[1:])
            if any(cells) and not is_comment and cells != header:
                self.rows.append(Row(self, line_number, cells))
                if any(cells[len(header) :]):
                    raise self.rows[-1].create_error(
                        f"more cells than the header ({len(cells)}, expected {len(header)}); "
                        "quote cells that contain the separator"
                    )

    def has_column(self, column: Column) -> bool:
        return self.find_column_index(column) is not None

    def find_column_index(self, column: Column) -> int | None:
        if column not in self._column_indices:
            self._column_indices[column] = self._search_header(column)
        return self._column_indices[column]

    def _search_header(self, column: Column) -> int | None:
        for name in _get_column_names(column):
            key = _normalize_column_name(name)
            if self._keys.count(key) > 1:
                raise OrcaError(f'{self.path}: two columns are named "{name}"; rename one')
            if key in self._keys:
                return self._keys.index(key)
        return None

    @cached_property
    def decimal_separators(self) -> frozenset[str]:
        return detect_decimal_separators(cell for row in self.rows for cell in row.cells)


@dataclass(frozen=True, slots=True)
class Row:
    table: Table
    line_number: int
    cells: list[str]

    @property
    def location(self) -> str:
        return f"{self.table.path}, line {self.line_number}"

    def create_error(self, message: object) -> OrcaError:
        return OrcaError(f"{self.location}: {message}")

    def get_text(self, column: Column) -> str:
        """Return the cell, or "" if the row or the table has no such column."""
        index = self.table.find_column_index(column)
        return self.cells[index] if index is not None and index < len(self.cells) else ""

    def get_value(self, column: Column) -> str:
        """Return the cell, or "" if it is absent or a missing-value marker such as "NA"."""
        text = self.get_text(column)
        return "" if text.casefold() in _MISSING_VALUES else text

    def get_flag(self, column: Column) -> bool:
        return self.get_text(column).casefold() in ("true", "yes", "1")

    def require_value(self, column: Column) -> str:
        if not (value := self.get_value(column)):
            name = _get_column_names(column)[0]
            raise self.create_error(f"{name} is empty; add a value or remove the row")
        return value

    def get_seconds(self, column: Column) -> float:
        return self._parse_value(column, parse_seconds)

    def get_count(self, column: Column) -> int:
        """Return a non-negative integer, in which a separator can only group digits."""
        text = self.require_value(column)
        if not re.fullmatch(r"\d{1,15}([.,]0{1,2})?|\d{1,3}([.,\s']\d{3}){1,4}", text):
            raise self.create_error(f'{_get_column_names(column)[0]} "{text}" is not an integer')
        return int(re.sub(r"[.,]0{1,2}$|\D", "", text))

    def get_channel(self) -> int | None:
        """Return the 1-based channel in the optional "channel" column."""
        if not (text := self.get_value("channel")):
            return None
        channel = self._parse_value("channel", parse_number)
        if channel < 1 or not channel.is_integer():
            raise self.create_error(f'channel "{text}" is invalid; expected an integer from 1')
        return int(channel)

    def _parse_value(self, column: Column, parse: Callable[[str, frozenset[str]], float]) -> float:
        try:
            return parse(self.require_value(column), self.table.decimal_separators)
        except ValueError as error:
            raise self.create_error(f"{_get_column_names(column)[0]} {error}") from error


def read_table(path: Path, columns: Sequence[Column]) -> Table:
    """Read a table whose header has all of `columns`."""
    lines = read_lines(path, lambda sheet: find_table(path, sheet, columns))
    if table := find_table(path, lines, columns):
        return table
    reject_partial_header(path, lines, [columns])
    expected = ", ".join(_get_column_names(column)[0] for column in columns)
    raise OrcaError(f"{path}: no header found; expected a first line with the columns {expected}")


def find_table(path: Path, lines: list[str], columns: Sequence[Column]) -> Table | None:
    """Return the table in `lines`, or None if no header candidate has all of `columns`."""
    for line_number, separator, header in _iter_header_candidates(lines):
        if not _find_missing_columns(header, columns):
            return Table(path, header, _iter_records(path, lines, line_number, separator))
    return None


def reject_partial_header(
    path: Path, lines: list[str], schemas: Sequence[Sequence[Column]]
) -> None:
    """If a line has some columns of a schema, raise an error that names the missing ones."""
    partial_matches = [
        (len(missing) - len(columns), len(missing), line_number, missing)
        for line_number, _, header in _iter_header_candidates(lines)
        for columns in schemas
        if len(missing := _find_missing_columns(header, columns)) < len(columns)
    ]
    if partial_matches:
        *_, line_number, missing = min(partial_matches)
        names = " and no ".join(f'column "{name}"' for name in missing)
        raise OrcaError(
            f"{path}, line {line_number}: the header has no {names}; add or rename columns"
        )


def split_line(line: str, separator: str) -> list[str]:
    return _strip_cells(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))


def _iter_header_candidates(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for line_number, line in enumerate(islice(lines, HEADER_SEARCH_LINE_COUNT), 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            yield line_number, separator, split_line(line, separator)


def _find_missing_columns(header: list[str], columns: Sequence[Column]) -> list[str]:
    keys = set(map(_normalize_column_name, header))
    return [
        names[0]
        for names in map(_get_column_names, columns)
        if keys.isdisjoint(map(_normalize_column_name, names))
    ]


def _iter_records(
    path: Path, lines: list[str], skip_count: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each record after the first `skip_count` lines."""
    line_number = skip_count + 1
    try:
        if separator == "\t":  # Raven does not quote cells, so a quote must not span lines.
            for line_number, line in enumerate(lines[skip_count:], skip_count + 1):
                yield line_number, split_line(line, separator)
            return
        terminated = (f"{line.rstrip()}\n" for line in lines[skip_count:])
        reader = csv.reader(terminated, delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            yield line_number, _strip_cells(cells)
            line_number = skip_count + reader.line_num + 1
    except csv.Error as error:
        raise OrcaError(
            f"{path}, line {line_number}: {error}; check the quotation marks"
        ) from error


def _strip_cells(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _get_column_names(column: Column) -> tuple[str, ...]:
    return (column,) if isinstance(column, str) else column


@cache
def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
