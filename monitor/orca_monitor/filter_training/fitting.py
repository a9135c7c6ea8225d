"""Fit a site filter by ridge regression of rejected frames (+1) against orca call frames (-1)."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.site_filter import (
    SiteFilter,
    compute_kernel_features,
    normalize_rows,
    whiten_embeddings,
)
from orca_monitor.types import Floats

MAX_DIMENSIONS, MAX_EXEMPLARS, MAX_NOISE_FRAMES, FRAMES_PER_CALL = 256, 300, 4_000, 6
RIDGE_PENALTY, FOLD_COUNT = 5e-4, 4
MIXTURE_COUNT, MIXTURE_WEIGHT, MIXTURE_CALL_FRACTION = 1_500, 0.4, (0.5, 0.8)
"""Mixtures of a call embedding and a noise embedding approximate calls masked by the noise."""
MAX_CALL_LOSS_RATE = 0.01
"""The fraction of held-out calls that may lose every frame, which sets the decision threshold."""
THRESHOLD_MARGIN = 0.1
"""Added to the threshold to protect masked calls, since the held-out calls are not masked."""
CONSERVATIVE_THRESHOLD = -0.35
"""The minimum threshold if few of the reference calls are real."""
ORCA_SIMILARITY_QUANTILE = 0.35
"""A rejection above this quantile of call-to-call similarity may be a mislabeled orca call."""


@dataclass(frozen=True, slots=True, eq=False)
class CallFrames:
    """Frame embeddings, each with the index of its call (ascending) and of its recording."""

    embeddings: Floats
    call_indices: NDArray[np.int64]
    group_indices: NDArray[np.int64]
    is_real: NDArray[np.bool_]

    @classmethod
    def from_calls(
        cls,
        calls: list[Floats],
        groups: Iterable[int] | None = None,
        frames_per_call: int = FRAMES_PER_CALL,
        is_real: bool = True,
    ) -> CallFrames:
        """Subsample each call's frames. By default, each call is its own group."""
        subsampled = [subsample_frames(call, frames_per_call) for call in calls]
        frame_counts = [len(frames) for frames in subsampled]
        call_indices = np.repeat(range(len(calls)), frame_counts)
        group_indices = call_indices if groups is None else np.repeat(list(groups), frame_counts)
        real_flags = np.full(len(call_indices), is_real)
        return cls(np.concatenate(subsampled), call_indices, group_indices, real_flags)

    def __add__(self, other: CallFrames) -> CallFrames:
        return CallFrames(
            np.concatenate([self.embeddings, other.embeddings]),
            np.r_[self.call_indices, other.call_indices + self.call_indices.max() + 1],
            np.r_[self.group_indices, other.group_indices + self.group_indices.max() + 1],
            np.r_[self.is_real, other.is_real],
        )

    @property
    def call_starts(self) -> NDArray[np.int64]:
        """The index of each call's first frame."""
        return np.flatnonzero(np.diff(self.call_indices, prepend=-1))


class _ExampleSet(NamedTuple):
    features: Floats
    folds: NDArray[np.int64]
    target: float
    weight: float


class FilterFitter:
    """Fits filters in the whitened embedding space of the calls that they must preserve."""

    def __init__(self, calls: CallFrames) -> None:
        self._calls = calls
        normalized = normalize_rows(calls.embeddings)
        self._center = normalized.mean(axis=0)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(normalized.T)))
        variances, axes = np.maximum(variances[-MAX_DIMENSIONS:], 0), axes[:, -MAX_DIMENSIONS:]
        self._basis = (axes / np.sqrt(variances + variances[0] + 1e-9)).astype(np.float32)
        self._call_points = self._whiten_embeddings(calls.embeddings)

    def flag_orca_like_rejections(
        self, rejected: list[Floats], augmented: list[Floats]
    ) -> list[bool]:
        """Flag each rejection that is more similar to real calls than to the other rejections."""
        is_real = self._calls.is_real
        calls, groups = self._call_points[is_real], self._calls.group_indices[is_real]
        if len(np.unique(groups)) < FOLD_COUNT:
            return [False] * len(rejected)
        subset = slice(None, None, max(len(calls) // 500, 1))
        similarity = np.where(groups[subset, None] == groups, -1, calls[subset] @ calls.T)
        min_similarity = np.quantile(similarity.max(axis=1), ORCA_SIMILARITY_QUANTILE)
        queries = CallFrames.from_calls(rejected, frames_per_call=2 * FRAMES_PER_CALL)
        noise = CallFrames.from_calls(augmented, frames_per_call=MAX_NOISE_FRAMES // len(augmented))
        points, indices = self._whiten_embeddings(queries.embeddings), queries.call_indices
        similarity = points @ self._whiten_embeddings(noise.embeddings).T
        noise_similarity = np.where(indices[:, None] == noise.call_indices, -1, similarity).max(
            axis=1
        )
        is_orca_like = (points @ calls.T).max(axis=1) > np.maximum(min_similarity, noise_similarity)
        return [bool(is_orca_like[indices == index].mean() > 0.5) for index in range(len(rejected))]

    def fit(self, rejected: list[Floats], conservative: bool) -> SiteFilter:
        """Return the mean of the per-fold solutions, with a threshold set on held-out calls."""
        calls, rng = self._calls, np.random.default_rng(0)
        frames_per_segment = MAX_NOISE_FRAMES // len(rejected)
        noise = CallFrames.from_calls(rejected, frames_per_call=frames_per_segment).embeddings
        exemplars = _sample_farthest_points(self._whiten_embeddings(noise))
        mixed_indices = rng.integers(len(calls.embeddings), size=MIXTURE_COUNT)
        fractions = rng.uniform(*MIXTURE_CALL_FRACTION, (MIXTURE_COUNT, 1)).astype(np.float32)
        mixed_noise = rng.choice(noise, MIXTURE_COUNT)
        mixtures = fractions * calls.embeddings[mixed_indices] + (1 - fractions) * mixed_noise
        noise_features = compute_kernel_features(self._whiten_embeddings(noise), exemplars)
        mixture_features = compute_kernel_features(self._whiten_embeddings(mixtures), exemplars)
        call_features = compute_kernel_features(self._call_points, exemplars)
        folds = calls.group_indices % FOLD_COUNT
        fold_weights = _solve_ridge_per_fold(
            _ExampleSet(noise_features, np.full(len(noise), -1), 1, 1),
            _ExampleSet(mixture_features, folds[mixed_indices], -1, MIXTURE_WEIGHT),
            _ExampleSet(call_features, folds, -1, 1),
        )
        held_out_scores = np.einsum("ij,ij->i", call_features, fold_weights[folds])
        call_scores = np.minimum.reduceat(held_out_scores, calls.call_starts)
        threshold = np.quantile(call_scores, 1 - MAX_CALL_LOSS_RATE) + THRESHOLD_MARGIN
        weights = fold_weights.mean(axis=0)
        weights[-1] -= max(threshold, CONSERVATIVE_THRESHOLD if conservative else -np.inf)
        filter_id = hashlib.sha256(weights.tobytes()).hexdigest()[:12]
        return SiteFilter(filter_id, self._center, self._basis, exemplars, weights)

    def _whiten_embeddings(self, embeddings: Floats) -> Floats:
        return whiten_embeddings(embeddings, self._center, self._basis)


def subsample_frames(frames: Floats, max_count: int) -> Floats:
    """Return at most `max_count` evenly spaced frames."""
    indices = np.linspace(0, len(frames) - 1, min(max_count, len(frames))).round().astype(int)
    return np.asarray(frames[indices])


def _sample_farthest_points(points: Floats) -> Floats:
    """Select exemplars by farthest-point sampling, so that a rare noise also gets one."""
    indices, max_similarity = [0], points @ points[0]
    while len(indices) < min(MAX_EXEMPLARS, len(points)):
        indices.append(int(max_similarity.argmin()))
        max_similarity = np.maximum(max_similarity, points @ points[indices[-1]])
    return points[indices]


def _solve_ridge_per_fold(*example_sets: _ExampleSet) -> Floats:
    """Return (folds, features) weights, each fitted without its fold. Set sizes are normalized."""
    feature_count, solutions = example_sets[0].features.shape[1], []
    for fold in range(FOLD_COUNT):
        gram_matrix, targets = RIDGE_PENALTY * np.eye(feature_count), np.zeros(feature_count)
        for examples in example_sets:
            if len(rows := examples.features[examples.folds != fold]):
                gram_matrix += examples.weight * (rows.T @ rows) / len(rows)
                targets += examples.weight * examples.target * rows.mean(axis=0)
        solutions.append(np.linalg.solve(gram_matrix, targets))
    return np.array(solutions, np.float32)
