"""Frame-level training targets from the signal-to-noise ratio of whitened audio."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import (
    binary_dilation,
    binary_opening,
    grey_opening,
    maximum_filter1d,
    uniform_filter1d,
)

from orca_models.detector.streaming.config import FRONT_END, GRID, Target, Targets
from orca_monitor.dsp.features import SpectrogramStream
from orca_monitor.types import Floats

PEAK_SCORE_FRAMES = 5
MARGIN_SCORE_FRAMES = 2
"""Labeled orca on each side of a call. A high threshold removes most of this margin again."""
MAX_TAIL_SCORE_FRAMES = 5
"""The maximum extent of a buzz or weak tail that counts as part of the adjacent tonal call."""


@dataclass(frozen=True, slots=True)
class FrameSnr:
    """Per score frame, the power of the strongest tonal components and of the strongest bands."""

    tonal: Floats
    broadband: Floats

    def compute_peak(self, tonal: bool) -> float:
        """Return the mean power of the `PEAK_SCORE_FRAMES` strongest frames (0.4 s)."""
        power = self.tonal if tonal else self.broadband
        return float(np.sort(power)[-PEAK_SCORE_FRAMES:].mean()) + 1e-6

    def compute_call_targets(self, power_gain: float) -> Targets:
        """Return ORCA near the call's peak power, NOISE where inaudible, and IGNORE otherwise."""
        audible_power = min(1.5 / power_gain, float(self.tonal.max()))
        is_call = self.tonal >= max(self.compute_peak(tonal=True) / 20, audible_power)
        is_call[1:-1] |= is_call[:-2] & is_call[2:]
        # Short runs are more often clicks than calls, so they count only if no run is longer.
        is_sustained = binary_opening(is_call, np.ones(3))
        is_tonal = is_sustained if is_sustained.any() else is_call
        is_broadband = self.broadband >= max(self.compute_peak(tonal=False) / 60, 3 / power_gain)
        is_call = binary_dilation(is_tonal, None, MAX_TAIL_SCORE_FRAMES, is_broadband)
        is_call = maximum_filter1d(is_call, 2 * MARGIN_SCORE_FRAMES + 1)
        is_audible = maximum_filter1d(is_call | (self.broadband * power_gain > 0.7), 3)
        return np.select([is_call, is_audible], [Target.ORCA, Target.IGNORE], Target.NOISE)


def compute_frame_snr(samples: Floats) -> FrameSnr:
    """Measure whitened `samples` against white noise of unit variance."""
    levels_db = np.nan_to_num(SpectrogramStream(FRONT_END, 0).push(samples, flush=True), nan=-99)
    power = np.exp(levels_db * np.float32(np.log(10) / 10))
    power = power.reshape(-1, GRID.hop_frames, FRONT_END.bands).mean(axis=1)
    neighbor_power = grey_opening(power, size=(1, 9), mode="nearest")
    # The subtracted constants are the random peaks of the clip's own unit-variance noise.
    tonal = np.sort((power - 3 * neighbor_power - 1.5).clip(0), axis=1)[:, -3:].mean(axis=1)
    broadband = np.sort((power - 2.5).clip(0), axis=1)[:, -6:].mean(axis=1)
    return FrameSnr(np.minimum(tonal, 2 * uniform_filter1d(tonal, 3)), broadband)
