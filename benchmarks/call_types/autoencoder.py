"""Reproduce the autoencoder and spectral clustering of Bergler et al. (2019).

    python -m benchmarks.call_types.autoencoder AUDIO [--width 16] [--steps 300]

AUDIO holds the files of configs/corpus.csv. The autoencoder is trained on no Northern Resident
recording and no clustered example. As in the paper, a test fold gets one cluster per class.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.call_types.cross_validation import (
    FOLD_COUNT,
    MANIFEST,
    assign_folds,
    assign_random_groups,
)
from benchmarks.discovery.accuracy import NORTHERN_TYPES
from orca_models.call_types.catalog import normalize_population
from orca_models.call_types.extraction import extract_examples
from orca_models.discovery.analysis import match_clusters
from orca_models.discovery.clustering import compute_spectral_clusters
from orca_models.embeddings.autoencoder import AutoencoderConfig, Recipe, train_autoencoder
from orca_models.embeddings.extractors import DEFAULT_MODEL_PATHS, embed_clips, load_embedder
from orca_models.labels.reader import read_labels

TYPES = *NORTHERN_TYPES, "whistle"
NOISE_COUNT = 30


def select_test_examples(examples):
    """Return the calls of `TYPES`, and one chunk from each of `NOISE_COUNT` background files."""
    noises = list({e.excerpt: e for e in examples if not e.excerpt.label.is_orca}.values())
    indices = np.random.default_rng(0).permutation(len(noises))[:NOISE_COUNT]
    return [e for e in examples if e.excerpt.call_type in TYPES] + [noises[i] for i in indices]


def measure_folds(vectors, classes, folds):
    """Return the fraction of all examples that are in the cluster matched to their class."""
    correct_count = 0
    for fold in range(FOLD_COUNT):
        fold_classes = list(classes[folds == fold])
        clusters = compute_spectral_clusters(vectors[folds == fold], len(set(fold_classes)), 0)
        correct_count += match_clusters(fold_classes, clusters).accuracy * len(fold_classes)
    return correct_count / len(classes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", type=Path)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--checkpoint", type=Path, default=Path("runs/paper_autoencoder.pt"))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*(no start time|least populated class)")
    excerpts = read_labels([MANIFEST], audio=args.audio, split="train", is_catalog=True)
    excerpts = [e for e in excerpts if e.label.is_orca or e.label == "background"]
    with TemporaryDirectory() as directory:
        examples = extract_examples(excerpts, Path(directory), print)
        if not args.checkpoint.exists():
            clips = [
                example.clip
                for example in examples
                if example.excerpt.label.is_orca
                and example.excerpt.call_type not in TYPES
                and normalize_population(example.excerpt.population) != "northernresident"
            ]
            config = AutoencoderConfig(Recipe.PAPER, args.width, args.steps, seed=0)
            train_autoencoder(clips, config, args.checkpoint, worker_count=0)
        tests = select_test_examples(examples)
        classes = np.array([example.excerpt.call_type or "noise" for example in tests])
        indices = [excerpts.index(example.excerpt) for example in tests]
        folds_by_split = {
            name: np.array([*assign_folds(grouped, TYPES).values()])[indices]
            for name, grouped in (("random", assign_random_groups(excerpts)), ("by day", excerpts))
        }
        for paths in [args.checkpoint], DEFAULT_MODEL_PATHS:
            vectors = embed_clips([e.clip for e in tests], list(map(load_embedder, paths)))
            for name, folds in folds_by_split.items():
                accuracy = measure_folds(vectors, classes, folds)
                print(f"{[path.name for path in paths]}, {name}: {accuracy:.1%} of {len(tests)}")


if __name__ == "__main__":
    main()
