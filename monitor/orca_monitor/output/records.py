"""Typed JSON records for segments and gaps, shared by a scan and a station.

An optional key is absent from the JSON, not null, where it does not apply.
"""

import hashlib
import os
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, Self, TypedDict

from orca_monitor.analysis.events import AbstentionReason, Segment, SegmentStarted
from orca_monitor.analysis.whistles import count_sounds
from orca_monitor.inference.model_card import SpeciesLabel
from orca_monitor.timestamps import NS_PER_S, format_iso_time

JsonObject = dict[str, Any]
"""A database row or an HTTP response. Results and events have their own types."""
MissingReason = Literal["no_model", "timeout", "failed", "unfinished", "interrupted", "suppressed"]


class OriginFields(TypedDict, total=False):
    """`file` in a scan, `source` in the Python API, and all but `file` in a station."""

    file: str
    source: str
    stream: int
    simulated: bool


class PositionRecord(TypedDict):
    """A GPS fix, taken `age_s` before or after the event. Only a steady course is given."""

    latitude: float
    longitude: float
    age_s: float
    course_deg: NotRequired[float]


class SpeciesRecord(TypedDict):
    label: SpeciesLabel
    probabilities: dict[SpeciesLabel, float]


class BehaviorRecord(TypedDict):
    label: str
    probabilities: dict[str, float]
    simulated: bool
    doubt: AbstentionReason | None
    model: str


class CallRecord(TypedDict):
    start_s: float
    end_s: float
    label: str
    score: float


class ClassifierFields(TypedDict, total=False):
    """Classifier results. A null result comes with its `_reason` key."""

    behavior: BehaviorRecord | None
    behavior_reason: MissingReason
    calls: list[CallRecord] | None
    calls_model: str
    calls_reason: MissingReason


class SegmentRecord(OriginFields, ClassifierFields):
    """A detection. `segment_started` has no `end_s`, `species` or classifier results."""

    event: Literal["segment_started", "segment", "segment_suppressed"]
    id: str
    start_s: float
    end_s: NotRequired[float]
    start_time: str | None
    channel: int
    score: float
    continues: bool
    model: str
    species: NotRequired[SpeciesRecord | None]
    suppressed: NotRequired[str]
    bearing_deg: NotRequired[float | None]
    bearing_error_deg: NotRequired[float | None]
    pulsed_call_count: NotRequired[int]
    whistle_count: NotRequired[int]
    # Only a station adds these.
    position: NotRequired[PositionRecord | None]
    true_bearings_deg: NotRequired[list[float] | None]
    filtered_s: NotRequired[float]
    clip: NotRequired[str | None]


class GapRecord(OriginFields):
    event: Literal["gap"]
    start_s: float
    end_s: float
    start_time: str | None
    cause: str


@dataclass(frozen=True, slots=True)
class Origin:
    """The file or stream that results come from. `zero_ns` is the UTC time of its sample 0."""

    id_prefix: str
    fields: OriginFields
    zero_ns: int | None = None

    @classmethod
    def from_file(cls, path: str, absolute_path: str, zero_ns: int | None) -> Self:
        """Ids depend only on the resolved `absolute_path`; records show `path`."""
        digest = hashlib.sha256(os.fsencode(Path(absolute_path).resolve())).hexdigest()[:12]
        return cls(digest, {"file": path}, zero_ns)

    @classmethod
    def from_stream(cls, source: str, stream: int, simulated: bool, zero_ns: int) -> Self:
        fields = OriginFields(source=source, stream=stream, simulated=simulated)
        return cls(f"{source}-{stream:010}", fields, zero_ns)

    def get_time_ns(self, offset_s: float) -> int:
        return (self.zero_ns or 0) + round(offset_s * NS_PER_S)

    def format_time(self, offset_s: float) -> str | None:
        return None if self.zero_ns is None else format_iso_time(self.get_time_ns(offset_s))


def format_segment_id(origin: Origin, segment: SegmentStarted | Segment) -> str:
    return f"{origin.id_prefix}-{segment.first_sample:014}"  # Zero-padded, so ids sort by time.


def create_detection_record(
    origin: Origin, segment: SegmentStarted | Segment, model_hash: str
) -> SegmentRecord:
    """Return a segment's record without the results of the behavior and call-type classifiers."""
    record: SegmentRecord = {
        "event": "segment",
        "id": format_segment_id(origin, segment),
        "start_s": segment.start_s,
        "end_s": segment.end_s if isinstance(segment, Segment) else segment.start_s,
        "start_time": origin.format_time(segment.start_s),
        "channel": segment.channel,
        "score": segment.score,
        "continues": segment.continues,
        "model": model_hash,
    }
    if isinstance(segment, SegmentStarted):
        record["event"] = "segment_started"
        del record["end_s"]  # Adding the key afterwards instead would change the key order.
    else:
        record["species"] = None
        if species := segment.species:
            record["species"] = {"label": species.label, "probabilities": species.probabilities}
        bearing = segment.bearing
        record["bearing_deg"] = bearing.angle_deg if bearing else None
        record["bearing_error_deg"] = bearing.error_deg if bearing else None
        record["pulsed_call_count"], record["whistle_count"] = count_sounds(segment)
        if segment.suppressed:
            record["event"], record["suppressed"] = "segment_suppressed", segment.suppressed
    return {"event": record["event"], "id": record["id"], **origin.fields, **record}


def rebase_segment_record(record: SegmentRecord, origin: Origin, offset_s: float) -> SegmentRecord:
    """Return a file's segment as one of `origin`, which starts `offset_s` into that file."""
    first_sample = record["id"].rpartition("-")[2]
    rebased: SegmentRecord = {**record, **origin.fields, "id": f"{origin.id_prefix}-{first_sample}"}
    if offset_s:
        rebased = deepcopy(rebased)
        intervals: list[SegmentRecord | CallRecord] = [rebased, *(rebased["calls"] or ())]
        for interval in intervals:
            interval["start_s"] = round(interval["start_s"] - offset_s, 9)
            interval["end_s"] = round(interval["end_s"] - offset_s, 9)
    return rebased


def create_gap_record(origin: Origin, start_s: float, end_s: float, cause: str) -> GapRecord:
    return {
        "event": "gap",
        **origin.fields,
        "start_s": start_s,
        "end_s": end_s,
        "start_time": origin.format_time(start_s),
        "cause": cause,
    }
