"""Measure clustering accuracy on call types that the embedders were not trained on.

    python benchmarks/discovery/accuracy.py CORPUS... [--features FILE...]

The features are autoencoders or models; by default, the two bundled models. Each is measured alone,
and then all together.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

from orca_models.cli.options import CallSourceOptions
from orca_models.discovery.analysis import find_suspected_label_errors, match_clusters
from orca_models.discovery.clustering import compute_recursive_clusters, compute_spectral_clusters
from orca_models.embeddings.extractors import DEFAULT_MODEL_PATHS, embed_clips, load_embedder

NORTHERN_TYPES = ("N01", "N02", "N03", "N04", "N05", "N07", "N09", "N12", "N47")
SOUTHERN_TYPES = ("S01", "S02", "S04", "S10", "S18", "S19", "S36", "S44")
SUBSAMPLE_COUNT, SUBSAMPLE_FRACTION = 20, 0.8


def select_test_sets(calls):
    counts = Counter(call.excerpt.call_type for call in calls)
    frequent_types = {name for name, count in counts.items() if count >= 5 and name[1:].isdigit()}
    southern = [call for call in calls if call.excerpt.call_type in SOUTHERN_TYPES]
    other_types = frequent_types - {*NORTHERN_TYPES, *SOUTHERN_TYPES}
    return {
        "nine Northern types": [c for c in calls if c.excerpt.call_type in NORTHERN_TYPES],
        "eight Southern types": southern,
        "those not denoised": [c for c in southern if c.excerpt.source != "zhang"],
        "other types with five clips": [c for c in calls if c.excerpt.call_type in other_types],
    }


def measure_clustering(vectors, types, groups):
    def compute_accuracy(indices, seed):
        clusters = compute_spectral_clusters(vectors[indices], len(set(types[indices])), seed)
        return match_clusters(list(types[indices]), clusters).accuracy

    count, subsample_size = len(types), round(SUBSAMPLE_FRACTION * len(types))
    by_seed = [compute_accuracy(np.arange(count), seed) for seed in range(5)]
    by_subsample = [
        compute_accuracy(np.random.default_rng(seed).permutation(count)[:subsample_size], seed)
        for seed in range(SUBSAMPLE_COUNT)
    ]
    distances = np.where(groups[:, None] == groups, np.inf, pairwise_distances(vectors))
    neighbor_accuracy = np.mean(types[distances.argmin(axis=1)] == types)
    gap_matrix = match_clusters(list(types), compute_recursive_clusters(vectors, 0))
    return (
        f"accuracy {by_seed[0]:.1%} (five seeds: {min(by_seed):.1%} to {max(by_seed):.1%}); "
        f"on {SUBSAMPLE_FRACTION:.0%} subsamples "
        f"{np.mean(by_subsample):.1%} ± {np.std(by_subsample):.1%}; "
        f"nearest-neighbor accuracy across recordings {neighbor_accuracy:.0%}; "
        f"gap statistic: {len(gap_matrix.columns)} clusters, purity {gap_matrix.purity:.0%}"
    )


def measure_label_error_detection(vectors, types):
    """Corrupt ten labels in each of ten trials, and count those that the report flags."""
    clusters, true_count, false_count = compute_recursive_clusters(vectors, 0), 0, 0
    for seed in range(10):
        rng, noisy_types = np.random.default_rng(seed), types.copy()
        corrupted = rng.choice(len(types), 10, replace=False)
        noisy_types[corrupted] = [rng.choice(types[types != types[index]]) for index in corrupted]
        errors = find_suspected_label_errors(vectors, list(noisy_types), clusters)
        flagged = {error.call_index for error in errors}
        true_count += len(flagged & set(corrupted))
        false_count += len(flagged - set(corrupted))
    return f"{true_count} of 100 corrupted labels flagged, and {false_count} other labels"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, nargs="+")
    parser.add_argument("--features", type=Path, nargs="+")
    args = parser.parse_args()
    embedders = {path.name: load_embedder(path) for path in args.features or DEFAULT_MODEL_PATHS}
    inputs = CallSourceOptions(args.corpora, 0, None, None, None, "train", None, False)
    with tempfile.TemporaryDirectory() as cache:
        for title, calls in select_test_sets(inputs.extract_calls(Path(cache)).calls).items():
            types, groups = np.array([(c.excerpt.call_type, c.excerpt.group) for c in calls]).T
            print(f"{title}: {len(calls)} calls, {len(set(types))} types")
            print(f"  by recording: {match_clusters(list(types), groups).accuracy:.1%}")
            clips = [call.clip for call in calls]
            embeddings = {name: embed_clips(clips, [model]) for name, model in embedders.items()}
            concatenated = normalize(np.hstack(list(embeddings.values())))
            for name, vectors in (embeddings | {"concatenated": concatenated}).items():
                print(f"  {name}: {measure_clustering(vectors, types, groups)}", flush=True)
            print(f"  {measure_label_error_detection(concatenated, types)}")


if __name__ == "__main__":
    main()
