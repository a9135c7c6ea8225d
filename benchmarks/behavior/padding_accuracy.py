"""Measure either recipe's accuracy on the same simulated segments of at most 10 s."""

import numpy as np
import typer

from benchmarks.behavior.methods import (
    compute_true_accuracy,
    describe_hardware,
    train_on_partial_labels,
)
from orca_models.behavior.config import RECIPES, Recipe
from orca_models.behavior.dataset import Split
from orca_models.behavior.inputs import sample_partial_labels, simulate_training_data
from orca_models.behavior.metrics import compute_candidate_accuracy
from orca_models.cli.behavior import RecipeName

MAX_DURATION_S = 10


def main(name: RecipeName, trained: int = 320, tested: int = 200, seeds: int = 3) -> None:
    recipe = RECIPES[name].with_segment_count(trained + trained // 4)
    split = simulate_short_segments(recipe, trained, tested)
    counts = f"{len(split.train)} trained, {len(split.test)} tested"
    print(f"{recipe.summary}; {counts}; {describe_hardware()}")
    pad_frames = int(MAX_DURATION_S / recipe.front_end.frame_s) if recipe.pad_segments else 0
    for seed in range(seeds):
        predictions = train_on_partial_labels(recipe, split, seed, pad_frames)
        candidate_accuracy = compute_candidate_accuracy(split.test, predictions)
        print(
            f"seed {seed}: candidate accuracy {candidate_accuracy:.1%}, "
            f"true-label accuracy {compute_true_accuracy(split.test, predictions):.1%}",
            flush=True,
        )


def simulate_short_segments(recipe: Recipe, train_count: int, test_count: int) -> Split:
    """Simulate the same audio for either recipe, with extra segments to replace long ones."""
    rng, front_end = np.random.default_rng(50), recipe.front_end
    segments = simulate_training_data(
        rng, front_end, sample_partial_labels(rng, train_count + test_count + 10)
    ).segments
    short = [e for e in segments if len(e.spectrogram) * front_end.frame_s <= MAX_DURATION_S]
    return Split(short[test_count : test_count + train_count], short[:test_count])


if __name__ == "__main__":
    typer.run(main)
