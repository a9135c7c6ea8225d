"""Join behavior notes with the orca segments that they cover, for training and for the console."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from orca_monitor.storage.queries import Period
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import get_overlapping_orca_segments
from orca_monitor.timestamps import NS_PER_S, format_iso_time

MAX_SESSION_GAP_NS = 3_600 * NS_PER_S


@dataclass(frozen=True, slots=True)
class NotedSegment:
    """Segments of one `day` are held out together, whatever their source.

    `day` is the UTC date on which a run of noted segments began, so that midnight does not divide
    an encounter between training and testing.
    """

    segment: Row
    behaviors: frozenset[str]
    day: str


def iter_noted_segments(connection: sqlite3.Connection) -> Iterator[NotedSegment]:
    """Yield, in time order, the orca segments of which finished notes cover more than half.

    Reviews override the model. A segment has the behaviors of every note that overlaps it.
    """
    segments: dict[str, Row] = {}
    behaviors: dict[str, set[str]] = defaultdict(set)
    covered_ns: dict[str, int] = defaultdict(int)
    covered_until_ns: dict[str, int] = {}
    query = "SELECT source, start_ns, end_ns, behaviors FROM notes WHERE end_ns ORDER BY start_ns"
    for source, start_ns, end_ns, names in connection.execute(query).fetchall():
        for segment in get_overlapping_orca_segments(connection, source, Period(start_ns, end_ns)):
            segments[key := segment["id"]] = segment
            behaviors[key].update(names.split())
            # Release 0.3.0 accepted notes that overlap.
            position_ns = covered_until_ns.setdefault(key, segment["start_ns"])
            covered_until_ns[key] = max(min(end_ns, segment["end_ns"]), position_ns)
            covered_ns[key] += covered_until_ns[key] - max(start_ns, position_ns)
    day, previous_ns = "", 0
    for key, segment in sorted(segments.items(), key=lambda pair: pair[1]["start_ns"]):
        if 2 * covered_ns[key] > segment["end_ns"] - segment["start_ns"]:
            if not day or segment["start_ns"] - previous_ns > MAX_SESSION_GAP_NS:
                day = format_iso_time(segment["start_ns"])[:10]
            previous_ns = segment["start_ns"]
            yield NotedSegment(segment, frozenset(behaviors[key]), day)
