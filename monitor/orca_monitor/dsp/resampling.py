"""Resample clips, and resample streams so that each output depends only on nearby input."""

from math import gcd

import numpy as np
import soxr

from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.types import Floats

RESTART_INTERVAL_S = 8
"""soxr's rounding depends on its start position, and an int8 network amplifies rounding errors.
Restarting it at fixed stream positions makes a replay bit-identical."""
OVERLAP_S = 0.05


def resample_audio(samples: Floats, from_hz: float, to_hz: float) -> Floats:
    """Resample a complete clip."""
    if from_hz == to_hz:
        return samples
    return np.asarray(soxr.resample(samples, from_hz, to_hz))


class Resampler:
    """Resamples contiguous (samples, channels) audio that starts at `first_sample`.

    Output sample n is at n / to_hz seconds of the stream, starting from `first_output_sample`.
    """

    def __init__(self, from_hz: int, to_hz: int, channels: int, first_sample: int) -> None:
        self._from_hz, self._to_hz, self._channels = from_hz, to_hz, channels
        self.first_output_sample = self._next_output = self._convert_to_output_sample(first_sample)
        # The input and output grids coincide once per period, and soxr must start there.
        period = from_hz // gcd(from_hz, to_hz)
        self._overlap = -(-round(OVERLAP_S * from_hz) // period) * period
        self._input = StreamBuffer(first_sample, (channels,))
        self._consumed = self._produced = 0
        if from_hz != to_hz:
            self._restart_stream(first_sample // period * period)

    def push(self, samples: Floats, flush: bool = False) -> Floats:
        """Append `samples`, and return the output that is ready."""
        if self._from_hz == self._to_hz:
            return samples.copy()
        self._input.append(samples)
        chunks = [np.empty((0, self._channels), np.float32)]
        stop = self._convert_to_output_sample(self._input.end)
        # The buffer returns zeros past its end, which flush the filter.
        while self._consumed < self._input.end or (flush and self._next_output < stop):
            input_end = self._consumed + self._from_hz
            if not flush:
                input_end = min(input_end, self._input.end)
            output = self._stream.resample_chunk(self._input.peek(self._consumed, input_end))
            restart_sample, offset = self._restart_s * self._to_hz, self._produced
            chunks.append(output[self._next_output - offset : min(restart_sample, stop) - offset])
            self._consumed, self._produced = input_end, offset + len(output)
            self._next_output += len(chunks[-1])
            if self._next_output == restart_sample:
                self._restart_stream(self._restart_s * self._from_hz)
        self._retain_input(min(self._restart_s * self._from_hz - self._overlap, self._input.end))
        return np.concatenate(chunks)

    def _retain_input(self, first_sample: int) -> None:
        """Copy the input that the next restart needs, because the caller may reuse its array."""
        retained = self._input.read(first_sample, self._input.end)
        self._input = StreamBuffer(first_sample, (self._channels,))
        self._input.append(retained)

    def _restart_stream(self, sample: int) -> None:
        self._stream = soxr.ResampleStream(self._from_hz, self._to_hz, self._channels)
        self._restart_s = (sample // self._from_hz // RESTART_INTERVAL_S + 1) * RESTART_INTERVAL_S
        self._consumed = sample - self._overlap
        self._produced = self._convert_to_output_sample(self._consumed)

    def _convert_to_output_sample(self, sample: int) -> int:
        return -(-sample * self._to_hz // self._from_hz)
