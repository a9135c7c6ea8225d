"""Measure a call-type model on held-out calls."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch

from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.analysis.call_types import compute_call_features, decide_call_type
from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.analysis.segmentation import TimeInterval
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats


class Prediction(NamedTuple):
    """`top_type` is the most probable class other than `unknown`."""

    true_label: str
    top_type: str
    predicted_label: str


def predict_probabilities(
    checkpoint: Checkpoint, calls: Iterable[tuple[Floats, TimeInterval]]
) -> list[Floats]:
    device, probabilities = next(checkpoint.network.parameters()).device, []
    for samples, interval in calls:
        features = compute_call_features(checkpoint.card, samples, TRAINING_RATE_HZ, interval)
        with torch.inference_mode():
            logits, _ = checkpoint.network(torch.from_numpy(features)[None].to(device))
        probabilities.append(logits[0].softmax(0).cpu().numpy())
    return probabilities


def create_prediction(card: ModelCard, call_type: str, probabilities: Floats) -> Prediction:
    scores = zip(probabilities.tolist(), card.classes, strict=True)
    _, top_type = max((probability, name) for probability, name in scores if name != UNKNOWN)
    true_label = call_type if call_type in card.classes else UNKNOWN
    return Prediction(true_label, top_type, decide_call_type(card, probabilities).label)


@dataclass(frozen=True, slots=True)
class Metrics:
    """Counts of calls. The fields are keys of the model's metadata.

    `by_type` maps each type to the count with a correct `top_type`, and the total. Of those
    calls, `answered` were not predicted as `unknown`. `others` are of no selected type.
    """

    by_type: dict[str, list[int]]
    answered: int
    answered_rightly: int
    others: int
    others_unknown: int

    @classmethod
    def from_predictions(cls, predictions: Sequence[Prediction]) -> Self:
        by_type: dict[str, list[int]] = {}
        typed_predictions = [p for p in sorted(predictions) if p.true_label != UNKNOWN]
        for true_label, top_type, _ in typed_predictions:
            correct_count, call_count = by_type.get(true_label, (0, 0))
            by_type[true_label] = [correct_count + (top_type == true_label), call_count + 1]
        other_type_labels = [p.predicted_label for p in predictions if p.true_label == UNKNOWN]
        matches = [
            p.predicted_label == p.true_label
            for p in typed_predictions
            if p.predicted_label != UNKNOWN
        ]
        return cls(
            by_type,
            len(matches),
            sum(matches),
            len(other_type_labels),
            other_type_labels.count(UNKNOWN),
        )

    def format_lines(self) -> list[str]:
        lines = []
        if self.by_type:
            correct_count, call_count = map(sum, zip(*self.by_type.values(), strict=True))
            recalls = [correct / total for correct, total in self.by_type.values()]
            counts = (f"{name} {hits}/{total}" for name, (hits, total) in self.by_type.items())
            lines += [
                f"Held out: accuracy {correct_count / call_count:.1%} ({correct_count} of "
                f"{call_count} calls), balanced {sum(recalls) / len(recalls):.1%}",
                f"By type: {', '.join(counts)}",
                f"With unknown allowed: {self.answered} of {call_count} calls classified, "
                f"{self.answered_rightly} correctly",
            ]
        if self.others:
            lines.append(f"Other types: {self.others_unknown} of {self.others} calls unknown")
        return lines
