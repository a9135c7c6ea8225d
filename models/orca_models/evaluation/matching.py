"""Match a recording's detector scores to its labels, giving per-file statistics."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orca_models.evaluation.statistics import Doubles
from orca_models.labels.annotations import MARGIN_S, Excerpt, Label
from orca_monitor.analysis.events import Scores
from orca_monitor.analysis.segmentation import (
    DetectedInterval,
    SegmentChange,
    SegmentClosed,
    Segmenter,
)
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_card import ModelCard, ScoreGrid

CHUNK_S = 5.0
THRESHOLDS = (*(percent / 100 for percent in range(5, 100)), 0.995, 0.998, 0.999)
"""The candidate thresholds for a target false-alarm rate."""
_UNASSIGNED = -1


@dataclass(frozen=True, slots=True, eq=False)
class ScoreFrames:
    """A recording's score frames in time order, with gaps where audio was lost.

    `grid` is the detector's. Without it, frames form segments at the segment threshold itself.
    """

    start_s: Doubles
    end_s: Doubles
    score: Doubles
    channel: NDArray[np.intp]
    rate_hz: int
    grid: ScoreGrid | None = None

    @classmethod
    def from_scores(cls, blocks: Iterable[Scores], card: ModelCard) -> ScoreFrames:
        columns = [
            (block.start_s, block.end_s, block.max_scores, block.by_channel.argmax(axis=1) + 1)
            for block in blocks
        ]
        start_s, end_s, score, channel = map(np.concatenate, zip(*columns, strict=True))
        return cls(
            start_s, end_s, score.astype(np.float64), channel, card.front_end.rate_hz, card.grid
        )

    def __len__(self) -> int:
        return len(self.score)

    def __getitem__(self, index: slice) -> ScoreFrames:
        columns = self.start_s[index], self.end_s[index], self.score[index], self.channel[index]
        return ScoreFrames(*columns, self.rate_hz, self.grid)

    @property
    def duration_s(self) -> float:
        return float(self.end_s[-1] - self.start_s[0])

    @property
    def center_s(self) -> Doubles:
        return (self.start_s + self.end_s) / 2

    def find_overlapping_frames(self, start_s: float, end_s: float) -> slice:
        return slice(self.end_s.searchsorted(start_s, "right"), self.start_s.searchsorted(end_s))

    def find_runs(self, values: NDArray[np.generic]) -> list[slice]:
        """Return the maximal gapless runs of frames with equal `values`."""
        is_boundary = (values[1:] != values[:-1]) | (self.start_s[1:] != self.end_s[:-1])
        edges = [0, *(np.flatnonzero(is_boundary) + 1).tolist(), len(self)]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def clear_intervals(self, intervals: Doubles) -> ScoreFrames:
        """Return a copy that scores 0 in `intervals`, which are rows of (start_s, end_s)."""
        if not len(intervals):
            return self
        is_cleared = _overlaps_any_interval(np.c_[self.start_s, self.end_s], intervals)
        return replace(self, score=np.where(is_cleared, 0, self.score))

    def detect_segments(self, threshold: float) -> Doubles:
        """Return the segments before the species decision, as rows of (start_s, end_s)."""
        segmenter, changes = Segmenter(self.rate_hz), list[SegmentChange]()
        frame_threshold = self.grid.get_frame_threshold(threshold) if self.grid else threshold
        is_detected = self.score >= frame_threshold
        for run in self.find_runs(is_detected) if self.score.max() >= threshold else ():
            if run.start and self.start_s[run.start] != self.end_s[run.start - 1]:
                changes += segmenter.close_segment()
            if is_detected[run.start]:
                edges_s = self.start_s[run.start], self.end_s[run.stop - 1]
                start, end = (round(edge_s * self.rate_hz) for edge_s in edges_s)
                changes += segmenter.add_detection(DetectedInterval(start, end))
        changes += segmenter.close_segment()
        intervals = [change.interval for change in changes if isinstance(change, SegmentClosed)]
        segments = [(i.start / self.rate_hz, i.end / self.rate_hz) for i in intervals]
        retained = [
            s for s in segments if self.score[self.find_overlapping_frames(*s)].max() >= threshold
        ]
        return np.array(retained).reshape(-1, 2)


@dataclass(frozen=True, slots=True)
class EvaluationExample:
    """An orca excerpt, or one chunk of other audio. `chunk_count` is its duration in chunks."""

    path: Path
    label_name: str
    label: Label
    score: float
    peak_s: float
    channel: int
    chunk_count: int
    detected: bool


@dataclass(frozen=True, slots=True)
class NegativeInterval:
    """A contiguous interval without orcas. `label_name` None pools all labels."""

    label_name: str | None
    duration_s: float
    false_alarm_count: int


@dataclass(frozen=True, slots=True, eq=False)
class FileStatistics:
    """Counts by threshold are indexed like `THRESHOLDS`. Bins are the seconds with ground truth."""

    group: str
    examples: list[EvaluationExample]
    negative_intervals: list[NegativeInterval]
    true_segment_count: int
    detections_by_threshold: NDArray[np.int64]
    false_alarms_by_threshold: NDArray[np.int64]
    bin_scores: Doubles
    bin_is_detected: NDArray[np.bool_]
    bin_is_orca: NDArray[np.bool_]


def compute_file_statistics(
    frames: ScoreFrames,
    excerpts: Sequence[Excerpt],
    threshold: float,
    find_suppressed_segments: Callable[[float], Doubles] = lambda _: np.empty((0, 2)),
) -> FileStatistics:
    """Match `frames` to `excerpts`, which must be all the excerpts of one file.

    `find_suppressed_segments` returns the segments of other species at a threshold. They are not
    detections, but their scores still count in the threshold-free metrics.
    """
    duration_s = float(frames.end_s[-1])
    # Channels share one score, so a call that is annotated on several channels counts once.
    positives = list(dict.fromkeys(replace(e, channel=None) for e in excerpts if e.label.is_orca))
    intervals = np.reshape(
        [(e.start_s, min(e.end_s or math.inf, duration_s)) for e in positives], (-1, 2)
    )
    if positives and (last_start_s := intervals[:, 0].max()) >= duration_s:
        raise OrcaError(
            f"{excerpts[0].path}: an annotation starts at {last_start_s:g} s, after the end of the "
            f"audio at {duration_s:g} s; check that the labels belong to this file"
        )
    retained = frames.clear_intervals(find_suppressed_segments(threshold))
    segments = retained.detect_segments(threshold)
    examples = [
        _create_example(
            excerpt, frames[frames.find_overlapping_frames(start, end)], end - start, bool(hit)
        )
        for excerpt, (start, end), hit in zip(
            positives, intervals, _overlaps_any_interval(intervals, segments), strict=True
        )
    ]
    negatives, assignments = _assign_negative_frames(frames, excerpts)
    is_negative = assignments != _UNASSIGNED
    padded_intervals = intervals[intervals[:, 0].argsort()] + np.array([-MARGIN_S, MARGIN_S])
    padded_intervals[:, 1] = np.maximum.accumulate(padded_intervals[:, 1])
    negative_runs = [run for run in frames.find_runs(is_negative) if is_negative[run.start]]
    negative_intervals = []
    for indices in negative_runs:
        false_alarms = _find_false_alarms(retained[indices], threshold, padded_intervals)
        negative_intervals.append(
            NegativeInterval(None, frames[indices].duration_s, len(false_alarms))
        )
    for indices in frames.find_runs(assignments):
        if is_negative[indices.start]:
            excerpt, run = negatives[assignments[indices.start]], frames[indices]
            false_alarms = _find_false_alarms(retained[indices], threshold, padded_intervals)
            name = _get_label_name(excerpt)
            negative_intervals.append(NegativeInterval(name, run.duration_s, len(false_alarms)))
            examples += _create_chunk_examples(excerpt, run, false_alarms)

    def count_detections_at_threshold(candidate: float) -> tuple[int, int]:
        """Return the numbers of detected positives and of false alarms."""
        unsuppressed_frames = frames.clear_intervals(find_suppressed_segments(candidate))
        hits = (
            _overlaps_any_interval(intervals, unsuppressed_frames.detect_segments(candidate)).sum()
            if positives
            else 0
        )
        alarms = (
            _find_false_alarms(unsuppressed_frames[run], candidate, padded_intervals)
            for run in negative_runs
        )
        return int(hits), sum(map(len, alarms))

    detection_counts, false_alarm_counts = np.array(
        list(map(count_detections_at_threshold, THRESHOLDS))
    ).T
    call_intervals = intervals[[excerpt.label is Label.ORCA_CALL for excerpt in positives]]
    bins, bin_is_orca = _compute_second_bins(frames, call_intervals, is_negative)
    return FileStatistics(
        excerpts[0].group,
        examples,
        negative_intervals,
        int(_overlaps_any_interval(segments, intervals).sum()),
        detection_counts,
        false_alarm_counts,
        np.array([frames.score[indices].max() for indices in bins]),
        np.array([retained.score[indices].max() >= threshold for indices in bins], bool),
        bin_is_orca,
    )


def _find_false_alarms(frames: ScoreFrames, threshold: float, padded_intervals: Doubles) -> Doubles:
    """Return the segments in negative `frames`, except those within an annotation's margin.

    `padded_intervals` is sorted by start, and each end is the latest one so far.
    """
    segments = frames.detect_segments(threshold)
    if not (len(segments) and len(padded_intervals)):
        return segments
    # Unlike searchsorted, bisect does not copy a column that is not contiguous.
    counts = np.array([bisect_right(padded_intervals[:, 0], start_s) for start_s in segments[:, 0]])
    is_contained = (counts > 0) & (segments[:, 1] <= padded_intervals[counts - 1, 1])
    return segments[~is_contained]


def _get_label_name(excerpt: Excerpt) -> str:
    return excerpt.label_name or excerpt.label.value


def _create_example(
    excerpt: Excerpt, frames: ScoreFrames, duration_s: float, detected: bool
) -> EvaluationExample:
    peak = 0.0, excerpt.start_s, 1  # A call in lost audio has no frames.
    if len(frames):
        i = int(frames.score.argmax())
        peak = float(frames.score[i]), float(frames.center_s[i]), int(frames.channel[i])
    name, chunk_count = _get_label_name(excerpt), max(int(duration_s // CHUNK_S), 1)
    return EvaluationExample(excerpt.path, name, excerpt.label, *peak, chunk_count, detected)


def _create_chunk_examples(
    excerpt: Excerpt, frames: ScoreFrames, false_alarms: Doubles
) -> Iterator[EvaluationExample]:
    edges_s, centers_s = get_chunk_edges(frames.start_s[0], frames.end_s[-1]), frames.center_s
    hits = find_detected_chunks(edges_s, false_alarms)
    for bounds_s, is_hit in zip(pairwise(edges_s), hits, strict=True):
        chunk = frames[slice(*centers_s.searchsorted(bounds_s))]
        yield _create_example(excerpt, chunk, CHUNK_S, is_hit)


def get_chunk_edges(start_s: float, end_s: float) -> list[float]:
    """Return the boundaries of chunks of `CHUNK_S`. The last chunk includes the remainder."""
    chunk_count = max(int((end_s - start_s) // CHUNK_S), 1)
    return [*(start_s + CHUNK_S * index for index in range(chunk_count)), end_s]


def find_detected_chunks(edges_s: Sequence[float], segments: Doubles) -> list[bool]:
    """Return whether each chunk contains the center, or at least 1 s, of one of `segments`."""
    centers_s, hits = segments.mean(axis=1), []
    for start_s, end_s in pairwise(edges_s):
        overlaps_s = np.minimum(segments[:, 1], end_s) - np.maximum(segments[:, 0], start_s)
        hits.append(bool(np.any((overlaps_s >= 1) | (start_s <= centers_s) & (centers_s < end_s))))
    return hits


def _assign_negative_frames(
    frames: ScoreFrames, excerpts: Sequence[Excerpt]
) -> tuple[list[Excerpt], NDArray[np.intp]]:
    """Return one negative excerpt per label name, and each frame's index into that list.

    A frame is assigned once, so that no audio counts twice. Background has the lowest priority.
    """
    negatives = [excerpt for excerpt in excerpts if not excerpt.label.is_orca]
    by_name = {_get_label_name(excerpt): excerpt for excerpt in negatives}
    assignments, centers_s = np.full(len(frames), _UNASSIGNED, np.intp), frames.center_s
    for excerpt in sorted(negatives, key=lambda excerpt: excerpt.label is not Label.BACKGROUND):
        start, stop = centers_s.searchsorted([excerpt.start_s, excerpt.end_s or math.inf])
        assignments[start:stop] = list(by_name).index(_get_label_name(excerpt))
    return list(by_name.values()), assignments


def _overlaps_any_interval(intervals: Doubles, others: Doubles) -> NDArray[np.bool_]:
    """Return whether each of `intervals` overlaps any of `others`."""
    started_counts = np.sort(others[:, 0]).searchsorted(intervals[:, 1])
    ended_counts = np.sort(others[:, 1]).searchsorted(intervals[:, 0], "right")
    return np.asarray(started_counts > ended_counts)


def _compute_second_bins(
    frames: ScoreFrames, call_intervals: Doubles, is_negative: NDArray[np.bool_]
) -> tuple[list[slice], NDArray[np.bool_]]:
    """Return the frame indices and the class of each one-second bin that has ground truth.

    A bin is positive if a call covers half of it or is centered in it, and negative if all its
    frames are.
    """
    bin_count = max(round(frames.end_s[-1]), 1)
    is_orca = np.zeros(bin_count, bool)
    for start_s, end_s in call_intervals:
        is_orca[math.ceil(start_s - 0.5) : math.floor(end_s + 0.5)] = True
        is_orca[min(int((start_s + end_s) / 2), bin_count - 1)] = True
    slices = [frames.find_overlapping_frames(second, second + 1) for second in range(bin_count)]
    labeled = [
        second
        for second, indices in enumerate(slices)
        if indices.start < indices.stop and (is_orca[second] or is_negative[indices].all())
    ]
    return [slices[second] for second in labeled], is_orca[labeled]
