"""Hard-negative mining and pseudo-labeling with the partly trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, label, maximum_filter1d, uniform_filter1d
from scipy.stats import rankdata

from orca_models.data.clips import TRAINING_RATE_HZ, Clip
from orca_models.detector.streaming.config import SCORE_FRAME_SAMPLES
from orca_models.detector.streaming.pools import ClipPools, split_confuser_clips
from orca_models.detector.validation import MAX_CHUNK_S, compute_clip_log_odds
from orca_models.labels.annotations import Label
from orca_models.networks.network import Network
from orca_monitor.inference.model_card import ModelCard

MAX_CONFUSER_COUNT, MAX_RECORDING_COUNT = 5_000, 500
"""Chunks scored per mining pass, which limits it to minutes on any amount of audio."""
CALL_LOG_ODDS, BEST_CALL_LOG_ODDS, BACKGROUND_LOG_ODDS = 0.5, -1.5, -2.5

PseudoLabel = tuple[int, int, int, bool]
"""A clip index, start and end samples in its track, and True for a call or False for background."""


@dataclass(frozen=True, slots=True)
class MiningResult:
    """Confuser weights and pseudo-labels. Checkpoints store them under these field names."""

    difficulty: list[float] = field(default_factory=list)
    found: list[PseudoLabel] = field(default_factory=list)

    def create_pools(self, clips: Sequence[Clip]) -> ClipPools:
        labels = {True: Label.ORCA_CALL, False: Label.BACKGROUND}
        pseudo_labeled = [
            replace(clips[index], start=start, end=end, label=labels[is_call])
            for index, start, end, is_call in self.found
        ]
        return ClipPools(clips, self.difficulty, pseudo_labeled)


def mine_examples(
    network: Network, card: ModelCard, clips: Sequence[Clip], seed: list[int]
) -> MiningResult:
    rng = np.random.default_rng(seed)
    confusers = split_confuser_clips(clips)
    difficulty = np.ones(len(confusers))
    indices = rng.permutation(len(confusers))[:MAX_CONFUSER_COUNT]
    peaks = [compute_clip_log_odds(network, card, confusers[index]).max() for index in indices]
    # Weights use ranks, because the scores fall as the model fits these same chunks.
    difficulty[indices] = 0.4 + 4.2 * (rankdata(peaks) / len(peaks)) ** 6

    unannotated = [
        (clip_index, chunk)
        for clip_index, clip in enumerate(clips)
        if clip.label == Label.ORCA_RECORDING
        for chunk in clip.split_into_chunks((MAX_CHUNK_S + 5) * TRAINING_RATE_HZ)
    ]
    pseudo_labels = []
    for index in rng.permutation(len(unannotated))[:MAX_RECORDING_COUNT]:
        clip_index, chunk = unannotated[index]
        log_odds = uniform_filter1d(compute_clip_log_odds(network, card, chunk), 3)
        threshold = CALL_LOG_ODDS
        if chunk == clips[clip_index]:  # A complete recording is known to contain a call.
            threshold = min(threshold, max(log_odds.max() - 1, BEST_CALL_LOG_ODDS))
        calls = maximum_filter1d(log_odds >= threshold, 7)
        background = ~maximum_filter1d(log_odds > BACKGROUND_LOG_ODDS, 11)
        for is_call, mask, min_length in ((True, calls, 9), (False, background, 25)):
            for run in _find_runs(mask, min_length):
                start = chunk.start + run.start * SCORE_FRAME_SAMPLES
                end = min(chunk.start + run.stop * SCORE_FRAME_SAMPLES, chunk.end)
                pseudo_labels.append((clip_index, start, end, is_call))
    return MiningResult(difficulty.tolist(), pseudo_labels)


def _find_runs(mask: NDArray[np.bool_], min_length: int) -> list[slice]:
    return [run for (run,) in find_objects(label(mask)[0]) if run.stop - run.start >= min_length]
