"""Cluster calls, and compare the clusters with their labels (figures 5 to 7 of Bergler et al.)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mode

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

from orca_models.data.splits import assign_connected_groups
from orca_models.discovery import clustering
from orca_models.discovery.clustering import Integers
from orca_models.discovery.extraction import Call
from orca_monitor.types import Floats

NEIGHBOR_COUNT, MIN_AGREEING_NEIGHBOR_COUNT = 5, 4
MIN_CALLS_FOR_SUBTYPES, MAX_SUBTYPE_COUNT = 10, 6


@dataclass(frozen=True, slots=True)
class ConfusionMatrix:
    """`counts` is (types, columns). `correct_cells` lists the (row, column) of each match."""

    types: list[str]
    columns: list[str]
    counts: Integers
    correct_cells: list[tuple[int, int]]

    @property
    def accuracy(self) -> float:
        return float(sum(self.counts[cell] for cell in self.correct_cells) / self.counts.sum())

    @property
    def purity(self) -> float:
        """The accuracy if each column is assigned its most frequent type."""
        return float(self.counts.max(axis=0).sum() / self.counts.sum())


@dataclass(frozen=True, slots=True)
class SuspectedLabelError:
    """`neighbor_index` is the nearest call of the type that the call resembles."""

    call_index: int
    neighbor_index: int


@dataclass(frozen=True, slots=True)
class LabelComparison:
    """Agreement with the labeled call types. Indices refer to all calls, labeled or not."""

    clustered: ConfusionMatrix
    by_recording: ConfusionMatrix
    supervised: ConfusionMatrix | None
    label_errors: list[SuspectedLabelError]
    subtypes: dict[str, list[Integers]]


@dataclass(frozen=True, slots=True)
class ClusteringResult:
    """`members` holds each cluster's call indices: largest cluster and most typical call first.

    `typicality` is each call's cosine similarity to its cluster's centroid.
    """

    calls: Sequence[Call]
    clusters: Integers
    members: list[Integers]
    typicality: Floats
    coordinates: Floats
    comparison: LabelComparison | None

    def get_cluster_name(self, index: int) -> str:
        """Names are zero-padded, so that find-and-replace on one cannot match another."""
        return f"cluster-{index + 1:0{max(len(str(len(self.members))), 2)}}"


def cluster_calls(
    calls: Sequence[Call], vectors: Floats, cluster_count: int | None, seed: int
) -> ClusteringResult:
    """If `cluster_count` is None, the gap statistic selects it."""
    clusters = clustering.relabel_clusters_by_size(
        clustering.compute_spectral_clusters(vectors, cluster_count, seed)
        if cluster_count
        else clustering.compute_recursive_clusters(vectors, seed)
    )
    members, typicality = [], np.zeros(len(calls), np.float32)
    for cluster in range(clusters.max() + 1):
        indices, similarities = _sort_by_centroid_similarity(
            vectors, np.flatnonzero(clusters == cluster)
        )
        members.append(indices)
        typicality[indices] = similarities
    comparison = _compare_clusters_with_labels(calls, vectors, clusters, seed)
    coordinates = clustering.project_embeddings_2d(vectors, seed)
    return ClusteringResult(calls, clusters, members, typicality, coordinates, comparison)


def _sort_by_centroid_similarity(vectors: Floats, indices: Integers) -> tuple[Integers, Floats]:
    """Return `indices` and their cosine similarities to their centroid, in descending order."""
    centroid = vectors[indices].mean(axis=0)
    similarities = vectors[indices] @ centroid / max(float(np.linalg.norm(centroid)), 1e-9)
    order = np.argsort(-similarities, kind="stable")
    return indices[order], similarities[order]


def _compare_clusters_with_labels(
    calls: Sequence[Call], vectors: Floats, clusters: Integers, seed: int
) -> LabelComparison | None:
    indices = np.flatnonzero([bool(call.excerpt.call_type) for call in calls])
    if not len(indices):
        return None
    excerpts = [replace(call.excerpt, path=call.path) for call in calls if call.excerpt.call_type]
    types, labeled_vectors = [excerpt.call_type for excerpt in excerpts], vectors[indices]
    return LabelComparison(
        clustered=match_clusters(types, clusters[indices] + 1),
        by_recording=match_clusters(types, [excerpt.group for excerpt in excerpts]),
        supervised=cross_validate_knn(labeled_vectors, types, assign_connected_groups(excerpts)),
        label_errors=[
            SuspectedLabelError(int(indices[error.call_index]), int(indices[error.neighbor_index]))
            for error in find_suspected_label_errors(labeled_vectors, types, clusters[indices])
        ],
        subtypes={
            name: [
                _sort_by_centroid_similarity(vectors, indices[subtype])[0] for subtype in subtypes
            ]
            for name, subtypes in find_subtypes(labeled_vectors, types, seed).items()
        },
    )


def match_clusters(types: Sequence[str], clusters: ArrayLike) -> ConfusionMatrix:
    """Assign clusters to types one-to-one for the best accuracy, with the matches first."""
    counts = contingency_matrix(types, clusters)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    unmatched_columns = set(range(counts.shape[1])) - set(columns)
    order = [*columns, *sorted(unmatched_columns, key=lambda column: counts[:, column].argmax())]
    correct_cells = [(int(row), column) for column, row in enumerate(rows)]
    names = [str(name) for name in np.unique(clusters)[order]]
    return ConfusionMatrix(sorted(set(types)), names, counts[:, order], correct_cells)


def cross_validate_knn(
    vectors: Floats, types: Sequence[str], groups: Integers
) -> ConfusionMatrix | None:
    """Classify each call by its nearest neighbors in other groups. One group gives None."""
    if len(set(groups)) < 2:
        return None
    folds = list(GroupKFold(min(len(set(groups)), 10)).split(vectors, groups=groups))
    neighbor_count = min(NEIGHBOR_COUNT, *(len(training) for training, _ in folds))
    classifier = KNeighborsClassifier(neighbor_count, weights="distance")
    names, labels = np.unique(types, return_inverse=True)
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (labels, cross_val_predict(classifier, vectors, labels, cv=folds)), 1)
    diagonal = [(index, index) for index in range(len(names))]
    return ConfusionMatrix(names.tolist(), names.tolist(), counts, diagonal)


def find_suspected_label_errors(
    vectors: Floats, types: Sequence[str], clusters: Integers
) -> list[SuspectedLabelError]:
    """Return the calls whose cluster and neighbors agree on another type, nearest to it first."""
    if len(types) <= NEIGHBOR_COUNT:
        return []
    labels, type_sizes, candidates = np.array(types), Counter(types), []
    majority_types = {cluster: mode(labels[clusters == cluster]) for cluster in np.unique(clusters)}
    distances, neighbors = clustering.find_neighbors(vectors, NEIGHBOR_COUNT)
    for index, call_type in enumerate(types):
        majority_type = majority_types[clusters[index]]
        agrees = labels[neighbors[index]] == majority_type
        # The only call of a type has no neighbor that could confirm its label.
        is_outlier = majority_type != call_type and type_sizes[call_type] > 1
        if is_outlier and agrees.sum() >= MIN_AGREEING_NEIGHBOR_COUNT:
            candidates.append((distances[index, agrees].mean(), index, neighbors[index, agrees][0]))
    return [SuspectedLabelError(index, int(neighbor)) for _, index, neighbor in sorted(candidates)]


def find_subtypes(vectors: Floats, types: Sequence[str], seed: int) -> dict[str, list[Integers]]:
    """Return the call indices of each subtype, for the types that the gap statistic splits."""
    subtypes = {}
    for name in sorted(set(types)):
        indices = np.flatnonzero(np.array(types) == name)
        if len(indices) >= MIN_CALLS_FOR_SUBTYPES:
            labels = clustering.split_cluster(vectors[indices], seed, MAX_SUBTYPE_COUNT)
            labels = clustering.relabel_clusters_by_size(labels)
            if labels.any():
                subtypes[name] = [indices[labels == label] for label in range(labels.max() + 1)]
    return subtypes
