"""Spectral clustering, the gap statistic and a t-SNE projection of embeddings."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import ward
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from orca_monitor.types import Floats

Integers = NDArray[np.int64]

MAX_NEIGHBOR_COUNT = 100
AFFINITY_REGULARIZATION = 0.01
"""A weak affinity between all pairs, so that a few outliers do not form a cluster."""
MIN_GAP = 0.5
"""The threshold of Bergler et al."""
MAX_CLUSTERS_PER_SPLIT, MIN_MEAN_CLUSTER_SIZE = 30, 4
GAP_SAMPLE_SIZE, GAP_DIMENSION_COUNT, GAP_REFERENCE_COUNT = 1_000, 10, 10
MAX_LANDMARK_COUNT = 2_500
"""Points that t-SNE projects. The rest are interpolated between their nearest landmarks."""


def find_neighbors(
    vectors: Floats, count: int, queries: Floats | None = None
) -> tuple[Floats, Integers]:
    """Return distances and indices, nearest first. By default, each vector queries the others."""
    with config_context(working_memory=64):
        search = NearestNeighbors(algorithm="brute").fit(vectors)
        distances, indices = search.kneighbors(queries, count)
    return distances, indices


def compute_affinity(vectors: Floats) -> csr_array:
    """Return a radial basis affinity between nearest neighbors; a dense one of 20,000 takes 3 GB.

    Kernel widths are local (Zelnik-Manor and Perona, 2004), since low-SNR calls vary more.
    """
    size = len(vectors)
    neighbor_count = min(max(round(size**0.5), 3), MAX_NEIGHBOR_COUNT, size - 1)
    distances, indices = find_neighbors(vectors, neighbor_count)
    widths = np.maximum(distances[:, neighbor_count // 2], 1e-3)
    weights = np.exp(-(distances.astype(np.float64) ** 2) / (widths[:, None] * widths[indices]))
    row_offsets = np.arange(size + 1) * neighbor_count
    affinity = csr_array((weights.ravel(), indices.ravel(), row_offsets), (size, size))
    return (affinity + affinity.T) / 2


def compute_spectral_clusters(vectors: Floats, cluster_count: int, seed: int) -> Integers:
    """Return each vector's cluster index (Ng, Jordan and Weiss, 2002)."""
    size = len(vectors)
    if cluster_count == 1 or cluster_count >= size:
        return np.arange(size) % cluster_count
    affinity = compute_affinity(vectors)
    offset = AFFINITY_REGULARIZATION * affinity.sum() / size
    scale = (affinity.sum(axis=1) + offset) ** -0.5
    normalized = diags_array(scale) @ affinity @ diags_array(scale)
    operator = LinearOperator(
        (size, size), lambda x: normalized @ x + offset / size * scale * (scale @ x), dtype=float
    )
    v0 = np.random.default_rng(seed).standard_normal(size)
    basis_size = min(max(4 * cluster_count, 40), size)
    _, eigenvectors = eigsh(operator, cluster_count, which="LA", v0=v0, ncv=basis_size, tol=1e-6)
    k_means = KMeans(cluster_count, n_init=10, random_state=seed)
    return np.asarray(k_means.fit_predict(normalize(eigenvectors)), np.int64)


def relabel_clusters_by_size(clusters: Integers) -> Integers:
    """Renumber the clusters from 0, largest first."""
    _, dense_labels, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    return np.asarray(np.argsort(np.argsort(-sizes, kind="stable"))[dense_labels])


def estimate_cluster_count(vectors: Floats, seed: int) -> tuple[int, float]:
    """Return the smallest count whose gap is within a standard error of the maximum, and that gap.

    The gap statistic is that of Tibshirani et al. (2001).
    """
    rng = np.random.default_rng(seed)
    sample = np.unique(vectors[rng.permutation(len(vectors))[:GAP_SAMPLE_SIZE]], axis=0)
    max_count = min(len(sample) // MIN_MEAN_CLUSTER_SIZE, MAX_CLUSTERS_PER_SPLIT)
    if max_count < 2:
        return 1, 0.0
    u, singular_values, _ = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    points = (u * singular_values)[:, :GAP_DIMENSION_COUNT].astype(np.float64)
    shape = GAP_REFERENCE_COUNT, *points.shape
    references = rng.uniform(points.min(axis=0), points.max(axis=0), shape)
    expected = np.array([_compute_log_dispersion(reference, max_count) for reference in references])
    gaps = expected.mean(axis=0) - _compute_log_dispersion(points, max_count)
    standard_error = expected.std(axis=0)[gaps.argmax()] * (1 + 1 / GAP_REFERENCE_COUNT) ** 0.5
    best_index = int(np.argmax(gaps >= gaps.max() - standard_error))
    return best_index + 1, float(gaps[best_index])


def _compute_log_dispersion(points: NDArray[np.float64], max_count: int) -> NDArray[np.float64]:
    """Return the log dispersion for 1 to `max_count` clusters, from one Ward tree, not k-means."""
    dispersion = np.cumsum(ward(points)[:, 2] ** 2 / 2)
    return np.asarray(np.log(dispersion[::-1][:max_count] + 1e-12))


def split_cluster(vectors: Floats, seed: int, max_count: int) -> Integers:
    """Return each vector's subcluster index, or all zeros if the gap is below `MIN_GAP`."""
    count, gap = estimate_cluster_count(vectors, seed)
    return compute_spectral_clusters(vectors, min(count, max_count) if gap >= MIN_GAP else 1, seed)


def compute_recursive_clusters(vectors: Floats, seed: int) -> Integers:
    """Split clusters while their gap reaches `MIN_GAP` and their size the first split's mean."""
    clusters = compute_spectral_clusters(vectors, estimate_cluster_count(vectors, seed)[0], seed)
    pending = np.unique(clusters).tolist()
    min_size = len(vectors) / len(pending)
    while pending:
        indices = np.flatnonzero(clusters == pending.pop())
        if min_size <= len(indices) < len(vectors):
            # Without `max_count`, one call type would be split by pitch.
            labels = split_cluster(vectors[indices], seed, int(len(indices) / min_size) + 1)
            if len(np.unique(labels)) > 1:
                clusters[indices] = labels + clusters.max() + 1
                pending += np.unique(clusters[indices]).tolist()
    return clusters


def project_embeddings_2d(vectors: Floats, seed: int) -> Floats:
    """Return (vectors, 2) coordinates from 0 to 1."""
    order = np.random.default_rng(seed).permutation(len(vectors))
    landmarks, non_landmarks = order[:MAX_LANDMARK_COUNT], order[MAX_LANDMARK_COUNT:]
    perplexity = min(30, len(landmarks) / 4)
    tsne = TSNE(perplexity=perplexity, init="random", max_iter=600, random_state=seed)
    points = np.empty((len(vectors), 2), np.float32)
    points[landmarks] = tsne.fit_transform(vectors[landmarks])
    if len(non_landmarks):
        distances, indices = find_neighbors(vectors[landmarks], 4, vectors[non_landmarks])
        neighbors = points[landmarks][indices]
        # The mean of landmarks from two clusters would lie in neither.
        separations = np.linalg.norm(neighbors - neighbors[:, :1], axis=2)
        is_close = separations <= 0.08 * np.ptp(points[landmarks], axis=0).max()
        weights = (is_close / (distances + 1e-6) ** 2)[..., None]
        points[non_landmarks] = (neighbors * weights).sum(axis=1) / weights.sum(axis=1)
    return np.asarray((points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9))
