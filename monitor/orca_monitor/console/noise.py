"""Noise levels over time, relative to the source's usual level, which show when calls are masked.

A long period is subsampled, so that its cost does not grow with its length or the channel count.
"""

import sqlite3
from collections import defaultdict
from statistics import median

import numpy as np
from pydantic_core import from_json

from orca_monitor.console.media import serialize_spectrogram
from orca_monitor.dsp.band_levels import get_nominal_center_hz
from orca_monitor.output.records import JsonObject
from orca_monitor.reporting.noise import calibrate_levels
from orca_monitor.storage.history import get_measured_period, sample_band_levels
from orca_monitor.storage.measurements import omit_faulty_minutes
from orca_monitor.storage.queries import Period
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

_MINUTE_NS = 60 * NS_PER_S
_MAX_SAMPLE_COUNT = 750
_BASELINE_NS, _BASELINE_SAMPLE_COUNT = 30 * 1_440 * _MINUTE_NS, 240
_LATEST_NS = 3 * _MINUTE_NS
_MIN_RANGE_DB, _MAX_RANGE_DB = 30, 70


def summarize_noise(
    connection: sqlite3.Connection, source: str, period: Period, bin_ns: int
) -> JsonObject | None:
    """Return each bin's median level from 0.5 to 10 kHz, and an image of its band levels."""
    if not (rows := _sample_minutes(connection, source, period, _MAX_SAMPLE_COUNT)):
        return None
    levels_db, reference = _compare_with_baseline(connection, source, rows)
    call_levels_db: dict[int, list[float]] = defaultdict(list)
    spectra_db: dict[int, list[np.ndarray]] = defaultdict(list)
    for row, level_db in zip(rows, levels_db, strict=True):
        index = (row["start_ns"] + row["end_ns"]) // 2 // bin_ns
        call_levels_db[index].append(level_db)
        calibration_db = level_db - row["call_band_dbfs"]
        spectra_db[index].append(np.array(from_json(row["levels_dbfs"])) + calibration_db)
    return reference | {
        "median_db": round(median(levels_db), 1),
        "bins": [
            {"start": index * bin_ns // NS_PER_MS, "level_db": round(median(levels), 1)}
            for index, levels in call_levels_db.items()
        ],
        "bands": _render_band_levels(spectra_db, bin_ns),
    }


def get_latest_noise(connection: sqlite3.Connection, source: str, end_ns: int) -> JsonObject | None:
    """Return the level of the last minute that was stored before about `end_ns`."""
    period = Period(end_ns - _LATEST_NS, end_ns + _MINUTE_NS)
    if not (rows := _sample_minutes(connection, source, period, _MAX_SAMPLE_COUNT)[-1:]):
        return None
    (level_db,), reference = _compare_with_baseline(connection, source, rows)
    return reference | {"level_db": round(level_db, 1)}


def _sample_minutes(
    connection: sqlite3.Connection, source: str, period: Period, max_count: int
) -> list[sqlite3.Row]:
    """Minutes with a signal fault are omitted, since a dead hydrophone would appear quiet."""
    step_ns = (1 + (period.end_ns - period.start_ns - 1) // (max_count * _MINUTE_NS)) * _MINUTE_NS
    rows = sample_band_levels(connection, source, period, step_ns)
    fault_period = period._replace(start_ns=period.start_ns - _MINUTE_NS)
    return omit_faulty_minutes(connection, source, fault_period, rows)


def _compare_with_baseline(
    connection: sqlite3.Connection, source: str, rows: list[sqlite3.Row]
) -> tuple[list[float], JsonObject]:
    """Return the levels of `rows`, their `unit`, and the median of the 30 days up to their end.

    The baseline has only minutes of the last row's sensitivity, since another gain shifts dBFS.
    """
    end_ns, sensitivity_db = rows[-1]["end_ns"], rows[-1]["sensitivity_db"]
    period = Period(end_ns - _BASELINE_NS, end_ns)
    if first_minute := get_measured_period(connection, "band_levels", source, period, 1):
        period = period._replace(start_ns=first_minute.start_ns - 1)
    baseline_rows = [
        row
        for row in _sample_minutes(connection, source, period, _BASELINE_SAMPLE_COUNT)
        if row["sensitivity_db"] == sensitivity_db
    ] or rows[-1:]
    levels_db, unit = calibrate_levels(
        [(row["call_band_dbfs"], row["sensitivity_db"]) for row in rows + baseline_rows]
    )
    usual_db = round(median(levels_db[len(rows) :]), 1)
    return levels_db[: len(rows)], {"unit": unit, "usual_db": usual_db}


def _render_band_levels(spectra_db: dict[int, list[np.ndarray]], bin_ns: int) -> JsonObject:
    """Return an image with each bin's medians as a column. Level 0 means no measurement."""
    first_index, end_index = min(spectra_db), max(spectra_db) + 1
    band_count = max(len(spectrum) for spectra in spectra_db.values() for spectrum in spectra)
    levels_db = np.full((end_index - first_index, band_count), np.nan)
    for index, spectra in spectra_db.items():
        common_count = min(map(len, spectra))  # The sample rate may have changed.
        stacked = [spectrum[:common_count] for spectrum in spectra]
        levels_db[index - first_index, :common_count] = np.median(stacked, axis=0)
    high_db = round(np.nanmax(levels_db))
    range_db = round(np.clip(high_db - np.nanmin(levels_db), _MIN_RANGE_DB, _MAX_RANGE_DB))
    pixels = np.clip(255 + 254 * (levels_db - high_db) / range_db, 1, 255)
    return serialize_spectrogram(np.nan_to_num(pixels).astype(np.uint8)) | {
        "start": first_index * bin_ns // NS_PER_MS,
        "end": end_index * bin_ns // NS_PER_MS,
        "low_db": high_db - range_db,
        "high_db": high_db,
        "centers_hz": [round(get_nominal_center_hz(index), 1) for index in range(band_count)],
    }
