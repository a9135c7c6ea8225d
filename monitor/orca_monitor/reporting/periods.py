"""Parse a report's period, and divide it into the hours or days of a time zone."""

import re
import time
from datetime import UTC, datetime, tzinfo
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from orca_monitor.errors import UsageError
from orca_monitor.storage.queries import Period
from orca_monitor.timestamps import NS_PER_S, datetime_to_ns

BinSize = Literal["hour", "day"]
MAX_BINNED_YEARS = 60
DAY_NS = 86_400 * NS_PER_S
_UNITS_NS = {"m": 60 * NS_PER_S, "h": 3_600 * NS_PER_S, "d": DAY_NS}
_GRID_STEP_NS = 900 * NS_PER_S
"""Every daylight saving change is a multiple of this, and so is its local time."""


class TimeBin(NamedTuple):
    """An hour or a day from the local time `start`. `period` is the part that is reported."""

    start: datetime
    period: Period


def parse_period(
    start: str | None, end: str | None, default: Period, time_zone: tzinfo = UTC
) -> Period:
    """Parse `--from` and `--to`. A time without a UTC offset is in `time_zone`."""
    now_ns = time.time_ns()
    period = Period(
        _parse_time_ns("--from", start, now_ns, time_zone) if start else default.start_ns,
        _parse_time_ns("--to", end, now_ns, time_zone) if end else default.end_ns,
    )
    if period.start_ns >= period.end_ns:
        first, last = (format_local_time(time_ns, time_zone) for time_ns in default)
        raise UsageError(
            f"--from ({start or f'by default {first}'}) must be before "
            f"--to ({end or f'by default {last}'})"
        )
    return period


def _parse_time_ns(option: str, text: str, now_ns: int, time_zone: tzinfo) -> int:
    if relative := re.fullmatch(r"([0-9]{1,4})([mhd])", text):
        return now_ns - int(relative[1]) * _UNITS_NS[relative[2]]
    try:
        timestamp = datetime.fromisoformat(text)
        if not 1900 <= timestamp.year <= 2200:
            raise ValueError(text)
    except ValueError as error:
        raise UsageError(
            f'{option}: "{text:.60}" is not a time; '
            "expected a value such as 2026-07-31, 2026-07-31T18:00-07:00 or 24h"
        ) from error
    return datetime_to_ns(timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=time_zone))


def intersect_periods(first: Period, second: Period) -> Period | None:
    if first.start_ns <= second.start_ns < second.end_ns <= first.end_ns:
        return second
    start_ns, end_ns = max(first.start_ns, second.start_ns), min(first.end_ns, second.end_ns)
    return Period(start_ns, end_ns) if start_ns < end_ns else None


def get_local_time(time_ns: int, time_zone: tzinfo) -> datetime:
    return datetime.fromtimestamp(time_ns // NS_PER_S, time_zone)


def format_local_time(time_ns: int, time_zone: tzinfo) -> str:
    """Format as, for example, `2026-07-31 18:00:00`."""
    return get_local_time(time_ns, time_zone).isoformat(" ")[:19]


def split_period(period: Period, bin_size: BinSize, time_zone: tzinfo) -> list[TimeBin]:
    """Return the local hours or days that overlap `period`.

    At a daylight saving change, a day has 23 or 25 hours, and a repeated hour is two bins.
    """
    if period.end_ns - period.start_ns > MAX_BINNED_YEARS * 366 * DAY_NS:
        first, last = (format_local_time(time_ns, time_zone) for time_ns in period)
        raise UsageError(
            f"{first} to {last}: expected at most {MAX_BINNED_YEARS} years; set --from and --to"
        )

    def get_bin_key(time_ns: int) -> object:
        local_time = get_local_time(time_ns, time_zone)
        return local_time.date() if bin_size == "day" else (local_time.hour, local_time.utcoffset())

    grid_start = get_local_time(period.start_ns - 2 * DAY_NS, time_zone)
    grid = range(
        datetime_to_ns(grid_start.replace(minute=0, second=0)), period.end_ns, _GRID_STEP_NS
    )
    starts_ns = [next(times_ns) for _, times_ns in groupby(grid, get_bin_key)]
    return [
        TimeBin(get_local_time(start_ns, time_zone), Period(max(start_ns, period.start_ns), end_ns))
        for start_ns, end_ns in pairwise([*starts_ns, period.end_ns])
        if end_ns > period.start_ns
    ]
