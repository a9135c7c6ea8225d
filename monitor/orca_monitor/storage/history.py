"""Queries for the console's timeline, whose cost is almost independent of the segment count."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Literal

from orca_monitor.storage.queries import Period, decode_row
from orca_monitor.storage.schema import Row
from orca_monitor.storage.tallies import (
    SEGMENT_CATEGORY,
    SLOT_WIDTHS_NS,
    build_amounts_query,
    build_train_counts_query,
)

# The unary plus makes SQLite use the index on end_ns instead of the primary key.
_OVERLAPS_PERIOD = "+source = ? AND end_ns > ? AND start_ns < ?"
_INTERVAL_COLUMNS = {
    "listening": "fault, simulated",
    "gaps": "cause",
    "encounters": "id, call_types",
}
_BEARING_SEGMENT_COUNT = 100
_SUM_BY_BIN = (
    "SELECT ifnull(start_ns / ?4, 0), kind, label, sum(amount) FROM ({}) "
    "GROUP BY 1, 3, 2 HAVING sum(amount) > 0"
)
_TALLIES = (
    "kind, label, amount FROM tallies "
    "WHERE source = ?1 AND slot_ns = ?5 AND slot >= ?2 / ?5 AND slot < ?3 / ?5"
)
_SUM_TALLIES = _SUM_BY_BIN.format(f"SELECT slot * slot_ns AS start_ns, {_TALLIES}")
_LIST_TALLIES = f"SELECT slot, {_TALLIES} AND amount > 0"
"""Slots as wide as a bin need no grouping, which would sort them."""
_SEGMENTS = "SELECT * FROM segments WHERE source = ?1 AND start_ns >= ?2 AND start_ns < ?3"
_TRAINS = "SELECT * FROM click_trains WHERE +source = ?1 AND end_ns >= ?2 AND end_ns < ?3"
_SUM_RECORDS = _SUM_BY_BIN.format(
    f"{build_amounts_query(_SEGMENTS)} UNION ALL {build_train_counts_query(_TRAINS)}"
)


def get_intervals(
    connection: sqlite3.Connection,
    table: Literal["listening", "gaps", "encounters"],
    source: str,
    period: Period,
) -> list[Row]:
    """Return the times and the timeline's undecoded columns of the rows that overlap `period`."""
    columns = f"start_ns, end_ns, {_INTERVAL_COLUMNS[table]}"
    query = f"SELECT {columns} FROM {table} WHERE {_OVERLAPS_PERIOD} ORDER BY end_ns"
    return [dict(row) for row in connection.execute(query, (source, *period))]


def get_fault_periods(connection: sqlite3.Connection, source: str, period: Period) -> list[Period]:
    """Return the intervals with a signal fault that overlap `period`, ordered by their ends."""
    query = f"SELECT start_ns, end_ns FROM listening WHERE {_OVERLAPS_PERIOD} AND fault IS NOT NULL"
    rows = connection.execute(f"{query} ORDER BY end_ns", (source, *period))
    return [Period(*row) for row in rows]


def get_latest_encounters(
    connection: sqlite3.Connection, source: str, period: Period, limit: int
) -> list[Row]:
    query = f"SELECT * FROM encounters WHERE {_OVERLAPS_PERIOD} ORDER BY end_ns DESC LIMIT ?"
    return [decode_row(row) for row in connection.execute(query, (source, *period, limit))]


def get_encounter(connection: sqlite3.Connection, encounter_id: str) -> Row | None:
    """Return the stored row, to which no review has been applied."""
    row = connection.execute("SELECT * FROM encounters WHERE id = ?", [encounter_id]).fetchone()
    return decode_row(row) if row else None


def get_rejection_times(connection: sqlite3.Connection, source: str) -> list[int]:
    """Return the sorted start times of the rejected segments that the model counted as orcas."""
    query = (
        "SELECT s.start_ns FROM reviews r CROSS JOIN segments s USING (id) "
        "WHERE r.verdict = 'rejected' AND s.source = ? AND s.suppressed IS NULL ORDER BY 1"
    )
    return [row[0] for row in connection.execute(query, [source])]


def get_corrected_call_types(connection: sqlite3.Connection) -> set[str]:
    """Return every call type that an operator has entered."""
    query = (
        "SELECT DISTINCT json_extract(value, '$.label') FROM reviews, json_each(calls) "
        "WHERE calls IS NOT NULL"
    )
    return {row[0] for row in connection.execute(query)}


def get_latest_bearing_segment(connection: sqlite3.Connection, source: str) -> Row | None:
    """Return the latest orca segment with a bearing, if it is among the source's latest."""
    query = f"""
        SELECT s.* FROM (SELECT * FROM segments WHERE source = ? ORDER BY start_ns DESC LIMIT ?) s
        LEFT JOIN reviews r USING (id)
        WHERE s.bearing_deg IS NOT NULL AND {SEGMENT_CATEGORY} = 'counted'
        ORDER BY s.start_ns DESC LIMIT 1
    """
    row = connection.execute(query, (source, _BEARING_SEGMENT_COUNT)).fetchone()
    return decode_row(row) if row else None


def get_scanned_periods(connection: sqlite3.Connection) -> dict[str, Period | None]:
    """Return the extent of each scanned source, or None if none of its files has a time."""
    query = (
        "SELECT source, min(start_ns) FILTER (WHERE has_time), max(end_ns) FILTER (WHERE has_time) "
        "FROM recordings WHERE source NOT IN (SELECT source FROM checkpoints) GROUP BY source"
    )
    return {
        source: None if end_ns is None else Period(start_ns, end_ns)
        for source, start_ns, end_ns in connection.execute(query)
    }


def get_latest_effort(connection: sqlite3.Connection, source: str) -> sqlite3.Row | None:
    """Return the latest `listening` row of `source` that has no signal fault."""
    query = "SELECT * FROM listening WHERE +source = ? AND fault IS NULL ORDER BY end_ns DESC"
    row: sqlite3.Row | None = connection.execute(f"{query} LIMIT 1", [source]).fetchone()
    return row


def iter_bin_totals(
    connection: sqlite3.Connection, source: str, period: Period, bin_ns: int | None = None
) -> Iterator[tuple[int, str, str, int]]:
    """Yield (bin index, kind, label, amount), possibly in several parts. The default is one bin."""
    widths_ns = [width_ns for width_ns in SLOT_WIDTHS_NS if (bin_ns or 0) % width_ns == 0]
    for width_ns, part in _split_period(period, widths_ns):
        if width_ns:
            query = _LIST_TALLIES if width_ns == bin_ns else _SUM_TALLIES
            yield from connection.execute(query, (source, *part, bin_ns, width_ns))
        else:
            yield from connection.execute(_SUM_RECORDS, (source, *part, bin_ns))


def _split_period(period: Period, widths_ns: list[int]) -> Iterator[tuple[int | None, Period]]:
    """Cover `period` with runs of the widest slots that fit. A remainder has the width None."""
    if period.start_ns >= period.end_ns:
        return
    for index, width_ns in enumerate(widths_ns):
        # SQLite rounds a negative time's slot toward zero, so slots up to 0 are not used.
        first_slot, end_slot = max(-(-period.start_ns // width_ns), 1), period.end_ns // width_ns
        if first_slot < end_slot:
            slots = Period(first_slot * width_ns, end_slot * width_ns)
            yield width_ns, slots
            for remainder in (period.start_ns, slots.start_ns), (slots.end_ns, period.end_ns):
                yield from _split_period(Period(*remainder), widths_ns[index + 1 :])
            return
    yield None, period


def iter_click_train_counts(
    connection: sqlite3.Connection, source: str, period: Period, bin_ns: int
) -> Iterator[tuple[int, str, str, int]]:
    """Yield the part of `iter_bin_totals` that counts click trains."""
    query = _SUM_BY_BIN.format(build_train_counts_query(_TRAINS))
    return connection.execute(query, (source, *period, bin_ns))


def get_measured_period(
    connection: sqlite3.Connection,
    table: Literal["click_trains", "band_levels"],
    source: str,
    period: Period,
    limit: int,
) -> Period | None:
    """Return the first and last end time of the first `limit` rows that end in `period`."""
    query = (
        f"SELECT min(end_ns), max(end_ns) FROM (SELECT end_ns FROM {table} "
        "WHERE +source = ? AND end_ns >= ? AND end_ns < ? ORDER BY end_ns LIMIT ?)"
    )
    first_ns, last_ns = connection.execute(query, (source, *period, limit)).fetchone()
    return None if first_ns is None else Period(first_ns, last_ns)


def sample_band_levels(
    connection: sqlite3.Connection, source: str, period: Period, step_ns: int
) -> list[sqlite3.Row]:
    """Return the first minute that ends in each `step_ns` of `period`, from its loudest channel.

    The cost depends on the number of steps, and not on the number of minutes or channels.
    """
    starts_ns = range(period.start_ns // step_ns * step_ns, period.end_ns, step_ns)
    query = """
        SELECT start_ns, end_ns, call_band_dbfs, sensitivity_db, levels_dbfs
        FROM json_each(?4) step CROSS JOIN band_levels b ON b.rowid = (
            SELECT rowid FROM band_levels WHERE +source = ?1
            AND end_ns > max(step.value, ?2) AND end_ns <= min(step.value + ?5, ?3)
            ORDER BY end_ns, source, call_band_dbfs DESC LIMIT 1
        )
    """
    parameters = source, *period, json.dumps(list(starts_ns)), step_ns
    return connection.execute(query, parameters).fetchall()
