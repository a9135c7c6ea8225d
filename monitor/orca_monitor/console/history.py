"""Summarize a period's effort, encounters, segments and measurements for the timeline."""

import sqlite3
from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cache, partial

from pydantic_core import from_json

from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.console.noise import summarize_noise
from orca_monitor.output.records import JsonObject
from orca_monitor.reporting.effort import EffortInterval, compute_effort
from orca_monitor.reporting.formats import describe_cause
from orca_monitor.storage.encounters import get_review_status
from orca_monitor.storage.history import (
    get_corrected_call_types,
    get_encounter,
    get_intervals,
    get_rejection_times,
    iter_bin_totals,
)
from orca_monitor.storage.queries import Period
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

Bins = dict[int, dict[str, dict[str, float]]]
"""Amounts by bin index, kind and label."""
_MAX_BIN_COUNT = 125
_BIN_WIDTHS_NS = [60 * NS_PER_S * minutes for minutes in (1, 5, 30, 60, 120, 360, 720)]
_RESOLUTION_FRACTION = 1 / 300
"""Outages are merged if their durations and spacing are below this fraction of the period."""


def summarize_history(
    connection: sqlite3.Connection, source: str, period: Period, known_until_ns: int
) -> JsonObject:
    encounters = get_intervals(connection, "encounters", source, period)
    retracted_ids = _find_retracted_ids(connection, source, encounters)
    return summarize_effort(connection, source, period, known_until_ns) | {
        "spans": [
            serialize_span(row) | {"retracted": row["id"] in retracted_ids} for row in encounters
        ],
        "noise": summarize_noise(connection, source, period, choose_bin_ns(period)),
        **_aggregate_bins(connection, source, period, encounters),
    }


def summarize_effort(
    connection: sqlite3.Connection, source: str, period: Period, known_until_ns: int
) -> JsonObject:
    """Time after `known_until_ns` is not yet stored, so it counts as neither effort nor outage."""
    effort_rows = get_intervals(connection, "listening", source, period)
    gaps = get_intervals(connection, "gaps", source, period)
    known_period = period._replace(end_ns=max(min(period.end_ns, known_until_ns), period.start_ns))
    intervals = compute_effort(effort_rows, gaps, known_period)
    outages = [interval for interval in intervals if interval.cause]
    return {
        "start": period.start_ns // NS_PER_MS,
        "end": period.end_ns // NS_PER_MS,
        "known": known_period.end_ns // NS_PER_MS,
        "simulated": any(row["simulated"] for row in effort_rows),
        "listening_s": _sum_duration_s(intervals) - _sum_duration_s(outages),
        "deaf_s": _sum_duration_s(outages),
        "deaf": _merge_outages(outages, (period.end_ns - period.start_ns) * _RESOLUTION_FRACTION),
    }


def serialize_span(row: JsonObject) -> JsonObject:
    start_ms, end_ms = row["start_ns"] // NS_PER_MS, row["end_ns"] // NS_PER_MS
    return {"id": row["id"], "start": start_ms, "end": end_ms}


def _find_retracted_ids(
    connection: sqlite3.Connection, source: str, encounters: list[JsonObject]
) -> set[str]:
    """Only encounters with a rejection are recomputed, since a month may have thousands."""
    times_ns = get_rejection_times(connection, source)
    return {
        row["id"]
        for row in encounters
        if bisect_left(times_ns, row["start_ns"] - NS_PER_MS) < bisect_left(times_ns, row["end_ns"])
        and (encounter := get_encounter(connection, row["id"]))
        and get_review_status(connection, encounter) == "retracted"
    }


def _sum_duration_s(intervals: list[EffortInterval]) -> float:
    return sum(interval.end_ns - interval.start_ns for interval in intervals) / NS_PER_S


def _merge_outages(outages: list[EffortInterval], resolution_ns: float) -> list[JsonObject]:
    """Merge short, adjacent outages. `share` is the off-effort fraction of each merged interval."""
    runs: list[list[EffortInterval]] = []
    for outage in outages:
        previous = runs[-1][-1] if runs else None
        if previous and resolution_ns > max(
            previous.end_ns - previous.start_ns,
            outage.start_ns - previous.end_ns,
            outage.end_ns - outage.start_ns,
        ):
            runs[-1].append(outage)
        else:
            runs.append([outage])
    return [
        {
            "start": run[0].start_ns // NS_PER_MS,
            "end": run[-1].end_ns // NS_PER_MS,
            "cause": f"{len(run)} brief gaps" if run[1:] else describe_cause(run[0].cause),
            "share": _sum_duration_s(run) / ((run[-1].end_ns - run[0].start_ns) / NS_PER_S),
        }
        for run in runs
    ]


def choose_bin_ns(period: Period) -> int:
    min_bin_ns = (period.end_ns - period.start_ns) / _MAX_BIN_COUNT
    return next((width for width in _BIN_WIDTHS_NS if width >= min_bin_ns), _BIN_WIDTHS_NS[-1])


def create_bins() -> Bins:
    return defaultdict(lambda: defaultdict(lambda: defaultdict(int)))


def serialize_bins(bins: Bins, bin_ns: int) -> JsonObject:
    return {
        "bin_ms": bin_ns // NS_PER_MS,
        "bins": [{"start": index * bin_ns // NS_PER_MS, **bins[index]} for index in sorted(bins)],
    }


def _aggregate_bins(
    connection: sqlite3.Connection, source: str, period: Period, encounters: list[JsonObject]
) -> JsonObject:
    """Each bin has `segments`, `species`, `calls`, `click_trains` and seconds of `behavior`."""
    bin_ns = choose_bin_ns(period)
    bins = create_bins()
    stray_filter = _StrayTypeFilter(connection, encounters, bin_ns)
    totals: Counter[tuple[str, str]] = Counter()
    for index, kind, label, amount in iter_bin_totals(connection, source, period, bin_ns):
        totals[kind, label] += amount
        is_stray = kind == "calls" and stray_filter.is_stray(index, label)
        amounts = bins[index][kind.removeprefix("simulated_")]
        amounts[UNKNOWN if is_stray else label] += amount / 1_000 if "behavior" in kind else amount
    return serialize_bins(bins, bin_ns) | {
        "segments": totals["segments", "counted"],
        "suppressed": totals["segments", "suppressed"],
        "rejected": totals["segments", "rejected"],
        "species": {label: count for (kind, label), count in totals.items() if kind == "species"},
        "behavior_simulated": any(kind == "simulated_behavior" for kind, _ in totals),
    }


class _StrayTypeFilter:
    """Recognizes a call type that the encounters in its bin count as another population's stray."""

    def __init__(
        self, connection: sqlite3.Connection, encounters: list[JsonObject], bin_ns: int
    ) -> None:
        self._get_corrected_types = cache(partial(get_corrected_call_types, connection))
        self._call_types_json: dict[int, list[str]] = defaultdict(list)
        self._parse_json = cache(from_json)  # Most of a month's rows are never needed.
        for row in encounters:
            if row["call_types"]:
                for index in range(row["start_ns"] // bin_ns, row["end_ns"] // bin_ns + 1):
                    self._call_types_json[index].append(row["call_types"])

    def is_stray(self, bin_index: int, label: str) -> bool:
        texts = self._call_types_json.get(bin_index)
        if not texts or any(label in self._parse_json(text) for text in texts):
            return False
        return label not in self._get_corrected_types()  # This scans every review.
