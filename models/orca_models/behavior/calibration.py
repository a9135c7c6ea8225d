"""Fit a model's temperature and its rules for predicting `unknown`, on held-out segments."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from orca_models.behavior.dataset import Example
from orca_models.behavior.metrics import TrainingRun
from orca_models.labels.label_sets import (
    LabelSet,
    estimate_set_likelihoods,
    find_unidentifiable_behaviors,
)
from orca_monitor.analysis.behavior import compute_ood_features
from orca_monitor.inference.model_card import BehaviorRules, PpcaModel
from orca_monitor.types import Floats

MIN_PROBABILITY = 0.7
DISTANCE_LIMIT_QUANTILE = 0.99
"""The fraction of held-out segments within each PPCA model's maximum distance."""
TEMPERATURE_BOUNDS = 0.25, 100.0
MAX_COMPONENT_COUNT = 16
MIN_RESIDUAL_STD = 1e-3
STORED_DECIMALS = 5
"""The PPCA models are stored as text in the model file."""


def fit_calibration(
    run: TrainingRun, held_out: Sequence[TrainingRun], pad_frames: int
) -> tuple[float, BehaviorRules]:
    """Return the temperature and the rules for the network of `run`.

    A station receives new recordings, so both are also fitted on the `held_out` runs, which test
    whole recordings. The higher temperature and the larger distance limit are used.
    """
    run_groups = [[run], held_out] if held_out else [[run]]
    temperature = max(
        fit_temperature(
            np.concatenate([member.logits for member in group]),
            [example.candidates for member in group for example in member.split.test],
        )
        for group in run_groups
    )
    label_sets = (example.candidates for example in run.split.train)
    max_distances = {
        name: max(_compute_distance_limit(group, name) for group in run_groups)
        for name in run.ppca_models
    }
    return temperature, BehaviorRules(
        pad_frames=pad_frames,
        min_probability=MIN_PROBABILITY,
        unidentifiable=tuple(find_unidentifiable_behaviors(label_sets)),
        ood_models=run.ppca_models,
        max_distances=max_distances,
    )


def fit_temperature(logits: Floats, label_sets: Sequence[LabelSet]) -> float:
    """Return the divisor of `logits` that maximizes the likelihood of `label_sets`.

    One pseudo-observation with a uniform label is added, as in Platt scaling. Otherwise a small
    test set without errors would drive the temperature to zero.
    """
    likelihoods = estimate_set_likelihoods(label_sets)

    def compute_loss(log_temperature: float) -> float:
        scaled = log_softmax(logits.astype(float) / np.exp(log_temperature), axis=1)
        return -float(logsumexp(scaled, b=likelihoods, axis=1).sum() + scaled.mean())

    optimum = minimize_scalar(compute_loss, bounds=np.log(TEMPERATURE_BOUNDS), method="bounded")
    return float(np.exp(optimum.x))


def fit_ppca_models(examples: Sequence[Example], embeddings: Floats) -> dict[str, PpcaModel]:
    """Return an out-of-distribution model for each feature space."""
    features = _extract_features(examples, embeddings)
    return {name: _fit_ppca_model(np.array(points, float)) for name, points in features.items()}


def compute_ppca_distances(
    models: dict[str, PpcaModel], examples: Sequence[Example], embeddings: Floats
) -> dict[str, list[float]]:
    features = _extract_features(examples, embeddings)
    return {name: list(map(models[name].compute_distance, features[name])) for name in models}


def _compute_distance_limit(runs: Sequence[TrainingRun], feature_name: str) -> float:
    distances = np.concatenate([run.distances[feature_name] for run in runs])
    return float(np.quantile(distances, DISTANCE_LIMIT_QUANTILE, method="higher"))


def _extract_features(examples: Sequence[Example], embeddings: Floats) -> dict[str, list[Floats]]:
    spectrograms = (example.spectrogram for example in examples)
    rows = list(map(compute_ood_features, spectrograms, embeddings, strict=True))
    return {name: [row[name] for row in rows] for name in rows[0]}


def _fit_ppca_model(points: np.ndarray) -> PpcaModel:
    """Fit probabilistic PCA (Tipping and Bishop, 1999)."""
    (point_count, dimensions), center = points.shape, points.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(points - center, full_matrices=False)
    variances = singular_values**2 / point_count
    rank = max(min(MAX_COMPONENT_COUNT, point_count // 4, dimensions // 2), 1)
    residual_std = max(np.sqrt(variances[rank:].sum() / (dimensions - rank)), MIN_RESIDUAL_STD)
    return PpcaModel(
        center=center.round(STORED_DECIMALS).tolist(),
        axes=axes[:rank].round(STORED_DECIMALS).tolist(),
        axis_stds=np.maximum(np.sqrt(variances[:rank]), residual_std).tolist(),
        residual_std=residual_std,
    )
