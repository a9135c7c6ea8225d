"""Batches of scenes, and a replay buffer that reuses them."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import Dataset

from orca_models.detector.streaming.config import FRONT_END, GRID, Target, Targets
from orca_models.detector.streaming.pools import ClipPools
from orca_models.detector.streaming.scenes import sample_scene
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.types import Floats

ROW_COUNT, ROW_SCORE_FRAMES = 4, 192
_GAP_SCORE_FRAMES = -(-GRID.get_input_frames(0, 1).stop // GRID.hop_frames) - 1
"""Blank frames between scenes, which match a station's padding at the ends of its audio."""
REPLAY_CAPACITY_ROWS = 4_000
"""About 17 hours of scenes, in 850 MB of device memory."""
QUANTIZATION_LEVELS = 255
MAX_SHIFT_BANDS = 3
MAX_CONTRAST_CHANGE = 0.25
BACKGROUND_LEVEL = 0.3
"""Features below this value are mostly background noise, and their contrast is not changed."""


class SceneBatches(Dataset[tuple[Tensor, Tensor]]):
    """Features (rows, frames, bands) and targets (rows, score frames) of concatenated scenes.

    A batch depends only on `seed` and its index.
    """

    def __init__(self, pools: ClipPools, seed: int) -> None:
        self._pools, self._seed = pools, seed

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        features, targets = self._concatenate_scenes(np.random.default_rng([self._seed, index]))
        offset, rows = _GAP_SCORE_FRAMES * GRID.hop_frames, []
        for row_index in range(ROW_COUNT):
            frames = GRID.get_input_frames(row_index * ROW_SCORE_FRAMES, ROW_SCORE_FRAMES)
            rows.append(features[frames.start + offset : frames.stop + offset])
        targets = targets[_GAP_SCORE_FRAMES:][: ROW_COUNT * ROW_SCORE_FRAMES]
        return torch.from_numpy(np.stack(rows)), torch.from_numpy(targets.reshape(ROW_COUNT, -1))

    def _concatenate_scenes(self, rng: Generator) -> tuple[Floats, Targets]:
        frame_count = ROW_COUNT * ROW_SCORE_FRAMES + 2 * _GAP_SCORE_FRAMES
        features = np.zeros((frame_count * GRID.hop_frames, FRONT_END.bands), np.float32)
        targets, start = np.full(frame_count, Target.IGNORE), _GAP_SCORE_FRAMES
        while start < frame_count - _GAP_SCORE_FRAMES:
            scene, remaining_frames = sample_scene(rng, self._pools), frame_count - start
            frames = compute_clip_features(FRONT_END, scene.samples)[
                : remaining_frames * GRID.hop_frames
            ]
            features[start * GRID.hop_frames :][: len(frames)] = frames
            targets[start : start + len(scene.targets)] = scene.targets[:remaining_frames]
            start += len(scene.targets) + _GAP_SCORE_FRAMES
        return features, targets


class ReplayBuffer:
    """Appends `row_count` augmented earlier rows to each batch.

    A GPU trains much faster than the CPU cores can mix new scenes.
    """

    def __init__(self, row_count: int) -> None:
        self._row_count, self._inserted_count = row_count, 0
        self._storage: tuple[Tensor, Tensor] | None = None

    def extend_batch(self, features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not self._row_count:
            return features, targets
        capacity, device = REPLAY_CAPACITY_ROWS, features.device
        self._storage = stored_features, stored_targets = self._storage or (
            features.new_empty((capacity, *features.shape[1:]), dtype=torch.uint8),
            targets.new_empty((capacity, *targets.shape[1:])),
        )
        slots = (self._inserted_count + torch.arange(len(features), device=device)) % capacity
        stored_features[slots] = (features * QUANTIZATION_LEVELS).round().byte()
        stored_targets[slots] = targets
        self._inserted_count += len(features)
        rows = torch.randint(min(self._inserted_count, capacity), (self._row_count,), device=device)
        replayed = _augment_rows(stored_features[rows] / QUANTIZATION_LEVELS)
        return torch.cat([features, replayed]), torch.cat([targets, stored_targets[rows]])


def _augment_rows(features: Tensor) -> Tensor:
    """Shift each row in frequency, and scale its foreground by a smooth random field."""
    rows, frames, bands = features.shape
    device = features.device
    shifts = torch.randint(-MAX_SHIFT_BANDS, MAX_SHIFT_BANDS + 1, (rows, 1, 1), device=device)
    band_indices = (
        bands - 1 - (bands - 1 - (torch.arange(bands, device=device) + shifts).abs()).abs()
    )
    features = features.gather(2, band_indices.expand(-1, frames, -1))
    knots = MAX_CONTRAST_CHANGE * (2 * torch.rand(rows, 1, 12, 6, device=device) - 1)
    contrast = interpolate(knots, (frames, bands), mode="bilinear")[:, 0]
    return (features + contrast * (features - BACKGROUND_LEVEL).relu()).clamp(max=1)
