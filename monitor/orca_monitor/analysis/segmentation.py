"""Merge detections into segments by Sandholm's two-second gap rule, and split those into calls."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from orca_monitor.analysis.events import Scores, Segment

SEGMENT_GAP_S = 2.0
MIN_SEGMENT_S = 0.5
MAX_SEGMENT_S = 90.0
MAX_DIP_S = 0.25
"""A shorter dip in the score does not split a call, unless it falls below half the threshold."""
MIN_CALL_S = 0.2
MAX_CALL_S = 3.0
"""Few pulsed calls last longer, so a longer run contains consecutive or overlapping calls."""

TimeInterval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class DetectedInterval:
    """A detection with its maximum score and that score's channel.

    `start` and `end` are integer sample indices, so that comparisons with the gap are exact.
    Unless it `is_orca_like`, the score is that of another whale.
    """

    start: int
    end: int
    score: float = 0.0
    channel: int = 0
    continues: bool = False
    is_orca_like: bool = True


@dataclass(frozen=True, slots=True)
class SegmentOpened:
    interval: DetectedInterval


@dataclass(frozen=True, slots=True)
class SegmentClosed:
    interval: DetectedInterval


SegmentChange = SegmentOpened | SegmentClosed


class Segmenter:
    """Merges detections less than `SEGMENT_GAP_S` apart into segments over `MIN_SEGMENT_S` long.

    A longer run is split every `MAX_SEGMENT_S`, and its last segment has no minimum duration.
    `continuing` resumes such a run, and is an empty interval at one of its splits.

    Segments never overlap: an orca-like detection ends another whale's segment, and other whales
    are ignored while an orca-like segment is open.
    """

    def __init__(self, rate_hz: int, continuing: DetectedInterval | None = None) -> None:
        self._gap_samples = round(SEGMENT_GAP_S * rate_hz)
        self._min_samples = round(MIN_SEGMENT_S * rate_hz)
        self._max_samples = round(MAX_SEGMENT_S * rate_hz)
        self.open_segment = continuing
        self._has_emitted_open = False

    def add_detection(self, detection: DetectedInterval) -> list[SegmentChange]:
        changes = self.advance_watermark(detection.start)
        if self.open_segment and self.open_segment.is_orca_like != detection.is_orca_like:
            if self.open_segment.is_orca_like:
                return self.advance_watermark(detection.end)
            changes += self.close_segment()
        segment = self.open_segment or detection
        while detection.end > (split := segment.start + self._max_samples):
            if detection.start < split:
                segment = _merge_intervals(segment, detection)
            changes += self._update_segment(replace(segment, end=split)) + self.close_segment()
            segment = replace(segment, start=split, end=split, score=0.0, continues=True)
        return changes + self._update_segment(_merge_intervals(segment, detection))

    def advance_watermark(self, sample: int) -> list[SegmentChange]:
        """Declare that no further detection starts before `sample`."""
        has_ended = self.open_segment and sample - self.open_segment.end >= self._gap_samples
        return self.close_segment() if has_ended else []

    def close_segment(self) -> list[SegmentChange]:
        """Close the open segment unconditionally, for example at the end of the audio."""
        segment = self.open_segment if self._has_emitted_open else None
        self.open_segment, self._has_emitted_open = None, False
        return [SegmentClosed(segment)] if segment else []

    def _update_segment(self, segment: DetectedInterval) -> list[SegmentChange]:
        self.open_segment = segment
        is_long_enough = segment.continues or segment.end - segment.start > self._min_samples
        if self._has_emitted_open or not is_long_enough:
            return []
        self._has_emitted_open = True
        return [SegmentOpened(segment)]


def _merge_intervals(segment: DetectedInterval, detection: DetectedInterval) -> DetectedInterval:
    highest_scoring = detection if detection.score > segment.score else segment
    return replace(
        segment, end=detection.end, score=highest_scoring.score, channel=highest_scoring.channel
    )


def find_call_intervals(segment: Segment) -> list[TimeInterval]:
    """Return each call's interval from the segment's start. A suppressed segment has none."""
    frames = segment.frames
    runs = _find_detected_runs(frames, segment.threshold)
    calls = [call for run in runs for call in _split_long_run(frames, run)]
    intervals = [(float(frames.start_s[call[0]]), float(frames.end_s[call[-1]])) for call in calls]
    return [(start, end) for start, end in intervals if end - start >= MIN_CALL_S] or intervals


def _find_detected_runs(frames: Scores, threshold: float) -> list[range]:
    scores = frames.max_scores.astype(np.float64)
    runs: list[range] = []
    for index in np.flatnonzero(scores >= threshold).tolist():
        dip_start = runs[-1].stop if runs else 0
        is_short_dip = frames.start_s[index] - frames.start_s[dip_start] < MAX_DIP_S
        if runs and is_short_dip and (scores[dip_start:index] >= threshold / 2).all():
            runs[-1] = range(runs[-1].start, index + 1)
        else:
            runs.append(range(index, index + 1))
    return runs


def _split_long_run(frames: Scores, run: range) -> list[range]:
    """Split recursively at the minimum score. Avoid the ends, where scores are always low."""
    start_s, end_s = frames.start_s[run.start], frames.end_s[run[-1]]
    if end_s - start_s <= MAX_CALL_S or len(run) < 2:
        return [run]
    candidates = np.arange(run.start + 1, run.stop)
    margins_s = np.minimum(frames.start_s[candidates] - start_s, end_s - frames.start_s[candidates])
    is_near_end = margins_s < MAX_CALL_S / 4
    split = int(candidates[np.lexsort((-margins_s, frames.max_scores[candidates], is_near_end))[0]])
    halves = pairwise((run.start, split, run.stop))
    return [call for start, stop in halves for call in _split_long_run(frames, range(start, stop))]
