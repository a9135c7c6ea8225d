"""Typed JSON events about a station's disk and store. They have no `source` field."""

from typing import Literal, NotRequired, TypedDict

EvictionReason = Literal["quota", "disk_reserve", "age"]
HealthEventType = Literal["store_failing", "store_recovered", "clips_failing", "clips_recovered"]
IncidentCause = Literal["damaged", "deleted"]


class StorageHealthRecord(TypedDict):
    event: HealthEventType
    reason: NotRequired[str]


class IncidentFields(TypedDict):
    """`kept_file` is the previous database's new name, and `damaged_tables` have lost rows."""

    cause: IncidentCause
    kept_file: str | None
    salvaged_rows: int
    damaged_tables: list[str]


class StoreReplacedRecord(IncidentFields):
    event: Literal["store_replaced"]


class BacklogRecord(TypedDict):
    """Uncommitted rows were written to the spool, read from it at startup, or lost."""

    event: Literal["store_spooled", "store_unspooled", "store_dropped"]
    rows: int | None
    reason: NotRequired[str]


class ClipEvictedRecord(TypedDict):
    event: Literal["clip_evicted"]
    id: str
    bytes: int
    reason: EvictionReason


class ClipMissedRecord(TypedDict):
    """A clip's write failed, or a clip of another species was skipped for lack of space."""

    event: Literal["clip_missed", "clip_skipped"]
    id: str
    reason: str


type StorageEvent = (
    StorageHealthRecord | StoreReplacedRecord | BacklogRecord | ClipEvictedRecord | ClipMissedRecord
)
