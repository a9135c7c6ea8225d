"""Store and query click trains and band levels."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from orca_monitor.analysis.acoustics import BandLevels
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.dsp.band_levels import sum_call_band_db
from orca_monitor.output.records import Origin
from orca_monitor.storage.history import get_fault_periods
from orca_monitor.storage.queries import Period, decode_row
from orca_monitor.storage.schema import MEASUREMENT_TABLES, Row
from orca_monitor.storage.writer import StoreWriter, make_interval_row

_ENDS_IN_PERIOD = "+source = ? AND end_ns > ? AND end_ns <= ?"
"""A row belongs to the period in which it ends, so adjacent periods never share one."""


def upsert_measurement(
    store: StoreWriter,
    origin: Origin,
    result: ClickTrain | BandLevels,
    sensitivity_db: float | None,
) -> None:
    row = make_interval_row(origin, **asdict(result))
    if isinstance(result, ClickTrain):
        store.upsert_row("click_trains", row)
    else:
        row["call_band_dbfs"] = sum_call_band_db(result.levels_dbfs)
        store.upsert_row("band_levels", row | {"sensitivity_db": sensitivity_db})


def delete_measurements(store: StoreWriter, source: str, stream: int) -> None:
    for table in MEASUREMENT_TABLES:
        statement = f"DELETE FROM {table} WHERE source = ? AND stream = ?"
        store.queue_statement(statement, source, stream)


def count_click_trains(store: sqlite3.Connection, source: str, period: Period) -> tuple[int, int]:
    """Return the number of trains in `period`, and how many of them are buzzes."""
    query = f"SELECT count(*), total(kind = 'buzz') FROM click_trains WHERE {_ENDS_IN_PERIOD}"
    train_count, buzz_count = store.execute(query, (source, *period)).fetchone()
    return train_count, int(buzz_count)


def iter_band_levels(store: sqlite3.Connection, source: str, period: Period) -> Iterator[Row]:
    query = f"SELECT * FROM band_levels WHERE {_ENDS_IN_PERIOD} ORDER BY end_ns, channel"
    return map(decode_row, store.execute(query, (source, *period)))


def get_call_band_levels(
    store: sqlite3.Connection, source: str, period: Period
) -> list[sqlite3.Row]:
    """Return (start_ns, dBFS, sensitivity, end_ns) of each fault-free minute's loudest channel."""
    query = (
        "SELECT start_ns, max(call_band_dbfs), sensitivity_db, end_ns FROM band_levels "
        f"WHERE {_ENDS_IN_PERIOD} GROUP BY start_ns ORDER BY start_ns"
    )
    return omit_faulty_minutes(store, source, period, store.execute(query, (source, *period)))


def omit_faulty_minutes(
    store: sqlite3.Connection, source: str, period: Period, rows: Iterable[sqlite3.Row]
) -> list[sqlite3.Row]:
    """Omit the `rows` that overlap a signal fault in `period`: their levels are not ambient."""
    faults = get_fault_periods(store, source, period)
    fault_ends_ns = [fault.end_ns for fault in faults]

    def has_fault(row: sqlite3.Row) -> bool:
        index = bisect_right(fault_ends_ns, row["start_ns"])
        return index < len(faults) and faults[index].start_ns < row["end_ns"]

    return [row for row in rows if not has_fault(row)]
