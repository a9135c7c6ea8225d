"""Rank every stored call by its cosine similarity to the nearest of a query's calls."""

import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from orca_monitor.analysis.similarity import compute_similarities, decode_embeddings
from orca_monitor.storage import call_embeddings
from orca_monitor.storage.call_embeddings import CallKey
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import get_segments_by_id
from orca_monitor.types import Floats

_FIRST_CANDIDATE_COUNT, _CANDIDATE_GROWTH, _LOOKUP_BATCH_SIZE = 256, 16, 256


@dataclass(frozen=True, slots=True)
class CallMatch:
    """A call of `segment`, in stream time. `query_index` is the query's most similar call."""

    segment: Row
    call_index: int
    start_s: float
    end_s: float
    similarity: float
    query_index: int


def find_matches(
    store: sqlite3.Connection,
    model_hash: str,
    queries: Floats,
    limit: int,
    with_suppressed: bool,
    is_excluded: Callable[[CallKey], bool],
) -> list[CallMatch]:
    """Return the `limit` most similar calls, each once. `queries` are unit vectors."""
    ranked_keys = _iter_ranked_calls(store, model_hash, queries, with_suppressed)
    keys = list(islice((key for key in ranked_keys if not is_excluded(key)), limit))
    rows = get_segments_by_id(store, [key.segment_id for key in keys])
    segments, matches = {row["id"]: row for row in rows}, []
    for segment_id, index in keys:
        embeddings = call_embeddings.get_embeddings(store, segment_id, model_hash)
        assert embeddings
        scores = queries @ decode_embeddings(embeddings.records, len(embeddings.intervals))[index]
        similarity = float(np.clip(scores.max(), -1, 1))
        interval, query_index = embeddings.intervals[index], int(scores.argmax())
        matches.append(CallMatch(segments[segment_id], index, *interval, similarity, query_index))
    return sorted(matches, key=lambda match: -match.similarity)


def _iter_ranked_calls(
    store: sqlite3.Connection, model_hash: str, queries: Floats, with_suppressed: bool
) -> Iterator[CallKey]:
    """Compare all records, then look up only as many of the best as the caller consumes."""
    block_ids, block_offsets, batch_similarities = [], [0], []
    for blocks in call_embeddings.iter_block_batches(store, model_hash):
        records = b"".join(block.records for block in blocks)
        batch_similarities.append(compute_similarities(records, queries).max(axis=0))
        for block in blocks:
            block_ids.append(block.id)
            block_offsets.append(block_offsets[-1] + block.call_count)
    if not block_ids:
        return
    ids, offsets = np.array(block_ids), np.array(block_offsets)
    for indices in _iter_descending_indices(np.concatenate(batch_similarities)):
        block_indices = np.searchsorted(offsets, indices, "right") - 1
        locations = np.c_[ids[block_indices], indices - offsets[block_indices]].tolist()
        yield from call_embeddings.get_record_owners(store, locations, with_suppressed)


def _iter_descending_indices(values: Floats) -> Iterator[list[int]]:
    """Yield batches of indices, from the highest value down, sorting no more than is consumed."""
    candidate_count, upper_bound = _FIRST_CANDIDATE_COUNT, np.inf
    while upper_bound > values.min():
        rank = max(len(values) - candidate_count, 0)
        lower_bound = np.partition(values, rank)[rank]
        indices = np.flatnonzero((values >= lower_bound) & (values < upper_bound))
        indices = indices[np.argsort(-values[indices], kind="stable")]
        for start in range(0, len(indices), _LOOKUP_BATCH_SIZE):
            yield indices[start : start + _LOOKUP_BATCH_SIZE].tolist()
        candidate_count, upper_bound = candidate_count * _CANDIDATE_GROWTH, lower_bound
