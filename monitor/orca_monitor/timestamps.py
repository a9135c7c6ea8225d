"""UTC timestamps as integer nanoseconds since the Unix epoch."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

NS_PER_MS = 1_000_000
NS_PER_S = 1_000_000_000
MIN_VALID_TIME_NS = 10**18
"""September 2001. An earlier timestamp comes from a clock that has not been set."""
MIN_CLOCK_STEP_NS = 2 * NS_PER_S
"""A smaller change of a clock's offset is drift or jitter."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class HostClock(NamedTuple):
    """The setting of the system clock. Within one `boot_id`, a step changes `boot_ns` equally."""

    boot_id: str
    boot_ns: int


def samples_to_ns(sample_count: int, rate_hz: int) -> int:
    return sample_count * NS_PER_S // rate_hz


def get_boot_time_ns() -> int:
    """Return the time of the host's boot, which changes only when the system clock is stepped."""
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def read_host_clock() -> HostClock:
    boot_id = ""
    with suppress(OSError):
        boot_id = BOOT_ID_PATH.read_text().strip()
    return HostClock(boot_id, get_boot_time_ns())


def datetime_to_ns(timestamp: datetime) -> int:
    return (timestamp - _EPOCH) // timedelta(microseconds=1) * 1000


def format_iso_time(time_ns: int) -> str:
    """Format as ISO 8601 with milliseconds, for example `2027-01-02T11:21:19.250Z`."""
    hour, hour_ms = divmod(time_ns // NS_PER_MS, 3_600_000)
    digits = str(10_000_000 + hour_ms + hour_ms // 60_000 * 40_000)  # 1, then MMSSmmm.
    return f"{_format_iso_hour(hour)}:{digits[1:3]}:{digits[3:5]}.{digits[5:]}Z"


@lru_cache
def _format_iso_hour(hour: int) -> str:
    """This is cached because `isoformat` would otherwise dominate a report of every segment."""
    return (_EPOCH + timedelta(hours=hour)).isoformat()[:13]
