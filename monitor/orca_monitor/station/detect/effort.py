"""Account for each second of a source once, as effort or as a gap, even if it is replayed."""

from dataclasses import replace

from orca_monitor.analysis.events import Scores
from orca_monitor.output.records import GapRecord, Origin, create_gap_record
from orca_monitor.station.detect.checkpoint import Downtime, StreamProgress
from orca_monitor.station.detect.emitter import EventEmitter
from orca_monitor.station.detect.stream_analyzer import PipelineResult
from orca_monitor.storage.schema import Row
from orca_monitor.storage.writer import make_interval_row
from orca_monitor.timestamps import NS_PER_S

_CONTIGUITY_TOLERANCE_S = 0.001
_MAX_DRIFT_NS = 100_000_000


class EffortRecorder:
    """Advances `StreamProgress.accounted_s`. Each method returns the gaps that have ended."""

    def __init__(self, source: str, emitter: EventEmitter) -> None:
        self._source, self._store = source, emitter.storage.store
        self._audio_counter = emitter.metrics.audio.labels(source)
        self._lost_counter = emitter.metrics.lost.labels(source)
        self._row: Row | None = None

    def add_scores(
        self, result: PipelineResult, progress: StreamProgress, scores: Scores
    ) -> list[GapRecord]:
        start_s = max(float(scores.start_s[0]), progress.accounted_s)
        end_s, origin = float(scores.end_s[-1]), result.origin
        if end_s <= start_s:
            return []
        records = self._close_open_gap(origin, progress)
        flags = {"simulated": progress.simulated, "recording": result.frame.recording}
        row = make_interval_row(origin, start_s, end_s, fault=result.fault, **flags)
        if self._row and _can_extend_row(self._row, row, origin):
            self._row |= {"end_s": end_s, "end_ns": row["end_ns"]}
        else:
            self.queue_row()
            self._row = row
        progress.accounted_s = end_s
        self._audio_counter.inc(end_s - start_s)
        return records

    def add_gap(
        self, origin: Origin, progress: StreamProgress, start_s: float, end_s: float, cause: str
    ) -> list[GapRecord]:
        """Record the part of a gap that is new. A restart is recorded even with zero duration."""
        if cause == "not_finite":
            self.extend_open_gap(origin, progress, start_s, end_s)
            return self._close_open_gap(origin, progress) if end_s >= progress.accounted_s else []
        start_s = max(start_s, progress.accounted_s)
        if end_s <= start_s and cause != "restart":
            return []
        records = self._close_open_gap(origin, progress)
        progress.accounted_s = end_s = max(end_s, start_s)
        self._store_gap(origin, start_s, end_s, cause, end_s - start_s)
        return [*records, create_gap_record(origin, start_s, end_s, cause)]

    def extend_open_gap(
        self, origin: Origin, progress: StreamProgress, start_s: float, end_s: float
    ) -> None:
        """Record a gap of invalid samples while it lasts, which may be indefinitely."""
        if end_s > (start_s := max(start_s, progress.accounted_s)):
            if progress.open_gap_start_s is None:
                progress.open_gap_start_s = start_s
            progress.accounted_s = end_s
            self._store_gap(origin, progress.open_gap_start_s, end_s, "not_finite", end_s - start_s)

    def shift_downtime(self, downtime: Downtime, shift_ns: int) -> tuple[Downtime, GapRecord]:
        """Move the end of the gap that precedes a clock correction, and return the new gap."""
        shifted = replace(downtime, end_s=downtime.end_s + shift_ns / NS_PER_S)
        start_s = downtime.start_s
        old_end_s, end_s = max(downtime.end_s, start_s), max(shifted.end_s, start_s)
        stream = downtime.stream, downtime.simulated, downtime.zero_ns
        origin = Origin.from_stream(self._source, *stream)
        self._store_gap(origin, start_s, end_s, "restart", max(end_s - old_end_s, 0))
        return shifted, create_gap_record(origin, start_s, end_s, "restart")

    def queue_row(self, close: bool = False) -> None:
        """Add the current effort row to the next commit. With `close`, it is not extended again."""
        if self._row:
            self._store.upsert_row("listening", self._row)
        if close:
            self._row = None

    def _close_open_gap(self, origin: Origin, progress: StreamProgress) -> list[GapRecord]:
        start_s, progress.open_gap_start_s = progress.open_gap_start_s, None
        if start_s is None:
            return []
        return [create_gap_record(origin, start_s, progress.accounted_s, "not_finite")]

    def _store_gap(
        self, origin: Origin, start_s: float, end_s: float, cause: str, new_duration_s: float
    ) -> None:
        self._store.upsert_row("gaps", make_interval_row(origin, start_s, end_s, cause=cause))
        self._lost_counter.inc(new_duration_s)


def _can_extend_row(row: Row, next_row: Row, origin: Origin) -> bool:
    return bool(
        (row["stream"], row["fault"]) == (next_row["stream"], next_row["fault"])
        and abs(origin.get_time_ns(row["start_s"]) - row["start_ns"]) < _MAX_DRIFT_NS
        and next_row["start_s"] - row["end_s"] < _CONTIGUITY_TOLERANCE_S
    )
