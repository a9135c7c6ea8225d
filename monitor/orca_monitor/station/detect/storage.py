"""The main thread's side of a station's storage: it queues writes, and never waits for long."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import structlog

from orca_monitor.output.records import Origin, PositionRecord, SegmentRecord
from orca_monitor.output.storage_events import HealthEventType, StorageEvent
from orca_monitor.settings.schema import Settings
from orca_monitor.station.detect.gps import GpsTrack
from orca_monitor.station.detect.storage_worker import ClipWrite, StorageWorker, WriteBatch
from orca_monitor.storage.clips import (
    Clip,
    get_clip_path,
    make_clip_row,
    queue_clip_times,
    serialize_embeddings,
)
from orca_monitor.storage.repairs import retime_host_records
from orca_monitor.storage.schema import Row
from orca_monitor.storage.spool import create_state_preview
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import NS_PER_S, read_host_clock
from orca_monitor.types import Floats

COMMIT_INTERVAL_S = 10.0
"""In audio or wall time. A longer interval wears flash less, but replays more after a crash."""
CHECK_INTERVAL_S = 1.0
"""For detecting new reviews and a deleted store, and for retrying a failed commit."""
FAST_COMMIT_S = 0.1
"""The main thread waits this long for a commit, unless the previous one was slower."""
WRITE_TIMEOUT_S = 5.0
"""After this, the store counts as failing, and events are published as not stored."""
THROTTLED_CLIP_BYTES, MAX_QUEUED_CLIP_BYTES = 16 << 20, 128 << 20
"""Queued audio that slows a fast replay down, and queued audio beyond which clips are dropped."""
MAX_THROTTLE_S = 1.0
_ERROR_EVENTS = {"store_failing", "clips_failing", "store_replaced", "store_dropped"}
_WARNING_EVENTS = {"store_spooled", "clip_missed"}
_HEALTH_EVENTS: dict[str, tuple[HealthEventType, HealthEventType]] = {
    "store": ("store_failing", "store_recovered"),
    "clips": ("clips_failing", "clips_recovered"),
}
log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class _CommitCallback:
    """Is called with whether batch `batch_number` was committed by `deadline_s`."""

    function: Callable[[bool], None]
    batch_number: int
    deadline_s: float


class StationStorage:
    """Every commit runs `checkpoint_callbacks` first, so rows never precede their checkpoint.

    `store` queues statements for `worker`, and may be read only before the first commit. While the
    worker processes one batch, the next one accumulates. `counts` are totals for the metrics.
    """

    def __init__(self, settings: Settings) -> None:
        self._new_events: deque[StorageEvent] = deque()
        self._logged_events: list[StorageEvent] = []
        self.worker = StorageWorker(settings, self._new_events.append)
        self.store = StoreWriter(self.worker.store.path, is_fault_tolerant=True)
        if self.worker.store.pending_count:  # The spool holds newer checkpoints than the store.
            self.store.disconnect()
            self.store.connection = create_state_preview(self.worker.store)
        self.failure = self.worker.store.failure
        self.saves_clips = self.worker.clips.enabled
        self.tracks = {
            source.name: GpsTrack(source, self.store) for source in settings.sources if source.gpsd
        }
        self.checkpoint_callbacks: list[Callable[[], None]] = []
        self.unchecked_encounters: list[Row] = self.worker.find_unchecked_encounters()
        self.counts: Counter[str] = Counter()
        self._next_batch = WriteBatch()
        self._active_batch: WriteBatch | None = None
        self._batch_count = self._reported_drop_count = 0
        self._is_commit_requested = self._is_slow = False
        self._callbacks: deque[_CommitCallback] = deque()
        self._unwritten_clip_ids: set[str] = set()
        self._failing_components: set[str] = set()
        self._submit_time_s = self._maintenance_time_s = time.monotonic()
        self._newest_audio_ns: dict[str, int] = {}
        self._maintenance_audio_ns: dict[str, int] = {}
        self.worker.start()

    @property
    def pending_count(self) -> int:
        return self.store.pending_count + self.worker.store.pending_count

    def get_position(self, source: str, time_ns: int) -> PositionRecord | None:
        """Return the GPS fix of `source` that is nearest to `time_ns`, if there is any."""
        track = self.tracks.get(source)
        return track.get_position(time_ns) if track else None

    def retime_fixes_and_notes(self, source: str) -> None:
        """Move those of this boot to the system clock, which has been corrected."""
        clock = read_host_clock()
        if track := self.tracks.get(source):
            track.retime_fixes(clock)
        retime_host_records(self.store, source, clock)

    def save_clip(
        self, origin: Origin, segment: SegmentRecord, clip: Clip, embeddings: Floats | None
    ) -> str | None:
        """Queue the clip for the next commit, and return its path, or None if the queue is full."""
        if self._get_queued_clip_bytes() > THROTTLED_CLIP_BYTES and not self.failure:
            self._wait_for_batch(MAX_THROTTLE_S)
        if self._get_queued_clip_bytes() > MAX_QUEUED_CLIP_BYTES:
            reason = "the disk is too slow"
            self._new_events.append({"event": "clip_missed", "id": segment["id"], "reason": reason})
            return None
        end_s = clip.start_s + clip.duration_s
        row = make_clip_row(origin, segment, clip.start_s, end_s)
        content = b"" if embeddings is None else serialize_embeddings(embeddings, segment["model"])
        self._next_batch.clips.append(ClipWrite(row, clip, content))
        queue_clip_times(self.store, row)
        self._unwritten_clip_ids.add(segment["id"])
        return get_clip_path(row)

    def confirm_clip(self, segment_id: str) -> bool:
        """Return whether the clip queued for a segment is on disk. Call it once per segment."""
        is_written = segment_id not in self._unwritten_clip_ids
        self._unwritten_clip_ids.discard(segment_id)
        return is_written

    def commit(self, callback: Callable[[bool], None] | None = None) -> None:
        """Request a commit. `callback` receives whether it succeeded, now or in a later `poll`.

        Callbacks are called in order, and within `WRITE_TIMEOUT_S`.
        """
        self._is_commit_requested = True
        if callback:
            deadline_s = time.monotonic() + WRITE_TIMEOUT_S
            self._callbacks.append(_CommitCallback(callback, self._batch_count + 1, deadline_s))
        timeout_s = FAST_COMMIT_S if callback and not self._is_slow else 0
        self._wait_for_batch(timeout_s)
        self._submit_batch_if_due()
        self._wait_for_batch(timeout_s)

    def poll(self) -> list[StorageEvent]:
        """Handle the worker's results, and return the storage events logged since the last call."""
        self._wait_for_batch(0)
        self._submit_batch_if_due()
        events, self._logged_events = self._logged_events, []
        return events

    def flush(self, is_final: bool = False) -> bool:
        """Wait for a commit, unless the disk hangs. Return whether the rows are on disk."""
        self._wait_until_idle()
        batch = self._next_batch
        if not self._active_batch:
            self._is_commit_requested, batch.is_final = True, is_final
            self._submit_batch()
            self._wait_until_idle()
        return batch.done.is_set() and (not batch.failure or batch.is_spooled)

    def run_maintenance(self, source: str, newest_ns: int | None) -> None:
        """Record fixes and, when due, apply retention and commit. `newest_ns` is audio time."""
        if track := self.tracks.get(source):
            track.record_fixes()
        audio_s = 0.0
        if newest_ns is not None:
            self._newest_audio_ns[source] = newest_ns
            audio_s = abs(newest_ns - self._maintenance_audio_ns.get(source, 0)) / NS_PER_S
        if max(audio_s, time.monotonic() - self._maintenance_time_s) >= COMMIT_INTERVAL_S:
            self._maintenance_time_s = time.monotonic()
            self._maintenance_audio_ns = dict(self._newest_audio_ns)
            # Neither a wrong clock on one host nor a fast replay may expire records.
            now_ns = min(max(self._newest_audio_ns.values(), default=0), time.time_ns())
            self._next_batch.retention_ns = now_ns
            self.commit()

    def close(self) -> None:
        """Commit or spool the remaining rows, or else log that they are lost."""
        if not self.flush(is_final=True):
            row_count = self.pending_count
            if self._active_batch:
                row_count = max(row_count, len(self._active_batch.statements))
            reason = self.failure or "cannot write"
            self._log_event({"event": "store_dropped", "rows": row_count, "reason": reason})
        self.store.disconnect()

    def _get_queued_clip_bytes(self) -> int:
        return sum(block.nbytes for write in self._next_batch.clips for block in write.clip.blocks)

    def _submit_batch_if_due(self) -> None:
        is_urgent = self._is_commit_requested and not self.failure
        is_check_due = time.monotonic() >= self._submit_time_s + CHECK_INTERVAL_S
        if not self._active_batch and (is_urgent or is_check_due):
            self._submit_batch()

    def _submit_batch(self) -> None:
        batch = WriteBatch()
        if self._is_commit_requested:
            for save_checkpoint in self.checkpoint_callbacks:
                save_checkpoint()
            batch, self._next_batch = self._next_batch, batch
            batch.statements = self.store.drain_statements()
            self.store.disconnect()
        self._active_batch, self._is_commit_requested = batch, False
        self._batch_count += 1
        self._submit_time_s = time.monotonic()
        self.worker.submit_batch(batch)

    def _wait_until_idle(self) -> None:
        while self._active_batch and not self._is_worker_hung():
            self._wait_for_batch(FAST_COMMIT_S)
        self._wait_for_batch(0)

    def _is_worker_hung(self) -> bool:
        return time.monotonic() >= self.worker.progress_time_s + WRITE_TIMEOUT_S

    def _wait_for_batch(self, timeout_s: float) -> None:
        """Wait for the active batch, then log new events and call the callbacks that are due."""
        if (batch := self._active_batch) and batch.done.wait(timeout_s):
            self._finish_batch(batch)
        elif batch:
            self._is_slow |= timeout_s > 0
            if self._is_worker_hung():
                self.failure = f"a write has not finished within {WRITE_TIMEOUT_S:g} s"
        self._log_new_events()
        finished_count = self._batch_count - bool(self._active_batch)
        while self._callbacks:
            callback = self._callbacks[0]
            is_finished = callback.batch_number <= finished_count
            if not (is_finished or self.failure or time.monotonic() >= callback.deadline_s):
                break
            self._callbacks.popleft().function(is_finished and not self.failure)

    def _finish_batch(self, batch: WriteBatch) -> None:
        if batch.exception:
            raise batch.exception
        self._active_batch, self.failure = None, batch.failure
        self._is_slow = bool(batch.failure) or batch.duration_s > FAST_COMMIT_S
        self.unchecked_encounters = batch.unchecked_encounters
        self._unwritten_clip_ids.difference_update(batch.written_clip_ids)
        if batch.written_clip_ids:
            self._log_health("clips", None)

    def _log_new_events(self) -> None:
        self._log_health("store", self.failure)
        dropped_count = self.store.dropped_count + self.worker.store.dropped_count
        if row_count := dropped_count - self._reported_drop_count:
            self._reported_drop_count = dropped_count
            reason = self.failure or "a value violates a constraint"
            self._log_event({"event": "store_dropped", "rows": row_count, "reason": reason})
        while self._new_events:
            self._log_event(self._new_events.popleft())

    def _log_health(self, component: Literal["store", "clips"], failure: str | None) -> None:
        failing_event, recovered_event = _HEALTH_EVENTS[component]
        if failure and component not in self._failing_components:
            self._failing_components.add(component)
            self._log_event({"event": failing_event, "reason": failure})
        elif not failure and component in self._failing_components:
            self._failing_components.remove(component)
            self._log_event({"event": recovered_event})

    def _log_event(self, event: StorageEvent) -> None:
        if event["event"] == "clip_evicted":
            self.counts[event["reason"]] += 1
        elif event["event"] == "store_dropped":
            self.counts["store_dropped"] += event["rows"] or 1
        else:
            self.counts[event["event"]] += 1
        if event["event"] == "clip_missed":
            self._log_health("clips", event["reason"])
        if event["event"] in _ERROR_EVENTS:
            log.error(**event)
        else:
            (log.warning if event["event"] in _WARNING_EVENTS else log.info)(**event)
        self._logged_events.append(event)
