"""Parse manually entered dates and clock times, rejecting ambiguous ones, and apply time zones."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from pathlib import Path

from dateutil import parser

from orca_monitor.errors import OrcaError

_NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_ANY_DATE = re.compile(
    r"\d[./-] ?\d+[./-] ?\d|(?<![\d.,])\d{8}|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    re.IGNORECASE,
)
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 3)
"""These differ in every field, so parsing with both reveals a field that the text omits."""


@dataclass(frozen=True, slots=True)
class TimeZones:
    """Defaults for naive times. If both times remain naive, they are compared as they are."""

    log: tzinfo | None = None
    audio: tzinfo | None = None

    def compute_offset_s(self, log_time: datetime, path: Path, start_time: datetime) -> float:
        """Return the seconds from `start_time`, when the recording `path` starts, to `log_time`."""
        log_time = log_time.replace(tzinfo=log_time.tzinfo or self.log)
        start_time = start_time.replace(tzinfo=start_time.tzinfo or self.audio)
        if not (log_time.tzinfo or start_time.tzinfo):
            return (log_time - start_time).total_seconds()
        if not log_time.tzinfo:
            raise OrcaError(f"{path}: the file has a time zone but not the log; set --log-zone")
        if not start_time.tzinfo:
            raise OrcaError(f"{path}: the log has a time zone but not the file; set --audio-zone")
        if log_time.utcoffset() != log_time.replace(fold=1).utcoffset():
            raise OrcaError(
                f"log time {log_time:%F %R} is in a daylight saving transition; "
                "add its UTC offset, such as -07:00"
            )
        return log_time.timestamp() - start_time.timestamp()


def infer_day_first(cells: Iterable[str]) -> bool | None:
    """Return whether dates such as 01/02/2024 start with the day, or None if undetermined."""
    orders = set()
    for match in filter(None, map(_NUMERIC_DATE.search, cells)):
        if match[2] == "." or int(match[1]) > 12:
            orders.add(True)
        elif int(match[3]) > 12:
            orders.add(False)
    return orders.pop() if len(orders) == 1 else None


def has_date(text: str) -> bool:
    return bool(_ANY_DATE.search(text))


def parse_datetime(text: str, day_first: bool | None) -> datetime:
    """Parse a date with a time of day and an optional UTC offset, or raise `ValueError`."""
    normalized = text
    if match := _NUMERIC_DATE.search(text):
        if day_first is None and int(match[1]) != int(match[3]):
            raise ValueError(f'"{text}": the order of day and month is ambiguous; use YYYY-MM-DD')
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        year = int(match[4])
        if len(match[4]) == 2:  # A log contains no future dates.
            year += 2000 if 2000 + year <= datetime.now().year else 1900
        normalized = text.replace(match[0], f"{year}-{month:0>2}-{day:0>2}")
    # dateutil follows POSIX, in which "UTC+2" is two hours behind UTC.
    normalized = re.sub(r" ?(UTC|GMT) ?(?=[+-]\d)", "", normalized.upper())
    with suppress(parser.ParserError, OverflowError):
        parsed_time, reparsed_time = (
            parser.parse(normalized, default=default, tzinfos=_resolve_time_zone)
            for default in _DEFAULT_DATES
        )
        if parsed_time == reparsed_time and re.search(r"\d:\d\d|\d ?[AP]M|T\d{4}", normalized):
            return parsed_time
    raise ValueError(f'"{text}": expected a date and a time, such as 2024-06-10 14:05')


def _resolve_time_zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    if name:
        raise ValueError(f'time zone "{name}" is ambiguous; remove it, and set --log-zone')
    return None
