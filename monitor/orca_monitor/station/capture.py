"""The capture process, which reads one source and publishes its audio as frames."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge

from orca_monitor.lifecycle import StopFlag, Watchdog
from orca_monitor.settings.schema import Settings, SourceSettings
from orca_monitor.settings.validators import parse_endpoint
from orca_monitor.sources.factory import open_source
from orca_monitor.sources.source import POLL_INTERVAL_S, AudioBlock, AudioSource
from orca_monitor.station.data_directory import (
    DataDirectoryLock,
    allocate_stream_id,
    lock_data_directory,
)
from orca_monitor.station.system_clock import ClockMonitor, is_clock_synchronized
from orca_monitor.station.telemetry import configure_logging, serve_metrics
from orca_monitor.transport.frame import Frame
from orca_monitor.transport.publisher import FramePublisher
from orca_monitor.transport.sockets import get_capture_address, get_network_address

SHUTDOWN_TIMEOUT_S = 2.0
log = structlog.get_logger()


class CaptureMetrics:
    def __init__(self, source: str, stall_timeout_s: float) -> None:
        self._stall_timeout_s = stall_timeout_s
        self.registry = CollectorRegistry()

        def add_metric[T: (Counter, Gauge)](metric_type: type[T], name: str, description: str) -> T:
            family = metric_type(
                f"orca_capture_{name}", description, ["source"], registry=self.registry
            )
            return family.labels(source)

        self._audio = add_metric(Counter, "audio_seconds", "Audio published.")
        self._lost = add_metric(Counter, "lost_seconds", "Audio that the source did not deliver.")
        self._replayed = add_metric(Counter, "replayed_frames", "Frames resent on request.")
        self._ring = add_metric(Gauge, "ring_seconds", "Audio in the ring buffer.")
        add_metric(Gauge, "up", "1 while audio arrives.").set_function(
            lambda: time.monotonic() < self._stall_deadline_s
        )
        self._stall_deadline_s = 0.0
        self._next_sample = self._replayed_count = 0

    def record_frame(self, frame: Frame, publisher: FramePublisher) -> None:
        self._audio.inc(len(frame.samples) / frame.rate_hz)
        if frame.after_loss:
            self._lost.inc(max(frame.first_sample - self._next_sample, 0) / frame.rate_hz)
        self._replayed.inc(publisher.replayed_frame_count - self._replayed_count)
        self._ring.set(publisher.ring_buffer.sample_count / frame.rate_hz)
        self._stall_deadline_s = time.monotonic() + self._stall_timeout_s
        self._next_sample, self._replayed_count = frame.end_sample, publisher.replayed_frame_count


def run_capture(
    settings: Settings,
    source_settings: SourceSettings,
    stop: StopFlag,
    watchdog: Watchdog,
    source: AudioSource | None = None,
) -> None:
    """Publish a source until it ends or `stop` is requested.

    `source` overrides the source in `source_settings`, and supplies its own timestamps.
    """
    metrics = CaptureMetrics(source_settings.name, source_settings.stall_timeout_s)
    configure_logging(metrics.registry, source=source_settings.name)
    source = source or open_source(source_settings)
    with (
        lock_data_directory(settings.data_dir, f"capture-{source_settings.name}") as lock,
        ExitStack() as stack,
    ):
        url = serve_metrics(
            metrics.registry, settings.metrics.host, settings.get_capture_port(source_settings)
        )
        publisher = _open_publisher(settings, source_settings, stack)
        lock.restore_callbacks += [
            publisher.rebind_sockets,
            lambda: log.warning("sockets_restored"),
        ]
        log.info("capture_ready", metrics=url)
        loop = _CaptureLoop(settings.data_dir, source_settings, publisher, lock, stop, watchdog)
        loop.publish_source(source, metrics, url)
    log.info("capture_stopped")


def _open_publisher(settings: Settings, source: SourceSettings, stack: ExitStack) -> FramePublisher:
    bind_network = None
    if source.listen and settings.secret_key:
        from orca_monitor.transport.curve import CurveAuthenticator, CurveKeys

        keys = CurveKeys.from_files(settings.secret_key, source.allowed_keys)
        authenticator = CurveAuthenticator(
            get_network_address(*parse_endpoint(source.listen)), keys
        )
        bind_network = stack.enter_context(closing(authenticator)).bind_sockets
    publisher = FramePublisher(
        get_capture_address(source.name), source.ring_s, source.unpaced, bind_network
    )
    return stack.enter_context(closing(publisher))


class _CaptureLoop:
    def __init__(
        self,
        data_dir: Path,
        settings: SourceSettings,
        publisher: FramePublisher,
        lock: DataDirectoryLock,
        stop: StopFlag,
        watchdog: Watchdog,
    ) -> None:
        self._settings, self._publisher, self._stop = settings, publisher, stop
        self._stream_directory, self._watchdog = data_dir / "streams" / settings.name, watchdog
        self._lock, self._clock = lock, ClockMonitor(self._stream_directory)
        self._latest_frame: Frame | None = None

    def publish_source(
        self, source: AudioSource, metrics: CaptureMetrics, metrics_url: str
    ) -> None:
        exhausted = False
        try:
            for block in self._read_blocks(source):
                previous, frame = self._latest_frame, self._create_frame(block, source.simulated)
                self._latest_frame = frame
                if frame.recording and not previous:
                    self._watchdog.disable_restart()  # A restart would play it again.
                self._publisher.publish_frame(frame)
                metrics.record_frame(frame, self._publisher)
                if not previous or previous.stream != frame.stream:
                    _log_stream_start(frame, metrics_url)
            exhausted = not self._stop.requested
        finally:
            source.blocks.close()
            if self._end_stream(
                exhausted or bool(self._latest_frame and self._latest_frame.recording)
            ):
                # Serve replays until detect has every frame, or briefly after a stop request.
                while not (
                    self._stop.requested or self._publisher.wait_until_consumed(POLL_INTERVAL_S)
                ):
                    self._send_heartbeat()
                self._publisher.wait_until_consumed(SHUTDOWN_TIMEOUT_S)

    def _send_heartbeat(self) -> None:
        self._watchdog.send_heartbeat()
        self._lock.restore_deleted_directory()

    def _read_blocks(self, source: AudioSource) -> Iterator[AudioBlock]:
        settings = self._settings
        for block in source.blocks:
            if block or self._latest_frame or settings.wait:
                self._send_heartbeat()
            while settings.unpaced and not (
                self._stop.requested or self._publisher.wait_for_capacity(POLL_INTERVAL_S)
            ):
                self._send_heartbeat()
            if block and settings.duration_s:
                remaining_count = (
                    max(round(settings.duration_s * block.rate_hz), 1) - block.first_sample
                )
                yield replace(block, samples=block.samples[: max(remaining_count, 0)])
                if remaining_count <= len(block.samples):
                    return
            elif block:
                yield block
            if self._stop.requested:
                return

    def _create_frame(self, block: AudioBlock, simulated: bool) -> Frame:
        previous, channels = self._latest_frame, block.samples.shape[1]
        if previous and (previous.rate_hz, previous.channels) == (block.rate_hz, channels):
            stream, after_loss = previous.stream, block.first_sample > previous.end_sample
        else:
            if self._end_stream(exhausted=False):
                self._publisher.wait_until_consumed(SHUTDOWN_TIMEOUT_S)
            previous = None
            stream, after_loss = allocate_stream_id(self._stream_directory), block.first_sample > 0
        header = self._settings.name, stream, block.first_sample, block.time_ns
        frame = Frame(
            *header,
            block.rate_hz,
            block.samples,
            simulated,
            after_loss=after_loss,
            recording=block.is_recording,
        )
        return frame if self._settings.start_time else self._clock.mark_frame(frame, previous)

    def _end_stream(self, exhausted: bool) -> bool:
        """Publish an end-of-stream frame if a stream is open, and return whether one was."""
        if final_frame := self._latest_frame:
            end_frame = replace(
                final_frame,
                first_sample=final_frame.end_sample,
                time_ns=final_frame.end_ns,
                last=True,
            )
            empty_samples = final_frame.samples[:0]
            self._publisher.publish_frame(
                replace(end_frame, samples=empty_samples, exhausted=exhausted)
            )
        return final_frame is not None


def _log_stream_start(first: Frame, metrics_url: str) -> None:
    log.info(
        "capture_started",
        stream=first.stream,
        rate_hz=first.rate_hz,
        channels=first.channels,
        simulated=first.simulated,
        recording=first.recording,
        clock_synchronized=is_clock_synchronized(),
        metrics=metrics_url,
    )
