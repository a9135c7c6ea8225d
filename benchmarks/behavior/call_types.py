"""Compare methods on real audio: four call types act as behaviors, with false candidates."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks.behavior.methods import (
    compute_true_accuracy,
    describe_hardware,
    format_mean_interval,
    train_on_partial_labels,
    train_on_true_labels,
    train_with_uniform_candidates,
)
from orca_models.behavior.config import DEFAULT_RECIPE
from orca_models.behavior.dataset import Example, split_by_recording
from orca_models.behavior.extraction import open_channel
from orca_models.behavior.inputs import add_false_candidates
from orca_models.labels.label_sets import BEHAVIORS
from orca_models.labels.table import read_table

FALSE_CANDIDATE_PROBABILITY = 0.4
"""Gives 2.2 candidates per clip, as in Table 1."""
METHODS = train_on_partial_labels, train_on_true_labels, train_with_uniform_candidates


def load_calls(manifest: Path) -> list[Example]:
    """Load the training split with true labels. Clips of one call count as one recording."""
    table = read_table(manifest, ["file", "call_type"])
    rows = [row for row in table.rows if row.get_text("split") == "train"]
    type_counts = Counter(sorted(filter(None, (row.get_text("call_type") for row in rows))))
    top_types = dict(type_counts.most_common(len(BEHAVIORS)))
    print(f"call types: {top_types}")
    behavior_by_type, examples = dict(zip(top_types, BEHAVIORS, strict=True)), []
    for row in rows:
        if label := behavior_by_type.get(row.get_text("call_type")):
            path = manifest.parent / row.get_text("file")
            with open_channel(path, 1, DEFAULT_RECIPE.front_end) as channel:
                spectrogram = channel.compute_spectrogram((0, channel.length_s))
            group = row.get_text("same_call") or row.get_text("file")
            examples.append(Example(spectrogram, frozenset({label}), group, label))
    return examples


def main(manifest: Path, folds: int = 3, seeds: int = 4, first_seed: int = 100) -> None:
    """Resample the false candidates for each seed, and print the running means."""
    clips = load_calls(manifest)
    recipe, scores = DEFAULT_RECIPE.with_segment_count(len(clips)), []
    print(f"{len(clips)} clips in {folds} folds; {recipe.summary}; {describe_hardware()}")
    for seed in range(first_seed, first_seed + seeds):
        rng, examples = np.random.default_rng(seed), []
        for clip in clips:
            labels = add_false_candidates(rng, str(clip.true_label), FALSE_CANDIDATE_PROBABILITY)
            examples.append(replace(clip, candidates=labels))
        splits = split_by_recording(examples, folds)
        test_examples = [example for split in splits for example in split.test]
        predictions = (
            [label for split in splits for label in method(recipe, split, seed)]
            for method in METHODS
        )
        scores.append([compute_true_accuracy(test_examples, labels) for labels in predictions])
        print(f"seed {seed}: true-label accuracy")
        columns = np.transpose(scores)
        for method, column in zip(METHODS, columns, strict=True):
            line = f"  {method.__name__}: {column[-1]:.1%}; mean {format_mean_interval(column)}"
            if method is not train_on_partial_labels:
                line += f"; difference {format_mean_interval(column - columns[0])}"
            print(line, flush=True)


if __name__ == "__main__":
    typer.run(main)
