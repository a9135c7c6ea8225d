"""The embeddings of stored calls, by segment and call-type model.

`embedding_blocks` packs the fixed-size records of many segments into each row, because reading a
million rows takes longer than comparing them. `call_embeddings` maps a segment to its records, and
has the calls' intervals. A deleted segment's records remain until their block has no other user.

`segments.embedding_model` is the model that last embedded a segment, so that finding the segments
without an embedding needs no scan. The schema's triggers maintain all three.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orca_monitor.storage.queries import IS_ORCA_CONDITION
from orca_monitor.storage.schema import INSERT_CALL_EMBEDDINGS

_BLOCKS_PER_BATCH = 8
_RECORDS = (
    "substr(b.records, e.first_index * (length(b.records) / b.call_count) + 1, "
    "e.call_count * (length(b.records) / b.call_count))"
)
# `!=` would not use the index. The last term avoids a review lookup for each suppressed segment.
_SELECT_UNINDEXED = f"""
    SELECT s.id, EXISTS (SELECT 1 FROM clips WHERE id = s.id) FROM (
        SELECT rowid AS key FROM segments WHERE embedding_model < ?1 AND (?2 OR suppressed IS NULL)
        UNION ALL
        SELECT rowid FROM segments WHERE embedding_model > ?1 AND (?2 OR suppressed IS NULL)
        UNION ALL
        SELECT s.rowid FROM reviews r CROSS JOIN segments s USING (id)
        WHERE NOT ?2 AND r.verdict = 'confirmed' AND s.suppressed IS NOT NULL
    ) CROSS JOIN segments s ON s.rowid = key LEFT JOIN reviews r ON r.id = s.id
    WHERE (?2 OR {IS_ORCA_CONDITION})
    AND ifnull(s.behavior_reason, '') NOT IN ('unfinished', 'interrupted')
    AND NOT EXISTS (SELECT 1 FROM call_embeddings WHERE segment_id = s.id AND model = ?1)
"""
_SELECT_RECORD_OWNERS = f"""
    SELECT e.segment_id, (value ->> 1) - e.first_index
    FROM json_each(?1) CROSS JOIN call_embeddings e CROSS JOIN segments s ON s.id = e.segment_id
    LEFT JOIN reviews r ON r.id = s.id
    WHERE e.rowid = (
        SELECT rowid FROM call_embeddings WHERE block_id = value ->> 0
        AND first_index <= value ->> 1 ORDER BY first_index DESC LIMIT 1
    ) AND value ->> 1 < e.first_index + e.call_count
    AND (?2 OR {IS_ORCA_CONDITION}) ORDER BY key
"""


class SegmentEmbeddings(NamedTuple):
    """`records` has one record of `analysis.similarity` for each interval, in stream time."""

    intervals: list[tuple[float, float]]
    records: bytes


class CallKey(NamedTuple):
    """`call_index` refers to the segment's `SegmentEmbeddings`."""

    segment_id: str
    call_index: int


class EmbeddingBlock(NamedTuple):
    id: int
    call_count: int
    records: bytes


def insert_embeddings(
    store: sqlite3.Connection, segment_id: str, model_hash: str, embeddings: SegmentEmbeddings
) -> None:
    """Do nothing if the segment has been deleted, or already has embeddings of this model."""
    values = segment_id, model_hash, json.dumps(embeddings.intervals), embeddings.records
    store.execute(INSERT_CALL_EMBEDDINGS, values)


def get_embeddings(
    store: sqlite3.Connection, segment_id: str, model_hash: str
) -> SegmentEmbeddings | None:
    query = (
        f"SELECT e.intervals, {_RECORDS} FROM call_embeddings e "
        "JOIN embedding_blocks b ON b.id = e.block_id WHERE e.segment_id = ? AND e.model = ?"
    )
    if not (row := store.execute(query, (segment_id, model_hash)).fetchone()):
        return None
    return SegmentEmbeddings([(start_s, end_s) for start_s, end_s in json.loads(row[0])], row[1])


def get_unindexed_segments(
    store: sqlite3.Connection, model_hash: str, with_suppressed: bool
) -> tuple[list[str], int]:
    """Of finished segments without embeddings, return the IDs with a clip and the count without.

    Unless `with_suppressed` is set, only orca segments are considered, by review or else by model.
    """
    ids, clipless_count = [], 0
    for segment_id, has_clip in store.execute(_SELECT_UNINDEXED, (model_hash, with_suppressed)):
        if has_clip:
            ids.append(segment_id)
        else:
            clipless_count += 1
    return ids, clipless_count


def iter_block_batches(
    store: sqlite3.Connection, model_hash: str
) -> Iterator[list[EmbeddingBlock]]:
    """Yield a model's blocks in order, in batches that fit the CPU's cache."""
    query = "SELECT id, call_count, records FROM embedding_blocks WHERE model = ? ORDER BY id"
    cursor = store.execute(query, [model_hash])
    while rows := cursor.fetchmany(_BLOCKS_PER_BATCH):
        yield [EmbeddingBlock(*row) for row in rows]


def get_record_owners(
    store: sqlite3.Connection, locations: Sequence[Sequence[int]], with_suppressed: bool
) -> list[CallKey]:
    """Return the call at each (block ID, record index), in order, omitting deleted segments.

    Unless `with_suppressed` is set, segments that are not orcas are omitted too.
    """
    rows = store.execute(_SELECT_RECORD_OWNERS, (json.dumps(locations), with_suppressed))
    return [CallKey(*row) for row in rows]


def discard_incomplete_embeddings(store: sqlite3.Connection) -> None:
    """After a salvage, mark each segment whose embeddings were partly lost as not indexed."""
    store.execute(
        "DELETE FROM call_embeddings WHERE block_id NOT IN (SELECT id FROM embedding_blocks) "
        "OR segment_id NOT IN (SELECT id FROM segments)"
    )
    store.execute(
        "UPDATE segments SET embedding_model = '' WHERE embedding_model != '' AND NOT EXISTS "
        "(SELECT 1 FROM call_embeddings WHERE segment_id = segments.id AND model = embedding_model)"
    )
