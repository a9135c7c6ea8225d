"""Replay a recording's class probabilities through the station's tracker, at any threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orca_models.evaluation.statistics import Doubles
from orca_monitor.analysis.events import Scores
from orca_monitor.analysis.scoring import ScoreFrames, ScoreHistory
from orca_monitor.analysis.segmentation import Segmenter
from orca_monitor.analysis.tracking import SegmentFinished, SegmentTracker, TrackerEvent
from orca_monitor.inference.model_card import ModelCard, SpeciesLabel


@dataclass(frozen=True, slots=True)
class TrackedSegment:
    """A segment without its audio. Without a species classifier, `species` is always "orca"."""

    start_s: float
    end_s: float
    species: SpeciesLabel
    evidence_s: float | None


class SegmentReplay:
    """Forms the segments that a station would, from one pass of the detector over a recording."""

    def __init__(self, card: ModelCard, blocks: Sequence[Scores]) -> None:
        self._card, self._rate_hz = card, card.front_end.rate_hz
        times_s = np.concatenate([np.c_[block.start_s, block.end_s] for block in blocks])
        bounds = np.rint(times_s * self._rate_hz).astype(np.int64)
        probabilities = np.concatenate([np.asarray(block.probabilities) for block in blocks])
        gaps = np.flatnonzero(bounds[1:, 0] != bounds[:-1, 1]) + 1
        self._runs = [
            ScoreFrames(np.append(run_bounds[:, 0], run_bounds[-1, 1]), run_probabilities)
            for run_bounds, run_probabilities in zip(
                np.split(bounds, gaps), np.split(probabilities, gaps), strict=True
            )
        ]
        self._sorted_scores = np.sort(probabilities[:, :, 0].astype(np.float64), axis=None)
        self._suppressed_by_rank: dict[int, Doubles] = {}

    def track_segments(self, threshold: float) -> list[TrackedSegment]:
        rate_hz, events = self._rate_hz, list[TrackerEvent]()
        frame_threshold = self._card.require_grid().get_frame_threshold(threshold)
        history = ScoreHistory(self._card, self._runs[0].scores.shape[1], frame_threshold)
        tracker = SegmentTracker(self._card, threshold, history, Segmenter(rate_hz))
        for frames in self._runs:
            history.add_frames(frames, None)
            events += tracker.add_frames(frames) + tracker.close_segment(int(frames.edges[-1]))
        return [
            TrackedSegment(
                event.interval.start / rate_hz,
                event.interval.end / rate_hz,
                event.species.label if event.species else "orca",
                event.evidence_s,
            )
            for event in events
            if isinstance(event, SegmentFinished)
            and (not event.interval.is_orca_like or event.interval.score >= threshold)
        ]

    def find_suppressed_segments(self, threshold: float) -> Doubles:
        """Return the segments of other species at `threshold`, as rows of (start_s, end_s)."""
        # Thresholds of equal rank among the scores detect the same frames.
        frame_threshold = self._card.require_grid().get_frame_threshold(threshold)
        rank = int(self._sorted_scores.searchsorted(frame_threshold))
        if rank not in self._suppressed_by_rank:
            segments = self.track_segments(frame_threshold) if self._card.species else []
            intervals = [(s.start_s, s.end_s) for s in segments if s.species != "orca"]
            self._suppressed_by_rank[rank] = np.reshape(intervals, (-1, 2))
        return self._suppressed_by_rank[rank]
