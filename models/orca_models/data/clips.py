"""Clips, which are excerpts of cached audio, and weighted sampling from them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from orca_models.data.audio_cache import ErrorCallback, Track, load_track
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.errors import OrcaError
from orca_monitor.types import Floats

TRAINING_RATE_HZ = 24_000
MIN_CLIP_DURATION_S = 0.1
"""A shorter clip has too few complete frames for training."""


@dataclass(frozen=True, slots=True)
class Clip:
    """Samples `start` to `end` of a track."""

    track: Track
    start: int
    end: int
    label: Label
    source: str

    def __len__(self) -> int:
        return self.end - self.start

    def read_samples(self) -> Floats:
        return self.track.read_samples(self.start, self.end)

    def split_into_chunks(self, max_sample_count: int) -> list[Clip]:
        """Split into the minimum number of equal chunks of at most `max_sample_count` samples."""
        if 0 < len(self) <= max_sample_count:
            return [self]
        edges = np.linspace(self.start, self.end, -(-len(self) // max_sample_count) + 1).astype(int)
        return [replace(self, start=int(a), end=int(b)) for a, b in pairwise(edges)]


def split_clips(clips: Iterable[Clip], max_sample_count: int) -> list[Clip]:
    return [chunk for clip in clips for chunk in clip.split_into_chunks(max_sample_count)]


def subsample_clips(clips: Sequence[Clip], max_count: int) -> Sequence[Clip]:
    """Return at most `max_count` evenly spaced clips."""
    return clips[:: -(-len(clips) // max_count) or 1]


def prepare_clips(
    excerpts: Iterable[Excerpt],
    rate_hz: int,
    cache_directory: Path,
    on_corruption: ErrorCallback | None = None,
) -> list[Clip]:
    """Return the clips of `excerpts`, decoding their recordings into `cache_directory`."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    clips = []
    for excerpt in excerpts:
        track = load_track(excerpt.path, excerpt.channel, rate_hz, cache_directory, on_corruption)
        start = round(excerpt.start_s * rate_hz)
        end = track.sample_count if excerpt.end_s is None else round(excerpt.end_s * rate_hz)
        end = min(end, track.sample_count)
        if start < end:
            clips.append(Clip(track, start, end, excerpt.label, excerpt.source))
        elif excerpt.end_s is not None:  # An open-ended excerpt may legitimately be empty.
            raise OrcaError(
                f"{excerpt.path}: an annotation starts at {excerpt.start_s:g} s, but the audio is "
                f"{track.sample_count / rate_hz:g} s long; check that the labels match this file"
            )
    return clips


class WeightedSampler:
    """Samples clips, weighting a source by the square root of its size so that none dominates."""

    def __init__(self, clips: Sequence[Clip], weights: ArrayLike = 1.0) -> None:
        self.clips = clips
        source_sizes = Counter(clip.source for clip in clips)
        source_weights = np.array([source_sizes[clip.source] for clip in clips]) ** -0.5
        self._cumulative_weights = np.cumsum(source_weights * np.asarray(weights))

    def __len__(self) -> int:
        return len(self.clips)

    def sample_clip(self, rng: Generator) -> Clip:
        return self.clips[
            int(self._cumulative_weights.searchsorted(rng.random() * self._cumulative_weights[-1]))
        ]
