"""Classify detected frames as site-specific noise from the detector's embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orca_monitor.types import Floats

KERNEL_GAMMA = 4.0
"""The rate at which an exemplar's kernel value decays with cosine distance."""
MIN_COSINE_SIMILARITY = 0.15
"""A frame less similar than this to every exemplar is out of distribution, and never removed."""


def normalize_rows(rows: Floats) -> Floats:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + np.float32(1e-12)))


def whiten_embeddings(embeddings: Floats, center: Floats, basis: Floats) -> Floats:
    """Whiten and normalize, because the embeddings of detected frames are tightly clustered."""
    return normalize_rows((normalize_rows(embeddings) - center) @ basis)


def compute_kernel_features(points: Floats, exemplars: Floats) -> Floats:
    """Return each point's coordinates, its kernel value for each exemplar, and a bias term."""
    kernel_values = np.exp(KERNEL_GAMMA * (points @ exemplars.T - 1))
    return np.hstack([points, kernel_values, np.ones((len(points), 1), np.float32)])


@dataclass(frozen=True, slots=True, eq=False)
class SiteFilter:
    """A linear classifier on kernel features. `exemplars` are whitened embeddings of noise."""

    id: str
    center: Floats
    basis: Floats
    exemplars: Floats
    weights: Floats

    def predict_noise(self, embeddings: Floats) -> NDArray[np.bool_]:
        points = whiten_embeddings(embeddings, self.center, self.basis)
        is_in_distribution = (points @ self.exemplars.T).max(axis=1) >= MIN_COSINE_SIMILARITY
        decision_values = compute_kernel_features(points, self.exemplars) @ self.weights
        return np.asarray(is_in_distribution & (decision_values > 0))
