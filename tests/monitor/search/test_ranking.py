"""Ranking and the embedding blocks, against a brute-force search of random vectors."""

from contextlib import closing

import numpy as np
import pytest

from orca_monitor.analysis.similarity import decode_embeddings, encode_embeddings
from orca_monitor.search.ranking import find_matches
from orca_monitor.storage.call_embeddings import (
    SegmentEmbeddings,
    get_unindexed_segments,
    insert_embeddings,
)
from orca_monitor.storage.recovery import replace_store
from orca_monitor.storage.writer import StoreWriter
from tests.support.stores import make_segment_row, zero_root_page

SEGMENT_COUNT, CALL_COUNT = 300, 3
DIMENSION_COUNTS = {"first": 16, "second": 5}
VECTORS = {
    model: np.random.default_rng(0).standard_normal((SEGMENT_COUNT, CALL_COUNT, count), np.float32)
    for model, count in DIMENSION_COUNTS.items()
}
IDS = [make_segment_row(index)["id"] for index in range(SEGMENT_COUNT)]


@pytest.fixture
def writer(tmp_path):
    """Yield a store in which each segment has the embeddings of two models."""
    with closing(StoreWriter(tmp_path / "station.sqlite", is_fault_tolerant=True)) as writer:
        for index in range(SEGMENT_COUNT):
            writer.upsert_row("segments", make_segment_row(index))
        writer.commit()
        with writer.connection as store:
            for index, segment_id in enumerate(IDS):
                for model, vectors in VECTORS.items():
                    intervals = [(call, call + 1) for call in range(CALL_COUNT)]
                    embeddings = SegmentEmbeddings(intervals, encode_embeddings([*vectors[index]]))
                    insert_embeddings(store, segment_id, model, embeddings)
                    insert_embeddings(store, segment_id, model, embeddings)  # A concurrent search.
        yield writer


def normalize_vectors(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("model", VECTORS)
@pytest.mark.parametrize("limit", [5, 1_000])
def test_ranking_equals_brute_force_without_deleted_segments(writer, model, limit):
    deleted_ids = {*IDS[:100], *IDS[::7]}
    for segment_id in deleted_ids:
        writer.delete_row("segments", segment_id)
    writer.commit()
    queries = normalize_vectors(VECTORS[model][140, :2])
    similarities = (normalize_vectors(VECTORS[model]) @ queries.T).max(axis=-1)
    expected = {
        (IDS[index], call): value
        for (index, call), value in np.ndenumerate(similarities)
        if IDS[index] not in deleted_ids
    }

    matches = find_matches(writer.connection, model, queries, limit, False, lambda _: False)

    actual = {(match.segment["id"], match.call_index): match.similarity for match in matches}
    assert actual == pytest.approx({key: expected[key] for key in actual}, abs=0.01)
    assert [*actual.values()] == pytest.approx(sorted(expected.values())[::-1][:limit], abs=0.01)


def test_blocks_are_deleted_with_their_segments(writer):
    assert len(writer.select_rows("SELECT id FROM embedding_blocks")) == 8
    writer.queue_statement("DELETE FROM segments WHERE id != ?", IDS[-1])
    writer.commit()
    assert len(writer.select_rows("SELECT id FROM embedding_blocks")) == 2


def test_replaced_segment_and_other_model_need_indexing(writer):
    writer.upsert_row("segments", make_segment_row(1, calls=[]))
    writer.upsert_row("segments", make_segment_row(2, calls=None, behavior_reason="unfinished"))
    writer.commit()
    for model, count in {"first": 1, "second": 1, "third": SEGMENT_COUNT - 1}.items():
        assert get_unindexed_segments(writer.connection, model, False) == ([], count)


@pytest.mark.parametrize(
    ("table", "unindexed_count"), [("segments_by_time", 0), ("embedding_blocks", SEGMENT_COUNT)]
)
def test_salvage_keeps_embeddings_or_marks_them_as_missing(writer, table, unindexed_count):
    writer.disconnect()
    zero_root_page(writer.path, table)
    replace_store(writer, "corrupt")
    assert len(writer.select_rows("SELECT id FROM segments")) == SEGMENT_COUNT
    assert get_unindexed_segments(writer.connection, "second", False) == ([], unindexed_count)


def test_zero_and_nan_embeddings_match_nothing():
    records = encode_embeddings([np.zeros(4, np.float32), np.full(4, np.nan, np.float32)])
    assert not decode_embeddings(records, 2).any()
