"""Estimate one channel's recent noise floor, and subtract it from the spectrogram."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.spectrogram import BLOCK_FRAMES
from orca_monitor.types import Floats

STEP_BLOCKS = 12
"""The update interval (0.96 s of 10 ms frames), and the minimum input for an estimate."""
WINDOW_BLOCKS = 96
STEP_FRAMES = STEP_BLOCKS * BLOCK_FRAMES
RANGE_DB = 70
"""Bands this far below the maximum are empty (above a recorder's or a codec's bandwidth)."""
MAX_TONAL_WIDTH_BANDS = 13
TONAL_RAMP_BLOCKS = (24, 48)


def estimate_noise_floor(blocks_db: Floats) -> Floats:
    """Return each band's lower quartile over (blocks, bands) mean levels.

    In one or two seconds a long call is indistinguishable from hum, and including it in the floor
    would mask it. Tonal components are therefore weighted in gradually, over `TONAL_RAMP_BLOCKS`.
    """
    floor_db: Floats = np.sort(blocks_db.T, axis=1)[:, len(blocks_db) // 4]
    ramp_start, ramp_end = TONAL_RAMP_BLOCKS
    if len(blocks_db) < ramp_end:
        tonal_weight = max(len(blocks_db) - ramp_start, 0) / (ramp_end - ramp_start)
        floor_db = tonal_weight * floor_db + (1 - tonal_weight) * _remove_tonal_peaks(floor_db)
    return np.asarray(np.maximum(floor_db, floor_db.max() - RANGE_DB))


def _remove_tonal_peaks(levels_db: Floats) -> Floats:
    """Apply a morphological opening, which removes narrow peaks and preserves slopes and edges."""
    padded = np.pad(levels_db, MAX_TONAL_WIDTH_BANDS - 1, mode="edge")
    eroded = sliding_window_view(padded, MAX_TONAL_WIDTH_BANDS).min(axis=1)
    return np.asarray(sliding_window_view(eroded, MAX_TONAL_WIDTH_BANDS).max(axis=1))


class NoiseFloorSubtractor:
    """Subtracts from each frame the noise floor of the window that precedes its step.

    At the start of a stream or after digital silence, frames are buffered until enough later
    audio is available to initialize the floor.
    """

    def __init__(self, first_block: int, bands: int) -> None:
        self._next_frame = first_block * BLOCK_FRAMES
        self._frames = StreamBuffer(self._next_frame, (bands,))
        self._blocks = StreamBuffer(first_block, (bands,))
        self._floor_by_step: dict[int, Floats] = {}

    def push(self, levels_db: Floats, flush: bool = False) -> Floats:
        """Append complete blocks of frames, NaN where silent, and return the frames now ready."""
        self._frames.append(levels_db)
        self._blocks.append(levels_db.reshape(-1, BLOCK_FRAMES, levels_db.shape[1]).mean(axis=1))
        first_frame = self._next_frame
        pending = self._frames.read(first_frame, self._frames.end)
        while self._next_frame < self._frames.end:
            step = self._next_frame // STEP_FRAMES
            end = min((step + 1) * STEP_FRAMES, self._frames.end)
            frames = pending[self._next_frame - first_frame : end - first_frame]
            if not np.isnan(frames[:, 0]).all():
                floor_db = self._get_floor(step, flush)
                if floor_db is None:
                    break
                frames -= floor_db
            self._next_frame = end
        self._frames.discard_before(self._next_frame)
        self._blocks.discard_before(self._next_frame // STEP_FRAMES * STEP_BLOCKS - WINDOW_BLOCKS)
        return pending[: self._next_frame - first_frame]

    def _get_floor(self, step: int, flush: bool) -> Floats | None:
        """Return the floor for `step`, or None if it needs more audio."""
        if step not in self._floor_by_step:
            start = step * STEP_BLOCKS
            blocks = self._read_nonsilent_blocks(start - WINDOW_BLOCKS, start)
            if len(blocks) < STEP_BLOCKS:
                lookahead_end = start + 2 * STEP_BLOCKS + 1
                blocks = self._read_nonsilent_blocks(start - WINDOW_BLOCKS, lookahead_end)
                blocks = blocks[:STEP_BLOCKS]
                if len(blocks) < STEP_BLOCKS and self._blocks.end < lookahead_end and not flush:
                    return None
            nan_floor_db = np.full(blocks.shape[1], np.nan, np.float32)
            self._floor_by_step = {
                step: estimate_noise_floor(blocks) if len(blocks) else nan_floor_db
            }
        return self._floor_by_step[step]

    def _read_nonsilent_blocks(self, start: int, end: int) -> Floats:
        blocks = self._blocks.read(start, end, np.nan)
        return np.asarray(blocks[~np.isnan(blocks[:, 0])])
