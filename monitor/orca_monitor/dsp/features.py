"""Compute a model's input features from one channel of a stream or a clip."""

import numpy as np

from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.noise_floor import NoiseFloorSubtractor
from orca_monitor.dsp.spectrogram import BLOCK_FRAMES, FrontEnd
from orca_monitor.types import Floats

BATCH_BLOCKS = 16
"""Blocks per FFT call: few enough for the working set to fit in the CPU cache."""


class SpectrogramStream:
    """Converts contiguous mono audio at the front end's rate to complete blocks of dB frames."""

    def __init__(self, front_end: FrontEnd, first_sample: int) -> None:
        self._front_end = front_end
        self._first_sample = first_sample
        self._buffer = StreamBuffer(first_sample)
        self.first_block = self._next_block = first_sample // (front_end.hop * BLOCK_FRAMES)

    def push(self, samples: Floats, flush: bool = False) -> Floats:
        """Return the frames now ready. Those that overrun the audio are NaN, to avoid a click."""
        front_end, buffer = self._front_end, self._buffer
        buffer.append(samples)
        block_samples, left_context = front_end.hop * BLOCK_FRAMES, front_end.left_context_samples
        last_start = buffer.end + left_context - front_end.count_input_samples(BLOCK_FRAMES)
        stop = -(-buffer.end // block_samples) if flush else last_start // block_samples + 1
        chunks = [np.empty((0, front_end.bands), np.float32)]
        while self._next_block < stop:
            frame_count = min(stop - self._next_block, BATCH_BLOCKS) * BLOCK_FRAMES
            start = self._next_block * block_samples - left_context
            end = start + front_end.count_input_samples(frame_count)
            levels_db = front_end.compute_levels_db(buffer.peek(start, end))
            if start < self._first_sample or end > buffer.end:
                starts = start + np.arange(frame_count) * front_end.hop
                ends = starts + front_end.count_input_samples(1)
                levels_db[(starts < self._first_sample) | (ends > buffer.end)] = np.nan
            chunks.append(levels_db)
            self._next_block += frame_count // BLOCK_FRAMES
        buffer.discard_before(self._next_block * block_samples - left_context)
        return np.concatenate(chunks)


class FeatureStream:
    """Converts mono audio to (frames, bands) features from 0 to 1, starting at `first_frame`."""

    def __init__(self, front_end: FrontEnd, first_sample: int) -> None:
        self._front_end = front_end
        self._spectrogram = SpectrogramStream(front_end, first_sample)
        self.first_frame = self._spectrogram.first_block * BLOCK_FRAMES
        self._subtractor = None
        if front_end.reference == "floor":
            self._subtractor = NoiseFloorSubtractor(self._spectrogram.first_block, front_end.bands)

    def push(self, samples: Floats, flush: bool = False) -> Floats:
        levels_db = self._spectrogram.push(samples, flush)
        if self._subtractor:
            levels_db = self._subtractor.push(levels_db, flush)
        return self._front_end.scale_levels(levels_db)


def compute_clip_features(front_end: FrontEnd, samples: Floats) -> Floats:
    """Return the features of a mono clip at the front end's rate: ceil(samples / hop) frames."""
    frame_count = -(-len(samples) // front_end.hop)
    if front_end.reference != "peak":
        return FeatureStream(front_end, 0).push(samples, flush=True)[:frame_count]
    levels_db = SpectrogramStream(front_end, 0).push(samples, flush=True)[:frame_count]
    return front_end.scale_levels(levels_db - np.fmax.reduce(levels_db, axis=None, initial=np.nan))
