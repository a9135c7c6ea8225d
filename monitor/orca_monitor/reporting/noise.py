"""Report noise levels, to distinguish a period without calls from one with masked calls."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest
from statistics import median

import numpy as np

from orca_monitor.dsp.band_levels import get_nominal_center_hz
from orca_monitor.output.formats import format_csv_row
from orca_monitor.reporting.periods import BinSize, TimeBin, split_period
from orca_monitor.reporting.scope import Deployment, ReportScope
from orca_monitor.storage.measurements import get_call_band_levels, iter_band_levels
from orca_monitor.storage.schema import Row
from orca_monitor.timestamps import format_iso_time

_COLUMNS = "source", "start_time", "seconds", "channel", "band_hz", "level_dbfs", "level_db_re_1upa"


@dataclass(frozen=True, slots=True)
class CallBandNoise:
    """Each minute's level from 500 Hz to 10 kHz. It is calibrated only if every minute is."""

    starts_ns: list[int]
    levels_db: list[float]
    unit: str

    def describe_levels(self) -> str:
        low_db, median_db, high_db = np.percentile(self.levels_db, [5, 50, 95])
        return (
            f"median {median_db:.0f} {self.unit} at 0.5-10 kHz; "
            f"90% of minutes from {low_db:.0f} to {high_db:.0f}"
        )

    def compute_medians(self, bins: list[TimeBin]) -> list[float | None]:
        bin_starts_ns, groups = [time_bin.period.start_ns for time_bin in bins], defaultdict(list)
        for start_ns, level_db in zip(self.starts_ns, self.levels_db, strict=True):
            groups[_get_bin_index(bin_starts_ns, start_ns)].append(level_db)
        return [median(groups[index]) if index in groups else None for index in range(len(bins))]


def read_call_band_noise(deployments: list[Deployment]) -> CallBandNoise | None:
    rows = [
        row
        for deployment in deployments
        for row in get_call_band_levels(deployment.store, deployment.source, deployment.period)
    ]
    if not rows:
        return None
    levels_db, unit = calibrate_levels([(row[1], row[2]) for row in rows])
    return CallBandNoise([row[0] for row in rows], levels_db, unit)


def calibrate_levels(levels: list[tuple[float, float | None]]) -> tuple[list[float], str]:
    """Return each (dBFS, sensitivity) pair's level, and their unit: dBFS if any is uncalibrated."""
    calibrated_db = [dbfs - sensitivity for dbfs, sensitivity in levels if sensitivity is not None]
    if len(calibrated_db) == len(levels):
        return calibrated_db, "dB re 1 µPa"
    return [dbfs for dbfs, _ in levels], "dBFS"


def format_noise_csv(scope: ReportScope, bin_size: BinSize | None) -> Iterator[str]:
    """Yield a row for each band and channel: of each minute, or each bin's median."""
    bins = split_period(scope.period, bin_size, scope.time_zone) if bin_size else []
    bin_starts_ns = [time_bin.period.start_ns for time_bin in bins]

    def format_start_time(row: Row) -> str:
        if not bins:
            return format_iso_time(row["start_ns"])
        return bins[_get_bin_index(bin_starts_ns, row["start_ns"])].start.isoformat()

    yield format_csv_row(_COLUMNS)
    for name, deployments in scope.sources.items():
        rows = (
            row
            for deployment in deployments
            for row in iter_band_levels(deployment.store, deployment.source, deployment.period)
        )
        for start_time, group in groupby(rows, format_start_time):
            yield "".join(map(format_csv_row, _tabulate_medians(name, start_time, list(group))))


def _get_bin_index(bin_starts_ns: list[int], time_ns: int) -> int:
    return max(bisect_right(bin_starts_ns, time_ns) - 1, 0)


def _tabulate_medians(name: str, start_time: str, rows: list[Row]) -> Iterator[list[object]]:
    """Minutes with different sensitivities are not comparable, and get separate rows."""
    groups: dict[tuple[int, float | None], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["channel"], row["sensitivity_db"]].append(row)
    for (channel, sensitivity_db), group in groups.items():
        duration_s = round(math.fsum(row["end_s"] - row["start_s"] for row in group), 3)
        for index, levels in enumerate(zip_longest(*(row["levels_dbfs"] for row in group))):
            level_dbfs = round(median(level for level in levels if level is not None), 1)
            level_spl = None if sensitivity_db is None else round(level_dbfs - sensitivity_db, 1)
            band_hz = round(get_nominal_center_hz(index), 1)
            yield [name, start_time, duration_s, channel, band_hz, level_dbfs, level_spl]
