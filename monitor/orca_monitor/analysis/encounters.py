"""Group a source's segments into encounters. Times are seconds on any monotonic axis.

Station checkpoints store `EncounterState` and the records in it by field name or alias.
"""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, with_config

from orca_monitor.analysis.bearing import Bearing
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.analysis.events import UNKNOWN, Behavior
from orca_monitor.analysis.segmentation import MAX_SEGMENT_S

SUSTAINING_FRACTION = 0.5
"""The fraction of `min_sound_s` that extends an encounter, so that isolated detections do not."""
OTHER_SPECIES_WEIGHT = 0.1
"""Each second of another species requires this much more evidence, so that the few misclassified
units of a long song do not add up to an encounter."""
MAX_BEARING_AGE_S = 120.0
"""Whales and boats move, so an encounter drops a bearing once the calling outlasts it by this."""

EncounterEventType = Literal["encounter_started", "encounter_updated", "encounter_ended"]


@dataclass(frozen=True, slots=True)
class EncounterRule:
    min_sound_s: float = 6.0
    within_s: float = 120.0
    quiet_s: float = 900.0
    update_s: float = 1800.0


@dataclass(frozen=True, slots=True)
class SoundEvent:
    """A segment, or the analyzed part of an open one. Its duration excludes `filtered_s`.

    `evidence_s` is as in `Segment`. If it is None, the whole duration is evidence of orcas.
    `reviewed_types` are those of `call_types` that a review assigned.
    """

    start_s: float
    end_s: float
    score: float
    behavior: Behavior | None = None
    filtered_s: float = 0.0
    call_types: tuple[str, ...] = ()
    evidence_s: float | None = None
    pulsed_call_count: int = 0
    whistle_count: int = 0
    reviewed_types: tuple[str, ...] = ()
    bearing: Bearing | None = None

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s - self.filtered_s

    def get_duration_since(self, since_s: float) -> float:
        return min(self.duration_s, self.end_s - since_s)

    def get_evidence_since(self, since_s: float) -> float:
        duration_s = self.get_duration_since(since_s)
        return duration_s if self.evidence_s is None else min(self.evidence_s, duration_s)


@dataclass(slots=True)
class BehaviorBudget:
    """Segment duration by behavior label, including `UNKNOWN`. Silent time is not counted."""

    seconds: dict[str, float] = field(default_factory=dict)
    simulated: bool = False

    def add_segment(self, behavior: Behavior | None, duration_s: float) -> None:
        """Count a segment. Without a prediction, its label is `UNKNOWN`."""
        label = behavior.label if behavior else UNKNOWN
        self.seconds[label] = self.seconds.get(label, 0.0) + duration_s
        self.simulated |= bool(behavior and behavior.simulated)

    @property
    def fractions(self) -> dict[str, float]:
        """Each label's fraction of the total duration, in descending order."""
        total_s = sum(self.seconds.values())
        ranked = sorted(self.seconds.items(), key=lambda label_duration: -label_duration[1])
        return {label: duration_s / total_s for label, duration_s in ranked if duration_s}


@dataclass(slots=True)
class Encounter:
    start_s: float
    end_s: float
    segments: int = 0
    sound_s: float = 0.0
    score: float = 0.0
    budget: BehaviorBudget = field(default_factory=BehaviorBudget)
    call_types: dict[str, int] = field(default_factory=dict)
    pulsed_call_count: int = 0
    whistle_count: int = 0
    click_train_count: int = 0
    buzz_count: int = 0
    reviewed_types: dict[str, int] = field(default_factory=dict)
    bearing: Bearing | None = None
    bearing_time_s: float = 0.0

    def add_click_train(self, train: ClickTrain) -> None:
        if train.end_s >= self.start_s:
            self.click_train_count += 1
            self.buzz_count += train.kind == "buzz"

    def add_sound_event(self, segment: SoundEvent) -> None:
        self.segments += 1
        self.pulsed_call_count += segment.pulsed_call_count
        self.whistle_count += segment.whistle_count
        self.sound_s += segment.duration_s
        self.score = max(self.score, segment.score)
        self.budget.add_segment(segment.behavior, segment.duration_s)
        for counts, labels in (
            (self.call_types, segment.call_types),
            (self.reviewed_types, segment.reviewed_types),
        ):
            for label in labels:
                counts[label] = counts.get(label, 0) + 1
        if segment.bearing:
            self.bearing, self.bearing_time_s = segment.bearing, segment.end_s
        elif segment.end_s - self.bearing_time_s > MAX_BEARING_AGE_S:
            self.bearing = None


EncounterEvent = tuple[EncounterEventType, Encounter]


@with_config(validate_by_name=True, serialize_by_alias=True)
@dataclass(slots=True)
class EncounterState:
    """A tracker's full state. `isolated` segments join `current` only if more calling follows."""

    current: Encounter | None = None
    last_event_s: Annotated[float, Field(alias="told_s")] = 0.0
    recent: list[SoundEvent] = field(default_factory=list)
    isolated: Annotated[list[SoundEvent], Field(alias="strays")] = field(default_factory=list)
    open: SoundEvent | None = None
    other_species: list[SoundEvent] = field(default_factory=list)
    click_trains: list[ClickTrain] = field(default_factory=list)


class EncounterTracker:
    """Converts segments and elapsed time into encounter events."""

    def __init__(self, rule: EncounterRule, state: EncounterState) -> None:
        self._rule, self._state = rule, state

    @property
    def current(self) -> Encounter | None:
        """A copy of the encounter in progress, including the open segment."""
        encounter, open_segment = deepcopy(self._state.current), self._state.open
        if encounter and open_segment and open_segment.end_s <= encounter.end_s:
            encounter.add_sound_event(open_segment)
        return encounter

    def add_sound_event(self, segment: SoundEvent, finished: bool) -> list[EncounterEvent]:
        """Add `segment`: any number of times while it is open, and once when it is `finished`."""
        rule, state = self._rule, self._state
        state.open = None
        events = self.advance_watermark(segment.start_s)
        since_s = self._slide_window(segment.start_s)
        window = [*state.recent, segment]
        evidence_s = sum(entry.get_evidence_since(since_s) for entry in window)
        other_s = sum(entry.get_duration_since(since_s) for entry in state.other_species)
        required_s = rule.min_sound_s + OTHER_SPECIES_WEIGHT * other_s
        event_type: EncounterEventType | None = None
        if not state.current and evidence_s >= required_s:
            event_type, state.isolated = "encounter_started", list(state.recent)
            state.current = Encounter(window[0].start_s, segment.end_s)
            while state.click_trains:
                state.current.add_click_train(state.click_trains.pop())
        if finished:
            state.recent.append(segment)
            state.isolated += [segment] if state.current else []
        else:
            state.open = segment
        if state.current and evidence_s >= SUSTAINING_FRACTION * required_s:
            state.current.end_s = max(state.current.end_s, segment.end_s)
            while state.isolated:
                state.current.add_sound_event(state.isolated.pop(0))
            if not event_type and segment.end_s - state.last_event_s >= rule.update_s:
                event_type = "encounter_updated"
        if event_type and (encounter := self.current):
            state.last_event_s = segment.end_s
            events.append((event_type, encounter))
        return events

    def add_other_species(self, segment: SoundEvent) -> None:
        """Add a finished segment that was suppressed because of its species."""
        self._slide_window(segment.start_s)
        self._state.other_species.append(segment)

    def add_click_train(self, train: ClickTrain) -> None:
        """Count `train` in the current encounter, or in one that later calls extend back to it.

        Dolphins click too, so a train never starts or prolongs an encounter.
        """
        state, since_s = self._state, train.end_s - self._rule.within_s - 2 * MAX_SEGMENT_S
        if state.current:
            state.current.add_click_train(train)
        else:
            state.click_trains = [*(t for t in state.click_trains if t.end_s > since_s), train]

    def finalize_open_segment(self) -> list[EncounterEvent]:
        """Treat the open segment as finished, because the rest of its audio was lost."""
        return self.add_sound_event(self._state.open, finished=True) if self._state.open else []

    def advance_watermark(self, now_s: float) -> list[EncounterEvent]:
        """Declare that no further segment starts before `now_s`."""
        current = self._state.current
        has_ended = current and now_s - current.end_s >= self._rule.quiet_s
        return self.end_encounter() if has_ended else []

    def end_encounter(self) -> list[EncounterEvent]:
        encounter, state = self.current, self._state
        state.current, state.recent, state.isolated = None, [], []
        if not encounter:
            return []
        state.open = None  # It was counted, and must not start another encounter.
        return [("encounter_ended", encounter)]

    def _slide_window(self, now_s: float) -> float:
        """Discard the segments that ended `within_s` before `now_s`, and return that time."""
        state, since_s = self._state, now_s - self._rule.within_s
        state.recent = [entry for entry in state.recent if entry.end_s > since_s]
        state.other_species = [entry for entry in state.other_species if entry.end_s > since_s]
        return since_s
