"""Record a source's pipeline results in order: store each with a checkpoint, then emit its events.

Rows, notifications and the checkpoint share one transaction. After a crash, each result is either
committed or computed again, so nothing is lost or counted twice.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.analysis.events import Gap, Scores, Segment, SegmentStarted
from orca_monitor.analysis.pipeline import ResumePoint
from orca_monitor.dsp.signal_health import Fault
from orca_monitor.output.activity import create_click_train_record
from orca_monitor.output.classification import mark_unclassified, pop_call_embeddings
from orca_monitor.output.events import EndReason, LoggedEvent
from orca_monitor.output.records import Origin, SegmentRecord
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.station.detect.checkpoint import (
    Downtime,
    OpenEncounter,
    ProvisionalPeriod,
    StreamProgress,
    load_checkpoint,
    save_checkpoint,
)
from orca_monitor.station.detect.clock import ClockTracker
from orca_monitor.station.detect.effort import EffortRecorder
from orca_monitor.station.detect.emitter import EventEmitter
from orca_monitor.station.detect.encounters import EncounterRecorder
from orca_monitor.station.detect.stream_analyzer import PipelineResult
from orca_monitor.storage.measurements import upsert_measurement
from orca_monitor.storage.repairs import shift_stream_times
from orca_monitor.timestamps import MIN_CLOCK_STEP_NS, MIN_VALID_TIME_NS, NS_PER_S

MAX_PENDING_AUDIO_S = 20.0
"""Audio that may wait for the classifiers before input pauses. Only a catch-up reaches this."""


class SourceRecorder:
    def __init__(self, source: SourceSettings, rule: EncounterRule, emitter: EventEmitter) -> None:
        self._source, self._emitter, self._store = source.name, emitter, emitter.storage.store
        self.checkpoint = load_checkpoint(self._store, source.name)
        self.open_segment: SegmentRecord | None = None
        self._encounters = EncounterRecorder(source, rule, self.checkpoint, emitter)
        self._pending: deque[PipelineResult] = deque()
        self._effort = EffortRecorder(source.name, emitter)
        self._clock = ClockTracker(self.checkpoint)
        self._sensitivity_db = source.sensitivity_db
        self._is_dirty = True
        self.update_encounter_metric()

    @property
    def is_congested(self) -> bool:
        scores = (e for result in self._pending for e in result.events if isinstance(e, Scores))
        return sum(float(s.end_s[-1] - s.start_s[0]) for s in scores) > MAX_PENDING_AUDIO_S

    @property
    def active_encounter(self) -> OpenEncounter | None:
        """The open encounter, unless reviews have retracted it."""
        encounter = self.checkpoint.open_encounter
        return None if encounter and self._emitter.reviews.is_retracted(encounter.id) else encounter

    def add_result(self, result: PipelineResult) -> None:
        """Emit scores and segment starts immediately. The rest waits for the classifiers."""
        result, started = self._follow_clock(result), []
        for event in result.events:
            if isinstance(event, Scores):
                self._emitter.publish_scores(result.origin, event)
            elif isinstance(event, SegmentStarted):
                started.append(self._emitter.create_record(result.origin, event))
                self._store_unfinished_segment(result, started[-1])
        if started:
            self._emitter.emit_events(started)
        for segment in result.segments:
            clip = result.clips.pop(segment.first_sample, None)
            self._emitter.submit_segment(result.origin, segment, clip)
        self._pending.append(result)
        self.record_ready_results()

    def record_ready_results(self) -> None:
        """Record the results whose segments are all classified or timed out."""
        while self._pending and self._emitter.is_classified(self._pending[0]):
            result = self._pending.popleft()
            if not result.resume:
                self._emit_events([self._store_segment(result, s) for s in result.segments])
            elif events := self._record_result(result, result.resume):
                self._emit_events(events)

    def handle_stall(self, stalled_s: float) -> None:
        """Advance by wall time while no frames arrive, so that an open encounter can end."""
        if self.checkpoint.progress and not self._pending:
            now_s = self.checkpoint.progress.accounted_s + stalled_s
            if events := self._encounters.advance_time(now_s, "not_listening"):
                self._is_dirty = True
                self._emit_events(events)

    def set_channel_faults(self, faults: list[Fault | None]) -> None:
        self.checkpoint.channel_faults, self._is_dirty = list(faults), True

    def queue_checkpoint(self) -> None:
        """Add the checkpoint to the store's next commit."""
        if self._is_dirty:
            self._effort.queue_row()
            save_checkpoint(self._store, self._source, self.checkpoint)
        self._is_dirty = False

    def _record_result(self, result: PipelineResult, resume: ResumePoint) -> list[LoggedEvent]:
        origin, encounters, self._is_dirty = result.origin, self._encounters, True
        records = self._sync_stream(result, resume)
        progress = self.checkpoint.progress
        assert progress
        for event in result.events:
            if isinstance(event, Scores):
                records += self._effort.add_scores(result, progress, event)
            elif isinstance(event, Gap):
                cause = result.gap_cause if event.cause == "lost" else event.cause
                records += self._record_gap(origin, progress, event.start_s, event.end_s, cause)
            elif isinstance(event, SegmentStarted):
                self.open_segment = self._emitter.create_record(origin, event)
            else:
                self.open_segment, segment = None, self._store_segment(result, event)
                records.append(segment)
                records += encounters.add_segment(origin, segment, event.evidence_s, finished=True)
        if self.open_segment:
            unfinished = self._store_unfinished_segment(result, self.open_segment)
            records += encounters.add_segment(
                origin, unfinished, result.evidence_s, False, result.open_clip
            )
        records += self._record_measurements(result, progress)
        if gap := result.open_gap:
            self._effort.extend_open_gap(origin, progress, gap.start_s, gap.end_s)
            records += encounters.advance_time(gap.start_s, "quiet")
            records += encounters.advance_time(gap.end_s, "not_listening")
        progress.resume, progress.model_rate_hz = resume, result.model_rate_hz
        reason: EndReason = "not_listening" if result.fault else "quiet"
        records += encounters.advance_time(resume.model_sample / result.model_rate_hz, reason)
        if result.exhausted:
            records += encounters.end_encounter("source_ended")
        return records

    def _record_measurements(
        self, result: PipelineResult, progress: StreamProgress
    ) -> list[LoggedEvent]:
        """Store the click trains and band levels, except those that a replay repeats."""
        records: list[LoggedEvent] = []
        for measurement in [m for m in result.measurements if m.known_s > progress.measured_s]:
            progress.measured_s, measured = measurement.known_s, measurement.result
            upsert_measurement(self._store, result.origin, measured, self._sensitivity_db)
            if isinstance(measured, ClickTrain):
                self._encounters.add_click_train(measured)
                records.append(create_click_train_record(result.origin, measured))
        return records

    def _store_segment(self, result: PipelineResult, segment: Segment) -> SegmentRecord:
        record = self._emitter.pop_classified_segment(result.origin, segment)
        stored = {"call_embeddings": pop_call_embeddings(record), "evidence_s": segment.evidence_s}
        self._store.upsert_segment(result.origin, {**record, **stored})
        return record

    def _store_unfinished_segment(
        self, result: PipelineResult, started: SegmentRecord
    ) -> SegmentRecord:
        """Store the open segment's current extent, which remains if the rest is lost."""
        record = mark_unclassified(started, "unfinished")
        record["end_s"] = max(result.last_detection_end_s, started["start_s"])
        record["filtered_s"] = result.filtered_s
        if species := result.species:
            record["species"] = {"label": species.label, "probabilities": species.probabilities}
        self._store.upsert_segment(result.origin, {**record, "evidence_s": result.evidence_s})
        return record

    def _record_gap(
        self, origin: Origin, progress: StreamProgress, start_s: float, end_s: float, cause: str
    ) -> list[LoggedEvent]:
        return [
            *self._encounters.advance_time(start_s, "quiet"),
            *self._effort.add_gap(origin, progress, start_s, end_s, cause),
            *self._encounters.advance_time(end_s, "not_listening"),
        ]

    def _sync_stream(self, result: PipelineResult, resume: ResumePoint) -> list[LoggedEvent]:
        """Move the checkpoint to the stream and clock offset of `result`."""
        frame, zero_ns = result.frame, result.origin.get_time_ns(0)
        records: list[LoggedEvent] = []
        if previous := self.checkpoint.progress:
            origin = Origin.from_stream(
                self._source, previous.stream, previous.simulated, previous.zero_ns
            )
            if result.lost_open_segment:
                self.open_segment = None
                records += self._encounters.finalize_open_segment(origin)
            if previous.stream == frame.stream:
                if abs(shift_ns := zero_ns - previous.zero_ns) >= MIN_CLOCK_STEP_NS:
                    offset_s = previous.resume.model_sample / previous.model_rate_hz
                    self._encounters.add_clock_step((previous.stream, offset_s), shift_ns)
                previous.zero_ns = zero_ns
                return records
            records += self._record_downtime(origin, previous, result)
        position = frame.stream, frame.simulated, zero_ns, resume, result.model_rate_hz
        self.checkpoint.progress = StreamProgress(*position, recording=frame.recording)
        return records

    def _record_downtime(
        self, origin: Origin, previous: StreamProgress, result: PipelineResult
    ) -> list[LoggedEvent]:
        """Record the gap from the end of the `previous` stream to the start of that of `result`."""
        frame, zero_ns = result.frame, result.origin.get_time_ns(0)
        start_s, end_s = previous.accounted_s, (zero_ns - previous.zero_ns) / NS_PER_S
        period, was_valid = self.checkpoint.provisional, previous.zero_ns >= MIN_VALID_TIME_NS
        if period and period.first_stream == frame.stream and was_valid:
            stream = previous.stream, previous.simulated, previous.zero_ns
            period.downtime = Downtime(*stream, start_s, end_s)
        if was_valid != (zero_ns >= MIN_VALID_TIME_NS):
            end_s = -1
        records: list[LoggedEvent] = []
        is_downtime_unknown = end_s < 0 or (frame.after_reboot and frame.provisional)
        if is_downtime_unknown or previous.recording not in (None, frame.recording):
            records += self._encounters.end_encounter("not_listening")
        records += self._record_gap(origin, previous, start_s, max(end_s, 0), "restart")
        self.checkpoint.base_s += previous.accounted_s
        return records

    def _follow_clock(self, result: PipelineResult) -> PipelineResult:
        """Apply a clock step before any row gets the new time. Return `result` on that clock."""
        self._is_dirty = True
        if step := self._clock.add_frame(result.frame):
            by_s = step.shift_ns / NS_PER_S
            events: list[LoggedEvent] = [
                {
                    "event": "clock_stepped",
                    "source": self._source,
                    "by_s": by_s,
                    "retimed": bool(step.period),
                }
            ]
            if step.period:
                events += self._retime_records(step.period, step.shift_ns)
                self._emitter.storage.flush()  # Later clips and expiry must follow the update.
            self._emit_events(events)
        self._emitter.metrics.provisional.labels(self._source).set(
            bool(self.checkpoint.provisional)
        )
        return _shift_result(result, self._clock.get_zero_ns(result.frame) - result.frame.zero_ns)

    def _retime_records(self, period: ProvisionalPeriod, shift_ns: int) -> list[LoggedEvent]:
        """Shift every time of `period`: in the store, in the checkpoint and in pending results."""
        first_stream, state = period.first_stream, self.checkpoint
        self._effort.queue_row(close=True)
        shift_stream_times(self._store, self._source, first_stream, shift_ns)
        self._emitter.storage.retime_fixes_and_notes(self._source)
        self._pending = deque(
            _shift_result(result, shift_ns if result.frame.stream >= first_stream else 0)
            for result in self._pending
        )
        if state.progress and state.progress.stream >= first_stream:
            state.progress.zero_ns += shift_ns
        if (encounter := state.open_encounter) and encounter.stream >= first_stream:
            encounter.start_ns += shift_ns
            encounter.end_ns += shift_ns
        if not period.downtime:
            return []
        period.downtime, gap = self._effort.shift_downtime(period.downtime, shift_ns)
        return [gap]

    def _emit_events(self, events: Sequence[LoggedEvent]) -> None:
        self.update_encounter_metric()
        self._emitter.emit_events(events)

    def update_encounter_metric(self) -> None:
        encounter = self.active_encounter
        simulated = bool(encounter and encounter.simulated)
        self._emitter.metrics.set_encounter_active(self._source, bool(encounter), simulated)


def _shift_result(result: PipelineResult, shift_ns: int) -> PipelineResult:
    if not shift_ns:
        return result
    origin = replace(result.origin, zero_ns=result.origin.get_time_ns(0) + shift_ns)
    return replace(result, origin=origin)
