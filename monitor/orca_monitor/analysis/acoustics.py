"""Measure click trains and band levels in a stream, at its own sample rate.

Audio is processed in seconds of the stream's sample index, so block sizes do not change a result.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from orca_monitor.analysis.clicks import ClickTrain, find_click_sequences
from orca_monitor.dsp.band_levels import OVERLAP_S, BandLevelMeter
from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.invalid_samples import are_samples_valid
from orca_monitor.dsp.transients import NO_TRANSIENTS, Transients, find_transients
from orca_monitor.types import Floats

CLICK_HOP_S, CLICK_WINDOW_S = 10, 25
"""Every hop, the transients of the last window are linked into trains."""
CLICK_LOOKAHEAD_S = 2
"""A train is known to have ended once this much audio follows it."""
LEVEL_PERIOD_S = 60
MEASUREMENT_CONTEXT_S = LEVEL_PERIOD_S + 1
"""No measurement depends on audio that precedes its `known_s` by more."""


@dataclass(frozen=True, slots=True)
class BandLevels:
    """A channel's decidecade levels from 20 Hz up, over a minute or the part that had audio."""

    start_s: float
    end_s: float
    channel: int
    levels_dbfs: list[float]


@dataclass(frozen=True, slots=True)
class Measurement:
    """A `result`, and the stream time at which it was complete."""

    known_s: float
    result: ClickTrain | BandLevels


class AcousticMeter:
    """A second with NaN or infinity is skipped in its channel."""

    def __init__(
        self, rate_hz: int, channels: int, with_clicks: bool = True, with_levels: bool = True
    ) -> None:
        self._rate_hz, self._channels, self._with_clicks = rate_hz, channels, with_clicks
        self._overlap = round(OVERLAP_S * rate_hz)
        self._meters = [BandLevelMeter(rate_hz) for _ in range(channels if with_levels else 0)]
        self._level_start_s = math.inf
        self._transients: deque[list[Transients]] = deque(maxlen=CLICK_WINDOW_S)
        self._audio = StreamBuffer(0, (channels,))
        self._position = 0

    def feed(self, first_sample: int, samples: Floats) -> list[Measurement]:
        """Process (samples, channels) audio, which must not change afterwards. A gap flushes."""
        measurements = []
        if first_sample != self._audio.end:
            measurements = self.flush()
            self._restart_buffer(first_sample)
        self._audio.append(samples)
        while (second := self._position // self._rate_hz + 1) * self._rate_hz <= self._audio.end:
            self._process_audio_until(second * self._rate_hz)
            if second % CLICK_HOP_S == 0:
                measurements += self._collect_trains(second, second - CLICK_LOOKAHEAD_S)
            if second % LEVEL_PERIOD_S == 0:
                measurements += self._collect_levels()
        self._audio.discard_before(self._position - self._overlap)
        return measurements

    def flush(self) -> list[Measurement]:
        """Return what is pending because the audio stops here. Later audio has no context."""
        hop_end_s = (self._position // self._rate_hz // CLICK_HOP_S + 1) * CLICK_HOP_S
        if self._position < self._audio.end:
            self._process_audio_until(self._audio.end)
        measurements = self._collect_trains(hop_end_s, math.inf) + self._collect_levels()
        self._restart_buffer(self._position)
        # These must sort after any that the last sample completed.
        return [replace(m, known_s=math.nextafter(m.known_s, math.inf)) for m in measurements]

    def _restart_buffer(self, sample: int) -> None:
        self._audio, self._position = StreamBuffer(sample, (self._channels,)), sample
        self._transients.clear()

    def _process_audio_until(self, end: int) -> None:
        start = max(self._position - self._overlap, self._audio.start)
        transients = [NO_TRANSIENTS] * self._channels
        history_samples, is_whole_second = (
            self._position - start,
            end - self._position == self._rate_hz,
        )
        for index, column in enumerate(self._audio.peek(start, end).T):
            if not are_samples_valid(samples := np.ascontiguousarray(column)):
                continue
            if self._with_clicks:
                transients[index] = find_transients(samples, self._rate_hz, start, history_samples)
            if self._meters and is_whole_second:
                if history_samples < self._overlap:  # The audio starts here.
                    samples = np.pad(samples, (self._overlap - history_samples, 0), "reflect")
                self._meters[index].add_second(self._position // self._rate_hz, samples)
        self._transients.append(transients)
        self._level_start_s = min(self._level_start_s, self._position / self._rate_hz)
        self._position = end

    def _collect_trains(self, hop_end_s: int, cutoff_s: float) -> list[Measurement]:
        """Return the trains that end in this hop. One that spans a whole hop is split there."""
        hop_start_s = hop_end_s - CLICK_LOOKAHEAD_S - CLICK_HOP_S
        channels = [Transients.concatenate(list(c)) for c in zip(*self._transients, strict=True)]
        measurements = []
        for sequence in find_click_sequences(channels, self._rate_hz):
            times_s = sequence.times_s
            is_ongoing = times_s[-1] >= cutoff_s
            if times_s[-1] < hop_start_s or (is_ongoing and times_s[0] >= hop_start_s):
                continue
            if times_s[0] < hop_start_s - CLICK_HOP_S:
                times_s = times_s[times_s >= hop_start_s]
            if len(times_s := times_s[times_s < cutoff_s]) > 1:
                train = ClickTrain.from_times(times_s, sequence.channel)
                measurements.append(Measurement(self._position / self._rate_hz, train))
        return measurements

    def _collect_levels(self) -> list[Measurement]:
        start_s, self._level_start_s = self._level_start_s, math.inf
        known_s = self._position / self._rate_hz
        return [
            Measurement(known_s, BandLevels(start_s, known_s, channel, meter.pop_levels()))
            for channel, meter in enumerate(self._meters, 1)
            if meter.duration_s
        ]
