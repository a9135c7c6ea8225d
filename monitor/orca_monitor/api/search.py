"""Search stored calls by example."""

import os
from pathlib import Path

from orca_monitor.api.options import emit_warning
from orca_monitor.inference.model_set import AnyPath
from orca_monitor.search.results import SearchResult
from orca_monitor.search.searcher import SearchOptions, search_calls
from orca_monitor.types import DEFAULT_SEARCH_LIMIT


def find_similar(
    query: AnyPath,
    data_dir: AnyPath,
    *,
    limit: int = DEFAULT_SEARCH_LIMIT,
    call: int | None = None,
    suppressed: bool = False,
    call_type_model: AnyPath | None = None,
) -> list[SearchResult]:
    """Return the records of `orca-monitor search`. `query` is an audio file or a segment id."""
    model_path = Path(call_type_model) if call_type_model else None
    options = SearchOptions(limit, suppressed, call, model_path, emit_warning)
    return search_calls(os.fspath(query), Path(data_dir).expanduser(), options)
