"""The thread that does all of a running station's disk I/O, so that no disk can stall detection."""

import queue
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from orca_monitor.lifecycle import compute_backoff
from orca_monitor.output.storage_events import EvictionReason, IncidentCause, StorageEvent
from orca_monitor.settings.schema import Settings
from orca_monitor.storage.clips import Clip, ClipStore, NoClipSpaceError, apply_retention
from orca_monitor.storage.encounter_checks import EncounterChecker
from orca_monitor.storage.recovery import find_corrupt_inode, get_latest_incident_ns, replace_store
from orca_monitor.storage.schema import STORE_NAME, Row
from orca_monitor.storage.spool import Spool
from orca_monitor.storage.writer import Statements, StoreWriter, get_inode

MAX_RECOVERY_DELAY_S = 300.0
MIN_INTEGRITY_INTERVAL_S = 60.0
INTEGRITY_DUTY_CYCLE, SPOOL_DUTY_CYCLE = 0.0005, 0.05
"""The largest fractions of time for these tasks, whose duration grows with the data."""


@dataclass(frozen=True, slots=True)
class ClipWrite:
    row: Row
    clip: Clip
    embeddings: bytes


@dataclass(slots=True)
class WriteBatch:
    """One transaction and its clips. The worker sets the fields from `failure` on, then `done`.

    `retention_ns` is the current time if retention is due. `is_final` forces spooling.
    """

    statements: Statements = field(default_factory=dict)
    clips: list[ClipWrite] = field(default_factory=list)
    retention_ns: int | None = None
    is_final: bool = False
    failure: str | None = None
    is_spooled: bool = False
    duration_s: float = 0.0
    written_clip_ids: list[str] = field(default_factory=list)
    unchecked_encounters: list[Row] = field(default_factory=list)
    exception: Exception | None = None
    done: threading.Event = field(default_factory=threading.Event)


class StorageWorker:
    """Repairs the store and applies the spool when created, then processes batches in a thread.

    After `start`, other threads may only call `submit_batch` and read numbers.
    """

    def __init__(self, settings: Settings, report_event: Callable[[StorageEvent], None]) -> None:
        self._data_dir, self._limits = settings.data_dir, settings.records
        self._report_event = report_event
        self._batches: queue.SimpleQueue[WriteBatch] = queue.SimpleQueue()
        self.store = StoreWriter(self._data_dir / STORE_NAME, is_fault_tolerant=True)
        max_bytes = round(self._limits.clips_gb * 1e9)
        self.clips = ClipStore(self._data_dir, self.store, max_bytes, self._report_eviction)
        self._spool, self._checker = Spool(self._data_dir, self.store), EncounterChecker()
        self._corrupt_inode: int | None = None
        self._repair_failure: str | None = None
        self._recovery_delay_s: float | None = None
        self._recovery_due_s = self._spool_due_s = 0.0
        self._is_spool_reported = False
        self.progress_time_s = time.monotonic()
        self.free_bytes = 0
        self.incident_ns = get_latest_incident_ns(self.store)
        try:
            if row_count := self._spool.restore_statements():
                report_event({"event": "store_unspooled", "rows": row_count})
        except ValueError as error:
            report_event({"event": "store_dropped", "rows": None, "reason": str(error)})
        if not self.store.connection:  # Any other repair is left to the thread: it can take long.
            self._repair_store()
        self.store.commit()
        self._measure_free_space()

    def find_unchecked_encounters(self) -> list[Row]:
        return self._checker.get_unchecked_encounters(self.store)

    def start(self) -> None:
        # These are daemons, so that a hung disk cannot prevent the process from exiting.
        for target in (self._process_batches, self._monitor_store_integrity):
            threading.Thread(target=target, daemon=True).start()

    def submit_batch(self, batch: WriteBatch) -> None:
        self.progress_time_s = time.monotonic()
        self._batches.put(batch)

    def _process_batches(self) -> None:
        while True:
            batch = self._batches.get()
            start_s = time.monotonic()
            try:
                self._process_batch(batch)
            except Exception as error:  # The main thread raises it.
                batch.exception = error
            batch.duration_s = time.monotonic() - start_s
            batch.done.set()
            if batch.is_final:
                return

    def _process_batch(self, batch: WriteBatch) -> None:
        store = self.store
        self._repair_store()
        while batch.clips:
            self._write_clip(batch.clips.pop(0), batch)
            self.progress_time_s = time.monotonic()
        store.add_statements(batch.statements)
        store.commit()
        if self._repair_store():
            store.commit()
        if batch.retention_ns is not None and store.failure:
            self.clips.evict_clips()  # Nothing expires, since a clock correction may be pending.
        elif batch.retention_ns is not None:
            apply_retention(store, self.clips, self._limits, batch.retention_ns)
            store.commit()
        batch.failure = self._repair_failure or store.failure
        if not store.pending_count:
            self._spool.discard_file()
            self._is_spool_reported = False
        elif batch.is_final or (batch.statements and time.monotonic() >= self._spool_due_s):
            batch.is_spooled = self._save_spool(batch.is_final)
        batch.unchecked_encounters = self.find_unchecked_encounters()
        self._measure_free_space()
        if batch.is_final:
            store.disconnect()

    def _measure_free_space(self) -> None:
        with suppress(OSError):
            self.free_bytes = shutil.disk_usage(self._data_dir).free

    def _write_clip(self, write: ClipWrite, batch: WriteBatch) -> None:
        clip_id = write.row["id"]
        try:
            self.clips.write_clip(write.row, write.clip, write.embeddings)
            batch.written_clip_ids.append(clip_id)
        except NoClipSpaceError as error:
            self._report_event({"event": "clip_skipped", "id": clip_id, "reason": error.args[1]})
        except OSError as error:
            reason = error.strerror or "cannot write"
            self._report_event({"event": "clip_missed", "id": clip_id, "reason": reason})

    def _report_eviction(self, row: sqlite3.Row, reason: EvictionReason) -> None:
        self._report_event(
            {"event": "clip_evicted", "id": row["id"], "bytes": row["bytes"], "reason": reason}
        )

    def _repair_store(self) -> bool:
        """Replace the store if it is deleted or corrupt, and return whether it was replaced."""
        store = self.store
        if self._corrupt_inode and self._corrupt_inode == get_inode(store.path):
            store.is_corrupt = True
        is_deleted = store.is_deleted()
        if not (is_deleted or store.is_corrupt):
            self._repair_failure = None
            return False
        if time.monotonic() < self._recovery_due_s:
            return False
        cause: IncidentCause = "deleted" if is_deleted else "damaged"
        try:
            incident = replace_store(store, cause)
        except (OSError, sqlite3.Error) as error:
            self._repair_failure = f"the store is {cause} and cannot be replaced: {error}"
            self._recovery_delay_s = compute_backoff(self._recovery_delay_s, MAX_RECOVERY_DELAY_S)
            self._recovery_due_s = time.monotonic() + self._recovery_delay_s
            return False
        self._recovery_delay_s = self._corrupt_inode = self._repair_failure = None
        self.incident_ns = time.time_ns()
        self.clips.refresh_total_bytes()
        self._report_event({"event": "store_replaced", **incident})
        return True

    def _save_spool(self, is_final: bool) -> bool:
        start_s = time.monotonic()
        try:
            self._spool.save_statements()
        except OSError:
            return False
        finally:
            self._spool_due_s = start_s + (time.monotonic() - start_s) / SPOOL_DUTY_CYCLE
        if is_final or not self._is_spool_reported:
            self._report_event({"event": "store_spooled", "rows": self.store.pending_count})
        self._is_spool_reported = True
        return True

    def _monitor_store_integrity(self) -> None:
        """Find corruption in pages that no commit reads."""
        while True:
            start_s = time.monotonic()
            self._corrupt_inode = find_corrupt_inode(self.store.path)
            duration_s = time.monotonic() - start_s
            time.sleep(max(duration_s / INTEGRITY_DUTY_CYCLE, MIN_INTEGRITY_INTERVAL_S))
