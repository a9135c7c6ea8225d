"""Encode clips for the browser: playback audio and spectrograms."""

import base64
import io
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
from pydantic import BaseModel, Field

from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.output import spectrogram_image as image
from orca_monitor.output.records import JsonObject
from orca_monitor.storage.clip_channels import select_clip_channel
from orca_monitor.types import Floats

MAX_PLAYBACK_RATE_HZ = 48_000
_TARGET_PEAK = 0.5
_MAX_GAIN = 3_000.0
CLIP_RANGE_DB = 2 * image.DYNAMIC_RANGE_DB
"""Twice the displayed range, so that the browser can also reduce the contrast."""
_COLUMN_COUNT, _FLOOR_COLUMN_COUNT, _MAX_WINDOWS_PER_COLUMN = 1_200, 200, 3
_MIN_HOP_S, _MIN_ROW_HZ, _MIN_ROW_COUNT = 0.002, 15.0, 8
_BLOCK_SAMPLE_COUNT = 1 << 17
"""Windows are transformed in blocks that fit the CPU's cache."""


class Region(BaseModel, allow_inf_nan=False):
    """Part of a clip's spectrogram. It is clamped to the clip's duration and bandwidth."""

    start_s: float = Field(0, ge=0)
    end_s: float | None = Field(None, gt=0)
    low_hz: float = Field(0, ge=0)
    high_hz: float = Field(image.MAX_FREQUENCY_HZ, gt=0)


def read_clip(path: Path, channel: int) -> tuple[Floats, int]:
    """Return the read-only samples of the segment's `channel`, and the clip's sample rate."""
    return _decode_clip(path, channel, path.stat().st_mtime_ns)


@lru_cache(maxsize=1)
def _decode_clip(path: Path, channel: int, _modified_ns: int) -> tuple[Floats, int]:
    """Cached, since decoding costs more than the zoom or playback request that follows it."""
    samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    samples = np.ascontiguousarray(select_clip_channel(samples, channel))
    samples.flags.writeable = False
    return samples, rate_hz


def encode_playback_wav(samples: Floats, rate_hz: int) -> bytes:
    """Return a normalized 16-bit WAV file, since hydrophone levels are inaudible on a phone.

    The gain is set by the 99.9th percentile, so an echolocation click may clip.
    """
    playback_rate_hz = min(rate_hz, MAX_PLAYBACK_RATE_HZ)
    samples = resample_audio(samples, rate_hz, playback_rate_hz)
    samples = samples - samples.mean()
    peak = float(np.percentile(np.abs(samples[::7]), 99.9))
    samples *= _TARGET_PEAK / max(peak, _TARGET_PEAK / _MAX_GAIN)
    np.clip(samples, -1, 1, out=samples)
    samples *= 32_767
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.astype(np.int16), playback_rate_hz, format="WAV")
    return buffer.getvalue()


def serialize_spectrogram(pixels: image.Pixels) -> JsonObject:
    """`levels` is base64 with one byte per pixel, column by column, lowest frequency first."""
    return {"rows": pixels.shape[1], "levels": base64.b64encode(pixels.tobytes()).decode()}


def render_clip_spectrogram(samples: Floats, rate_hz: int, region: Region) -> JsonObject:
    """Render `region` against the whole clip's noise floor. A narrower band gets finer rows."""
    duration_s, high_hz = len(samples) / rate_hz, min(region.high_hz, rate_hz / 2)
    end_s = min(region.end_s or duration_s, duration_s)
    start_s = min(region.start_s, end_s)
    window_size = round(rate_hz / max((high_hz - region.low_hz) / image.ROW_COUNT, _MIN_ROW_HZ))
    row_hz = rate_hz / window_size
    end_row = max(min(round(high_hz / row_hz), window_size // 2), _MIN_ROW_COUNT)
    first_row = min(round(min(region.low_hz, high_hz) / row_hz), end_row - _MIN_ROW_COUNT)
    padded = np.pad(samples, (window_size // 2, window_size))

    def compute_levels_db(from_s: float, to_s: float, shape: tuple[int, int]) -> Floats:
        starts = np.linspace(from_s * rate_hz, to_s * rate_hz, shape[0] * shape[1], dtype=np.int64)
        # The sample rate only determines the window size here.
        nominal_rate_hz = window_size * image.ROW_HZ
        block_count = -(-starts.size * window_size // _BLOCK_SAMPLE_COUNT)
        blocks = np.array_split(starts.reshape(shape), min(block_count, shape[0]))
        return np.concatenate(
            [image.compute_levels_db(padded, block, nominal_rate_hz, end_row) for block in blocks]
        )

    column_count = min(round((end_s - start_s) / _MIN_HOP_S) or 1, _COLUMN_COUNT)
    # Windows that overlap by more than half would only add computation.
    window_count = int(2 * (end_s - start_s) * rate_hz / column_count / window_size) + 1
    shape = column_count, min(window_count, _MAX_WINDOWS_PER_COLUMN)
    floor_db = image.estimate_floor_db(
        compute_levels_db(0, duration_s, (_FLOOR_COLUMN_COUNT, shape[1]))
    )
    levels_db = compute_levels_db(start_s, end_s, shape)
    pixels = image.quantize_levels(levels_db[:, first_row:], floor_db[first_row:], CLIP_RANGE_DB)
    return serialize_spectrogram(pixels) | {
        **{"start_s": start_s, "end_s": end_s, "seconds": duration_s, "range_db": CLIP_RANGE_DB},
        **{"low_hz": first_row * row_hz, "high_hz": end_row * row_hz, "max_hz": rate_hz / 2},
    }
