"""Queries for reports. Totals use the operator's review where there is one."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import from_json

from orca_monitor.storage.history import iter_bin_totals
from orca_monitor.storage.queries import Period, decode_row
from orca_monitor.storage.schema import Row
from orca_monitor.storage.tallies import SEGMENT_CATEGORY
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

_STARTS_IN_PERIOD = "s.source = ?1 AND s.start_ns >= ?2 AND s.start_ns < ?3"
_REVIEWED_SEGMENTS = "segments s LEFT JOIN reviews r ON r.id = s.id"
_IS_ORCA = f"{SEGMENT_CATEGORY} = 'counted'"
_SELECT_SEGMENTS = f"""
    SELECT s.id, s.source, s.stream, s.start_ns, s.end_ns, s.start_s, s.end_s, s.channel, s.score,
        s.simulated, s.suppressed, s.species, s.behavior, s.calls, s.position,
        s.bearing_deg, s.bearing_error_deg, s.true_bearings_deg,
        c.path AS clip, c.offset_s, r.verdict AS review, r.cause AS review_cause,
        r.calls AS corrections, {SEGMENT_CATEGORY} AS category
    FROM {_REVIEWED_SEGMENTS} LEFT JOIN clips c ON c.id = s.id
"""
_SEGMENT_JSON_COLUMNS = (
    "species",
    "behavior",
    "calls",
    "position",
    "corrections",
    "true_bearings_deg",
)


class CategoryTotal(NamedTuple):
    """`category` is a label of the `segments` or `species` kind in `tallies`."""

    category: str
    segment_count: int
    sound_s: float


class Stratum(NamedTuple):
    """The `population_count` segments that score from `min_score`, and their sample's verdicts."""

    min_score: float
    population_count: int
    confirmed_count: int
    rejected_count: int
    unsure_count: int
    unreviewed_count: int


def iter_segments(
    store: sqlite3.Connection, source: str, period: Period, with_suppressed: bool
) -> Iterator[Row]:
    """Yield the segments that start in `period`, including any confirmed suppressed ones."""
    condition = f"{_STARTS_IN_PERIOD} AND (s.suppressed IS NULL OR ?4 OR r.verdict = 'confirmed')"
    return _select_segments(
        store, f"{condition} ORDER BY s.start_ns", source, *period, with_suppressed
    )


def get_best_segment(store: sqlite3.Connection, source: str, period: Period) -> Row | None:
    """Return the best orca segment with a clip: confirmed first, then by score and duration."""
    best_id = f"""
        SELECT s.id FROM {_REVIEWED_SEGMENTS} CROSS JOIN clips c ON c.id = s.id
        WHERE {_STARTS_IN_PERIOD} AND {_IS_ORCA}
        ORDER BY r.verdict IS 'confirmed' DESC, round(s.score, 2) DESC, s.end_s - s.start_s DESC
        LIMIT 1
    """
    return next(_select_segments(store, f"s.id = ({best_id})", source, *period), None)


def _select_segments(
    store: sqlite3.Connection, condition: str, *parameters: object
) -> Iterator[Row]:
    """`decode_row` is several times slower, which matters for a list of every segment."""
    cursor = store.execute(f"{_SELECT_SEGMENTS} WHERE {condition}", parameters)
    cursor.row_factory = None
    names = [description[0] for description in cursor.description]
    for values in cursor:
        row = dict(zip(names, values))  # noqa: B905
        for name in _SEGMENT_JSON_COLUMNS:
            if row[name]:
                row[name] = from_json(row[name])
        yield row


def has_orca_segment(store: sqlite3.Connection, source: str, period: Period) -> bool:
    query = f"SELECT 1 FROM {_REVIEWED_SEGMENTS} WHERE {_STARTS_IN_PERIOD} AND {_IS_ORCA} LIMIT 1"
    return store.execute(query, (source, *period)).fetchone() is not None


def get_confirmed_times_ns(store: sqlite3.Connection, source: str, period: Period) -> list[int]:
    """Return the start time of each confirmed segment in `period`."""
    query = (
        "SELECT s.start_ns FROM reviews r CROSS JOIN segments s ON s.id = r.id "
        f"WHERE r.verdict = 'confirmed' AND {_STARTS_IN_PERIOD}"
    )
    return [row[0] for row in store.execute(query, (source, *period))]


def sum_amounts(store: sqlite3.Connection, source: str, period: Period) -> Counter[tuple[str, str]]:
    """Return the amounts in `period` by (kind, label)."""
    amounts: Counter[tuple[str, str]] = Counter()
    for _, kind, label, amount in iter_bin_totals(store, source, period):
        amounts[kind, label] += amount
    return amounts


def sum_non_orca_segments(
    store: sqlite3.Connection, source: str, period: Period
) -> list[CategoryTotal]:
    """Return the totals of the suppressed and rejected segments, by category."""
    select = f"SELECT {SEGMENT_CATEGORY} AS category, s.end_s - s.start_s AS sound_s FROM"
    query = f"""
        SELECT category, count(*), sum(sound_s) FROM (
            {select} {_REVIEWED_SEGMENTS} WHERE {_STARTS_IN_PERIOD} AND s.suppressed IS NOT NULL
            UNION ALL
            {select} reviews r CROSS JOIN segments s ON s.id = r.id
            WHERE r.verdict = 'rejected' AND {_STARTS_IN_PERIOD} AND s.suppressed IS NULL
        ) GROUP BY 1 ORDER BY 1
    """
    totals = map(CategoryTotal._make, store.execute(query, (source, *period)))
    return [total for total in totals if total.category != "counted"]


def get_encounters(store: sqlite3.Connection, source: str, period: Period) -> list[Row]:
    """Return the encounters that overlap `period`, to which no review has been applied.

    Across a backward clock step, releases up to 0.3.0 stored an end before the start. Such an
    encounter overlaps all the time between the two, and its duration is that of its sound.
    """
    query = (
        "SELECT * FROM encounters WHERE source = ? AND max(start_ns, end_ns) > ? "
        "AND min(start_ns, end_ns) < ? ORDER BY start_ns"
    )
    rows = list(map(decode_row, store.execute(query, (source, *period))))
    for row in rows:
        if row["end_ns"] < row["start_ns"]:
            row["end_ns"] = row["start_ns"] + round(row["sound_s"] * NS_PER_S)
    return rows


def get_scanned_period(store: sqlite3.Connection, source: str) -> Period | None:
    """Return the extent of the scanned recordings that have a start time."""
    query = "SELECT min(start_ns), max(end_ns) FROM recordings WHERE source = ? AND has_time"
    start_ns, end_ns = store.execute(query, [source]).fetchone()
    return None if end_ns is None else Period(start_ns, end_ns)


def is_source_scanned(store: sqlite3.Connection, source: str) -> bool:
    query = "SELECT 1 FROM recordings WHERE source = ? LIMIT 1"
    return store.execute(query, [source]).fetchone() is not None


def count_untimed_recordings(store: sqlite3.Connection, source: str) -> int:
    query = "SELECT count(DISTINCT path) FROM recordings WHERE source = ? AND NOT has_time"
    return int(store.execute(query, [source]).fetchone()[0])


def count_unfinished_recordings(store: sqlite3.Connection, source: str) -> int:
    query = (
        "SELECT count(DISTINCT path) FROM recordings "
        f"WHERE source = ? AND scanned_s * {NS_PER_S} < end_ns - start_ns - {NS_PER_MS}"
    )
    return int(store.execute(query, [source]).fetchone()[0])


def get_recordings(store: sqlite3.Connection, source: str, period: Period) -> list[Row]:
    """Return the recordings that overlap `period` or have no start time, in order."""
    query = (
        "SELECT stream, start_ns, end_ns, has_time, path, offset_s, rate_hz FROM recordings "
        "WHERE source = ? AND (NOT has_time OR end_ns > ? AND start_ns < ?) ORDER BY start_ns"
    )
    return [dict(row) for row in store.execute(query, (source, *period))]


def get_sample_strata(store: sqlite3.Connection, source: str) -> list[Stratum]:
    """Return the strata of the validation sample of `source`, lowest scores first."""
    query = """
        SELECT min_score, population_count, sum(verdict IS 'confirmed'), sum(verdict IS 'rejected'),
            sum(verdict IS 'unsure'), sum(verdict IS NULL)
        FROM validation_samples LEFT JOIN reviews USING (id) WHERE source = ?
        GROUP BY min_score ORDER BY min_score
    """
    return list(map(Stratum._make, store.execute(query, [source])))
