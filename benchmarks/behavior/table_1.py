"""Compare partial and true labels on simulated segments with Table 1's label sets."""

from collections import Counter

import numpy as np
import typer

from benchmarks.behavior.methods import (
    Method,
    describe_hardware,
    format_mean_interval,
    train_on_partial_labels,
    train_on_true_labels,
    train_with_paper_loss,
)
from orca_models.behavior.config import DEFAULT_RECIPE
from orca_models.behavior.dataset import split_stratified
from orca_models.behavior.inputs import PartialLabel, simulate_training_data
from orca_models.behavior.metrics import compute_balanced_accuracy, compute_candidate_accuracy
from orca_models.labels.label_sets import (
    BEHAVIORS,
    PAPER_LABEL_SET_COUNTS,
    find_unidentifiable_behaviors,
)


def sample_paper_labels(rng: np.random.Generator) -> list[PartialLabel]:
    """Return the paper's 518 label sets, results with a uniformly sampled true label."""
    label_sets = Counter(PAPER_LABEL_SET_COUNTS).elements()
    return [(str(rng.choice(sorted(candidates))), candidates) for candidates in label_sets]


def main(repeats: int = 4, papers_loss_repeats: int = 0, seed: int = 100) -> None:
    """The recipe was tuned on the segments of seed 0."""
    rng = np.random.default_rng(seed)
    segments = simulate_training_data(
        rng, DEFAULT_RECIPE.front_end, sample_paper_labels(rng)
    ).segments
    identifiable = [
        name
        for name in BEHAVIORS
        if name not in find_unidentifiable_behaviors(PAPER_LABEL_SET_COUNTS)
    ]
    print(f"{len(segments)} segments; {DEFAULT_RECIPE.summary}; {describe_hardware()}", flush=True)
    runs: dict[Method, int] = {
        train_on_partial_labels: repeats,
        train_on_true_labels: repeats,
        train_with_paper_loss: papers_loss_repeats,
    }
    for method, count in runs.items():
        if not (splits := [split_stratified(segments, seed + n) for n in range(count)]):
            continue
        results = [
            (split.test, method(DEFAULT_RECIPE, split, seed + n)) for n, split in enumerate(splits)
        ]
        metrics = {
            "candidate accuracy": [compute_candidate_accuracy(*pair) for pair in results],
            "balanced accuracy": [
                compute_balanced_accuracy(*pair, identifiable) for pair in results
            ],
            **{
                name: [compute_balanced_accuracy(*pair, [name]) for pair in results]
                for name in BEHAVIORS
            },
        }
        print(f"{method.__name__}, {count} repeats")
        for name, scores in metrics.items():
            print(f"  {name}: {format_mean_interval(np.array(scores))}", flush=True)


if __name__ == "__main__":
    typer.run(main)
