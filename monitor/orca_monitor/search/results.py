"""Describe a matching call for `orca-monitor search` and the Python API."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NotRequired, TypedDict

from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.search.ranking import CallMatch
from orca_monitor.storage.recordings import locate_in_recordings
from orca_monitor.storage.reviews import Verdict
from orca_monitor.text import escape_unprintable
from orca_monitor.timestamps import NS_PER_S, format_iso_time

_TIME_DECIMALS, _SIMILARITY_DECIMALS = 3, 4
_TABLE_ROW = "{:>10}  {:>10}  {:>10}  {:<24}  {:<9}  {:<10}  {:<{id_width}}  {}"
_TABLE_COLUMNS = "similarity", "start_s", "end_s", "start_time", "type", "review", "id"


class SearchResult(TypedDict):
    """A stored call. `start_s` and `end_s` are relative to `file`, or else to the stream.

    `id` is its segment's. `label` is the reviewed type, or else the predicted one.
    `query_start_s` is the start of the query's most similar call, in its file or segment.
    """

    id: str
    file: NotRequired[str]
    source: str
    start_s: float
    end_s: float
    similarity: float
    start_time: str | None
    channel: int
    label: str
    review: Verdict | None
    suppressed: str | None
    simulated: bool
    clip: str | None
    clip_start_s: float | None
    query_start_s: float


def create_result(
    store: sqlite3.Connection, match: CallMatch, query_start_s: float
) -> SearchResult:
    segment = match.segment
    offset_s, start_s = match.start_s - segment["start_s"], match.start_s
    start_ns = segment["start_ns"] + round(offset_s * NS_PER_S)
    location = locate_in_recordings(store, segment["source"], segment["stream"], start_s)
    if location:
        start_s = location.offset_s
    result: SearchResult = {
        "id": segment["id"],
        "source": segment["source"],
        "start_s": round(start_s, _TIME_DECIMALS),
        "end_s": round(start_s + match.end_s - match.start_s, _TIME_DECIMALS),
        "similarity": round(match.similarity, _SIMILARITY_DECIMALS),
        "start_time": None if segment["has_time"] == 0 else format_iso_time(start_ns),
        "channel": segment["channel"],
        "label": _get_label(match),
        "review": segment["review"],
        "suppressed": segment["suppressed"],
        "simulated": bool(segment["simulated"]),
        "clip": segment["clip"],
        "clip_start_s": segment["clip"] and round(segment["offset_s"] + offset_s, _TIME_DECIMALS),
        "query_start_s": round(query_start_s, _TIME_DECIMALS),
    }
    if location:
        result["file"] = location.path
    return result


def format_result_table(results: Sequence[SearchResult]) -> Iterator[str]:
    id_width = max((len(result["id"]) for result in results), default=0)
    yield _TABLE_ROW.format(*_TABLE_COLUMNS, "file or source", id_width=id_width)
    for result in results:
        review = result["review"] or ("suppressed" if result["suppressed"] else "-")
        origin = result.get("file", result["source"]) + " (simulated)" * result["simulated"]
        line = _TABLE_ROW.format(
            *(f"{result['similarity']:.3f}", f"{result['start_s']:.2f}", f"{result['end_s']:.2f}"),
            *(result["start_time"] or "-", result["label"], review, result["id"], origin),
            id_width=id_width,
        )
        yield escape_unprintable(line)


def _get_label(match: CallMatch) -> str:
    center_s, segment = (match.start_s + match.end_s) / 2, match.segment
    calls = *(segment["corrections"] or ()), *(segment["calls"] or ())
    return next((c["label"] for c in calls if c["start_s"] <= center_s <= c["end_s"]), UNKNOWN)
