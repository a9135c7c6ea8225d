"""Orca presence with recording effort, by source and by hour or day."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypedDict, get_args
from warnings import warn

from orca_monitor.errors import UsageError
from orca_monitor.reporting.entries import Entry, iter_source_entries
from orca_monitor.reporting.periods import BinSize, TimeBin, intersect_periods, split_period
from orca_monitor.reporting.scope import Deployment, ReportScope, open_report_scope
from orca_monitor.storage import reports
from orca_monitor.storage.queries import Period
from orca_monitor.timestamps import NS_PER_S


class PresenceRow(TypedDict):
    """One source in one bin, which starts at the local time `start_time`.

    Orcas are present if a segment that is confirmed, or is part of an encounter, starts in the bin.
    Otherwise `orca_present` is False, or None without effort. `review` applies only to presence.
    `segment_count` is the number of orca segments, including those outside any encounter.
    """

    source: str
    start_time: str
    effort_s: float
    segment_count: int
    orca_present: bool | None
    review: Literal["confirmed", "unreviewed"] | None
    humpback_count: int
    dolphin_count: int
    other_count: int
    simulated: bool


PRESENCE_COLUMNS = tuple(PresenceRow.__annotations__)


@dataclass(slots=True)
class _BinTotals:
    effort_ns: int = 0
    amounts: Counter[tuple[str, str]] = field(default_factory=Counter)
    has_encounter: bool = False
    is_confirmed: bool = False
    simulated: bool = False


def read_presence(
    data_directories: Sequence[Path],
    bin_size: BinSize,
    time_zone: str | None = "UTC",
    start: str | None = None,
    end: str | None = None,
    source: str | None = None,
) -> list[PresenceRow]:
    """Return the rows of `orca-monitor report --bin`, and issue its warnings."""
    if bin_size not in get_args(BinSize):
        raise UsageError(f'bin size "{bin_size}": expected hour or day')
    with open_report_scope(data_directories, start, end, source, time_zone) as scope:
        for warning in scope.warnings:
            warn(warning, stacklevel=2)
        return list(iter_presence(scope, bin_size))


def iter_presence(scope: ReportScope, bin_size: BinSize) -> Iterator[PresenceRow]:
    bins = split_period(scope.period, bin_size, scope.time_zone)
    for name, deployments in scope.sources.items():
        yield from compute_presence(name, deployments, iter_source_entries(name, deployments), bins)


def compute_presence(
    name: str, deployments: list[Deployment], entries: Iterable[Entry], bins: list[TimeBin]
) -> list[PresenceRow]:
    """Return one row for each of `bins`. `entries` are those of `deployments`."""
    totals = [_BinTotals() for _ in bins]
    starts_ns = [time_bin.period.start_ns for time_bin in bins]

    def iter_overlaps(period: Period) -> Iterator[tuple[_BinTotals, Period]]:
        first_index = max(bisect_right(starts_ns, period.start_ns) - 1, 0)
        for index in range(first_index, bisect_left(starts_ns, period.end_ns)):
            if overlap := intersect_periods(bins[index].period, period):
                yield totals[index], overlap

    for entry in entries:
        if entry.kind in ("listening", "encounter"):
            for total, overlap in iter_overlaps(Period(entry.start_ns, entry.end_ns)):
                total.simulated |= entry.simulated
                if entry.kind == "listening":
                    total.effort_ns += overlap.end_ns - overlap.start_ns
                elif not total.has_encounter:
                    # An encounter can span a bin in which nothing was recorded or detected.
                    total.has_encounter = any(
                        reports.has_orca_segment(deployment.store, deployment.source, overlap)
                        for deployment in deployments
                    )
    for deployment in deployments:
        for total, overlap in iter_overlaps(deployment.period):
            total.amounts.update(reports.sum_amounts(deployment.store, deployment.source, overlap))
        for time_ns in reports.get_confirmed_times_ns(
            deployment.store, deployment.source, deployment.period
        ):
            totals[bisect_right(starts_ns, time_ns) - 1].is_confirmed = True
    return [_create_row(name, *pair) for pair in zip(bins, totals, strict=True)]


def _create_row(name: str, time_bin: TimeBin, total: _BinTotals) -> PresenceRow:
    is_present = total.has_encounter or total.is_confirmed
    return {
        "source": name,
        "start_time": time_bin.start.isoformat().replace("+00:00", "Z"),
        "effort_s": round(total.effort_ns / NS_PER_S, 3),
        "segment_count": total.amounts["segments", "counted"],
        "orca_present": is_present if is_present or total.effort_ns else None,
        "review": "confirmed" if total.is_confirmed else "unreviewed" if is_present else None,
        "humpback_count": total.amounts["species", "humpback"],
        "dolphin_count": total.amounts["species", "dolphin"],
        "other_count": total.amounts["species", "other"],
        "simulated": total.simulated,
    }
