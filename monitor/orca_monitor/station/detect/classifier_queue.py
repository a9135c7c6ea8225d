"""Classify segments in background threads, with a timeout so that detection never blocks."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import structlog

from orca_monitor.analysis.events import Segment
from orca_monitor.output.classification import (
    CLASSIFIER_FIELDS,
    Classifier,
    ClassifierField,
    create_missing_fields,
)
from orca_monitor.output.records import ClassifierFields, SegmentRecord

log = structlog.get_logger()


class _PendingSegment(NamedTuple):
    record: SegmentRecord
    futures: dict[ClassifierField, Future[ClassifierFields]]
    deadline_s: float

    def is_ready(self) -> bool:
        is_done = all(future.done() for future in self.futures.values())
        return is_done or time.monotonic() >= self.deadline_s

    def resolve_record(self) -> SegmentRecord:
        record = self.record
        for field in CLASSIFIER_FIELDS:
            record = {**record, **self._resolve_field(field)}
        return record

    def _resolve_field(self, field: ClassifierField) -> ClassifierFields:
        if not (future := self.futures.get(field)):
            return create_missing_fields(field, "no_model")
        if not future.done():
            future.cancel()
            return create_missing_fields(field, "timeout")
        if error := future.exception():
            log.error(f"{field}_failed", id=self.record["id"], reason=str(error)[:500])
            return create_missing_fields(field, "failed")
        return future.result()


class ClassifierQueue:
    """Returns segments in submission order, with each result filled in or null with a reason.

    Each classifier has its own thread, so that a slow one does not delay the other.
    """

    def __init__(self, classifiers: dict[ClassifierField, Classifier], timeout_s: float) -> None:
        self._classifiers, self._timeout_s = classifiers, timeout_s
        self._executors = {field: ThreadPoolExecutor(1, field) for field in classifiers}
        self._pending: deque[_PendingSegment] = deque()
        self._start_times_s: dict[ClassifierField, float | None] = dict.fromkeys(classifiers)

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    @property
    def max_running_s(self) -> float:
        """The longest time that any classifier has spent on its current segment."""
        now_s = time.monotonic()
        return now_s - min(filter(None, self._start_times_s.values()), default=now_s)

    def submit_segment(self, record: SegmentRecord, segment: Segment) -> None:
        futures = {
            field: executor.submit(self._run_classifier, field, segment)
            for field, executor in self._executors.items()
        }
        self._pending.append(_PendingSegment(record, futures, time.monotonic() + self._timeout_s))

    def pop_ready_segments(self) -> list[SegmentRecord]:
        """Return the segments that are classified or have timed out."""
        records = []
        while self._pending and self._pending[0].is_ready():
            records.append(self._pending.popleft().resolve_record())
        return records

    def shut_down(self) -> list[SegmentRecord]:
        """Wait at most one more timeout, and return all pending segments."""
        futures = [future for pending in self._pending for future in pending.futures.values()]
        wait(futures, self._timeout_s)
        records = [pending.resolve_record() for pending in self._pending]
        self._pending.clear()
        for executor in self._executors.values():
            executor.shutdown(wait=False)
        return records

    def _run_classifier(self, field: ClassifierField, segment: Segment) -> ClassifierFields:
        self._start_times_s[field] = time.monotonic()
        try:
            return self._classifiers[field](segment)
        finally:
            self._start_times_s[field] = None
