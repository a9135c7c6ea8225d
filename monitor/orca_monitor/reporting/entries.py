"""Collect a report's entries, independently of the output format."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from orca_monitor.output.formats import get_species_label
from orca_monitor.reporting.effort import compute_effort
from orca_monitor.reporting.scope import Deployment, ReportScope
from orca_monitor.storage import reports
from orca_monitor.storage.encounters import apply_reviews
from orca_monitor.storage.history import get_intervals
from orca_monitor.storage.queries import Period
from orca_monitor.storage.schema import Row
from orca_monitor.timestamps import NS_PER_S

EntryKind = Literal[
    "listening",
    "not_listening",
    "encounter",
    "retracted",
    "other_species",
    "suppressed",
    "rejected",
    "segment",
]
_SPECIES_BY_CATEGORY = {"counted": "orca", "rejected": "not_orca"}


@dataclass(slots=True)
class Entry:
    """`cause` explains a `not_listening` entry. `row` is an encounter, a segment or a total.

    `species` reflects the operator's review, while `row` has the model's output.
    """

    kind: EntryKind
    source: str
    start_ns: int
    end_ns: int
    cause: str | None = None
    simulated: bool = False
    row: Row = field(default_factory=dict)
    species: str | None = None

    @property
    def duration_s(self) -> float:
        return (self.end_ns - self.start_ns) / NS_PER_S


def iter_report_entries(scope: ReportScope, segments: bool, suppressed: bool) -> Iterator[Entry]:
    for name, deployments in scope.sources.items():
        yield from iter_source_entries(name, deployments)
        if segments or suppressed:
            yield from iter_source_segments(name, deployments, suppressed)


def iter_source_entries(name: str, deployments: list[Deployment]) -> Iterator[Entry]:
    """Yield `iter_entries` of each deployment, under the source name `name`."""
    for deployment in deployments:
        yield from _rename_source(
            iter_entries(deployment.store, deployment.source, deployment.period), name
        )


def iter_source_segments(
    name: str, deployments: list[Deployment], suppressed: bool
) -> Iterator[Entry]:
    """Yield `iter_segment_entries` of each deployment, under the source name `name`."""
    for deployment in deployments:
        entries = iter_segment_entries(
            deployment.store, deployment.source, deployment.period, suppressed
        )
        yield from _rename_source(entries, name)


def _rename_source(entries: Iterator[Entry], name: str) -> Iterator[Entry]:
    for entry in entries:
        entry.source = name
        yield entry


def iter_entries(store: sqlite3.Connection, source: str, period: Period) -> Iterator[Entry]:
    """Yield effort, encounters, and the totals of non-orca segments."""
    effort_entries = get_effort_entries(store, source, period)
    yield from effort_entries
    for row in reports.get_encounters(store, source, period):
        yield create_encounter_entry(store, row)
    yield from iter_total_entries(store, source, period, effort_entries)


def get_effort_entries(store: sqlite3.Connection, source: str, period: Period) -> list[Entry]:
    listening = get_intervals(store, "listening", source, period)
    gaps = get_intervals(store, "gaps", source, period)
    simulated = any(row["simulated"] for row in listening)
    return [
        Entry(
            "not_listening" if interval.cause else "listening",
            source,
            interval.start_ns,
            interval.end_ns,
            interval.cause,
            simulated,
        )
        for interval in compute_effort(listening, gaps, period)
    ]


def create_encounter_entry(store: sqlite3.Connection, encounter: Row) -> Entry:
    row = apply_reviews(store, encounter)
    if row["review"] == "retracted":
        return _create_entry("retracted", row, None)
    return _create_entry("encounter", row, "orca")


def iter_total_entries(
    store: sqlite3.Connection, source: str, period: Period, effort_entries: list[Entry]
) -> Iterator[Entry]:
    """Yield the totals of non-orca segments, which are simulated if `effort_entries` are."""
    simulated = any(entry.simulated for entry in effort_entries)
    for category, segment_count, sound_s in reports.sum_non_orca_segments(store, source, period):
        totals = {"segments": segment_count, "sound_s": round(sound_s, 3)}
        if category in ("suppressed", "rejected"):
            kind: EntryKind = "suppressed" if category == "suppressed" else "rejected"
            yield Entry(kind, source, *period, None, simulated, totals)
        else:
            yield Entry("other_species", source, *period, None, simulated, totals, category)


def iter_segment_entries(
    store: sqlite3.Connection, source: str, period: Period, suppressed: bool
) -> Iterator[Entry]:
    for row in reports.iter_segments(store, source, period, suppressed):
        if (category := row["category"]) == "suppressed":
            yield _create_entry("segment", row, get_species_label(row))
        else:
            yield _create_entry("segment", row, _SPECIES_BY_CATEGORY.get(category, category))


def _create_entry(kind: EntryKind, row: Row, species: str | None) -> Entry:
    simulated = bool(row["simulated"])
    return Entry(kind, row["source"], row["start_ns"], row["end_ns"], None, simulated, row, species)
