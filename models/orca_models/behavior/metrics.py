"""Results of training runs, and the accuracy metrics that are stored in the model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.stats import binomtest

from orca_models.behavior.activity import predict_from_activity
from orca_models.behavior.dataset import Example, Split
from orca_models.labels.label_sets import (
    BEHAVIORS,
    compute_baseline_accuracies,
    find_unidentifiable_behaviors,
    format_label_set_counts,
)
from orca_monitor.inference.model_card import PpcaModel
from orca_monitor.types import Floats

PERCENTILES = 5, 95
SIGNIFICANCE_LEVEL = 0.05
BACKGROUND_GAIN_FRACTION = 0.75

BackgroundEffect = Literal["most", "part", "nothing"]
"""How much of the model's gain over the baseline the background control also achieves."""


@dataclass(frozen=True, slots=True)
class EpochMetrics:
    training_loss: float
    test_loss: float
    test_accuracy: float


@dataclass(frozen=True, slots=True, eq=False)
class TrainingRun:
    """`logits`, `embeddings` and the `distances` from `ppca_models` are those of `split.test`."""

    split: Split
    logits: Floats
    embeddings: Floats
    curve: list[EpochMetrics]
    ppca_models: dict[str, PpcaModel]
    distances: dict[str, list[float]]

    @property
    def accuracy(self) -> float:
        return self.curve[-1].test_accuracy


class Accuracy(BaseModel):
    """Pooled candidate accuracy, and its `PERCENTILES` over the runs. Fields are JSON keys.

    `guessing` is the accuracy of the best constant prediction on the same examples.
    """

    mean: float
    low: float
    high: float
    trainings: int
    guessing: float
    beats_guessing: bool


class Results(BaseModel):
    """The content of results.json. `answers` holds the fraction predicted as each behavior.

    `unidentifiable` describes the training split, and `too_rare` lists the behaviors for which it
    differs from the whole data set. `activity_baseline` is tested on the held-out recordings, or
    without them on the random splits.
    """

    label_sets: str
    recordings: int
    guessing: dict[str, float]
    candidate_accuracy: Accuracy
    recordings_held_out: Accuracy | None
    background_control: Accuracy | None
    activity_baseline: Accuracy | None = None
    background_explains: BackgroundEffect | None
    true_balanced_accuracy: float | None
    answers: dict[str, float]
    unidentifiable: dict[str, list[str]]
    too_rare: list[str] = []
    temperature: float


def predict_labels(logits: Floats) -> list[str]:
    return [BEHAVIORS[index] for index in logits.argmax(axis=1)]


def compute_candidate_accuracy(examples: Sequence[Example], predictions: Sequence[str]) -> float:
    """Return the paper's metric: the fraction of predictions that are among the candidates."""
    pairs = zip(examples, predictions, strict=True)
    return float(np.mean([label in example.candidates for example, label in pairs]))


def compute_balanced_accuracy(
    examples: Sequence[Example], predictions: Sequence[str], behaviors: Collection[str]
) -> float:
    """Return the mean recall of those `behaviors` that occur as true labels."""
    targets, labels = np.array([example.true_label for example in examples]), np.array(predictions)
    recalls = [np.mean(labels[targets == name] == name) for name in behaviors if name in targets]
    return float(np.mean(recalls))


def compute_results(
    segments: Sequence[Example],
    repeats: Sequence[TrainingRun],
    held_out: Sequence[TrainingRun],
    controls: Sequence[TrainingRun],
    temperature: float,
) -> Results:
    label_sets = [example.candidates for example in segments]
    unidentifiable = find_unidentifiable_behaviors(e.candidates for e in repeats[0].split.train)
    overall = find_unidentifiable_behaviors(label_sets)
    identifiable = [name for name in BEHAVIORS if name not in unidentifiable]
    examples, predictions = _pool_predictions(repeats)
    balanced_accuracy = None
    if any(example.true_label in identifiable for example in examples):
        balanced_accuracy = compute_balanced_accuracy(examples, predictions, identifiable)
    accuracy = _summarize_accuracy(repeats)
    control = _summarize_accuracy(controls) if controls else None
    has_activity = all(example.activity for example in segments)
    return Results(
        label_sets=format_label_set_counts(label_sets),
        recordings=len({example.recording for example in segments}),
        guessing=compute_baseline_accuracies(label_sets),
        candidate_accuracy=accuracy,
        recordings_held_out=_summarize_accuracy(held_out) if held_out else None,
        background_control=control,
        activity_baseline=_evaluate_activity(held_out or repeats) if has_activity else None,
        background_explains=_classify_background_effect(accuracy, control) if control else None,
        true_balanced_accuracy=balanced_accuracy,
        answers={name: predictions.count(name) / len(predictions) for name in BEHAVIORS},
        unidentifiable={name: sorted(others) for name, others in unidentifiable.items()},
        too_rare=[name for name, others in unidentifiable.items() if overall.get(name) != others],
        temperature=temperature,
    )


def _pool_predictions(runs: Sequence[TrainingRun]) -> tuple[list[Example], list[str]]:
    examples = [example for run in runs for example in run.split.test]
    return examples, [label for run in runs for label in predict_labels(run.logits)]


def _evaluate_activity(runs: Sequence[TrainingRun]) -> Accuracy:
    return _summarize_accuracy([replace(r, logits=predict_from_activity(r.split)) for r in runs])


def _summarize_accuracy(runs: Sequence[TrainingRun]) -> Accuracy:
    examples, predictions = _pool_predictions(runs)
    mean = compute_candidate_accuracy(examples, predictions)
    baseline = max(compute_baseline_accuracies([e.candidates for e in examples]).values())
    accuracies = [compute_candidate_accuracy(*_pool_predictions([run])) for run in runs]
    low, high = np.percentile(accuracies, PERCENTILES)
    unique_count = len(set(examples))  # An example that several runs test is evidence only once.
    test = binomtest(round(mean * unique_count), unique_count, baseline, alternative="greater")
    return Accuracy(
        mean=mean,
        low=low,
        high=high,
        trainings=len(runs),
        guessing=baseline,
        beats_guessing=bool(test.pvalue < SIGNIFICANCE_LEVEL),
    )


def _classify_background_effect(model: Accuracy, control: Accuracy) -> BackgroundEffect:
    if not control.beats_guessing:
        return "nothing"
    model_gain, control_gain = model.mean - model.guessing, control.mean - control.guessing
    return "most" if control_gain >= BACKGROUND_GAIN_FRACTION * model_gain else "part"
