"""Format a report's rows as CSV, a Raven selection table or an Audacity label track."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, batched

from orca_monitor.errors import UsageError
from orca_monitor.output.activity import ActivityRecord
from orca_monitor.output.formats import (
    BEARING_COLUMNS,
    Selection,
    format_audacity_row,
    format_call_type_counts,
    format_calls,
    format_raven_header,
    format_raven_row,
    format_segment_label,
)
from orca_monitor.reporting.entries import Entry, iter_segment_entries
from orca_monitor.reporting.periods import intersect_periods
from orca_monitor.reporting.presence import PRESENCE_COLUMNS, PresenceRow
from orca_monitor.reporting.scope import Deployment
from orca_monitor.storage.queries import Period
from orca_monitor.storage.reports import get_recordings
from orca_monitor.storage.schema import Row
from orca_monitor.text import escape_text_cell
from orca_monitor.timestamps import NS_PER_S, format_iso_time

_ACTIVITY_COLUMNS = tuple(ActivityRecord.__annotations__)
_NO_ACTIVITY = (None,) * len(_ACTIVITY_COLUMNS)
COLUMNS = (
    *("kind", "source", "start_time", "end_time", "seconds", "cause", "simulated", "id"),
    *("segments", "sound_s", "score", "behavior", "behavior_simulated", "end_reason"),
    *("latitude", "longitude", "fix_age_s", "clip", "clip_offset_s"),
    *("calls", "suppressed", "review", "reviewed_calls"),
    *("review_cause", "recording", "predicted_species", "species_probability"),
    *BEARING_COLUMNS,
    *_ACTIVITY_COLUMNS,
    *("true_bearing_left_deg", "true_bearing_right_deg", "population", "species"),
)
_RAVEN_COLUMNS = *COLUMNS[1:-1], "final_species"
"""A column named `species` would override an edited `Annotation` when read as labels."""
_CSV_BATCH_SIZE = 100
_escape_repeated_cell = lru_cache(escape_text_cell)
_CAUSE_DESCRIPTIONS = {
    "no_record": "off or without audio",
    "not_recording": "not recording",
    "restart": "capture down",
    "overrun": "detect down",
    "lost": "source lost",
    "not_finite": "bad samples",
    "flat": "flat line",
    "hum": "mains hum",
    "low_rate": "sample rate too low",
}


def describe_cause(cause: str | None) -> str:
    return _CAUSE_DESCRIPTIONS.get(cause or "", cause or "")


def format_csv_report(entries: Iterable[Entry], _: Period) -> Iterator[str]:
    return _format_csv(COLUMNS, map(_get_cells, entries))


def format_presence_csv(rows: Iterable[PresenceRow]) -> Iterator[str]:
    cells = (
        [str(cell).lower() if isinstance(cell, bool) else cell for cell in escaped.values()]
        for row in rows
        for escaped in [row | {"source": escape_text_cell(row["source"])}]
    )
    return _format_csv(PRESENCE_COLUMNS, cells)


def _format_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield several lines at a time. Text from users or models must already be escaped."""
    yield ",".join(columns) + "\r\n"
    for batch in batched(rows, _CSV_BATCH_SIZE, strict=False):
        buffer = io.StringIO()
        csv.writer(buffer).writerows(batch)
        yield buffer.getvalue()


def format_raven_report(entries: Iterable[Entry], period: Period) -> Iterator[str]:
    """Yield every entry, with times relative to the start of `period`."""
    yield format_raven_header(_RAVEN_COLUMNS)
    for selection_id, entry in enumerate(entries, 1):
        selection = _create_selection(entry, period, entry.kind)
        yield format_raven_row(selection_id, selection, _get_cells(entry)[1:])


def format_raven_recordings(deployments: list[Deployment], suppressed: bool) -> Iterator[str]:
    """Yield each segment with its audio file, and its time in the sequence of all the files."""
    if stations := [deployment.source for deployment in deployments if not deployment.is_scanned]:
        raise UsageError(
            f"--format raven: {stations[0]} is a station, whose times cannot share a table with "
            "those of scanned files; select one with --source or --data-dir"
        )
    yield format_raven_header(("Begin Path", "File Offset (s)", *_RAVEN_COLUMNS))
    recordings = [
        (deployment, recording)
        for deployment in deployments
        for recording in get_recordings(deployment.store, deployment.source, deployment.period)
    ]
    # A file with internal pauses has several rows, of which the last gives its duration.
    durations_s = {
        row["path"]: row["offset_s"] + (row["end_ns"] - row["start_ns"]) / NS_PER_S
        for _, row in recordings
    }
    offsets_s = dict(zip(durations_s, accumulate(durations_s.values(), initial=0.0), strict=False))
    segments = (
        (recording, entry)
        for deployment, recording in recordings
        for entry in _iter_recording_segments(deployment, recording, suppressed)
    )
    for selection_id, (recording, entry) in enumerate(segments, 1):
        file_offset_s = recording["offset_s"] + entry.row["start_s"]
        start_s = offsets_s[recording["path"]] + file_offset_s
        end_s, label = start_s + entry.duration_s, entry.species or entry.kind
        selection = Selection(start_s, end_s, label, entry.row["channel"], recording["rate_hz"])
        cells = dict(zip(_RAVEN_COLUMNS, _get_cells(entry)[1:], strict=True))
        if not recording["has_time"]:
            cells |= {"start_time": None, "end_time": None}
        location = os.fsdecode(recording["path"]), f"{file_offset_s:.6f}"
        yield format_raven_row(selection_id, selection, (*location, *cells.values()))


def _iter_recording_segments(
    deployment: Deployment, recording: Row, suppressed: bool
) -> Iterator[Entry]:
    period = Period(recording["start_ns"], recording["end_ns"])
    if recording["has_time"]:
        period = intersect_periods(period, deployment.period) or period
    entries = iter_segment_entries(deployment.store, deployment.source, period, suppressed)
    return (entry for entry in entries if entry.row["stream"] == recording["stream"])


def format_audacity_report(entries: Iterable[Entry], period: Period) -> Iterator[str]:
    for entry in entries:
        row, label = entry.row, entry.kind + f" {entry.species}" * (entry.kind == "other_species")
        if entry.kind == "segment":
            label = format_segment_label(row)
        review = row.get("review") if entry.kind != "retracted" else None
        flags = entry.cause, row.get("suppressed") and "suppressed", review, row.get("review_cause")
        parts = filter(None, (label, *flags, entry.simulated and "(simulated)"))
        yield format_audacity_row(_create_selection(entry, period, " ".join(map(str, parts))))


def _create_selection(entry: Entry, period: Period, label: str) -> Selection:
    """Return `entry` as a selection, with times relative to the start of `period`."""
    start_s, end_s = (
        max(time_ns - period.start_ns, 0) / NS_PER_S for time_ns in (entry.start_ns, entry.end_ns)
    )
    return Selection(start_s, end_s, label, entry.row.get("channel", 1))


def _get_cells(entry: Entry) -> tuple[object, ...]:
    """Return the cells of `COLUMNS`, with the text from users and models escaped."""
    get_value = entry.row.get
    behavior, position = get_value("behavior") or {}, get_value("position") or {}
    species, bearing = get_value("species"), get_value("bearing") or entry.row
    activity = get_value("activity")
    if entry.kind == "segment":
        behavior_text, calls = behavior.get("label", ""), format_calls(entry.row)
    else:
        shares = behavior.get("shares", {}).items()
        behavior_text = "; ".join(f"{label} {fraction:.3f}" for label, fraction in shares)
        calls = format_call_type_counts(get_value("call_types"))
    return (
        entry.kind,
        _escape_repeated_cell(entry.source),
        format_iso_time(entry.start_ns),
        format_iso_time(entry.end_ns),
        round(entry.duration_s, 3),
        entry.cause,
        entry.simulated,
        escape_text_cell(get_value("id", "")),
        get_value("segments"),
        get_value("sound_s"),
        get_value("score"),
        _escape_repeated_cell(behavior_text),
        behavior.get("simulated"),
        get_value("end_reason"),
        position.get("latitude"),
        position.get("longitude"),
        position.get("age_s"),
        get_value("clip"),
        get_value("offset_s"),
        escape_text_cell(calls),
        get_value("suppressed"),
        get_value("review"),
        get_value("corrections") and escape_text_cell(_format_corrections(entry.row)),
        get_value("review_cause"),
        bool(get_value("recording")) or None,
        species and species["label"],
        species and species["probabilities"][species["label"]],
        bearing.get("bearing_deg"),
        bearing.get("bearing_error_deg"),
        *(map(activity.get, _ACTIVITY_COLUMNS) if activity else _NO_ACTIVITY),
        *(bearing.get("true_bearings_deg") or (None, None)),
        get_value("population"),
        entry.species,
    )


def _format_corrections(segment: Row) -> str:
    return "; ".join(
        f"{call['label']} at {call['start_s'] - segment['start_s']:.2f} s"
        for call in segment["corrections"]
    )
