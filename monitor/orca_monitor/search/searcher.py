"""Search a data directory by an audio file or a stored segment.

Decoding and the detector are imported on use, because imports dominate a search's duration.
"""

import os
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from orca_monitor.analysis.similarity import decode_embeddings, encode_embeddings
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model import (
    BUNDLED_CALL_TYPE_MODEL,
    BUNDLED_DETECTOR,
    Model,
    load_model,
)
from orca_monitor.search.ranking import find_matches
from orca_monitor.search.results import SearchResult, create_result
from orca_monitor.storage.call_embeddings import (
    CallKey,
    SegmentEmbeddings,
    get_embeddings,
    get_unindexed_segments,
)
from orca_monitor.storage.queries import copy_store, is_store_read_only, open_snapshot
from orca_monitor.storage.recordings import find_stored_segment_id
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import get_segments_by_id
from orca_monitor.text import format_count
from orca_monitor.types import DEFAULT_SEARCH_LIMIT, MAX_SEARCH_LIMIT, Floats


@dataclass(frozen=True, slots=True, eq=False)
class Query:
    """Unit vectors and their calls' starts. A stored query has its segment, and maybe one call."""

    vectors: Floats
    starts_s: list[float]
    segment_id: str | None = None
    call_index: int | None = None

    def contains_call(self, key: CallKey) -> bool:
        return key.segment_id == self.segment_id and self.call_index in (None, key.call_index)


@dataclass(frozen=True, slots=True)
class SearchOptions:
    """`call_number` (1-based) selects one of the query's calls. None means the bundled model.

    `report_progress` receives the completed and total counts of the segments to index.
    """

    limit: int = DEFAULT_SEARCH_LIMIT
    with_suppressed: bool = False
    call_number: int | None = None
    model_path: Path | None = None
    warn: Callable[[str], None] = field(default=lambda _: None)
    report_progress: Callable[[int, int], None] = field(default=lambda *_: None)


def load_search_model(path: Path | None) -> Model:
    return load_model(path or BUNDLED_CALL_TYPE_MODEL, "call_types")


def search_calls(query_text: str, data_dir: Path, options: SearchOptions) -> list[SearchResult]:
    """Return the stored calls most similar to a file or a segment ID, indexing clips if needed."""
    if not 1 <= options.limit <= MAX_SEARCH_LIMIT:
        raise UsageError(f"limit: expected 1 to {MAX_SEARCH_LIMIT}, found {options.limit}")
    model = load_search_model(options.model_path)
    with ExitStack() as stack:
        store_dir = data_dir
        if is_store_read_only(data_dir) and not _is_fully_indexed(data_dir, model, options):
            store_dir = Path(stack.enter_context(TemporaryDirectory(prefix="orca-search-")))
            options.warn(
                f"{data_dir}: the store is read-only and not fully indexed, so every search "
                "indexes a temporary copy; search once with write permission to keep the index"
            )
            copy_store(data_dir, store_dir)
        with open_snapshot(store_dir) as store:
            query = _create_query(store, data_dir, model, query_text, options)
            unindexed = get_unindexed_segments(store, model.hash, options.with_suppressed)
        _index_clips(data_dir, store_dir, model, *unindexed, options)
        with open_snapshot(store_dir) as store:
            selection = options.limit, options.with_suppressed, query.contains_call
            matches = find_matches(store, model.hash, query.vectors, *selection)
            return [create_result(store, m, query.starts_s[m.query_index]) for m in matches]


def require_embeddings(
    store: sqlite3.Connection, data_dir: Path, model: Model, segment: Row
) -> SegmentEmbeddings:
    """Return the segment's stored embeddings, or else compute them from its clip."""
    if embeddings := get_embeddings(store, segment["id"], model.hash):
        return embeddings
    from orca_monitor.search.indexing import ClipIndexer

    if embeddings := ClipIndexer(data_dir, model).embed_segment(segment):
        return embeddings
    raise OrcaError(
        f"Segment {segment['id']} has no readable clip and no embedding of call-type model "
        f"{model.hash}, so it cannot be a query."
    )


def create_stored_query(
    segment: Row, embeddings: SegmentEmbeddings, call_number: int | None
) -> Query:
    vectors = decode_embeddings(embeddings.records, len(embeddings.intervals))
    starts_s = [start_s - segment["start_s"] for start_s, _ in embeddings.intervals]
    return _select_call(Query(vectors, starts_s, segment["id"]), call_number)


def _create_query(
    store: sqlite3.Connection, data_dir: Path, model: Model, text: str, options: SearchOptions
) -> Query:
    if os.path.lexists(text):
        return _select_call(_create_file_query(Path(text), model, options), options.call_number)
    segments = text.isprintable() and (
        get_segments_by_id(store, [text])
        or get_segments_by_id(store, [find_stored_segment_id(store, text) or text])
    )
    if not segments:
        raise UsageError(f"{text}: no such audio file, and no segment with this id in {data_dir}")
    embeddings = require_embeddings(store, data_dir, model, segments[0])
    return create_stored_query(segments[0], embeddings, options.call_number)


def _create_file_query(path: Path, model: Model, options: SearchOptions) -> Query:
    from orca_monitor.search.calls import embed_query_file

    calls = embed_query_file(path, load_model(BUNDLED_DETECTOR, "detector"), model)
    if not calls[0].is_detected:
        options.warn(
            f"{path}: the detector found no call, so the query is the audio from "
            f"{calls[0].start_s:.2f} to {calls[0].end_s:.2f} s"
        )
    vectors = decode_embeddings(encode_embeddings([call.embedding for call in calls]), len(calls))
    return Query(vectors, [call.start_s for call in calls])


def _select_call(query: Query, call_number: int | None) -> Query:
    if call_number is None:
        return query
    if not 1 <= call_number <= len(query.starts_s):
        raise UsageError(
            f"call {call_number}: expected 1 to {len(query.starts_s)}, the query's call count"
        )
    index = call_number - 1
    return Query(query.vectors[[index]], [query.starts_s[index]], query.segment_id, index)


def _is_fully_indexed(data_dir: Path, model: Model, options: SearchOptions) -> bool:
    """A read-only store cannot be opened if it needs a migration."""
    with suppress(OrcaError), open_snapshot(data_dir) as store:
        return not get_unindexed_segments(store, model.hash, options.with_suppressed)[0]
    return False


def _index_clips(
    data_dir: Path,
    store_dir: Path,
    model: Model,
    segment_ids: list[str],
    unsearched_count: int,
    options: SearchOptions,
) -> None:
    if segment_ids:
        from orca_monitor.search.indexing import ClipIndexer

        indexer = ClipIndexer(data_dir, model)
        options.report_progress(0, len(segment_ids))
        for completed_count in indexer.index_segments(store_dir, segment_ids):
            options.report_progress(completed_count, len(segment_ids))
        unsearched_count += indexer.unreadable_count
    if unsearched_count:
        options.warn(
            f"{format_count(unsearched_count, 'segment')} not searched: no readable clip, "
            f"and no embedding of call-type model {model.hash}"
        )
