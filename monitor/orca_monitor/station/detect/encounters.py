"""Assign ids and UTC times to a source's encounters, store them, and queue their notifications."""

from dataclasses import asdict, replace

from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.analysis.encounters import (
    Encounter,
    EncounterEvent,
    EncounterRule,
    EncounterTracker,
)
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES, UNKNOWN
from orca_monitor.analysis.population import decide_population
from orca_monitor.notifications.evidence import SegmentAudio
from orca_monitor.output.activity import create_activity_record
from orca_monitor.output.events import EncounterRecord, EndReason
from orca_monitor.output.records import Origin, SegmentRecord
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.station.detect.checkpoint import Checkpoint, OpenEncounter
from orca_monitor.station.detect.emitter import EventEmitter
from orca_monitor.station.detect.reviews import create_encounter_record
from orca_monitor.storage.clips import Clip
from orca_monitor.storage.encounters import create_sound_event, summarize_totals
from orca_monitor.storage.repairs import StreamOffset, shift_segment_times
from orca_monitor.storage.schema import Row
from orca_monitor.storage.writer import make_segment_row

MAX_CLOCK_STEPS = 100
_ID_DIGITS = 12
"""An id ends with the encounter's offset in its stream, in milliseconds."""


class EncounterRecorder:
    """Times are in seconds from the stream's start. Each method returns the events to emit."""

    def __init__(
        self, source: SourceSettings, rule: EncounterRule, state: Checkpoint, emitter: EventEmitter
    ) -> None:
        self._source, self._state, self._emitter = source, state, emitter
        self._rule, self._tracker = rule, EncounterTracker(rule, state.encounters)
        self._update_call_metric(self._tracker.current)

    def add_segment(
        self,
        origin: Origin,
        segment: SegmentRecord,
        evidence_s: float | None,
        finished: bool,
        open_clip: Clip | None = None,
    ) -> list[EncounterRecord]:
        row = make_segment_row(origin, {**segment, "evidence_s": evidence_s})
        row |= {"review": None, "corrections": None}
        sound_event = create_sound_event(row, self._state.base_s + segment["start_s"])
        if segment.get("suppressed") == SUPPRESSED_BY_SPECIES:
            self._tracker.add_other_species(sound_event)
        if "suppressed" in segment:  # If it was open, a filter was applied before its replay.
            return self.finalize_open_segment(origin)
        self._emitter.reviews.add_segment(row)
        audio = SegmentAudio(segment["id"], segment["score"], open_clip) if open_clip else None
        events = self._tracker.add_sound_event(sound_event, finished)
        return self._update_encounter(origin, events, audio)

    def add_click_train(self, train: ClickTrain) -> None:
        base_s = self._state.base_s
        self._tracker.add_click_train(
            replace(train, start_s=base_s + train.start_s, end_s=base_s + train.end_s)
        )
        if (current := self._tracker.current) and self._state.open_encounter:
            self._store_encounter(self._state.open_encounter, current, None)

    def add_clock_step(self, position: StreamOffset, shift_ns: int) -> None:
        """Record a clock step. It shifts an encounter that has segments on both sides."""
        state = self._state
        if state.open_encounter or state.encounters.recent:
            state.clock_steps = [*state.clock_steps, (position, shift_ns)][-MAX_CLOCK_STEPS:]

    def finalize_open_segment(self, origin: Origin) -> list[EncounterRecord]:
        return self._update_encounter(origin, self._tracker.finalize_open_segment())

    def advance_time(self, now_s: float, reason: EndReason) -> list[EncounterRecord]:
        events = self._tracker.advance_watermark(self._state.base_s + now_s)
        return [self._record_event(event, reason) for event in events]

    def end_encounter(self, reason: EndReason) -> list[EncounterRecord]:
        return [self._record_event(event, reason) for event in self._tracker.end_encounter()]

    def _update_encounter(
        self, origin: Origin, events: list[EncounterEvent], audio: SegmentAudio | None = None
    ) -> list[EncounterRecord]:
        """Set the UTC times from `origin`. Only a segment changes them, so its clock applies."""
        state = self._state
        records = [self._record_event(e, "quiet") for e in events if e[0] == "encounter_ended"]
        if current := self._tracker.current:
            if not (metadata := state.open_encounter):
                start_s = current.start_s - state.base_s
                encounter_id = f"{origin.id_prefix}-e{max(round(start_s * 1000), 0):0{_ID_DIGITS}}"
                stream, start_ns = origin.fields["stream"], origin.get_time_ns(start_s)
                state.open_encounter = metadata = OpenEncounter(encounter_id, stream, start_ns)
            else:
                metadata.start_ns += sum(shift_ns for _, shift_ns in state.clock_steps)
            self._apply_clock_steps(metadata)
            metadata.end_ns = origin.get_time_ns(current.end_s - state.base_s)
            metadata.simulated |= origin.fields["simulated"]
            metadata.recording |= bool(state.progress and state.progress.recording)
            self._store_encounter(metadata, current, None)
        updates = (event for event in events if event[0] != "encounter_ended")
        return records + [self._record_event(event, None, audio) for event in updates]

    def _apply_clock_steps(self, metadata: OpenEncounter) -> None:
        """Move the encounter's earlier segments to the new clock, so that it still spans them."""
        start = metadata.stream, (int(metadata.id[-_ID_DIGITS:]) - 1) / 1000
        for position, shift_ns in self._state.clock_steps:
            store = self._emitter.storage.store
            shift_segment_times(store, self._source.name, start, position, shift_ns)
        self._state.clock_steps.clear()

    def _record_event(
        self, event: EncounterEvent, end_reason: EndReason | None, audio: SegmentAudio | None = None
    ) -> EncounterRecord:
        (event_type, encounter), metadata = event, self._state.open_encounter
        assert metadata
        metadata.event_count += 1
        row = self._store_encounter(metadata, encounter, end_reason)
        reviewed_row = self._emitter.reviews.apply_reviews(row)
        record = create_encounter_record(event_type, reviewed_row, metadata.event_count)
        if not self._emitter.reviews.is_retracted(metadata.id):
            self._emitter.outbox.add_encounter_event(record, metadata.recording, audio)
        if end_reason:
            self._state.open_encounter = None
        return record

    def _store_encounter(
        self, metadata: OpenEncounter, encounter: Encounter, end_reason: EndReason | None
    ) -> Row:
        budget, model, behavior = encounter.budget, self._emitter.models.behavior, None
        if model or budget.fractions.keys() - {UNKNOWN}:
            behavior = {"simulated": budget.simulated or bool(model and model.card.simulated)}
        row = summarize_totals(encounter, behavior) | {
            "id": metadata.id,
            "source": self._source.name,
            "stream": metadata.stream,
            "start_ns": metadata.start_ns,
            "end_ns": metadata.end_ns,
            "simulated": metadata.simulated,
            "recording": metadata.recording,
            "activity": create_activity_record(encounter),
            "position": self._emitter.storage.get_position(self._source.name, metadata.end_ns),
            "end_reason": end_reason,
            "rule": asdict(self._rule),
        }
        self._emitter.storage.store.upsert_row("encounters", row)
        self._update_call_metric(None if end_reason else encounter)
        return row

    def _update_call_metric(self, encounter: Encounter | None) -> None:
        call_types = decide_population(encounter.call_types if encounter else {}, {}).call_types
        self._emitter.metrics.set_encounter_calls(self._source.name, call_types)
