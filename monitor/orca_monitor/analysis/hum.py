"""Lower the orca scores of a channel that has mains hum.

The noise floor removes steady hum, but the fluctuating harmonics of a faulty hydrophone resemble a
faint call. Clear calls over hum are still detected.
"""

import numpy as np

from orca_monitor.analysis.scoring import ScoreFrames
from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.signal_health import measure_channel
from orca_monitor.types import Floats

HUM_ODDS_FACTOR = 0.1
"""A score of 0.97 becomes 0.76. On the one real faulty hydrophone known to cause false positives,
the highest score is 0.95."""
WINDOW_COUNT = 2
"""The whole seconds before a frame that must all be hum, so that one steady tone is not enough.
At the start of the audio, one suffices."""


class HumAttenuator:
    """Measures contiguous audio at the model's rate, on a grid of seconds anchored to the stream.

    Only frames that score `min_score` or more are checked, so background audio needs no FFT.
    """

    def __init__(self, rate_hz: int, channels: int, first_sample: int, min_score: float) -> None:
        self._rate_hz, self._min_score = rate_hz, min_score
        self._first_second = -(-first_sample // rate_hz)
        self._audio = StreamBuffer(first_sample, (channels,))
        self._is_hum: dict[tuple[int, int], bool] = {}  # By second and channel index.

    def attenuate_scores(self, samples: Floats, frames: ScoreFrames) -> None:
        """Append `samples`, and modify in place the `frames` that they completed."""
        self._audio.append(samples)
        scores = frames.scores
        for index, channel in np.argwhere(scores.astype(np.float64) >= self._min_score).tolist():
            second = int(frames.edges[index]) // self._rate_hz
            windows = range(max(second - WINDOW_COUNT, self._first_second), second)
            if windows and all(self._has_hum(window, channel) for window in windows):
                score = scores[index, channel]
                weighted_score = HUM_ODDS_FACTOR * score
                scores[index, channel] = weighted_score / (weighted_score + (1 - score))
        oldest_second = int(frames.edges[-1]) // self._rate_hz - WINDOW_COUNT
        self._audio.discard_before(oldest_second * self._rate_hz)
        self._is_hum = {
            key: value for key, value in self._is_hum.items() if key[0] >= oldest_second
        }

    def _has_hum(self, second: int, channel: int) -> bool:
        if (second, channel) not in self._is_hum:
            start = second * self._rate_hz
            window = self._audio.read(start, start + self._rate_hz, column=channel)
            self._is_hum[second, channel] = measure_channel(window).fault == "hum"
        return self._is_hum[second, channel]
