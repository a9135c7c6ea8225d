"""Total a source's entries, and describe them in text that the table and the page share."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from orca_monitor.output.activity import format_activity
from orca_monitor.output.formats import (
    format_bearing,
    format_behavior_budget,
    format_call_type_counts,
    format_population,
)
from orca_monitor.reporting.entries import Entry
from orca_monitor.reporting.formats import describe_cause
from orca_monitor.reporting.presence import PresenceRow
from orca_monitor.text import format_count, format_duration

_END_REASON_DESCRIPTIONS = {None: "not ended", "not_listening": "end not heard"}


@dataclass(slots=True)
class SourceSummary:
    """`off_effort_s` is by cause. Segment counts and `species_s` exclude orcas."""

    effort_s: float = 0.0
    off_effort_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    encounters: list[Entry] = field(default_factory=list)
    retracted_count: int = 0
    suppressed_count: int = 0
    rejected_count: int = 0
    species_counts: Counter[str] = field(default_factory=Counter)
    species_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    simulated: bool = False

    @property
    def effort_fraction(self) -> float:
        return self.effort_s / (self.effort_s + sum(self.off_effort_s.values()))


def summarize_entries(entries: Iterable[Entry]) -> SourceSummary:
    summary = SourceSummary()
    for entry in entries:
        summary.simulated |= entry.simulated
        match entry.kind:
            case "listening":
                summary.effort_s += entry.duration_s
            case "not_listening":
                summary.off_effort_s[describe_cause(entry.cause)] += entry.duration_s
            case "encounter":
                summary.encounters.append(entry)
            case "retracted":
                summary.retracted_count += 1
            case "suppressed":
                summary.suppressed_count += entry.row["segments"]
            case "rejected":
                summary.rejected_count += entry.row["segments"]
            case "other_species":
                assert entry.species
                summary.species_counts[entry.species] += entry.row["segments"]
                summary.species_s[entry.species] += entry.row["sound_s"]
    return summary


def describe_totals(summary: SourceSummary) -> list[tuple[str, str]]:
    """Return (heading, text) for each total that applies."""
    causes = ", ".join(
        f"{cause} {format_duration(duration_s)}"
        for cause, duration_s in Counter(summary.off_effort_s).most_common()
    )
    species = "; ".join(
        f"{label} {format_count(segment_count, 'segment')}, "
        f"{format_duration(summary.species_s[label])}"
        for label, segment_count in summary.species_counts.most_common()
    )
    off_effort = format_duration(sum(summary.off_effort_s.values()))
    absence = "none while listening" if summary.effort_s else "unknown: not listening"
    totals = (
        ("listening", True, f"{format_duration(summary.effort_s)} ({summary.effort_fraction:.1%})"),
        ("not listening", causes, f"{off_effort}: {causes}"),
        ("encounters", True, str(len(summary.encounters) or absence)),
        (
            "retracted",
            summary.retracted_count,
            f"{format_count(summary.retracted_count, 'encounter')}, by review",
        ),
        ("other species", species, species),
        (
            "suppressed",
            summary.suppressed_count,
            f"{format_count(summary.suppressed_count, 'segment')}, by the site filter",
        ),
        (
            "rejected",
            summary.rejected_count,
            f"{format_count(summary.rejected_count, 'segment')}, by review",
        ),
    )
    return [(heading, text) for heading, is_shown, text in totals if is_shown]


def describe_encounter(encounter: Entry) -> str:
    """Return, for example, `12 segments, 40 s of sound; calls S01 x 9; confirmed`."""
    row = encounter.row
    calls = format_call_type_counts(row["call_types"])
    parts = (
        f"{format_count(row['segments'], 'segment')}, {format_duration(row['sound_s'])} of sound",
        format_population(row["population"]),
        row["behavior"] and format_behavior_budget(row["behavior"]),
        calls and f"calls {calls}",
        format_activity(row["activity"]),
        row["bearing"] and f"last {format_bearing(row['bearing'])}",
        _END_REASON_DESCRIPTIONS.get(row["end_reason"]),
        row["rejected_segments"]
        and f"{format_count(row['rejected_segments'], 'segment')} rejected",
        row["review"] == "confirmed" and "confirmed",
        row["recording"] and "replayed recording",
    )
    return "; ".join(filter(None, parts))


def describe_presence(row: PresenceRow) -> str:
    if row["orca_present"]:
        return f"present, {row['review']}"
    return "no effort" if row["orca_present"] is None else "not detected"
