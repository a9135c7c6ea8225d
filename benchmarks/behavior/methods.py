"""The partial-label training methods that the behavior benchmarks compare."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from orca_models.behavior.config import Recipe
from orca_models.behavior.dataset import Example, Split
from orca_models.behavior.loss import LossFunction, compute_risk_consistent_loss
from orca_models.behavior.metrics import predict_labels
from orca_models.behavior.training import BehaviorTrainer


def train_on_partial_labels(
    recipe: Recipe,
    split: Split,
    seed: int,
    pad_frames: int = 0,
    loss: LossFunction = compute_risk_consistent_loss,
) -> list[str]:
    """Train a network, and return its prediction for each test segment."""
    trainer = BehaviorTrainer(recipe, split.train, pad_frames, seed, loss)
    for _ in range(recipe.epochs):
        trainer.train_epoch()
    return predict_labels(trainer.compute_outputs(split.test)[0])


def train_on_true_labels(recipe: Recipe, split: Split, seed: int) -> list[str]:
    train = [replace(e, candidates=frozenset({str(e.true_label)})) for e in split.train]
    return train_on_partial_labels(recipe, Split(train, split.test), seed)


def train_with_paper_loss(recipe: Recipe, split: Split, seed: int) -> list[str]:
    """Use the paper's equations 1 to 4 unmodified."""
    return train_on_partial_labels(
        replace(recipe, weight_label_sets=False, use_label_propagation=False), split, seed
    )


def train_with_uniform_candidates(recipe: Recipe, split: Split, seed: int) -> list[str]:
    return train_on_partial_labels(recipe, split, seed, loss=_compute_mean_cross_entropy)


def _compute_mean_cross_entropy(logits: Tensor, candidates: Tensor) -> Tensor:
    mask = candidates > 0
    return -((logits.log_softmax(dim=1) * mask).sum(dim=1) / mask.sum(dim=1)).mean()


def compute_true_accuracy(examples: list[Example], predictions: list[str]) -> float:
    return sum(e.true_label == label for e, label in zip(examples, predictions, strict=True)) / len(
        predictions
    )


def format_mean_interval(scores: np.ndarray) -> str:
    """Format the mean of `scores`, with Student's 95% confidence interval if there are several."""
    if len(scores) < 2:
        return f"{scores.mean():.1%}"
    half_width = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    return f"{scores.mean():.1%} ± {half_width:.1%}"


def describe_hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return f"CPU, {torch.get_num_threads()} threads"


Method = Callable[[Recipe, Split, int], list[str]]
