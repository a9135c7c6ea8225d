"""Read a text file or a spreadsheet workbook as lines of delimited text."""

import csv
import io
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from orca_monitor.errors import OrcaError

MAX_BYTES = 200_000_000
MAX_LINE_CHARACTERS = 100_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
LABEL_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)


def read_lines(path: Path, is_table: Callable[[list[str]], object] = any) -> list[str]:
    """Return the lines of a text file, or of the one sheet of a workbook that `is_table`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise OrcaError(f"{path}: larger than {MAX_BYTES // 10**6} MB; split the table")
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        lines = _read_sheet(path, is_table) if is_workbook else _read_text(path)
    except OSError as error:
        raise OrcaError(f"{path}: cannot read the file: {error.strerror or error}") from error
    for line_number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise OrcaError(
                f"{path}, line {line_number}: longer than {MAX_LINE_CHARACTERS:,} characters; "
                "expected one row per line"
            )
    return lines


def _read_text(path: Path) -> list[str]:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise OrcaError(f'{path}: not a text table; save it as "CSV UTF-8" or as .xlsx')
    return io.StringIO(text, newline=None).read().split("\n")


def _read_sheet(path: Path, is_table: Callable[[list[str]], object]) -> list[str]:
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {}
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                sheets[name] = list(map(_format_row, sheet.to_python(skip_empty_area=False)))
    except CalamineError as error:
        raise OrcaError(f"{path}: cannot read the workbook ({error}); save it as CSV") from error
    sheets = {name: lines for name, lines in sheets.items() if any(map(str.strip, lines))}
    names = [name for name, lines in sheets.items() if is_table(lines)]
    if len(names) > 1:
        raise OrcaError(
            f'{path}: the sheets "{names[0]}" and "{names[1]}" both have labels; '
            "save each sheet as its own file"
        )
    return sheets[names[0]] if names else next(iter(sheets.values()), [])


def _format_row(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="").writerow(map(_format_cell, cells))
    return line.getvalue()


def _format_cell(value: object) -> str:
    """A workbook stores every number as a float, and a duration as its own type."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return f"{value:.15g}"
    return " ".join(str(value).splitlines())
