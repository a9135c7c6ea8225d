"""Format a report as text for a terminal."""

from collections import Counter
from collections.abc import Iterator
from datetime import tzinfo

from orca_monitor.output.formats import format_bearing, format_behavior, format_call_type_counts
from orca_monitor.reporting.entries import Entry, iter_source_entries, iter_source_segments
from orca_monitor.reporting.formats import describe_cause
from orca_monitor.reporting.noise import read_call_band_noise
from orca_monitor.reporting.periods import BinSize, format_local_time, split_period
from orca_monitor.reporting.presence import PresenceRow, compute_presence
from orca_monitor.reporting.scope import ReportScope
from orca_monitor.reporting.summary import (
    describe_encounter,
    describe_presence,
    describe_totals,
    summarize_entries,
)
from orca_monitor.reporting.validation import PrecisionEstimate, estimate_source_precision
from orca_monitor.text import escape_unprintable, format_duration

MIN_LISTED_GAP_S = 60
"""Shorter gaps appear only in the totals."""
MIN_LISTED_PAUSE_S = 3_600
"""The same for the pauses between a recorder's files, of which a duty cycle has thousands."""
_PRESENCE_LINE = "  {:<25}  {:>11}  {:<19}  {:>8}  {:>8}  {:>7}  {:>5}\n"
_PRECISION_LINE = "  {:>9}  {:>8}  {:>8}  {:>6}  {:>10}  {:>9}  {}\n"


def format_table_report(
    scope: ReportScope, bin_size: BinSize | None, with_segments: bool, with_suppressed: bool
) -> Iterator[str]:
    """Yield each source's totals, followed by its bins or else by its encounters and gaps."""
    time_zone = scope.time_zone
    bins = split_period(scope.period, bin_size, time_zone) if bin_size else None
    start, end = (format_local_time(time_ns, time_zone) for time_ns in scope.period)
    yield f"From {start} to {end} {time_zone}\n"
    yield from (f"Warning: {escape_unprintable(warning)}\n" for warning in scope.warnings)
    for name, deployments in scope.sources.items():
        entries = list(iter_source_entries(name, deployments))
        summary = summarize_entries(entries)
        yield f"\n{escape_unprintable(name)}{' (simulated sound)' * summary.simulated}\n"
        yield from (f"  {heading:<15}{text}\n" for heading, text in describe_totals(summary))
        if noise := read_call_band_noise(deployments):
            yield f"  {'noise':<15}{noise.describe_levels()}\n"
        yield from _format_precision(estimate_source_precision(deployments))
        yield "\n"
        if bins:
            yield from _format_presence(compute_presence(name, deployments, entries, bins))
        else:
            listed_entries = sorted(filter(_is_listed, entries), key=lambda entry: entry.start_ns)
            yield from (_format_line(entry, time_zone) for entry in listed_entries)
        if with_segments or with_suppressed:
            segments = iter_source_segments(name, deployments, with_suppressed)
            yield from (_format_line(entry, time_zone) for entry in segments)


def _is_listed(entry: Entry) -> bool:
    if entry.kind != "not_listening":
        return entry.kind in ("encounter", "retracted")
    is_pause = entry.cause == "not_recording"
    return entry.duration_s >= (MIN_LISTED_PAUSE_S if is_pause else MIN_LISTED_GAP_S)


def _format_line(entry: Entry, time_zone: tzinfo) -> str:
    if entry.kind == "segment":
        details = _describe_segment(entry)
    else:
        details = describe_cause(entry.cause) if entry.cause else describe_encounter(entry)
    start = format_local_time(entry.start_ns, time_zone)
    duration, kind = format_duration(entry.duration_s), entry.kind.replace("_", " ")
    return f"  {start}  {duration:>11}  {kind:<13}  {details}\n"


def _describe_segment(segment: Entry) -> str:
    row = segment.row
    calls = format_call_type_counts(Counter(call["label"] for call in row["calls"] or ()))
    parts = (
        f"{segment.species}, score {row['score']:.2f}, behavior {format_behavior(row)}",
        calls and f"calls {calls}",
        format_bearing(row),
        row["suppressed"] and "suppressed",
        row["review"],
    )
    return "; ".join(filter(None, parts))


def _format_presence(rows: list[PresenceRow]) -> Iterator[str]:
    headings = "start", "effort", "orcas", "segments", "humpback", "dolphin", "other"
    yield _PRESENCE_LINE.format(*headings)
    for row in rows:
        yield _PRESENCE_LINE.format(
            *(row["start_time"], format_duration(row["effort_s"]), describe_presence(row)),
            *(row["segment_count"], row["humpback_count"], row["dolphin_count"]),
            row["other_count"],
        )


def _format_precision(estimates: list[PrecisionEstimate]) -> Iterator[str]:
    if estimates:
        headings = "threshold", "segments", "reviewed", "unsure", "unreviewed", "precision"
        yield "\n" + _PRECISION_LINE.format(*headings, "95% interval")
    for estimate in estimates:
        yield _PRECISION_LINE.format(
            *(f"{estimate.threshold:.2f}", estimate.population_count, estimate.reviewed_count),
            *(estimate.unsure_count, estimate.unreviewed_count),
            "-" if estimate.precision is None else f"{estimate.precision:.1%}",
            f"{estimate.lower:.1%} to {estimate.upper:.1%}",
        )
