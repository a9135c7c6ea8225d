"""Partition a period into intervals with and without recording effort."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from orca_monitor.storage.queries import Period
from orca_monitor.storage.schema import Row
from orca_monitor.timestamps import NS_PER_S

NO_RECORD = "no_record"
_MAX_JITTER_NS = NS_PER_S
"""A shorter interval without a record results from adjusting stream time to the system clock."""


@dataclass(slots=True)
class EffortInterval:
    """`cause` is the reason that the station had no usable audio, or None if it had."""

    start_ns: int
    end_ns: int
    cause: str | None


def compute_effort(listening: list[Row], gaps: list[Row], period: Period) -> list[EffortInterval]:
    """Return intervals that cover `period` exactly once, even if rows overlap in time."""
    rows = [(row, row["fault"]) for row in listening] + [(row, row["cause"]) for row in gaps]
    deltas: dict[int, list[tuple[str | None, int]]] = defaultdict(
        list, {boundary_ns: [] for boundary_ns in period}
    )
    min_ns, max_ns = period
    for row, cause in rows:
        for time_ns, delta in ((row["start_ns"], 1), (row["end_ns"], -1)):
            clamped_ns = min_ns if time_ns < min_ns else max_ns if time_ns > max_ns else time_ns
            deltas[clamped_ns].append((cause, delta))
    active_counts: dict[str | None, int] = defaultdict(int)
    intervals: list[EffortInterval] = []
    for start_ns, end_ns in pairwise(sorted(deltas)):
        for cause, delta in deltas[start_ns]:
            active_counts[cause] += delta
        causes = [cause for cause, count in active_counts.items() if count > 0]
        cause = None if None in causes else causes[0] if causes else NO_RECORD
        is_jitter = not causes and end_ns - start_ns < _MAX_JITTER_NS
        if intervals and (is_jitter or intervals[-1].cause == cause):
            intervals[-1].end_ns = end_ns
        elif not is_jitter or end_ns == period.end_ns:
            previous_end_ns = intervals[-1].end_ns if intervals else period.start_ns
            intervals.append(EffortInterval(previous_end_ns, end_ns, cause))
    return intervals
