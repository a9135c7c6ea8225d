"""A short buffer of one source's live audio, which any number of listeners poll."""

import math
import time
from collections import deque
from typing import NamedTuple

import numpy as np

from orca_monitor.dsp.resampling import Resampler
from orca_monitor.transport.frame import Frame
from orca_monitor.types import Floats

LISTENING_RATE_HZ = 24_000
MAX_DELAY_S = 1.5
"""A listener that is further behind skips ahead, unless the source delivers audio in bursts."""
_BUFFER_DURATION_S = 14
_IDLE_TIMEOUT_S = 5.0
_BURST_MEMORY_S = 30.0


class AudioChunk(NamedTuple):
    """`cursor` is the index after the last of `samples`."""

    samples: Floats
    cursor: int
    max_delay_s: float


class ListeningBuffer:
    """Audio is resampled only while someone listens, and memory use is independent of listeners."""

    def __init__(self) -> None:
        self._samples, self._end = np.zeros(0, np.float32), 0
        self._resampler: Resampler | None = None
        self._next_position: tuple[int, int] | None = None
        self._read_time_s = -math.inf
        self._frame_time_s = time.monotonic()
        self._pauses: deque[tuple[float, float]] = deque()

    def add_frame(self, frame: Frame, samples: Floats) -> None:
        """Append `samples`, which are one channel of `frame`."""
        now_s = time.monotonic()
        if 1 < (pause_s := now_s - self._frame_time_s) < _BUFFER_DURATION_S - MAX_DELAY_S:
            self._pauses.append((now_s, pause_s))
        while self._pauses and now_s - self._pauses[0][0] > _BURST_MEMORY_S:
            self._pauses.popleft()
        self._frame_time_s = now_s
        if now_s - self._read_time_s > _IDLE_TIMEOUT_S:
            self._samples, self._resampler = self._samples[:0], None
            return
        if not self._resampler or self._next_position != (frame.stream, frame.first_sample):
            self._resampler = Resampler(frame.rate_hz, LISTENING_RATE_HZ, 1, frame.first_sample)
        self._next_position = frame.stream, frame.end_sample
        output = self._resampler.push(samples[:, None])[:, 0]
        capacity = _BUFFER_DURATION_S * LISTENING_RATE_HZ
        self._samples = np.concatenate([self._samples, output])[-capacity:]
        self._end += len(output)

    def read_chunk(self, cursor: int | None) -> AudioChunk:
        """Return the audio after `cursor`. Without one, return only the current cursor."""
        self._read_time_s = time.monotonic()
        max_delay_s = MAX_DELAY_S + max((pause_s for _, pause_s in self._pauses), default=0)
        new_count = 0 if cursor is None else max(self._end - cursor, 0)
        count = min(new_count, round(max_delay_s * LISTENING_RATE_HZ), len(self._samples))
        return AudioChunk(self._samples[len(self._samples) - count :], self._end, max_delay_s)
