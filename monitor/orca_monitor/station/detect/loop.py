"""The detect process's setup and main loop, which receives frames from every capture process."""

import math
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

import structlog
import zmq

from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.filter_training.state import ActiveDetector
from orca_monitor.inference.model_set import NO_BEHAVIOR_HINT, ModelSet, load_models
from orca_monitor.lifecycle import StopFlag, Watchdog, configure_allocator, release_memory
from orca_monitor.notifications.channels import open_channels
from orca_monitor.notifications.outbox import Outbox
from orca_monitor.settings.schema import Settings, SourceSettings
from orca_monitor.settings.validators import parse_endpoint
from orca_monitor.station.data_directory import DataDirectoryLock, lock_data_directory
from orca_monitor.station.detect.checkpoint import StreamProgress
from orca_monitor.station.detect.emitter import EventEmitter
from orca_monitor.station.detect.filter_reloader import FilterReloader
from orca_monitor.station.detect.metrics import DetectMetrics, StorageMetrics
from orca_monitor.station.detect.recorder import SourceRecorder
from orca_monitor.station.detect.reviews import ReviewTracker
from orca_monitor.station.detect.source_processor import SourceProcessor
from orca_monitor.station.detect.storage import StationStorage
from orca_monitor.station.detect.storage_metrics import DiskMetrics
from orca_monitor.station.telemetry import configure_logging, serve_metrics
from orca_monitor.storage.repairs import close_unfinished_segments
from orca_monitor.transport.curve import CurveKeys
from orca_monitor.transport.frame import StreamPosition, encode_frame
from orca_monitor.transport.sockets import (
    EVENTS_ADDRESS,
    EventPublisher,
    bind_socket,
    get_capture_address,
    get_network_address,
    open_socket,
    rebind_socket,
)
from orca_monitor.transport.subscriber import START_POSITION, FrameSubscriber

IDLE_POLL_S, BUSY_POLL_S, MAX_POLL_S = 0.2, 0.02, 0.7
MAINTENANCE_INTERVAL_S, STATUS_INTERVAL_S, MEMORY_RELEASE_INTERVAL_S = 0.2, 1.0, 5.0
RELAY_QUEUE_SIZE = 20
log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class SourceConnection:
    """`relay` republishes a remote source locally, so the console needs no key or extra traffic."""

    name: str
    subscriber: FrameSubscriber
    processor: SourceProcessor
    relay: zmq.Socket[bytes] | None

    def receive_frames(self, metrics: DetectMetrics) -> None:
        previous_bad_count = self.subscriber.bad_frame_count
        if frames := self.subscriber.receive_frames():
            self.processor.process_frames(frames)
            if self.relay:
                for frame in frames[-RELAY_QUEUE_SIZE:]:
                    self.relay.send(encode_frame(frame))
        if bad_count := self.subscriber.bad_frame_count - previous_bad_count:
            metrics.bad_frames.labels(self.name).inc(bad_count)


def subscribe_to_source(
    settings: Settings, source: SourceSettings, progress: StreamProgress | None
) -> FrameSubscriber:
    """Subscribe early enough before `progress`, if given, to rebuild the pipeline's context."""
    position = START_POSITION
    if progress:
        position = StreamPosition(progress.stream, progress.resume.replay_from)
    if source.remote and source.remote_key and settings.secret_key:
        keys = CurveKeys.from_files(settings.secret_key, [source.remote_key])
        address = get_network_address(*parse_endpoint(source.remote))
        return FrameSubscriber(source.name, address, position, keys.configure_client)
    return FrameSubscriber(source.name, get_capture_address(source.name), position)


def run_detect(settings: Settings, stop: StopFlag, watchdog: Watchdog) -> None:
    """Analyze every source until `stop` is requested, then close the open segments."""
    configure_allocator()
    config = settings.detect
    models = load_models(
        config.model, config.threshold, config.behavior_model, config.call_type_model, config.device
    )
    channels = open_channels(settings.notify)
    metrics = DetectMetrics([source.name for source in settings.sources], models)
    configure_logging(metrics.registry)
    rule = EncounterRule(**settings.encounters.model_dump())
    with lock_data_directory(settings.data_dir, "detect") as lock, ExitStack() as stack:
        metrics_url = serve_metrics(metrics.registry, settings.metrics.host, settings.metrics.port)
        publisher = stack.enter_context(closing(EventPublisher(EVENTS_ADDRESS)))
        storage = StationStorage(settings)
        outbox = Outbox(storage.store, storage.commit, channels, settings)
        metrics.registry.register(StorageMetrics(storage, outbox))
        metrics.registry.register(DiskMetrics(storage))
        model_path = str(config.model) if config.model else None
        detector = ActiveDetector(model_path, models.detector.hash, models.frame_threshold)
        reloader = FilterReloader(settings.data_dir, detector, metrics)
        reviews = ReviewTracker(storage, [source.name for source in settings.sources])
        emitter = EventEmitter(models, metrics, publisher, storage, outbox, reviews)
        connections = []
        for source in settings.sources:
            recorder = SourceRecorder(source, rule, emitter)
            storage.checkpoint_callbacks.append(recorder.queue_checkpoint)
            subscriber = subscribe_to_source(settings, source, recorder.checkpoint.progress)
            stack.callback(subscriber.close)
            processor = SourceProcessor(source, recorder, emitter, reloader)
            relay = stack.enter_context(_bind_relay(source.name)) if source.remote else None
            connections.append(SourceConnection(source.name, subscriber, processor, relay))
        lock.restore_callbacks.append(partial(_rebind_sockets, publisher, connections))
        _log_startup(models, settings, metrics_url)
        _close_interrupted_segments(emitter)
        reloader.register_detector(outbox)
        _run_loop(connections, emitter, reloader, lock, stop, watchdog, settings.watchdog_s)
        # Skipped after an exception: a partly recorded result must be recomputed, not committed.
        _shut_down([connection.processor for connection in connections], emitter)
    log.info("detect_stopped")


def _bind_relay(source: str) -> zmq.Socket[bytes]:
    return bind_socket(open_socket(zmq.PUB, RELAY_QUEUE_SIZE), get_capture_address(source).frames)


def _rebind_sockets(publisher: EventPublisher, connections: list[SourceConnection]) -> None:
    publisher.rebind_socket()
    for connection in connections:
        if connection.relay:
            rebind_socket(connection.relay, get_capture_address(connection.name).frames)
    log.warning("sockets_restored")


def _close_interrupted_segments(emitter: EventEmitter) -> None:
    """Close the segments that a crash left open. A replay reopens any that it can complete."""
    emitter.emit_events(
        [
            {"event": "segment_interrupted", "id": segment_id, "source": source}
            for segment_id, source in close_unfinished_segments(emitter.storage.store)
        ]
    )


def _log_startup(models: ModelSet, settings: Settings, metrics_url: str) -> None:
    log.info(
        "detect_started",
        model=models.detector.hash,
        behavior_model=models.behavior.hash if models.behavior else None,
        call_type_model=models.call_types.hash if models.call_types else None,
        provider=models.detector.provider,
        threshold=models.threshold,
        data_dir=str(settings.data_dir),
        metrics=metrics_url,
    )
    if not models.behavior:
        log.info("behavior_off", hint=NO_BEHAVIOR_HINT)


def _run_loop(
    connections: list[SourceConnection],
    emitter: EventEmitter,
    reloader: FilterReloader,
    lock: DataDirectoryLock,
    stop: StopFlag,
    watchdog: Watchdog,
    classifier_timeout_s: float,
) -> None:
    queue = emitter.classifier_queue
    last_maintenance_s, last_status_s, last_release_s = time.monotonic(), 0.0, -math.inf
    while not stop.requested:
        if queue.max_running_s < classifier_timeout_s:
            watchdog.send_heartbeat()
        active_connections = [
            connection
            for connection in connections
            if not connection.processor.recorder.is_congested
        ]
        readable_sockets = _poll_sockets(active_connections, queue.is_busy)
        now_s = time.monotonic()
        is_maintenance_due = now_s - last_maintenance_s >= MAINTENANCE_INTERVAL_S
        for connection in active_connections:
            processor = connection.processor
            if is_maintenance_due:
                # The cap prevents a stall of this process from counting as a stall of the source.
                processor.add_idle_time(min(now_s - last_maintenance_s, 3 * MAINTENANCE_INTERVAL_S))
            is_due = is_maintenance_due and now_s >= processor.sleep_until_s
            if is_due or not readable_sockets.isdisjoint(connection.subscriber.sockets):
                connection.receive_frames(emitter.metrics)
                # Retention must not see a corrected clock before the records are retimed.
                emitter.storage.run_maintenance(connection.name, processor.analyzed_ns)
        if queue.is_busy:
            emitter.collect_classified_segments()
            for connection in connections:
                connection.processor.recorder.record_ready_results()
        if is_maintenance_due:
            last_maintenance_s = now_s
            emitter.poll_storage()
            emitter.outbox.poll()
            reloader.reload_changed_filter()
            lock.restore_deleted_directory()
        if now_s - last_status_s >= STATUS_INTERVAL_S:
            last_status_s = max(last_status_s + STATUS_INTERVAL_S, now_s - STATUS_INTERVAL_S * 0.75)
            for connection in connections:
                connection.processor.recorder.update_encounter_metric()
                emitter.publish_status(connection.name, connection.processor.get_status())
        if now_s - last_release_s >= MEMORY_RELEASE_INTERVAL_S:
            last_release_s = now_s
            release_memory()


def _poll_sockets(connections: list[SourceConnection], is_classifying: bool) -> set[object]:
    """Return the readable sockets. A sleeping source's live frames stay in their queue."""
    now_s, sockets, timeouts_s = time.monotonic(), [], [BUSY_POLL_S] * is_classifying
    for connection in connections:
        live, replay = connection.subscriber.sockets
        sleep_s = connection.processor.sleep_until_s - now_s
        sockets += [replay] if sleep_s > 0 else [live, replay]
        timeouts_s.append(min(sleep_s, MAX_POLL_S) if sleep_s > 0 else IDLE_POLL_S)
    timeout_s = min(timeouts_s, default=IDLE_POLL_S)
    if not sockets:
        time.sleep(timeout_s)
    events = zmq.zmq_poll([(socket, zmq.POLLIN) for socket in sockets], math.ceil(timeout_s * 1000))
    return {socket for socket, _ in events}


def _shut_down(processors: list[SourceProcessor], emitter: EventEmitter) -> None:
    for processor in processors:
        processor.close()
    emitter.collect_classified_segments(final=True)
    for processor in processors:
        processor.recorder.record_ready_results()
    emitter.storage.flush()
    emitter.outbox.close()
    emitter.storage.close()
