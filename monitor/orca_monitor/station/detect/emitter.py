"""The output path that all sources share: classifiers, storage, log, event socket and outbox."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

import structlog

from orca_monitor.analysis.events import UNKNOWN, Scores, Segment, SegmentStarted
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.notifications.outbox import Delivery, Outbox
from orca_monitor.output.classification import (
    Classifier,
    ClassifierField,
    create_classifiers,
    mark_unclassified,
)
from orca_monitor.output.events import LoggedEvent, ScoresRecord, SourceStatus, StatusRecord
from orca_monitor.output.records import (
    ClassifierFields,
    Origin,
    SegmentRecord,
    create_detection_record,
    format_segment_id,
)
from orca_monitor.station.detect.classifier_queue import ClassifierQueue
from orca_monitor.station.detect.metrics import DetectMetrics
from orca_monitor.station.detect.reviews import ReviewTracker
from orca_monitor.station.detect.storage import StationStorage
from orca_monitor.station.detect.stream_analyzer import PipelineResult
from orca_monitor.storage.clips import Clip
from orca_monitor.timestamps import format_iso_time
from orca_monitor.transport.sockets import EventPublisher

_WARNING_EVENTS = {"source_silent", "channel_fault", "signal_fault", "segment_interrupted"}
_TASK_LABELS = {"behavior": "behavior", "calls": "call_types"}
CLASSIFIER_TIMEOUT_S = 5.0
log = structlog.get_logger()


class EventEmitter:
    def __init__(
        self,
        models: ModelSet,
        metrics: DetectMetrics,
        publisher: EventPublisher,
        storage: StationStorage,
        outbox: Outbox,
        reviews: ReviewTracker,
    ) -> None:
        self.models, self.metrics, self.storage, self.outbox = models, metrics, storage, outbox
        self._publisher, self.reviews = publisher, reviews
        self._classifiers: dict[ClassifierField, Classifier] = {
            field: partial(self._time_classifier, _TASK_LABELS[field], classifier)
            for field, classifier in create_classifiers(models).items()
        }
        self.classifier_queue = ClassifierQueue(self._classifiers, CLASSIFIER_TIMEOUT_S)
        self._classified: dict[str, SegmentRecord] = {}

    def create_record(self, origin: Origin, segment: SegmentStarted | Segment) -> SegmentRecord:
        record = create_detection_record(origin, segment, self.models.detector.hash)
        source, start_ns = origin.fields["source"], origin.get_time_ns(segment.start_s)
        record["position"] = self.storage.get_position(source, start_ns)
        if isinstance(segment, Segment):
            track, bearing = self.storage.tracks.get(source), segment.bearing
            end_ns, record["true_bearings_deg"] = origin.get_time_ns(segment.end_s), None
            if track and bearing:
                record["true_bearings_deg"] = track.get_true_bearings(
                    bearing.angle_deg, start_ns, end_ns
                )
        return record

    def submit_segment(self, origin: Origin, segment: Segment, clip: Clip | None) -> None:
        """Save the segment's clip and start its classification, for `pop_classified_segment`."""
        record = self.create_record(origin, segment)
        if segment.filtered_s:
            record["filtered_s"] = segment.filtered_s
        record["clip"] = None
        if clip:
            record["clip"] = self.storage.save_clip(origin, record, clip, segment.embeddings)
        if segment.suppressed:
            self._classified[record["id"]] = mark_unclassified(record, "suppressed")
        elif self._classifiers:
            self.classifier_queue.submit_segment(record, segment)
        else:
            self._classified[record["id"]] = mark_unclassified(record, "no_model")

    def collect_classified_segments(self, final: bool = False) -> None:
        """Collect the segments that are ready, or all of them if `final` is set."""
        queue = self.classifier_queue
        records = queue.shut_down() if final else queue.pop_ready_segments()
        self._classified.update((record["id"], record) for record in records)

    def is_classified(self, result: PipelineResult) -> bool:
        ids = (format_segment_id(result.origin, segment) for segment in result.segments)
        return all(segment_id in self._classified for segment_id in ids)

    def pop_classified_segment(self, origin: Origin, segment: Segment) -> SegmentRecord:
        return self._classified.pop(format_segment_id(origin, segment))

    def emit_events(self, events: Sequence[LoggedEvent]) -> None:
        """Publish and log `events` after the next commit, with `stored: false` if that fails."""
        self.storage.commit(
            partial(self._publish_and_log_events, events, self.outbox.pop_pending_deliveries())
        )

    def poll_storage(self) -> None:
        """Publish the committed events, and any changes that reviews make to encounters."""
        for storage_event in self.storage.poll():
            self._publish_event(storage_event)
        if changes := self.reviews.check_encounters(self.storage.unchecked_encounters):
            for record, is_recording in changes:
                self.outbox.add_encounter_event(record, is_recording)
            self.emit_events([record for record, _ in changes])

    def publish_scores(self, origin: Origin, scores: Scores) -> None:
        event = ScoresRecord(
            event="scores",
            source=origin.fields["source"],
            stream=origin.fields["stream"],
            simulated=origin.fields["simulated"],
            start_s=scores.start_s.tolist(),
            end_s=scores.end_s.tolist(),
            scores=scores.max_scores.tolist(),
        )
        if scores.filtered is not None:
            event["filtered"] = scores.filtered.tolist()
        self.metrics.score.labels(event["source"]).set(max(event["scores"]))
        self._publish_event(event)

    def publish_status(self, source: str, status: SourceStatus) -> None:
        call_types = self.models.call_types.card.classes if self.models.call_types else ()
        event: StatusRecord = {
            "event": "status",
            "source": source,
            "position": self.storage.get_position(source, time.time_ns()),
            "store_failing": bool(self.storage.failure),
            **status,
            "threshold": self.models.threshold,
            "model": self.models.detector.hash,
            "call_types": [label for label in call_types if label != UNKNOWN],
        }
        self._publish_event(event)

    def _publish_and_log_events(
        self, events: Sequence[LoggedEvent], deliveries: Sequence[Delivery], is_stored: bool
    ) -> None:
        for event in events:
            self.metrics.count_event(event)
            fields = {**event} if is_stored else {**event, "stored": False}
            if fields.get("clip") and not self.storage.confirm_clip(str(fields["id"])):
                fields["clip"] = None
            self._publish_event(fields)
            (log.warning if event["event"] in _WARNING_EVENTS else log.info)(**fields)
        self.outbox.dispatch(deliveries)

    def _time_classifier(
        self, task: str, classify: Classifier, segment: Segment
    ) -> ClassifierFields:
        with self.metrics.inference.labels(task).time():
            return classify(segment)

    def _publish_event(self, event: Mapping[str, object]) -> None:
        self._publisher.publish_event({**event, "time": format_iso_time(time.time_ns())})
