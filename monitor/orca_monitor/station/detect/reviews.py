"""Publish the changes that reviews make to encounters, whether those are open or have ended."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from orca_monitor.analysis.duty_cycle import RecordedTimeline
from orca_monitor.analysis.encounters import EncounterEventType
from orca_monitor.output.events import EncounterFields, EncounterRecord, ReviewEventType
from orca_monitor.station.detect.storage import StationStorage
from orca_monitor.storage.encounter_checks import get_open_retracted_ids, queue_check_result
from orca_monitor.storage.encounters import ReviewStatus, recompute_totals
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import is_interrupted, is_unfinished
from orca_monitor.timestamps import format_iso_time

UNDO_DELAY_S = 3.0
"""A new status must last this long, so that a verdict that is undone at once notifies nobody."""
MAX_RECENT_SEGMENTS = 200
"""The store is read in another thread, and lags behind an open encounter by far fewer."""


@dataclass(frozen=True, slots=True)
class _CheckResult:
    revision: int
    status: ReviewStatus | None
    event_count: int


class ReviewTracker:
    """Compares each encounter's review status with the one that was last published."""

    def __init__(self, storage: StationStorage, sources: Collection[str]) -> None:
        self._store, self._sources = storage.store, sources
        self._retracted_ids = get_open_retracted_ids(storage.store)
        self._open_encounters: dict[str, Row] = {}
        self._recent_segments: dict[str, dict[str, Row]] = {source: {} for source in sources}
        self._update_open_encounters(storage.unchecked_encounters)
        self._uncommitted_results: dict[str, _CheckResult] = {}
        self._change_times_s: dict[tuple[str, ReviewStatus | None], float] = {}

    def is_retracted(self, encounter_id: str) -> bool:
        return encounter_id in self._retracted_ids

    def add_segment(self, segment: Row) -> None:
        """Add or replace the row of a segment that `apply_reviews` may need before it is read."""
        segments = self._recent_segments[segment["source"]]
        segments[segment["id"]] = segment
        if len(segments) > MAX_RECENT_SEGMENTS:
            del segments[next(iter(segments))]

    def apply_reviews(self, encounter: Row) -> Row:
        """Return the row of an open encounter as the store will give it, without reading a disk."""
        stored = self._open_encounters.get(encounter["source"])
        if not stored or stored["id"] != encounter["id"]:
            return encounter
        if not (stored["review"] or stored["rejected_segments"]):
            return encounter
        shift_ns = encounter["start_ns"] - stored["stored_start_ns"]  # The clock may have stepped.
        *segments, last = (
            row | {"start_ns": row["start_ns"] + shift_ns, "end_ns": row["end_ns"] + shift_ns}
            for row in stored["stored_segments"]
        )
        recent = self._recent_segments[encounter["source"]]
        if is_unfinished(last) or is_interrupted(last):
            last = recent.get(last["id"], last) | {"review": last["review"]}
        segments += [last, *(row for row in recent.values() if row["id"] > last["id"])]
        segments = [row for row in segments if row["start_ns"] < encounter["end_ns"]]
        timeline = RecordedTimeline([(encounter["start_ns"], encounter["end_ns"])])
        is_retracted = stored["review"] == "retracted"
        return encounter | recompute_totals(encounter, segments, timeline, is_retracted)

    def check_encounters(self, encounters: list[Row]) -> list[tuple[EncounterRecord, bool]]:
        """Return each event that is due, and whether it concerns a recording. Commit them next.

        `encounters` are the rows that the store has marked as unchecked, with reviews applied.
        """
        self._update_open_encounters(encounters)
        now_s, events, results, change_times_s = time.monotonic(), [], {}, {}
        for row in (row for row in encounters if row["source"] in self._sources):
            key = row["id"], row["review"]
            previous = self._uncommitted_results.get(row["id"]) or _CheckResult(
                row["checked_revision"], row["announced_review"], row["review_event_count"]
            )
            results[row["id"]] = previous
            is_changed = row["review"] != previous.status
            if is_changed:
                change_times_s[key] = self._change_times_s.get(key, now_s)
                if now_s < change_times_s[key] + UNDO_DELAY_S:
                    continue
            elif row["revision"] == previous.revision:
                continue
            event_count = previous.event_count + is_changed
            results[row["id"]] = _CheckResult(row["revision"], row["review"], event_count)
            queue_check_result(self._store, row, event_count)
            if is_changed:
                event_type = _get_event_type(row["review"], previous.status)
                record = create_encounter_record(event_type, row, event_count)
                events.append((record, bool(row["recording"])))
                self._retracted_ids.discard(row["id"])
                if row["review"] == "retracted":
                    self._retracted_ids.add(row["id"])
        self._uncommitted_results, self._change_times_s = results, change_times_s
        return events

    def _update_open_encounters(self, encounters: list[Row]) -> None:
        self._open_encounters |= {row["source"]: row for row in encounters if not row["end_reason"]}


def _get_event_type(status: ReviewStatus | None, previous: ReviewStatus | None) -> ReviewEventType:
    if status:
        return "encounter_confirmed" if status == "confirmed" else "encounter_retracted"
    return "encounter_unconfirmed" if previous == "confirmed" else "encounter_reinstated"


def create_encounter_record(
    event_type: EncounterEventType | ReviewEventType, row: Row, event_index: int
) -> EncounterRecord:
    """Return the event about a decoded row of `encounters`."""
    fields = cast("EncounterFields", {name: row[name] for name in EncounterFields.__annotations__})
    return {
        "event": event_type,
        **fields,
        "simulated": bool(row["simulated"]),
        "number": event_index,
        "start_time": format_iso_time(row["start_ns"]),
        "end_time": format_iso_time(row["end_ns"]),
    }
