"""Read a field log: a table of start times, end times and observed behaviors."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orca_models.labels.annotations import Span
from orca_models.labels.datetimes import has_date, infer_day_first, parse_datetime
from orca_models.labels.label_sets import LabelSet, mentions_resting, parse_label_set
from orca_models.labels.table import Row, read_table
from orca_monitor.errors import OrcaError

MAX_OVERNIGHT_DURATION = timedelta(hours=6)
"""An end before its start is on the next day, unless the observation would be longer than this."""
FILE_COLUMN = ("file", "filename", "path", "audio_file", "sound_file", "clip", "wav")
GROUP_COLUMN = ("encounter", "group", "recording")
BEHAVIOR_COLUMN = tuple(
    pattern.format(noun)
    for noun in ("behaviors", "behaviours", "behavior", "behaviour", "activity", "labels", "label")
    for pattern in ("{}", "{} seen", "{} observed", "observed {}", "{} state", "primary {}", "{} 1")
)
_EXTRA_BEHAVIOR_COLUMN = re.compile(
    r"(secondary|second|tertiary|other).?(behaviou?rs?|activity)|(behaviou?r|activity).?\d", re.I
)
_START, _END = (
    tuple(
        f"{prefix} {infix} {suffix}".strip()
        for prefix in prefixes
        for infix in ("", "time")
        for suffix in ("", "s", "sec", "seconds", "datetime", "local", "utc")
    )
    for prefixes in (("start", "begin", "from", "time start"), ("end", "stop", "to", "time end"))
)
_DATE = ("date", "day", "start date")
_END_DATE = ("end date", *_DATE)
_UNOBSERVED_VALUES = ("", "unknown", "none", "not seen", "out of sight", "?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


@dataclass(frozen=True, slots=True)
class Observation:
    """`interval` holds clock times, or seconds into a file. `file` and `group` may be empty.

    `has_ambiguous_times` is true for times such as 10:15, which could be h:mm or m:ss.
    """

    location: str
    interval: tuple[datetime, datetime] | Span
    behaviors: LabelSet
    file: str
    group: str
    has_ambiguous_times: bool
    simulated: bool
    has_resting: bool


def read_field_log(path: Path) -> list[Observation]:
    """Return the rows that have at least one behavior."""
    table = read_table(path, [_START, _END, BEHAVIOR_COLUMN])
    if not (rows := [row for row in table.rows if read_behaviors(row)]):
        raise OrcaError(f'{path}: no row has a behavior; expected a label set such as "T F"')
    columns = _DATE, _END_DATE, _START, _END
    day_first = infer_day_first(row.get_text(column) for row in rows for column in columns)
    return [_parse_observation(row, day_first) for row in rows]


def read_behaviors(row: Row) -> LabelSet:
    """Return the union of the row's behavior columns, which is empty if none was observed."""
    cells = _get_behavior_cells(row)
    observed = [cell for cell in cells if cell.casefold() not in _UNOBSERVED_VALUES]
    try:
        return LabelSet().union(*map(parse_label_set, observed))
    except ValueError as error:
        raise row.create_error(error) from error


def has_resting(row: Row) -> bool:
    return any(map(mentions_resting, _get_behavior_cells(row)))


def _get_behavior_cells(row: Row) -> list[str]:
    extra_columns = filter(_EXTRA_BEHAVIOR_COLUMN.fullmatch, row.table.header)
    return [row.get_value(BEHAVIOR_COLUMN), *map(row.get_value, extra_columns)]


def _parse_observation(row: Row, day_first: bool | None) -> Observation:
    start, file = row.require_value(_START), row.get_value(FILE_COLUMN)
    is_clock_time = has_date(start) or (row.table.has_column(_DATE) and (":" in start or not file))
    return Observation(
        row.location,
        _parse_clock_times(row, day_first) if is_clock_time else _parse_file_times(row),
        read_behaviors(row),
        file,
        row.get_value(GROUP_COLUMN),
        has_ambiguous_times=bool(re.fullmatch(r"\d\d?:\d\d", start)),
        simulated=row.get_flag("simulated"),
        has_resting=has_resting(row),
    )


def _parse_file_times(row: Row) -> Span:
    return _require_order(row, row.get_seconds(_START), row.get_seconds(_END))


def _parse_clock_times(row: Row, day_first: bool | None) -> tuple[datetime, datetime]:
    start_text, end_text = row.require_value(_START), row.require_value(_END)
    end_has_date = has_date(end_text)
    try:
        day = "" if has_date(start_text) else _normalize_date(row.require_value(_DATE))
        start = parse_datetime(f"{day} {start_text}".strip(), day_first)
        day = "" if end_has_date else _normalize_date(row.get_value(_END_DATE)) or f"{start:%F}"
        end = parse_datetime(f"{day} {end_text}".strip(), day_first)
    except ValueError as error:
        raise row.create_error(error) from error
    start_header = row.table.header[row.table.find_column_index(_START) or 0]
    zone = start.tzinfo or end.tzinfo or (UTC if "utc" in start_header.casefold() else None)
    start, end = (time.replace(tzinfo=time.tzinfo or zone) for time in (start, end))
    one_day = timedelta(days=1)
    if not end_has_date and end < start and end + one_day - start <= MAX_OVERNIGHT_DURATION:
        end += one_day
    return _require_order(row, start, end)


def _normalize_date(text: str) -> str:
    """Convert a spreadsheet's serial date, or remove the midnight that it appends to a date."""
    if re.fullmatch(r"[34]\d{4}", text):
        return f"{_SPREADSHEET_EPOCH + timedelta(days=int(text)):%F}"
    return re.sub(r"[ T]0?0:00(:00)?$", "", text)


def _require_order[Time: (float, datetime)](row: Row, start: Time, end: Time) -> tuple[Time, Time]:
    if end <= start:
        raise row.create_error(
            f'the end "{row.get_text(_END)}" is not after the start "{row.get_text(_START)}"; '
            "correct one of them"
        )
    return start, end
