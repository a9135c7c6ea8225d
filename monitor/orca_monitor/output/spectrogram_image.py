"""Render spectrograms for display, on one frequency grid for every sample rate.

Arrays have shape (columns, rows). Row `i` is centered on `(i + 1) * ROW_HZ`.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from orca_monitor.types import Floats

Pixels = NDArray[np.uint8]
ROW_HZ, ROW_COUNT = 50, 200
MAX_FREQUENCY_HZ = ROW_HZ * ROW_COUNT
DYNAMIC_RANGE_DB = 26.0
"""The level above the noise floor that maps to full brightness."""
_SILENCE_DB = -200.0
_MAX_FLOOR_RANGE_DB = 55.0
"""A band this far below the loudest one holds only rounding noise, which must not be amplified."""
_FLOOR_RADIUS_ROWS = 10
_MAX_COLUMN_COUNT = 1_200
_MAX_WINDOWS_PER_COLUMN = 3
_MIN_AUTO_RANGE_DB, _MAX_AUTO_RANGE_DB = 14.0, 45.0
_RUMBLE_ROW_COUNT = 300 // ROW_HZ


def render_spectrogram(
    samples: Floats,
    rate_hz: int,
    *,
    hop_s: float = 0.005,
    max_frequency_hz: int = MAX_FREQUENCY_HZ,
    auto_contrast: bool = False,
) -> Pixels:
    """Return the image of a mono clip, with one column per `hop_s` up to 1,200 columns.

    With `auto_contrast`, the clip's peak level sets full brightness instead of `DYNAMIC_RANGE_DB`.
    """
    window_size = get_window_size(rate_hz)
    column_count = min(max(round(len(samples) / rate_hz / hop_s), 1), _MAX_COLUMN_COUNT)
    # Windows that overlap by more than half would only add computation.
    window_count = math.ceil(2 * len(samples) / column_count / window_size) or 1
    window_count = min(window_count, _MAX_WINDOWS_PER_COLUMN)
    starts = np.linspace(0, len(samples), column_count * window_count, dtype=np.int64)
    levels_db = compute_levels_db(
        np.pad(samples, (window_size // 2, window_size)),
        starts.reshape(column_count, window_count),
        rate_hz,
        max_frequency_hz // ROW_HZ,
    )
    floor_db = estimate_floor_db(levels_db)
    if not auto_contrast:
        return quantize_levels(levels_db, floor_db)
    # Denoised audio has almost no noise floor, so its artifacts would be brighter than the call.
    peak_db = float(np.quantile(levels_db[:, _RUMBLE_ROW_COUNT:], 0.999))
    floor_db = np.maximum(floor_db, peak_db - _MAX_AUTO_RANGE_DB)
    range_db = max(float(np.quantile(levels_db - floor_db, 0.999)), _MIN_AUTO_RANGE_DB)
    return quantize_levels(levels_db, floor_db, range_db)


def get_window_size(rate_hz: int) -> int:
    return round(rate_hz / ROW_HZ)


def compute_levels_db(
    samples: Floats, window_starts: NDArray[np.int64], rate_hz: int, row_count: int = ROW_COUNT
) -> Floats:
    """Return log power. Each row of `window_starts` indexes the windows that a column averages."""
    size = get_window_size(rate_hz)
    taper = np.hanning(size).astype(np.float32)
    windows = sliding_window_view(samples, size)[window_starts] * taper
    # With a norm, NumPy stays in single precision, which is twice as fast.
    spectra = np.fft.rfft(windows, norm="ortho")[..., 1 : row_count + 1]
    power = np.zeros((len(window_starts), row_count), np.float32)
    power[:, : spectra.shape[-1]] = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    return np.asarray(10 * np.log10(power + 10 ** (_SILENCE_DB / 10)), np.float32)


def estimate_floor_db(levels_db: Floats) -> Floats:
    """Return each row's noise floor, median-filtered so that steady tones remain visible."""
    padded = np.pad(np.percentile(levels_db, 30, axis=0), _FLOOR_RADIUS_ROWS, "edge")
    floor_db = np.median(sliding_window_view(padded, 2 * _FLOOR_RADIUS_ROWS + 1), axis=1)
    return np.asarray(np.maximum(floor_db, floor_db.max() - _MAX_FLOOR_RANGE_DB), np.float32)


def quantize_levels(
    levels_db: Floats, floor_db: Floats, range_db: float = DYNAMIC_RANGE_DB
) -> Pixels:
    """Map levels to 1..255. Pixel value 0 is reserved for missing audio."""
    return np.asarray(1 + 254 * ((levels_db - floor_db) / range_db).clip(0, 1), np.uint8)
