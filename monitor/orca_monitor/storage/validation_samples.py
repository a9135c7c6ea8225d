"""Draw and store a source's validation sample: a random sample of segments, stratified by score."""

import hashlib
import heapq
import math
import sqlite3
from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

SCORE_EDGES = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0)
"""Each stratum includes its lower edge, and the last one also its upper edge."""


class SampledSegment(NamedTuple):
    """`population_count` is the number of segments in the stratum."""

    id: str
    min_score: float
    max_score: float
    population_count: int


def draw_sample(store: sqlite3.Connection, source: str, size: int) -> list[SampledSegment]:
    """Return up to `size` unsuppressed segments that have a clip, in the order of review.

    Each stratum is ordered by the hash of the ID, so a draw is reproducible and a larger sample
    extends a smaller one. Strata are interleaved in proportion to the square root of their size,
    a compromise between estimating the precision of each stratum and that of the whole.
    """
    query = (
        "SELECT s.id, s.score, c.id IS NOT NULL FROM segments s LEFT JOIN clips c USING (id) "
        "WHERE s.source = ? AND s.suppressed IS NULL"
    )
    population_counts: Counter[int] = Counter()
    candidate_ids: dict[int, list[str]] = defaultdict(list)
    for segment_id, score, has_clip in store.execute(query, [source]):
        stratum = bisect_right(SCORE_EDGES[1:-1], score)
        population_counts[stratum] += 1
        if has_clip:
            candidate_ids[stratum].append(segment_id)
    ranked_candidates = sorted(
        (rank / math.sqrt(population_counts[stratum]), _hash_id(segment_id), stratum, segment_id)
        for stratum, ids in candidate_ids.items()
        for rank, segment_id in enumerate(heapq.nsmallest(size, ids, key=_hash_id))
    )
    return [
        SampledSegment(id_, SCORE_EDGES[index], SCORE_EDGES[index + 1], population_counts[index])
        for _, _, index, id_ in ranked_candidates[:size]
    ]


def replace_sample(store: sqlite3.Connection, source: str, sample: list[SampledSegment]) -> None:
    """Reviews of the previous sample are retained, and count wherever the two overlap."""
    store.execute("DELETE FROM validation_samples WHERE source = ?", [source])
    store.executemany(
        "INSERT INTO validation_samples (source, position, id, min_score, max_score, "
        "population_count) VALUES (?, ?, ?, ?, ?, ?)",
        [(source, position, *segment) for position, segment in enumerate(sample, 1)],
    )


def get_sample_progress(store: sqlite3.Connection, source: str) -> tuple[int, int]:
    """Return the number of sampled segments, and how many of them are reviewed."""
    query = (
        "SELECT count(*), count(r.id) FROM validation_samples v LEFT JOIN reviews r USING (id) "
        "WHERE v.source = ?"
    )
    size, reviewed_count = store.execute(query, [source]).fetchone()
    return size, reviewed_count


def _hash_id(segment_id: str) -> bytes:
    return hashlib.sha256(segment_id.encode()).digest()
