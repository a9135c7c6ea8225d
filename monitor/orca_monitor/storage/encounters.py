"""Recompute stored encounters from the operator's reviews.

The `encounters` table keeps the model's output. Reviews are applied whenever a row is read, so the
result does not depend on a running station, and undoing a review restores the encounter.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from orca_monitor.analysis.bearing import Bearing
from orca_monitor.analysis.duty_cycle import RecordedTimeline
from orca_monitor.analysis.encounters import (
    Encounter,
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES, Behavior
from orca_monitor.analysis.population import UNKNOWN_POPULATION, decide_population, sum_call_types
from orca_monitor.output.activity import create_activity_record
from orca_monitor.output.events import BearingRecord
from orca_monitor.storage.queries import Period, decode_row, get_overlapping_rows
from orca_monitor.storage.recordings import get_recording_intervals
from orca_monitor.storage.schema import Row
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

ReviewStatus = Literal["confirmed", "retracted"]
_ENCOUNTER_SEGMENTS = """
    SELECT * FROM segments WHERE source = :source AND stream = :stream
    AND start_s >= :start_s AND start_s < :end_s
    UNION ALL
    SELECT * FROM segments WHERE source = :source AND +stream IS NOT :stream
    AND start_ns >= :start_ns AND start_ns < :end_ns"""
"""Offsets select in the encounter's first stream, because a clock step does not affect them."""


def get_reviewed_encounters(store: sqlite3.Connection, source: str, period: Period) -> list[Row]:
    """Return `apply_reviews` of each encounter that overlaps `period`, retracted ones included."""
    rows = get_overlapping_rows(store, "encounters", source, period)
    return [apply_reviews(store, row) for row in rows]


def get_reviewed_encounter(store: sqlite3.Connection, encounter_id: str) -> Row | None:
    row = store.execute("SELECT * FROM encounters WHERE id = ?", [encounter_id]).fetchone()
    return apply_reviews(store, decode_row(row)) if row else None


def apply_reviews(store: sqlite3.Connection, encounter: Row) -> Row:
    """Return a decoded `encounters` row with the totals and times of its remaining orca segments.

    `review` is `get_review_status`, and `rejected_segments` is a count. A retracted encounter keeps
    its original times.
    """
    verdict_counts = Counter(_iter_verdicts(store, encounter))
    reviewed: Row = encounter | {
        "population": encounter["population"] or UNKNOWN_POPULATION,
        "review": _decide_status(store, encounter, verdict_counts),
        "rejected_segments": verdict_counts["rejected"],
    }
    if not (verdict_counts["rejected"] or verdict_counts["confirmed"]):
        return reviewed
    segments, timeline = iter_encounter_segments(store, encounter), _get_timeline(store, encounter)
    return reviewed | recompute_totals(
        encounter, segments, timeline, reviewed["review"] == "retracted"
    )


def recompute_totals(
    encounter: Row, segments: Iterable[Row], timeline: RecordedTimeline, is_retracted: bool
) -> Row:
    """Return the columns of `encounter` that change with the reviews in its `segments`."""
    orca_segments, totals = list(filter(is_orca_segment, segments)), Encounter(0.0, 0.0)
    for segment in orca_segments:
        start_s = timeline.convert_to_recorded_s(segment["start_ns"])
        totals.add_sound_event(create_sound_event(segment, start_s))
    columns = summarize_totals(totals, encounter["behavior"])
    columns["sound_s"] = round(totals.sound_s, 9)
    period = Period(encounter["start_ns"], encounter["end_ns"])
    if orca_segments and not is_retracted:
        period = Period(orca_segments[0]["start_ns"], max(row["end_ns"] for row in orca_segments))
    if activity := encounter["activity"]:
        totals.start_s, totals.end_s = map(timeline.convert_to_recorded_s, period)
        totals.click_train_count = activity["click_train_count"]
        totals.buzz_count = activity["buzz_count"]
        columns["activity"] = create_activity_record(totals)
    if not encounter["population"]:
        # The call-type model of releases up to 0.3.0 knew one population, so it is no evidence.
        reviewed_types = totals.reviewed_types
        columns["population"] = decide_population(reviewed_types, reviewed_types).population
        columns["call_types"] = sum_call_types([totals.call_types]) or None
    return columns | period._asdict()


def summarize_totals(totals: Encounter, behavior: Row | None) -> Row:
    """Return the columns of `encounters` that sum its segments. `behavior` is null if it was."""
    budget = {"shares": totals.budget.fractions, "seconds": totals.budget.seconds}
    population, call_types = decide_population(totals.call_types, totals.reviewed_types)
    return {
        "segments": totals.segments,
        "sound_s": totals.sound_s,
        "score": totals.score,
        "behavior": behavior and budget | {"simulated": behavior["simulated"]},
        "call_types": call_types or None,
        "population": population,
        "bearing": (bearing := totals.bearing)
        and BearingRecord(
            bearing_deg=bearing.angle_deg,
            bearing_error_deg=bearing.error_deg,
            true_bearings_deg=bearing.true_deg,
        ),
    }


def get_review_status(store: sqlite3.Connection, encounter: Row) -> ReviewStatus | None:
    """Return the status of a decoded `encounters` row, which is cheaper than `apply_reviews`.

    One confirmed segment confirms the encounter. Otherwise it is retracted if rejections leave too
    little orca sound to start one. An unsure verdict leaves the model's decision in effect.
    """
    return _decide_status(store, encounter, _iter_verdicts(store, encounter))


def _decide_status(
    store: sqlite3.Connection, encounter: Row, verdicts: Iterable[str]
) -> ReviewStatus | None:
    has_rejection = False
    for verdict in verdicts:
        if verdict == "confirmed":
            return "confirmed"
        has_rejection |= verdict == "rejected"
    if not has_rejection:
        return None
    rule = EncounterRule(**encounter.get("rule") or {})
    remaining_segments = (
        row for row in iter_encounter_segments(store, encounter) if not _is_rejected_orca(row)
    )
    timeline = _get_timeline(store, encounter)
    if _is_rule_met(rule, timeline, remaining_segments):
        return None
    segments = list(iter_encounter_segments(store, encounter))
    if encounter.get("rule") or _is_rule_met(rule, timeline, segments):
        return "retracted"
    # Releases up to 0.3.0 did not store the rule, and this one was more lenient than the default.
    return None if any(map(is_orca_segment, segments)) else "retracted"


def _get_timeline(store: sqlite3.Connection, encounter: Row) -> RecordedTimeline:
    period = Period(encounter["start_ns"], encounter["end_ns"])
    return RecordedTimeline(get_recording_intervals(store, encounter["source"], period) or [period])


def _is_rule_met(rule: EncounterRule, timeline: RecordedTimeline, segments: Iterable[Row]) -> bool:
    tracker = EncounterTracker(rule, EncounterState())
    for segment in segments:
        sound_event = create_sound_event(
            segment, timeline.convert_to_recorded_s(segment["start_ns"])
        )
        if segment["suppressed"] == SUPPRESSED_BY_SPECIES:
            tracker.add_other_species(sound_event)
        elif not segment["suppressed"] and tracker.add_sound_event(sound_event, finished=True):
            return True
    return False


def is_orca_segment(segment: Row) -> bool:
    verdict = segment["review"]
    return bool(verdict == "confirmed" or (verdict != "rejected" and not segment["suppressed"]))


def _is_rejected_orca(segment: Row) -> bool:
    return bool(segment["review"] == "rejected" and not segment["suppressed"])


def _get_bounds(encounter: Row) -> Row:
    """Return the parameters of `_ENCOUNTER_SEGMENTS`, with a margin of 1 ms for rounding.

    The id ends in the start's offset in milliseconds, or in 0 if it lies in an earlier stream.
    """
    match = re.search(r"-e([0-9]{12})$", encounter["id"])
    offset_ms = int(match[1]) if match else 0
    duration_ms = (encounter["end_ns"] - encounter["start_ns"]) / NS_PER_MS
    return {
        "source": encounter["source"],
        "stream": encounter["stream"] if offset_ms and duration_ms > 0 else None,
        "start_s": (offset_ms - 1) / 1_000,
        "end_s": (offset_ms + duration_ms - 1) / 1_000,
        "start_ns": encounter["start_ns"] - NS_PER_MS,
        "end_ns": encounter["end_ns"],
    }


def _iter_verdicts(store: sqlite3.Connection, encounter: Row) -> Iterator[str]:
    """Rejections of suppressed segments are omitted, since the encounter never included those."""
    query = (
        f"SELECT r.verdict FROM ({_ENCOUNTER_SEGMENTS}) s CROSS JOIN reviews r USING (id) "
        "WHERE s.suppressed IS NULL OR r.verdict = 'confirmed'"
    )
    return (row[0] for row in store.execute(query, _get_bounds(encounter)))


def iter_encounter_segments(store: sqlite3.Connection, encounter: Row) -> Iterator[Row]:
    """Yield the segments, with UTC times that are consistent with the encounter's own."""
    bounds = _get_bounds(encounter)
    query = (
        f"SELECT s.*, r.verdict AS review, r.calls AS corrections FROM ({_ENCOUNTER_SEGMENTS}) s "
        "LEFT JOIN reviews r USING (id) ORDER BY s.stream, s.start_s"
    )
    for segment in map(decode_row, store.execute(query, bounds)):
        if segment["stream"] == bounds["stream"]:
            offset_ns = round((segment["start_s"] - bounds["start_s"]) * NS_PER_S)
            step_ns = bounds["start_ns"] + offset_ns - segment["start_ns"]
            if abs(step_ns) > NS_PER_S:
                segment["start_ns"] += step_ns
                segment["end_ns"] += step_ns
        yield segment


def create_sound_event(segment: Row, start_s: float) -> SoundEvent:
    """Convert a decoded row to an event that starts at `start_s`."""
    reviewed_labels = {call["start_s"]: call["label"] for call in segment["corrections"] or ()}
    labels = {call["start_s"]: call["label"] for call in segment["calls"] or ()} | reviewed_labels
    result, bearing = segment["behavior"], None
    if (bearing_deg := segment["bearing_deg"]) is not None:
        bearing = Bearing(bearing_deg, segment["bearing_error_deg"], segment["true_bearings_deg"])
    return SoundEvent(
        start_s,
        start_s - segment["start_s"] + segment["end_s"],
        segment["score"],
        behavior=Behavior(result["label"], {}, result["simulated"]) if result else None,
        filtered_s=0.0 if segment["suppressed"] else segment["filtered_s"],
        call_types=tuple(labels.values()),
        evidence_s=_get_evidence_s(segment),
        pulsed_call_count=segment["pulsed_call_count"] or 0,
        whistle_count=segment["whistle_count"] or 0,
        reviewed_types=tuple(reviewed_labels.values()),
        bearing=bearing,
    )


def _get_evidence_s(segment: Row) -> float | None:
    """Return `Segment.evidence_s`. If it is not stored, estimate it from the species decision."""
    evidence_s: float | None = segment["evidence_s"]
    if evidence_s is not None or not (species := segment["species"]):
        return evidence_s
    duration_s = segment["end_s"] - segment["start_s"] - segment["filtered_s"]
    return float(duration_s * species["probabilities"]["orca"])
