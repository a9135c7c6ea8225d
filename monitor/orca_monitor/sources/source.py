"""The interface between capture and an audio source, and the clock that timestamps live audio."""

import time
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from orca_monitor.timestamps import NS_PER_S, samples_to_ns
from orca_monitor.types import Floats

BLOCK_DURATION_S = 0.2
"""Each block wakes every process, and refilling the CPU caches costs more than the audio does."""
POLL_INTERVAL_S = 0.25


@dataclass(frozen=True, slots=True, eq=False)
class AudioBlock:
    """`samples` has shape (n, channels), and `time_ns` is the UTC time of the first sample.

    `first_sample` skips over a gap, and restarts from 0 when the rate or channel count changes.
    If `is_recording`, the audio is not live, and `time_ns` may be the time of playback.
    """

    first_sample: int
    time_ns: int
    rate_hz: int
    samples: Floats
    is_recording: bool = False


BlockGenerator = Generator[AudioBlock | None]


@dataclass(frozen=True, slots=True)
class AudioSource:
    """While there is no audio, `blocks` yields None periodically, so that the caller can stop."""

    blocks: BlockGenerator
    simulated: bool = False


class SampleClock:
    """Timestamps samples from an anchor, which follows source drift and system clock steps.

    A block can arrive late but never early, so the best estimate is the minimum anchor over the
    last `window_s`. The anchor is updated when it differs from that by more than `tolerance_s`.
    """

    def __init__(self, rate_hz: int, window_s: float = 5.0, tolerance_s: float = 0.05) -> None:
        self._rate_hz, self._window_samples = rate_hz, round(window_s * rate_hz)
        self._tolerance_ns = round(tolerance_s * NS_PER_S)
        self._estimates: deque[tuple[int, int]] = deque()  # (sample, anchor), both increasing.
        self._anchor_ns: int | None = None

    def get_timestamp_ns(self, first_sample: int, sample_count: int, arrival_ns: int) -> int:
        """Return the time of `first_sample`, whose block was complete at `arrival_ns`."""
        end_sample, estimates = first_sample + sample_count, self._estimates
        estimate_ns = arrival_ns - samples_to_ns(end_sample, self._rate_hz)
        while estimates and estimates[-1][1] >= estimate_ns:
            estimates.pop()
        estimates.append((end_sample, estimate_ns))
        while estimates[0][0] <= end_sample - self._window_samples:
            estimates.popleft()
        minimum_ns = estimates[0][1]
        if self._anchor_ns is None or abs(minimum_ns - self._anchor_ns) > self._tolerance_ns:
            self._anchor_ns = minimum_ns
        return self._anchor_ns + samples_to_ns(first_sample, self._rate_hz)


def iter_sleep_intervals(duration_s: float) -> Iterator[None]:
    """Sleep for `duration_s`, yielding None every `POLL_INTERVAL_S`."""
    for _ in range(round(duration_s / POLL_INTERVAL_S)):
        time.sleep(POLL_INTERVAL_S)
        yield None
