"""Endpoints for "Find similar": index clips, and rank stored calls."""

import threading
from contextlib import closing
from typing import Annotated

from fastapi import APIRouter, Query

from orca_monitor.console.routes.schemas import Context, RecordId, RequestBody, serialize_segment
from orca_monitor.console.routes.segments import require_segment
from orca_monitor.output.records import JsonObject
from orca_monitor.search.indexing import ClipIndexer
from orca_monitor.search.ranking import find_matches
from orca_monitor.search.searcher import create_stored_query, require_embeddings
from orca_monitor.storage.call_embeddings import get_unindexed_segments
from orca_monitor.storage.reviews import get_latest_version

MAX_RESULT_COUNT = 500
router = APIRouter()
_indexing_lock = threading.Lock()
"""Without it, two devices would embed the same clips."""


class IndexBody(RequestBody):
    suppressed: bool = False


@router.post("/search/index")
def index_clips(context: Context, body: IndexBody) -> JsonObject:
    """Index clips until the first commit. The client repeats this while any remain."""
    indexer = ClipIndexer(context.data_dir, context.search_model)
    with _indexing_lock:
        with context.open_database() as connection:
            ids, clipless_count = get_unindexed_segments(
                connection, context.search_model.hash, body.suppressed
            )
        with closing(indexer.index_segments(context.data_dir, ids)) as progress:
            remaining_count = len(ids) - next(progress)
    return {
        "remaining_count": remaining_count,
        "unsearched_count": clipless_count + indexer.unreadable_count,
    }


@router.get("/segments/{segment_id}/similar")
def list_similar_calls(
    context: Context,
    segment_id: RecordId,
    limit: Annotated[int, Query(ge=1, le=MAX_RESULT_COUNT)],
    call: int | None = None,
    suppressed: bool = False,
) -> JsonObject:
    """`call` is 1-based. `query` has the example's calls, which `results` omits."""
    model = context.search_model
    with context.open_database() as connection:
        segment = require_segment(connection, segment_id)
        embeddings = require_embeddings(connection, context.data_dir, model, segment)
        query = create_stored_query(segment, embeddings, call)
        selection = limit, suppressed, query.contains_call
        matches = find_matches(connection, model.hash, query.vectors, *selection)
        version = get_latest_version(connection)
    rows = {segment_id: segment} | {match.segment["id"]: match.segment for match in matches}
    return {
        "query": [
            _serialize_call(segment, index, *interval)
            for index, interval in enumerate(embeddings.intervals)
            if query.call_index in (None, index)
        ],
        "results": [
            _serialize_call(match.segment, match.call_index, match.start_s, match.end_s)
            | {"similarity": match.similarity}
            for match in matches
        ],
        "segments": list(map(serialize_segment, rows.values())),
        "call_types": context.search_model.card.classes,
        "version": version,
    }


def _serialize_call(segment: JsonObject, index: int, start_s: float, end_s: float) -> JsonObject:
    """Times are in seconds from the segment's start."""
    times = {"start_s": start_s - segment["start_s"], "end_s": end_s - segment["start_s"]}
    return {"id": segment["id"], "call_index": index} | times
