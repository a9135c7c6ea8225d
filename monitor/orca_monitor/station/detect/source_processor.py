"""Batch and analyze one source's frames, across stalls and restarts of its capture process."""

import math
import time
from dataclasses import replace

import numpy as np

from orca_monitor.analysis.events import Scores
from orca_monitor.dsp.signal_health import FAULTS, Fault, SignalHealthMonitor, power_to_db
from orca_monitor.lifecycle import release_memory
from orca_monitor.output.events import ChannelStatus, FaultRecord, SourceStatus
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.station.detect.emitter import EventEmitter
from orca_monitor.station.detect.filter_reloader import FilterReloader
from orca_monitor.station.detect.metrics import DetectMetrics
from orca_monitor.station.detect.recorder import SourceRecorder
from orca_monitor.station.detect.stream_analyzer import (
    MEDIUM_BATCH_S,
    PipelineResult,
    StreamAnalyzer,
)
from orca_monitor.transport.frame import Frame
from orca_monitor.types import Floats

MAX_BATCH_S, LONG_SEGMENT_S = 10.0, 20.0
TRANSPORT_LATENCY_S = 0.005
MAX_SCORE_DELAY_S = 3.0
"""Batching, the noise floor's initialization and the model's context delay a frame's score."""
_CLOCK_TOLERANCE_NS = 1_000_000
_LEVEL_WINDOW_S = 0.3


class ChannelMonitor:
    """Levels and faults. Reused for a new stream of the same format, so a restart hides none."""

    def __init__(
        self,
        settings: SourceSettings,
        first_frame: Frame,
        metrics: DetectMetrics,
        faults: list[Fault | None],
    ) -> None:
        self._settings, self._metrics = settings, metrics
        self.format = first_frame.rate_hz, first_frame.channels
        self.health = SignalHealthMonitor(
            first_frame.rate_hz, first_frame.channels, settings.flat_dbfs
        )
        self.health.restore_faults(faults)
        metrics.remove_channel_series(settings.name)
        self._gauges = [
            metrics.level.labels(settings.name, i + 1) for i in range(first_frame.channels)
        ]
        self._levels_dbfs = [power_to_db(0)] * first_frame.channels
        self._update_health_metrics()

    def get_statuses(self) -> list[ChannelStatus]:
        channels = zip(self._levels_dbfs, self.health.faults, strict=True)
        return [{"level_dbfs": min(level, 200.0), "fault": fault} for level, fault in channels]

    def measure_audio(self, samples: Floats) -> list[FaultRecord]:
        """Return an event for each fault that was raised or cleared."""
        window = samples[-round(_LEVEL_WINDOW_S * self.format[0]) :]
        with np.errstate(all="ignore"):
            power = np.einsum("nc,nc->c", window, window) / len(window)
        self._levels_dbfs = [power_to_db(value) for value in power.tolist()]
        for gauge, level in zip(self._gauges, self._levels_dbfs, strict=True):
            gauge.set(level)
        health, source = self.health, self._settings.name
        old_faults, old_signal_fault = list(health.faults), health.fault
        if not health.feed(samples):
            return []
        self._update_health_metrics()
        events = [
            FaultRecord(
                event="channel_fault" if new else "channel_recovered",
                fault=new or old,
                source=source,
                channel=channel,
            )
            for channel, (old, new) in enumerate(zip(old_faults, health.faults, strict=True), 1)
            if old != new
        ]
        if health.fault and health.fault != old_signal_fault:
            events.append({"event": "signal_fault", "fault": health.fault, "source": source})
        elif old_signal_fault and not health.fault:
            events.append(
                FaultRecord(event="signal_recovered", fault=old_signal_fault, source=source)
            )
        return events

    def _update_health_metrics(self) -> None:
        metrics, source = self._metrics, self._settings.name
        metrics.signal_fault.labels(source).set(bool(self.health.fault))
        for channel, active_fault in enumerate(self.health.faults, 1):
            for fault in FAULTS:
                metrics.channel_fault.labels(source, channel, fault).set(fault == active_fault)
        for channel, measurement in enumerate(self.health.latest_measurements, 1):
            for (low_hz, high_hz), level in measurement.bands_dbfs.items():
                labels = source, channel, f"{low_hz}-{high_hz}"
                metrics.band_dbfs.labels(*labels).set(level)
                if self._settings.sensitivity_db is not None:
                    metrics.band_spl.labels(*labels).set(level - self._settings.sensitivity_db)


class SourceProcessor:
    def __init__(
        self,
        settings: SourceSettings,
        recorder: SourceRecorder,
        emitter: EventEmitter,
        filter_reloader: FilterReloader,
    ) -> None:
        self._settings, self.recorder, self._filter_reloader = settings, recorder, filter_reloader
        self._emitter, self._metrics = emitter, emitter.metrics
        self._analyzer: StreamAnalyzer | None = None
        self._monitor: ChannelMonitor | None = None
        self.latest_frame: Frame | None = None
        self._batch: list[Frame] = []
        self._stalled_s = 0.0
        # At another speed the socket's queue would overflow, and a relay must not send in bursts.
        self._may_sleep = settings.speed == 1 and not (settings.url or settings.remote)
        self.sleep_until_s = 0.0
        self.analyzed_ns: int | None = None
        self._start_time_s, self._score_time_s = time.monotonic(), -math.inf
        # These are computed at each scrape, so that they also change while the main loop hangs.
        self._metrics.listening.labels(settings.name).set_function(self._is_listening)
        self._metrics.receiving.labels(settings.name).set_function(self._is_receiving)
        self._metrics.gap.labels(settings.name).set_function(self._get_gap_s)

    def get_status(self) -> SourceStatus:
        latest, monitor = self.latest_frame, self._monitor
        encounter = self.recorder.active_encounter
        return {
            "listening": self._is_listening() and bool(latest and not latest.last),
            "fault": monitor.health.fault if monitor and self._is_receiving() else None,
            "simulated": bool(latest and latest.simulated),
            "recording": latest.recording if latest else bool(self._settings.file),
            "lag_s": max(time.time() - latest.end_ns / 1e9, 0) if latest else None,
            "channels": monitor.get_statuses() if monitor else [],
            "encounter": encounter.id if encounter else None,
            "calling": bool(self.recorder.open_segment),
        }

    def process_frames(self, frames: list[Frame]) -> None:
        self._stalled_s = 0.0
        for frame in frames:
            self._add_frame(frame)
        if self._analyzer and self._has_buffered_audio(self._analyzer.batch_s):
            self._analyze_batch()
        self.sleep_until_s = time.monotonic() + self._compute_sleep_s()

    def add_idle_time(self, elapsed_s: float) -> None:
        """Count time without a frame. A stall closes the open segment, as its gap later would."""
        previous_s, self._stalled_s = self._stalled_s, self._stalled_s + elapsed_s
        source, timeout_s = self._settings.name, self._settings.stall_timeout_s
        if previous_s < timeout_s <= self._stalled_s:
            self._flush_stream()
            if not (self.latest_frame and self.latest_frame.exhausted):
                self._emitter.emit_events([{"event": "source_silent", "source": source}])
        elif self._stalled_s > timeout_s:
            self.recorder.handle_stall(self._stalled_s)

    def close(self) -> None:
        """Close the open segment but not the checkpoint, so that a restart can complete it."""
        self._analyze_batch()
        if self._analyzer and self.latest_frame:
            self._submit_result(replace(self._analyzer.flush(self.latest_frame), resume=None))

    def _is_receiving(self) -> bool:
        return bool(self.latest_frame) and self._stalled_s < self._settings.stall_timeout_s

    def _is_scoring(self) -> bool:
        timeout_s = self._settings.stall_timeout_s + MAX_SCORE_DELAY_S
        return self._is_receiving() and time.monotonic() - self._score_time_s < timeout_s

    def _is_listening(self) -> bool:
        return self._is_scoring() and not (self._monitor and self._monitor.health.fault)

    def _get_gap_s(self) -> float:
        since_s = max(self._score_time_s, self._start_time_s)
        return 0.0 if self._is_scoring() else time.monotonic() - since_s

    def _add_frame(self, frame: Frame) -> None:
        previous = self.latest_frame
        if not previous or frame.stream != previous.stream:
            self._start_stream(frame)
        elif frame.first_sample != previous.end_sample:
            self._flush_stream()
        elif abs(
            frame.zero_ns - previous.zero_ns
        ) > _CLOCK_TOLERANCE_NS or self._has_buffered_audio(MAX_BATCH_S):
            self._analyze_batch()
        self.latest_frame = frame
        if len(frame.samples):
            self._batch.append(frame)
        if frame.last:
            self._flush_stream(frame.exhausted)

    def _compute_sleep_s(self) -> float:
        """Return the time until the batch is full. Waking for each frame would waste CPU."""
        latest = self.latest_frame
        if not (self._may_sleep and self._analyzer and latest) or latest.last:
            return 0.0
        buffered_s = sum(len(frame.samples) / frame.rate_hz for frame in self._batch)
        missing_s, age_s = self._analyzer.batch_s - buffered_s, time.time() - latest.end_ns / 1e9
        return missing_s - max(age_s, 0) + TRANSPORT_LATENCY_S if missing_s > MEDIUM_BATCH_S else 0

    def _has_buffered_audio(self, duration_s: float) -> bool:
        frames = self._batch
        sample_count = frames[-1].end_sample - frames[0].first_sample if frames else 0
        return bool(frames) and sample_count >= round(duration_s * frames[0].rate_hz)

    def _start_stream(self, first_frame: Frame) -> None:
        self._flush_stream()
        progress = None if self._analyzer else self.recorder.checkpoint.progress
        save_clips = self._emitter.storage.saves_clips
        self._analyzer = StreamAnalyzer(
            first_frame,
            self._emitter.models,
            progress,
            save_clips,
            self._settings.hydrophone_spacing_m,
        )
        if not self._monitor or self._monitor.format != (first_frame.rate_hz, first_frame.channels):
            # A replay finds its faults again, and the checkpoint's would be premature in it.
            is_continued = (
                progress and progress.stream != first_frame.stream and not first_frame.recording
            )
            faults = self.recorder.checkpoint.channel_faults if is_continued else []
            self._monitor = ChannelMonitor(self._settings, first_frame, self._metrics, faults)
        self._metrics.simulated.labels(first_frame.source).set(first_frame.simulated)

    def _flush_stream(self, exhausted: bool = False) -> None:
        self._analyze_batch()
        if self._analyzer and self.latest_frame:
            result = self._analyzer.flush(self.latest_frame)
            self._submit_result(replace(result, exhausted=exhausted))

    def _analyze_batch(self) -> None:
        frames, self._batch = self._batch, []
        if not (frames and self._analyzer and self._monitor):
            return
        samples = np.concatenate([frame.samples for frame in frames])
        site_filter = self._filter_reloader.site_filter
        with self._metrics.inference.labels("detector").time():
            result = self._analyzer.analyze_audio(frames[0], samples, site_filter)
        self._metrics.newest_ns[self._settings.name] = self.analyzed_ns = frames[-1].end_ns
        if any(isinstance(event, Scores) for event in result.events):
            self._score_time_s = time.monotonic()
        fault_events = self._monitor.measure_audio(samples)
        self.recorder.set_channel_faults(self._monitor.health.faults)
        self._submit_result(result)
        if fault_events:
            self._emitter.emit_events(fault_events)

    def _submit_result(self, result: PipelineResult) -> None:
        fault = self._monitor.health.fault if self._monitor else None
        if any(segment.end_s - segment.start_s > LONG_SEGMENT_S for segment in result.segments):
            release_memory()  # The pipeline's copy of the audio, before the clip is encoded.
        self.recorder.add_result(replace(result, fault=fault))
