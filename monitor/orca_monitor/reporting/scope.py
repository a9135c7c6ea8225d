"""Open the stores of a report, and determine its sources, its period and its warnings."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import tzinfo
from itertools import pairwise
from pathlib import Path

from orca_monitor.audio.filename_times import parse_time_zone
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.reporting.periods import (
    DAY_NS,
    format_local_time,
    intersect_periods,
    parse_period,
)
from orca_monitor.storage import reports
from orca_monitor.storage.queries import (
    Period,
    get_incidents,
    get_recorded_period,
    get_source_names,
    is_store_intact,
    open_snapshot,
)
from orca_monitor.storage.schema import STORE_NAME, Row
from orca_monitor.text import format_count


@dataclass(frozen=True, slots=True)
class Deployment:
    """The records of `source` in one data directory. `period` is the part that is reported."""

    data_directory: Path
    store: sqlite3.Connection
    source: str
    is_scanned: bool
    period: Period


@dataclass(frozen=True, slots=True)
class ReportScope:
    """`sources` maps each displayed name to deployments that cover `period` exactly once."""

    sources: dict[str, list[Deployment]]
    period: Period
    time_zone: tzinfo
    warnings: list[str]


@contextmanager
def open_report_scope(
    data_directories: Sequence[Path],
    start: str | None = None,
    end: str | None = None,
    source: str | None = None,
    time_zone: str | None = None,
) -> Iterator[ReportScope]:
    """Yield the scope that the options select, with one snapshot of each store.

    By default the period of a station ends now, so that a stopped station is visible, and that of
    a scan ends with its last recording.
    """
    zone = parse_time_zone("--time-zone", time_zone or "UTC")
    assert zone
    now_ns = time.time_ns()
    last_day = Period(now_ns - DAY_NS, now_ns)
    deployments: list[Deployment] = []
    warnings: list[str] = []
    with ExitStack() as stack:
        for directory in {path.resolve(): path for path in data_directories}.values():
            store = stack.enter_context(open_snapshot(directory))
            _validate_store(store, directory)
            warnings += (_describe_incident(row, directory, zone) for row in get_incidents(store))
            deployments += _find_deployments(store, directory, last_day)
        sources = _select_sources(_group_deployments(deployments), source)
        selected = [deployment for group in sources.values() for deployment in group]
        period = parse_period(start, end, _get_default_period(selected, last_day), zone)
        warnings += _describe_incomplete_recordings(selected)
        sources = {name: _divide_period(group, period) for name, group in sources.items()}
        yield ReportScope(sources, period, zone, warnings)


def _validate_store(store: sqlite3.Connection, directory: Path) -> None:
    """Rows in a corrupt page can be omitted without an error, which would imply absence."""
    if not is_store_intact(store):
        raise OrcaError(
            f"{directory / STORE_NAME}: the store is corrupt, so a report would be incomplete; "
            "restart the station to recover its rows, restore a backup, "
            "or scan into a new directory"
        )


def _describe_incident(incident: Row, directory: Path, time_zone: tzinfo) -> str:
    local_time = format_local_time(incident["time_ns"], time_zone)
    text = (
        f"{directory / STORE_NAME} was found {incident['cause']} at {local_time} {time_zone} "
        "and replaced, so earlier records may be missing"
    )
    if incident["damaged_tables"]:
        text += f"; corrupt tables: {', '.join(incident['damaged_tables'])}"
    if incident["kept_file"]:
        text += f"; {incident['salvaged_rows']} rows were recovered from {incident['kept_file']}"
    return text


def _describe_incomplete_recordings(deployments: list[Deployment]) -> Iterator[str]:
    for deployment in deployments:
        if file_count := reports.count_untimed_recordings(deployment.store, deployment.source):
            yield (
                f"{deployment.source}: no start time for {format_count(file_count, 'file')}, so no "
                "effort or presence; only --format raven lists those segments"
            )
        if file_count := reports.count_unfinished_recordings(deployment.store, deployment.source):
            yield (
                f"{deployment.source}: {format_count(file_count, 'file')} corrupt or not "
                "completely scanned, so presence may be missing; repeat the scan"
            )


def _find_deployments(
    store: sqlite3.Connection, directory: Path, last_day: Period
) -> Iterator[Deployment]:
    """Yield each source with the extent of its records, which is empty if none has a time."""
    no_records = Period(last_day.end_ns, last_day.end_ns)
    for name in get_source_names(store):
        is_scanned = reports.is_source_scanned(store, name)
        if is_scanned:
            extent = reports.get_scanned_period(store, name) or no_records
        else:
            extent = get_recorded_period(store) or last_day
        yield Deployment(directory, store, name, is_scanned, extent)


def _group_deployments(deployments: list[Deployment]) -> dict[str, list[Deployment]]:
    """Return the deployments by displayed name, which has the directory if it is ambiguous."""
    by_name: dict[str, list[Deployment]] = defaultdict(list)
    for deployment in sorted(deployments, key=lambda member: (member.source, member.period)):
        by_name[deployment.source].append(deployment)
    sources: dict[str, list[Deployment]] = {}
    for name, group in by_name.items():
        if len(group) == 1 or _is_redeployment(group):
            sources[name] = group
        else:
            sources |= {str(member.data_directory / name): [member] for member in group}
    return sources


def _is_redeployment(group: list[Deployment]) -> bool:
    """Return whether they are successive, and share a name that the user chose."""
    from orca_monitor.settings.schema import SourceSettings  # Slow to import, and rarely needed.

    overlaps = (intersect_periods(first.period, second.period) for first, second in pairwise(group))
    return group[0].source != SourceSettings.model_fields["name"].default and not any(overlaps)


def _select_sources(
    sources: dict[str, list[Deployment]], source: str | None
) -> dict[str, list[Deployment]]:
    selected = {
        name: group
        for name, group in sources.items()
        if not source or source in (name, group[0].source)
    }
    if source and not selected:
        raise UsageError(f'--source "{source}": no records; expected one of {", ".join(sources)}')
    return selected


def _get_default_period(deployments: list[Deployment], last_day: Period) -> Period:
    extents = [
        member.period for member in deployments if member.period.start_ns < member.period.end_ns
    ]
    if not extents:
        return last_day
    end_ns = max(extent.end_ns for extent in extents)
    if not all(deployment.is_scanned for deployment in deployments):
        end_ns = max(end_ns, last_day.end_ns)
    return Period(min(extent.start_ns for extent in extents), end_ns)


def _divide_period(deployments: list[Deployment], period: Period) -> list[Deployment]:
    """Give each deployment the part of `period` that precedes the next one's first record."""
    starts_ns = [deployment.period.start_ns for deployment in deployments[1:]]
    bounds = pairwise([period.start_ns, *starts_ns, period.end_ns])
    return [
        replace(deployment, period=part)
        for deployment, bound in zip(deployments, bounds, strict=True)
        if (part := intersect_periods(Period(*bound), period))
    ]
