"""Results as columns, so that `pandas.DataFrame` has the same ones with and without rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orca_monitor.api.options import list_paths
from orca_monitor.inference.model_set import AnyPath
from orca_monitor.output.formats import BEARING_COLUMNS, CSV_COLUMNS, flatten_segment
from orca_monitor.output.records import SegmentRecord
from orca_monitor.reporting import presence
from orca_monitor.reporting.periods import BinSize
from orca_monitor.storage.encounters import get_reviewed_encounters
from orca_monitor.storage.queries import get_source_names, open_snapshot
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import ALL_TIME
from orca_monitor.timestamps import format_iso_time

Table = dict[str, list[Any]]
"""Equally long columns, by name."""
ENCOUNTER_COLUMNS = (
    *("id", "source", "start_time", "end_time", "segments", "sound_s", "score"),
    *("population", "call_types", "activity", "bearing", "behavior"),
    *("end_reason", "review", "simulated"),
)


def tabulate_segments(segments: Iterable[SegmentRecord], *, bearings: bool = False) -> Table:
    """Return segments with the columns of `scan --format csv`, and optionally their bearings."""
    columns = CSV_COLUMNS + (BEARING_COLUMNS if bearings else ())
    return tabulate_rows(list(map(flatten_segment, segments)), columns)


def read_encounters(data_dir: AnyPath | Iterable[AnyPath]) -> Table:
    """Return the encounters of data directories, with their reviews applied."""
    rows = [row for directory in _list_directories(data_dir) for row in _iter_encounters(directory)]
    return tabulate_rows(rows, ENCOUNTER_COLUMNS)


def read_presence(
    data_dir: AnyPath | Iterable[AnyPath],
    bin_size: BinSize = "day",
    *,
    time_zone: str = "UTC",
    start: str | None = None,
    end: str | None = None,
    source: str | None = None,
) -> Table:
    """Return the table of `report --bin`: effort and presence for each source and hour or day."""
    rows = presence.read_presence(
        _list_directories(data_dir), bin_size, time_zone, start, end, source
    )
    return tabulate_rows(rows, presence.PRESENCE_COLUMNS)


def tabulate_rows(rows: Sequence[Mapping[str, object]], columns: Iterable[str]) -> Table:
    return {column: [row.get(column) for row in rows] for column in columns}


def _list_directories(data_dir: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(path).expanduser() for path in list_paths(data_dir, "data_dir")]


def _iter_encounters(directory: Path) -> Iterator[Row]:
    with open_snapshot(directory) as store:
        for source in get_source_names(store):
            for row in get_reviewed_encounters(store, source, ALL_TIME):
                times = {
                    f"{end}_time": format_iso_time(row[f"{end}_ns"]) for end in ("start", "end")
                }
                yield row | times | {"simulated": bool(row["simulated"])}
