"""Describe an encounter: its reviewed totals, and its activity and bearings over time."""

import json
import sqlite3

from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.console.history import (
    choose_bin_ns,
    create_bins,
    serialize_bins,
    serialize_span,
    summarize_effort,
)
from orca_monitor.console.noise import summarize_noise
from orca_monitor.output.activity import format_activity
from orca_monitor.output.formats import format_population
from orca_monitor.output.records import JsonObject
from orca_monitor.storage.encounters import apply_reviews, is_orca_segment
from orca_monitor.storage.history import get_measured_period, iter_click_train_counts
from orca_monitor.storage.queries import Period
from orca_monitor.storage.reviews import get_latest_version
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

_REVIEWED_KEYS = (
    *("source", "segments", "sound_s", "behavior", "simulated", "end_reason"),
    *("review", "rejected_segments", "population", "call_types", "activity"),
)
_MAX_CACHED_COUNT = 5_000
_MAX_BEARING_COUNT = 400


class EncounterSerializer:
    """Caches its results, since pages poll and applying reviews reads every segment."""

    def __init__(self) -> None:
        self._cache: dict[tuple[int, str], JsonObject] = {}

    def serialize(self, connection: sqlite3.Connection, row: JsonObject) -> JsonObject:
        """The totals follow the reviews. The times do not, so they span every reviewed segment."""
        key = get_latest_version(connection), json.dumps(row)
        if cached := self._cache.get(key):
            return cached
        reviewed = apply_reviews(connection, row)
        result = serialize_span(row) | {
            **{name: reviewed[name] for name in _REVIEWED_KEYS},
            "population_text": format_population(reviewed["population"]),
            "activity_text": format_activity(reviewed["activity"]),
        }
        if len(self._cache) >= _MAX_CACHED_COUNT:
            self._cache.clear()
        self._cache[key] = result
        return result


def serialize_bearing(segment: JsonObject) -> JsonObject | None:
    """`true_deg` has the directions left and right of the array's axis, or is None."""
    if segment["bearing_deg"] is None:
        return None
    return {
        "time": segment["end_ns"] // NS_PER_MS,
        "angle_deg": segment["bearing_deg"],
        "error_deg": segment["bearing_error_deg"],
        "true_deg": segment["true_bearings_deg"],
    }


def summarize_activity(
    connection: sqlite3.Connection, encounter: JsonObject, segments: list[JsonObject]
) -> JsonObject | None:
    """Return a timeline of `sounds`, click trains, bearings and noise, if they were measured."""
    if not encounter["activity"]:
        return None
    source, period = encounter["source"], _get_activity_period(connection, encounter)
    bin_ns, orca_segments = choose_bin_ns(period), list(filter(is_orca_segment, segments))
    bins = create_bins()
    for index, kind, label, count in iter_click_train_counts(connection, source, period, bin_ns):
        bins[index][kind][label] = count
    for segment in orca_segments:
        index = (segment["start_ns"] + segment["end_ns"]) // 2 // bin_ns
        for label, column in ("pulsed calls", "pulsed_call_count"), ("whistles", "whistle_count"):
            if segment[column]:
                bins[index]["sounds"][label] += segment[column]
    bearings = list(filter(None, map(serialize_bearing, orca_segments)))
    whole_bins = Period(period.start_ns // bin_ns * bin_ns, -(-period.end_ns // bin_ns) * bin_ns)
    return summarize_effort(connection, source, whole_bins, period.end_ns) | {
        **serialize_bins(bins, bin_ns),
        "bearings": bearings[:: len(bearings) // _MAX_BEARING_COUNT + 1],
        "noise": summarize_noise(connection, source, whole_bins, bin_ns),
    }


def _get_activity_period(connection: sqlite3.Connection, encounter: JsonObject) -> Period:
    """Click trains count until an encounter closes, which is after its last segment."""
    start_ns, end_ns = encounter["start_ns"], encounter["end_ns"]
    quiet_ns = round(EncounterRule(**encounter["rule"] or {}).quiet_s * NS_PER_S)
    trains = get_measured_period(
        *(connection, "click_trains", encounter["source"], Period(start_ns, end_ns + quiet_ns)),
        limit=encounter["activity"]["click_train_count"],
    )
    return Period(start_ns, max(end_ns, trains.end_ns if trains else end_ns) + 1)
