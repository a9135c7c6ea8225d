"""Find the samples of each channel that are NaN or infinite, or that closely follow one."""

import numpy as np
from numpy.typing import NDArray

from orca_monitor.types import Floats

MAX_SAMPLE_MAGNITUDE = 1e12
"""A larger sample would overflow when squared, and is treated as infinite."""
INVALID_HOLDOFF_S = 0.1
"""Audio this soon after an invalid sample is dropped too, so that a burst of them is one gap."""

Mask = NDArray[np.bool_]


def are_samples_valid(samples: Floats) -> bool:
    return bool(samples.min() > -MAX_SAMPLE_MAGNITUDE and samples.max() < MAX_SAMPLE_MAGNITUDE)


def find_runs(mask: Mask) -> NDArray[np.int64]:
    """Return a (start, stop) row for each run of true values in a one-dimensional `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


class InvalidSampleFinder:
    """Treats each channel independently. The result does not depend on the block sizes."""

    def __init__(self, rate_hz: int, channels: int) -> None:
        self._holdoff = round(INVALID_HOLDOFF_S * rate_hz)
        self._holdoff_ends = [0] * channels

    def compute_mask(self, first_sample: int, samples: Floats) -> Mask | None:
        """Return which of the (samples, channels) values to drop, or None if all are usable."""
        if max(self._holdoff_ends) <= first_sample and are_samples_valid(samples):
            return None
        mask = np.zeros(samples.shape, np.bool_)
        for index, channel in enumerate(samples.T):
            mask[: max(self._holdoff_ends[index] - first_sample, 0), index] = True
            starts, stops = find_runs(~(np.abs(channel) < MAX_SAMPLE_MAGNITUDE)).T
            if not len(starts):
                continue
            stops = stops - 1 + self._holdoff
            self._holdoff_ends[index] = first_sample + int(stops[-1])
            is_separate = starts[1:] > stops[:-1]
            merged = starts[np.r_[True, is_separate]], stops[np.r_[is_separate, True]]
            for start, stop in zip(*merged, strict=True):
                mask[start:stop, index] = True
        return mask
