"""Classify a recording's intervals as effort or signal faults, and summarize the faults."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.signal_health import ChannelMeasurement, measure_channel
from orca_monitor.inference.model import Model
from orca_monitor.scanning.events import EffortInterval
from orca_monitor.scanning.recordings import Recording
from orca_monitor.text import format_duration
from orca_monitor.types import Floats

NOT_FINITE, LOW_RATE = "not_finite", "low_rate"
WINDOW_S = 10
"""Each window is tested separately, so a fault is found from a file's start and in any chunk."""
MIN_TESTED_S = 3
"""A file's last window is extended back to this, because one second may look faulty by chance."""
MIN_BAND_FRACTION, FULL_BAND_FRACTION = 0.4, 0.8
"""The Nyquist frequency, relative to the top of the detector's band, below which audio is not
effort, and below which recall is reduced."""
MIN_HUM_MARGIN_DB = 10.0
"""Hum is a fault only this far above the level over 1 kHz: low-level hum is normal."""
_CELLS_PER_S = 10
_FAULT_DESCRIPTIONS = {
    "flat": "is silent or a flat line (if the site is that quiet, lower --flat-dbfs)",
    "clipping": "is clipped",
    "hum": "is mains hum",
}


@dataclass(frozen=True, slots=True)
class Span:
    """Samples of one file. `window_end` is the sample at which their `fault` was known."""

    start: int
    end: int
    window_end: int
    fault: str | None
    invalid_channels: tuple[int, ...]


class EffortMeter:
    """Divides one file into spans, from the first window that starts at or after `first_sample`."""

    def __init__(
        self, recording: Recording, first_sample: int, band_high_hz: float, flat_dbfs: float
    ) -> None:
        self._rate_hz, self._flat_dbfs = recording.rate_hz, flat_dbfs
        self._has_low_rate = recording.rate_hz / 2 < MIN_BAND_FRACTION * band_high_hz
        self._channels, self._window_size = recording.channels, WINDOW_S * recording.rate_hz
        self._audio = StreamBuffer(first_sample, (recording.channels,))
        self._window_start = math.ceil(first_sample / self._window_size) * self._window_size
        self._invalid_end = 0

    def feed(self, samples: Floats) -> list[Span]:
        self._audio.append(samples)
        if not (math.isfinite(samples.min()) and math.isfinite(samples.max())):
            self._invalid_end = self._audio.end
        spans: list[Span] = []
        while (end := self._window_start + self._window_size) <= self._audio.end:
            spans += self._close_window(end)
        self._audio.discard_before(self._window_start - MIN_TESTED_S * self._rate_hz)
        return spans

    def finish(self) -> list[Span]:
        return self._close_window(self._audio.end) if self._window_start < self._audio.end else []

    def _close_window(self, end: int) -> list[Span]:
        start, self._window_start = self._window_start, end
        fault = LOW_RATE if self._has_low_rate else self._find_fault(start, end)
        return [
            Span(low, high, end, NOT_FINITE, ())
            if len(invalid_channel_numbers) == self._channels
            else Span(low, high, end, fault, invalid_channel_numbers)
            for low, high, invalid_channel_numbers in self._split_by_validity(start, end)
        ]

    def _find_fault(self, start: int, end: int) -> str | None:
        """Return a fault only if every channel has one at the start, middle and end."""
        start = max(min(start, end - MIN_TESTED_S * self._rate_hz), 0)
        faults, last_start = [], max(end - self._rate_hz, 0)
        for window_start in sorted(
            {min(start, last_start), (min(start, last_start) + last_start) // 2, last_start}
        ):
            for channel in range(self._channels):
                samples = self._audio.read(
                    window_start, min(window_start + self._rate_hz, end), column=channel
                )
                if np.isfinite(samples).all():
                    one_second_audio = np.resize(samples, self._rate_hz)
                    if not (
                        fault := _get_fault(measure_channel(one_second_audio, self._flat_dbfs))
                    ):
                        return None
                    faults.append(fault)
        return faults[0] if faults else None

    def _split_by_validity(
        self, start: int, end: int
    ) -> Iterator[tuple[int, int, tuple[int, ...]]]:
        """Yield runs of samples, each with the numbers of its channels that are not finite."""
        if self._invalid_end <= start:
            yield start, end, ()
            return
        cell_size = self._rate_hz // _CELLS_PER_S
        is_invalid = np.logical_or.reduceat(
            ~np.isfinite(self._audio.read(start, end)), np.arange(0, end - start, cell_size)
        )
        for channels, cells in groupby(tuple((np.flatnonzero(c) + 1).tolist()) for c in is_invalid):
            run_end = min(start + cell_size * len(list(cells)), end)
            yield start, run_end, channels
            start = run_end


def _get_fault(measurement: ChannelMeasurement) -> str | None:
    if measurement.fault != "hum":
        return measurement.fault
    bands = measurement.bands_dbfs.items()
    low_dbfs = max(level for (low_hz, _), level in bands if low_hz < 1_000)
    high_dbfs = max((level for (low_hz, _), level in bands if low_hz >= 1_000), default=-math.inf)
    return "hum" if low_dbfs - high_dbfs >= MIN_HUM_MARGIN_DB else None


@dataclass(slots=True)
class FaultSummary:
    """All the audio with one fault. The field names are journal keys."""

    first_path: str
    last_path: str
    file_count: int = 1
    duration_s: float = 0.0


def count_faults(summaries: dict[str, FaultSummary], interval: EffortInterval) -> None:
    """Add `interval` to `summaries`, which are keyed by fault or by channel number."""
    keys = [interval.fault] if interval.fault in _FAULT_DESCRIPTIONS else []
    for key in (*keys, *interval.invalid_channels):
        summary = summaries.setdefault(str(key), FaultSummary(interval.path, interval.path))
        summary.file_count += summary.last_path != interval.path
        summary.last_path = interval.path
        summary.duration_s += interval.end_s - interval.start_s


def format_fault_warnings(summaries: dict[str, FaultSummary]) -> Iterator[str]:
    for key, summary in summaries.items():
        files = format_file_list(summary.first_path, summary.file_count)
        duration = format_duration(max(summary.duration_s, 1))
        if description := _FAULT_DESCRIPTIONS.get(key):
            yield f"{files}: {duration} of audio {description}, and is not effort"
        else:
            yield (
                f"{files}: channel {key} has NaN or infinity for {duration}; "
                "the other channels were analyzed"
            )


def format_rate_warnings(recordings: Sequence[Recording], detector: Model) -> Iterator[str]:
    """Yield a warning for each sample rate that excludes much of the detector's band."""
    band_high_hz = detector.card.front_end.high_hz
    rates_hz = sorted({file.rate_hz for file in recordings if file.sample_count})
    for rate_hz in (rate for rate in rates_hz if rate / 2 < FULL_BAND_FRACTION * band_high_hz):
        paths = list({file.path: None for file in recordings if file.rate_hz == rate_hz})
        is_effort = rate_hz / 2 >= MIN_BAND_FRACTION * band_high_hz
        outcome = "some calls will be missed" if is_effort else "this audio is not effort"
        suffix = f" (the files mix rates up to {rates_hz[-1]} Hz)" if rates_hz[-1] > rate_hz else ""
        yield (
            f"{format_file_list(paths[0], len(paths))}: a sample rate of {rate_hz} Hz cuts the "
            f"detector's band off at {rate_hz / 2:g} of {band_high_hz:g} Hz; {outcome}{suffix}"
        )


def format_mono_warnings(recordings: Sequence[Recording], spacing_m: float | None) -> Iterator[str]:
    paths = list(
        {file.path: None for file in recordings if file.channels == 1 and file.sample_count}
    )
    if spacing_m and paths:
        yield f"{format_file_list(paths[0], len(paths))}: no bearings, because the audio is mono"


def format_file_list(first_path: str, file_count: int) -> str:
    return f"{first_path} and {file_count - 1} more" if file_count > 1 else first_path
