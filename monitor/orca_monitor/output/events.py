"""Typed JSON events that only a station emits. The key order is that of the JSON."""

from typing import Literal, NotRequired, TypedDict

from orca_monitor.analysis.encounters import EncounterEventType
from orca_monitor.analysis.population import Population
from orca_monitor.output.activity import ActivityRecord, ClickTrainRecord
from orca_monitor.output.records import GapRecord, OriginFields, PositionRecord, SegmentRecord

EndReason = Literal["quiet", "not_listening", "source_ended"]
ReviewEventType = Literal[
    "encounter_retracted", "encounter_reinstated", "encounter_confirmed", "encounter_unconfirmed"
]


class BehaviorBudgetRecord(TypedDict):
    shares: dict[str, float]
    seconds: dict[str, float]
    simulated: bool


class BearingRecord(TypedDict):
    """The fields of the same names in a segment."""

    bearing_deg: float
    bearing_error_deg: float
    true_bearings_deg: list[float] | None


class EncounterFields(TypedDict):
    """The fields common to an encounter's events and its row in the store."""

    id: str
    source: str
    stream: int
    simulated: bool
    segments: int
    sound_s: float
    score: float
    behavior: BehaviorBudgetRecord | None
    call_types: dict[str, int] | None
    population: Population
    activity: ActivityRecord | None
    bearing: BearingRecord | None
    position: PositionRecord | None
    end_reason: EndReason | None


class EncounterRecord(EncounterFields):
    event: EncounterEventType | ReviewEventType
    number: int
    start_time: str
    end_time: str


class FaultRecord(TypedDict):
    """A change in the health of one `channel`, or of the whole source if that key is absent."""

    event: Literal["channel_fault", "channel_recovered", "signal_fault", "signal_recovered"]
    fault: str | None
    source: str
    channel: NotRequired[int]


class SourceSilentRecord(TypedDict):
    event: Literal["source_silent"]
    source: str


class SegmentInterruptedRecord(TypedDict):
    """Detect stopped inside the segment. A `segment` follows if its audio can be replayed."""

    event: Literal["segment_interrupted"]
    id: str
    source: str


class ClockStepRecord(TypedDict):
    """`retimed` is true if the step was also applied to the records since boot."""

    event: Literal["clock_stepped"]
    source: str
    by_s: float
    retimed: bool


class ScoresRecord(OriginFields):
    """Parallel lists with one element per score frame. `filtered` requires a site filter."""

    event: Literal["scores"]
    start_s: list[float]
    end_s: list[float]
    scores: list[float]
    filtered: NotRequired[list[bool]]


class ChannelStatus(TypedDict):
    level_dbfs: float
    fault: str | None


class SourceStatus(TypedDict):
    listening: bool
    fault: str | None
    simulated: bool
    recording: bool
    lag_s: float | None
    channels: list[ChannelStatus]
    encounter: str | None
    calling: bool


class StatusRecord(SourceStatus):
    """Published every second, so that a new subscriber can distinguish quiet from no input."""

    event: Literal["status"]
    source: str
    position: PositionRecord | None
    store_failing: bool
    threshold: float
    model: str
    call_types: list[str]


type LoggedEvent = (
    SegmentRecord
    | GapRecord
    | ClickTrainRecord
    | EncounterRecord
    | FaultRecord
    | SourceSilentRecord
    | ClockStepRecord
    | SegmentInterruptedRecord
)
"""Written to the log and the event socket. Scores and status go only to the socket."""
