import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

from orca_models.discovery import analysis, clustering
from orca_models.discovery.clustering import (
    compute_affinity,
    compute_recursive_clusters,
    compute_spectral_clusters,
    estimate_cluster_count,
    relabel_clusters_by_size,
)


def make_blobs(sizes, deviation=0.15, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = rng.normal(size=(len(sizes), 16))[labels] + rng.normal(0, deviation, (len(labels), 16))
    return points.astype(np.float32), labels


def test_concentric_rings_are_two_clusters():
    angles = np.tile(np.linspace(0, 2 * np.pi, 200, endpoint=False), 2)
    labels = np.repeat([0, 1], 200)
    rings = np.stack([np.cos(angles), np.sin(angles)], axis=1) * (1 + 2 * labels[:, None])
    assert adjusted_rand_score(labels, compute_spectral_clusters(rings, 2, 0)) == 1


def test_disconnected_components_are_separate_clusters():
    points, labels = make_blobs([60] * 25)
    assert adjusted_rand_score(labels, compute_spectral_clusters(points, 25, 0)) == 1


def test_affinity_is_sparse():
    assert compute_affinity(make_blobs([1_000] * 3)[0]).nnz < 3_000 * 120


@pytest.mark.parametrize("sizes", [[80], [40, 40], [90, 50, 30, 20, 20], [30] * 12])
def test_the_gap_statistic_finds_the_number_of_clusters(sizes):
    points, labels = make_blobs(sizes)
    assert adjusted_rand_score(labels, compute_recursive_clusters(points, 0)) == 1


def test_recursion_exceeds_the_limit_of_one_split():
    group_points, groups = make_blobs([108] * 4, deviation=0)
    offsets, labels = make_blobs([12] * 36, deviation=0.03, seed=1)
    points = 30 * group_points + offsets
    assert estimate_cluster_count(points, 0)[0] <= 30
    result = compute_recursive_clusters(points, 0)
    assert len(set(result)) > 30
    assert adjusted_rand_score(labels, result) > 0.8
    assert all(len(set(groups[result == cluster])) == 1 for cluster in set(result))


@pytest.mark.parametrize("count", [2, 3, 9, 40])
def test_copies_of_one_call_are_one_cluster(count):
    assert not compute_recursive_clusters(np.ones((count, 8), np.float32), 0).any()


@pytest.mark.parametrize(("call_count", "count"), [(2, 2), (3, 2), (4, 3), (5, 1)])
def test_few_calls_give_the_requested_cluster_count(call_count, count):
    assert len(set(compute_spectral_clusters(make_blobs([1] * call_count)[0], count, 0))) == count


def test_the_largest_cluster_comes_first():
    assert relabel_clusters_by_size(np.array([7, 2, 2, 9, 9, 9])).tolist() == [2, 1, 1, 0, 0, 0]


def test_interpolated_points_stay_within_their_cluster(monkeypatch):
    monkeypatch.setattr(clustering, "MAX_LANDMARK_COUNT", 60)
    points, labels = make_blobs([100] * 3)
    assert silhouette_score(clustering.project_embeddings_2d(points, 0), labels) > 0.6


def test_two_clusters_cannot_both_count_for_one_type():
    result = analysis.match_clusters(list("aaaaab"), [1, 1, 1, 2, 2, 2])
    assert (result.accuracy, result.purity) == (4 / 6, 5 / 6)


def test_knn_excludes_neighbors_from_the_same_group():
    points, labels = make_blobs([10, 10])
    types = list(np.array(["a", "b"])[labels])
    assert analysis.cross_validate_knn(points, types, labels).accuracy == 0
    assert analysis.cross_validate_knn(points, types, np.arange(20) % 2).accuracy == 1


def test_only_the_swapped_label_is_a_suspected_error():
    points, labels = make_blobs([12, 12])
    types = list(np.array(["a", "b"])[labels])
    types[3] = "b"
    [error] = analysis.find_suspected_label_errors(points, types, labels)
    assert (error.call_index, types[error.neighbor_index]) == (3, "a")


def test_only_a_bimodal_type_has_subtypes():
    points, _ = make_blobs([20, 14, 30])
    result = analysis.find_subtypes(points, ["two"] * 34 + ["one"] * 30, 0)
    assert {name: list(map(len, parts)) for name, parts in result.items()} == {"two": [20, 14]}
