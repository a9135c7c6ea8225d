"""Convert score frames to segments, and decide which of them are orcas.

Frames are processed in order, and each decision uses only the frames up to its own position, so
the result does not depend on how many frames arrive at once.
"""

from dataclasses import dataclass, field

import numpy as np

from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES, Species
from orca_monitor.analysis.scoring import ScoreFrames, ScoreHistory
from orca_monitor.analysis.segmentation import (
    DetectedInterval,
    SegmentChange,
    SegmentClosed,
    Segmenter,
)
from orca_monitor.analysis.species import classify_species, compute_species_features
from orca_monitor.inference.model_card import SPECIES, SPECIES_CONTEXT_S, ModelCard
from orca_monitor.types import Floats

OTHER_WHALE_COLUMNS = [SPECIES.index("humpback"), SPECIES.index("dolphin")]
OTHER_WHALE_THRESHOLD = 0.9
"""A frame with this probability of humpback or dolphin forms a segment, unless orcas are in one."""
FIRST_DECISION_S = 1.2
"""Most of one call. Deciding earlier would confirm more false positives."""
DECISION_INTERVAL_S = 0.64
MIN_EARLY_PROBABILITY = 0.8
"""A confirmation is final, so before the segment ends it requires this probability of orca."""


@dataclass(frozen=True, slots=True)
class SegmentConfirmed:
    interval: DetectedInterval


@dataclass(frozen=True, slots=True)
class SegmentFinished:
    """`closed_at` is the sample at which the segment was known to have ended."""

    interval: DetectedInterval
    closed_at: int
    species: Species | None
    evidence_s: float | None
    suppressed: str | None
    species_features: list[Floats]


TrackerEvent = SegmentConfirmed | SegmentFinished


@dataclass(slots=True)
class _OpenSegment:
    """The decisions so far about a segment that has exceeded the minimum duration."""

    next_decision: int
    is_accepted: bool = False
    is_confirmed: bool = False
    species: Species | None = None
    weighted_s: float = 0.0
    evidence_s: float = 0.0
    features: list[Floats] = field(default_factory=list)


class SegmentTracker:
    """Confirms a segment once it is classified as orca, and finishes every segment.

    A confirmed segment is never suppressed, and a suppressed one is never confirmed.
    """

    def __init__(
        self, card: ModelCard, threshold: float, history: ScoreHistory, segmenter: Segmenter
    ) -> None:
        self._classifier, self._rate_hz = card.species, card.front_end.rate_hz
        self._min_score, self._history, self._segmenter = threshold, history, segmenter
        self._threshold = card.require_grid().get_frame_threshold(threshold)
        self._default_threshold = card.require_grid().get_frame_threshold(1)
        self._open: _OpenSegment | None = None

    @property
    def evidence_s(self) -> float | None:
        """The open segment's `Segment.evidence_s` so far."""
        return self._open.evidence_s if self._open and self._classifier else None

    @property
    def species(self) -> Species | None:
        """The open segment's latest species decision."""
        return self._open.species if self._open else None

    def add_frames(self, frames: ScoreFrames) -> list[TrackerEvent]:
        """Process `frames`, which must already be in the history."""
        detections = self._find_detections(frames)
        events: list[TrackerEvent] = []
        for index, end in enumerate(frames.edges[1:].tolist()):
            if index in detections:
                changes = self._segmenter.add_detection(detections[index])
            elif self._segmenter.open_segment:
                changes = self._segmenter.advance_watermark(end)
            else:
                continue
            events += self._apply_changes(changes, end)
            if self._open and self._segmenter.open_segment:
                events += self._update_segment(self._open, self._segmenter.open_segment, end)
        return events

    def close_segment(self, position: int) -> list[TrackerEvent]:
        """Finish the open segment because the audio stops at `position`."""
        return self._apply_changes(self._segmenter.close_segment(), position)

    def _find_detections(self, frames: ScoreFrames) -> dict[int, DetectedInterval]:
        """Return the detections by frame index. An orca score takes precedence."""
        candidates = [(frames.scores, self._threshold, True)]
        if self._classifier:
            scores = frames.probabilities[:, :, OTHER_WHALE_COLUMNS].max(axis=2)
            candidates.insert(0, (scores, OTHER_WHALE_THRESHOLD, False))
        detections = {}
        for scores, threshold, is_orca_like in candidates:
            for index in np.flatnonzero(scores.max(axis=1).astype(np.float64) >= threshold):
                start, end = frames.edges[index : index + 2].tolist()
                score, channel = float(scores[index].max()), int(scores[index].argmax()) + 1
                detections[int(index)] = DetectedInterval(
                    start, end, score, channel, is_orca_like=is_orca_like
                )
        return detections

    def _apply_changes(self, changes: list[SegmentChange], position: int) -> list[TrackerEvent]:
        events: list[TrackerEvent] = []
        for change in changes:
            interval = change.interval
            if self._open and isinstance(change, SegmentClosed):
                events += self._finish_segment(self._open, interval, position)
                self._open = None
            else:
                self._open = _OpenSegment(interval.start + round(FIRST_DECISION_S * self._rate_hz))
        return events

    def _update_segment(
        self, state: _OpenSegment, interval: DetectedInterval, position: int
    ) -> list[TrackerEvent]:
        if interval.is_orca_like and position >= state.next_decision:
            state.next_decision = position + round(DECISION_INTERVAL_S * self._rate_hz)
            self._decide_species(state, interval, position)
        is_confident = not self._classifier or (
            state.species and state.species.probabilities["orca"] >= MIN_EARLY_PROBABILITY
        )
        return self._emit_start_event(state, interval) if is_confident or state.is_accepted else []

    def _finish_segment(
        self, state: _OpenSegment, interval: DetectedInterval, position: int
    ) -> list[TrackerEvent]:
        self._decide_species(state, interval, position)
        species, suppressed = state.species, self._history.get_suppressing_filter_id(interval)
        if not suppressed and species and species.label != "orca":
            suppressed = SUPPRESSED_BY_SPECIES
        evidence_s = state.evidence_s if species else None
        finished = SegmentFinished(
            interval, position, species, evidence_s, suppressed, state.features
        )
        return [finished] if suppressed else [*self._emit_start_event(state, interval), finished]

    def _emit_start_event(
        self, state: _OpenSegment, interval: DetectedInterval
    ) -> list[TrackerEvent]:
        if state.is_confirmed or self._history.get_suppressing_filter_id(interval):
            return []
        state.is_accepted = True  # The species is now final, at any threshold.
        state.is_confirmed = interval.score >= self._min_score
        return [SegmentConfirmed(interval)] if state.is_confirmed else []

    def _decide_species(
        self, state: _OpenSegment, interval: DetectedInterval, position: int
    ) -> None:
        """Classify the context that ends at `position`, and weight the segment's new duration."""
        if not self._classifier:
            return
        window_start = position - SPECIES_CONTEXT_S * self._rate_hz
        bounds, probabilities = self._history.get_probabilities(window_start, position)
        probabilities = probabilities[:, interval.channel - 1]
        is_inside = (bounds[:, 1] > interval.start) & (bounds[:, 0] < interval.end)
        scores = np.where(is_inside, probabilities[:, 0].astype(np.float64), 0)
        # The weak frames that a lowered threshold adds would dilute the evidence of a clear call.
        is_clear = scores >= self._default_threshold
        is_detected = is_clear if is_clear.any() else scores >= self._threshold
        allow_orca = bool(is_detected.any())
        features = compute_species_features(probabilities, is_detected if allow_orca else is_inside)
        species = classify_species(self._classifier, features, allow_orca)
        state.features.append(features)
        if species.label == "orca" or not state.is_accepted:
            state.species = species
        duration_s = (interval.end - interval.start) / self._rate_hz
        duration_s -= self._history.compute_filtered_s(interval)
        state.evidence_s += max(duration_s - state.weighted_s, 0) * species.probabilities["orca"]
        state.weighted_s = max(duration_s, state.weighted_s)
