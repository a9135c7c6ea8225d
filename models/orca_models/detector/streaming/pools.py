"""The recorded clips that scenes are mixed from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from orca_models.data.audio_cache import Track
from orca_models.data.clips import (
    MIN_CLIP_DURATION_S,
    TRAINING_RATE_HZ,
    Clip,
    WeightedSampler,
    split_clips,
)
from orca_models.labels.annotations import Label

CHUNK_SAMPLES = 3 * TRAINING_RATE_HZ
BACKGROUND_SAMPLES = 12 * TRAINING_RATE_HZ
MIN_CLIP_SAMPLES = round(MIN_CLIP_DURATION_S * TRAINING_RATE_HZ)


def split_confuser_clips(clips: Iterable[Clip]) -> list[Clip]:
    confusers = (clip for clip in clips if not clip.label.is_orca)
    return _split_long_clips(confusers, MIN_CLIP_SAMPLES, CHUNK_SAMPLES)


def _split_long_clips(clips: Iterable[Clip], min_length: int, max_length: int) -> list[Clip]:
    """Split each clip of at least `min_length` samples into chunks of at most `max_length`."""
    return split_clips((clip for clip in clips if len(clip) >= min_length), max_length)


class ClipPools:
    """Samplers of calls, backgrounds and confusers.

    `difficulty` has one sampling weight for each chunk of `split_confuser_clips(clips)`.
    `pseudo_labeled` clips were labeled by the model in weakly labeled recordings.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        difficulty: Sequence[float] = (),
        pseudo_labeled: Sequence[Clip] = (),
    ) -> None:
        usable_clips = [clip for clip in (*clips, *pseudo_labeled) if len(clip) >= MIN_CLIP_SAMPLES]
        calls = (clip for clip in usable_clips if clip.label == Label.ORCA_CALL)
        self.calls = WeightedSampler(_split_long_clips(calls, MIN_CLIP_SAMPLES, 2 * CHUNK_SAMPLES))
        backgrounds = (clip for clip in usable_clips if clip.label == Label.BACKGROUND)
        chunks = _split_long_clips(backgrounds, 2 * TRAINING_RATE_HZ, BACKGROUND_SAMPLES)
        self.backgrounds = WeightedSampler(chunks)
        chunks = split_confuser_clips(clips)
        weights = np.array(difficulty) if difficulty else np.ones(len(chunks))
        self.confusers: dict[Label, WeightedSampler] = {}
        for label in (label for label in Label if not label.is_orca):
            indices = [index for index, chunk in enumerate(chunks) if chunk.label == label]
            self.confusers[label] = WeightedSampler([chunks[i] for i in indices], weights[indices])
        self.clips_by_track: dict[Track, list[Clip]] = defaultdict(list)
        for clip in (*self.calls.clips, *(clip for clip in usable_clips if not clip.label.is_orca)):
            self.clips_by_track[clip.track].append(clip)
