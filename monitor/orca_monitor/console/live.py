"""Live state of a station: orca presence and a scrolling spectrogram for each source.

The console only subscribes to the station's sockets, so it can never block the station.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import zmq

from orca_monitor.console.listening import AudioChunk, ListeningBuffer
from orca_monitor.console.media import serialize_spectrogram
from orca_monitor.output import spectrogram_image as image
from orca_monitor.output.events import ScoresRecord, StatusRecord
from orca_monitor.output.records import JsonObject, SegmentRecord
from orca_monitor.text import format_duration
from orca_monitor.transport import sockets
from orca_monitor.transport.frame import MAX_FRAME_BYTES, BadFrameError, Frame, decode_frame
from orca_monitor.types import Floats

MAX_LAG_S = 90.0
"""Longer than the inherent latency of any network stream."""
POSSIBLE_CALL_HOLD_S = 120.0
"""How long an isolated call stays displayed, for an operator who checks only occasionally."""
STATUS_TIMEOUT_S = 6.0
"""The detect process publishes each source's status every second."""
COLUMNS_HZ = 25
WATERFALL_DURATION_S = 34
_MAX_COLUMN_COUNT = WATERFALL_DURATION_S * COLUMNS_HZ
_WINDOWS_PER_COLUMN = 4
_FLOOR_COLUMN_COUNT = 8 * COLUMNS_HZ
_MAX_QUEUED_FRAMES = 150  # A network stream delivers up to 10 s of audio at once.
_STORE_CHANGE_EVENTS = {
    *("segment", "segment_suppressed"),
    *("encounter_started", "encounter_ended", "encounter_retracted", "encounter_reinstated"),
}
_FAULT_MESSAGES = {
    "flat": "The signal is a flat line. Check the hydrophone's cable and power.",
    "hum": "There is only mains hum. Check the hydrophone's cable and grounding.",
    "not_finite": "The input delivers invalid samples (NaN). Check the sound card or the stream.",
    "clipping": "The signal is clipping. Reduce the gain.",
}


@dataclass(frozen=True, slots=True)
class Presence:
    state: Literal["present", "possible", "quiet", "deaf", "scanned"]
    headline: str
    detail: str
    listening: bool


_SCANNED_PRESENCE = Presence(
    "scanned", "Recordings", "This source was scanned from files. It is not live.", False
)


def compute_presence(status: StatusRecord | None, call_age_s: float = math.inf) -> Presence:
    """Return the presence for a source's latest `status` event, which is None if it is stale.

    Absence is reported only while the source delivers usable audio.
    """
    if not status:
        return _create_outage_presence("The detector is not running.")
    if fault := status["fault"]:
        message = _FAULT_MESSAGES.get(fault, f"The signal has a fault: {fault}.")
        return _create_outage_presence(message)
    if not status["listening"]:
        return _create_outage_presence("No audio is arriving from the source.")
    lag_warning = ""
    # A replayed recording has its own timestamps, so their age is not a delay.
    if (lag_s := status["lag_s"] or 0) > MAX_LAG_S and not status.get("recording"):
        lag_warning = f"The latest analyzed audio is {format_duration(lag_s)} old."
    if status["encounter"]:
        detail = "Calling now." if status["calling"] else "An encounter is under way."
        return Presence("present", "Orcas present", lag_warning or detail, not lag_warning)
    if status["calling"] or call_age_s < POSSIBLE_CALL_HOLD_S:
        detail = "A sound like an orca call, not yet enough for an encounter."
        return Presence("possible", "Possible orca call", lag_warning or detail, not lag_warning)
    if lag_warning:
        return _create_outage_presence(lag_warning)
    return Presence("quiet", "No orcas heard", "Silent whales cannot be heard.", True)


def _create_outage_presence(cause: str) -> Presence:
    return Presence("deaf", "Not listening", f"{cause} Orcas may be present.", False)


class Waterfall:
    """The latest spectrogram columns, scores and segments of one stream.

    Column `i` starts at `i / COLUMNS_HZ` seconds, and `end_column` is the next one to compute.
    """

    def __init__(self, stream: int) -> None:
        self.stream, self.end_column = stream, 0
        self._pixels: image.Pixels = np.zeros((_MAX_COLUMN_COUNT, image.ROW_COUNT), np.uint8)
        self._recent_levels_db: deque[Floats] = deque(maxlen=_FLOOR_COLUMN_COUNT)
        self._floor_db: Floats | None = None
        self._samples, self._first_sample = np.zeros(0, np.float32), -1
        self._scores: deque[tuple[float, float, bool]] = deque(maxlen=WATERFALL_DURATION_S * 100)
        self._segments: dict[str, JsonObject] = {}

    def add_frame(self, frame: Frame, samples: Floats) -> None:
        """Append `samples`, one channel of `frame`. A gap between frames leaves blank columns."""
        if frame.first_sample != self._first_sample + len(self._samples):
            self._samples, self._first_sample = self._samples[:0], frame.first_sample
        self._samples = np.concatenate([self._samples, samples])
        rate_hz, first_sample = frame.rate_hz, self._first_sample
        start_column = max(self.end_column, -(-first_sample * COLUMNS_HZ // rate_hz))
        end_column = (frame.end_sample - image.get_window_size(rate_hz)) * COLUMNS_HZ // rate_hz
        if end_column > start_column:
            columns = np.arange(start_column, end_column)[:, None]
            windows = columns * _WINDOWS_PER_COLUMN + np.arange(_WINDOWS_PER_COLUMN)
            starts = windows * rate_hz // (_WINDOWS_PER_COLUMN * COLUMNS_HZ) - first_sample
            levels_db = image.compute_levels_db(self._samples, starts, rate_hz)
            self._append_columns(levels_db, end_column)
            self._first_sample = end_column * rate_hz // COLUMNS_HZ
            self._samples = self._samples[self._first_sample - first_sample :]

    def add_scores(self, event: ScoresRecord) -> None:
        filtered = event.get("filtered") or [False] * len(event["scores"])
        frames = zip(event["start_s"], event["end_s"], event["scores"], filtered, strict=True)
        for start_s, end_s, score, is_filtered in frames:
            center_s = round((start_s + end_s) / 2, 3)
            if not self._scores or center_s > self._scores[-1][0]:  # A restart repeats scores.
                self._scores.append((center_s, round(score, 3), is_filtered))

    def add_segment(self, event: SegmentRecord) -> None:
        """Add or replace a segment, and discard other ones that are expired or have no `end_s`."""
        cutoff_s = event["start_s"] - WATERFALL_DURATION_S
        self._segments = {
            segment_id: segment
            for segment_id, segment in self._segments.items()
            if segment["end_s"] and segment["end_s"] > cutoff_s
        }
        keys = "id", "start_s", "end_s", "score", "suppressed", "species", "behavior"
        self._segments[event["id"]] = {key: event.get(key) for key in keys}

    def get_update(self, stream: int | None, start_column: int) -> JsonObject:
        """Return the buffered columns from `start_column`, or all of them for another `stream`."""
        new_count = self.end_column - start_column if stream == self.stream else _MAX_COLUMN_COUNT
        column_count = min(max(new_count, 0), _MAX_COLUMN_COUNT, self.end_column)
        cutoff_s = (self._scores[-1][0] if self._scores else 0) - WATERFALL_DURATION_S
        return serialize_spectrogram(self._pixels[_MAX_COLUMN_COUNT - column_count :]) | {
            "high_hz": image.MAX_FREQUENCY_HZ,
            "stream": self.stream,
            "end": self.end_column,
            "columns_hz": COLUMNS_HZ,
            "scores": [score for score in self._scores if score[0] >= cutoff_s],
            "segments": list(self._segments.values()),
        }

    def _append_columns(self, levels_db: Floats, end_column: int) -> None:
        self._recent_levels_db.extend(levels_db)
        is_new_second = end_column // COLUMNS_HZ > self.end_column // COLUMNS_HZ
        if self._floor_db is None or is_new_second:
            self._floor_db = image.estimate_floor_db(np.array(self._recent_levels_db))
        gap_count = min(end_column - len(levels_db) - self.end_column, _MAX_COLUMN_COUNT)
        gap = np.zeros((gap_count, image.ROW_COUNT), np.uint8)
        pixels = image.quantize_levels(levels_db, self._floor_db)
        self._pixels = np.concatenate([self._pixels, gap, pixels])[-_MAX_COLUMN_COUNT:]
        self.end_column = end_column


@dataclass(slots=True)
class _SourceState:
    frame_socket: sockets.Socket
    status: StatusRecord | None = None
    status_time_s: float = 0.0
    call_times_s: dict[str, float] = field(default_factory=dict)
    rejected_ids: set[str] = field(default_factory=set)
    call_channel: int = 1
    waterfall: Waterfall | None = None
    audio: ListeningBuffer = field(default_factory=ListeningBuffer)

    @property
    def current_status(self) -> StatusRecord | None:
        return self.status if time.monotonic() - self.status_time_s < STATUS_TIMEOUT_S else None

    @property
    def display_channel(self) -> int:
        """The channel of the latest call or, if it has a fault, the first usable channel."""
        channels = enumerate(self.status["channels"] if self.status else [], 1)
        usable_channels = [index for index, channel in channels if not channel["fault"]]
        return (
            self.call_channel
            if self.call_channel in usable_channels or not usable_channels
            else usable_channels[0]
        )

    @property
    def call_age_s(self) -> float:
        """The time since the latest orca segment that has not been rejected."""
        times_s = [self.call_times_s[id_] for id_ in self.call_times_s.keys() - self.rejected_ids]
        return time.monotonic() - max(times_s, default=-math.inf)

    def add_call(self, event: SegmentRecord) -> None:
        now_s, self.call_channel = time.monotonic(), event["channel"]
        self.call_times_s = {
            segment_id: time_s
            for segment_id, time_s in (self.call_times_s | {event["id"]: now_s}).items()
            if now_s - time_s < POSSIBLE_CALL_HOLD_S
        }
        self.rejected_ids &= self.call_times_s.keys()

    def add_frame(self, frame: Frame) -> None:
        channel_index = min(self.display_channel, frame.channels) - 1
        samples = np.nan_to_num(frame.samples[:, channel_index]).clip(-1, 1)
        self.get_waterfall(frame.stream).add_frame(frame, samples)
        self.audio.add_frame(frame, samples)

    def get_waterfall(self, stream: int) -> Waterfall:
        """Return the waterfall of `stream`. An outdated stream gets a temporary one."""
        if not self.waterfall or stream > self.waterfall.stream:
            self.waterfall = Waterfall(stream)
        return self.waterfall if stream == self.waterfall.stream else Waterfall(stream)


class LiveMonitor:
    """Only one thread may call `poll_sockets`. The other methods are thread-safe.

    `change_count` increases whenever pages should read the store again.
    """

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._subscriber: sockets.EventSubscriber | None = None
        self._sources: dict[str, _SourceState] = {}
        self._lock = threading.Lock()
        self.change_count = 0

    def poll_sockets(self) -> None:
        """Process all pending events and audio frames without blocking."""
        try:
            # Socket addresses are relative to the data directory, which may not exist yet.
            os.chdir(self._data_dir)
        except OSError:
            return
        self._subscriber = self._subscriber or sockets.EventSubscriber(sockets.EVENTS_ADDRESS)
        for event in self._subscriber.receive_events():
            if "source" in event:
                with self._lock:
                    self._handle_event(event)
        for source in self._sources.values():
            for message, *_ in sockets.receive_pending_messages(
                source.frame_socket, _MAX_QUEUED_FRAMES
            ):
                with suppress(BadFrameError), self._lock:
                    source.add_frame(decode_frame(message))

    def increment_change_count(self) -> None:
        with self._lock:
            self.change_count += 1

    def apply_verdicts(self, verdicts: Mapping[str, str | None]) -> None:
        """Stop showing rejected segments as possible calls. The keys are segment IDs."""
        with self._lock:
            for source in self._sources.values():
                source.rejected_ids -= verdicts.keys()
                source.rejected_ids |= {
                    id_ for id_ in source.call_times_s if verdicts.get(id_) == "rejected"
                }

    def read_audio(self, name: str, cursor: int | None) -> AudioChunk | None:
        with self._lock:
            source = self._sources.get(name)
            return source.audio.read_chunk(cursor) if source else None

    @property
    def source_names(self) -> list[str]:
        with self._lock:
            return list(self._sources)

    def get_source_state(self, name: str, is_scanned: bool = False) -> JsonObject:
        status, channel, call_age_s = None, 1, math.inf
        with self._lock:
            if source := self._sources.get(name):
                status, channel = source.current_status, source.display_channel
                call_age_s = source.call_age_s
        presence = (
            _SCANNED_PRESENCE if is_scanned and not status else compute_presence(status, call_age_s)
        )
        return {"name": name, "status": status, "channel": channel} | asdict(presence)

    def get_waterfall_update(self, name: str, stream: int | None, column: int) -> JsonObject | None:
        with self._lock:
            if (source := self._sources.get(name)) and source.waterfall:
                return source.waterfall.get_update(stream, column)
        return None

    def _handle_event(self, event: StatusRecord | ScoresRecord | SegmentRecord) -> None:
        if not (source := self._sources.get(event["source"])):
            socket = sockets.open_socket(zmq.SUB, _MAX_QUEUED_FRAMES, MAX_FRAME_BYTES)
            sockets.subscribe_socket(socket, sockets.get_capture_address(event["source"]).frames)
            source = self._sources[event["source"]] = _SourceState(socket)
        match event["event"]:
            case "status":
                source.status, source.status_time_s = event, time.monotonic()
            case "scores":
                source.get_waterfall(event["stream"]).add_scores(event)
            case "segment_started" | "segment" | "segment_suppressed":
                source.get_waterfall(event["stream"]).add_segment(event)
                if not event.get("suppressed"):
                    source.add_call(event)
        if event["event"] in _STORE_CHANGE_EVENTS:
            self.change_count += 1
