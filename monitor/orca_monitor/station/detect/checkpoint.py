"""The per-source state from which detect resumes exactly after a crash.

It is stored as JSON. A new field needs a default, and a renamed field needs its old name as alias.
"""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field, TypeAdapter

from orca_monitor.analysis.encounters import EncounterState
from orca_monitor.analysis.pipeline import ResumePoint
from orca_monitor.dsp.signal_health import Fault
from orca_monitor.storage.repairs import StreamOffset
from orca_monitor.storage.writer import StoreWriter


@dataclass(slots=True)
class StreamProgress:
    """A stream's position. Its audio up to `accounted_s` is recorded as effort or as gaps."""

    stream: int
    simulated: bool
    zero_ns: int
    resume: ResumePoint
    model_rate_hz: Annotated[int, Field(alias="ticks_hz")]
    accounted_s: float = 0.0
    open_gap_start_s: float | None = None
    recording: bool | None = None  # Releases up to 0.3.0 did not store it.
    measured_s: float = 0.0  # The `known_s` of the latest click train or band levels.


@dataclass(frozen=True, slots=True)
class StreamClock:
    """The clock of a stream's newest frame. Its latest step was at `step_sample`."""

    stream: int
    zero_ns: int
    step_parity: bool
    step_sample: int = 0


@dataclass(frozen=True, slots=True)
class Downtime:
    """The gap at the end of `stream`. On a stale clock, `end_s` may be below `start_s`."""

    stream: int
    simulated: bool
    zero_ns: int
    start_s: float
    end_s: float


@dataclass(slots=True)
class ProvisionalPeriod:
    """The streams since the host's boot, while its clock is unsynchronized."""

    first_stream: int
    downtime: Downtime | None = None


@dataclass(slots=True)
class OpenEncounter:
    """The id and UTC times of the current encounter, which the tracker does not have."""

    id: str
    stream: int
    start_ns: int
    end_ns: int = 0
    event_count: Annotated[int, Field(alias="notices")] = 0
    simulated: bool = False
    recording: bool = False


@dataclass(slots=True)
class Checkpoint:
    """The time axis of `encounters` spans restarts. The current stream starts at `base_s` on it.

    `clock_steps` has the position and size in nanoseconds of each step since the last encounter
    segment.
    """

    progress: Annotated[StreamProgress | None, Field(alias="place")] = None
    base_s: float = 0.0
    encounters: EncounterState = field(default_factory=EncounterState)
    open_encounter: Annotated[OpenEncounter | None, Field(alias="passage")] = None
    clock: StreamClock | None = None
    provisional: ProvisionalPeriod | None = None
    clock_steps: list[tuple[StreamOffset, int]] = field(default_factory=list)
    channel_faults: list[Fault | None] = field(default_factory=list)


_ADAPTER = TypeAdapter(Checkpoint)


def load_checkpoint(store: StoreWriter, source: str) -> Checkpoint:
    state = store.get_checkpoint_state(source)
    return Checkpoint() if state is None else _ADAPTER.validate_json(state)


def save_checkpoint(store: StoreWriter, source: str, checkpoint: Checkpoint) -> None:
    state = _ADAPTER.dump_json(checkpoint, by_alias=True).decode()
    store.upsert_row("checkpoints", {"source": source, "state": state})
