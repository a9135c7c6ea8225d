"""Run the pipeline over one stream, from its start or from a checkpoint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orca_monitor.analysis.acoustics import AcousticMeter, Measurement
from orca_monitor.analysis.events import (
    Gap,
    PipelineEvent,
    Scores,
    Segment,
    SegmentStarted,
    Species,
)
from orca_monitor.analysis.pipeline import Pipeline, ResumePoint
from orca_monitor.analysis.segmentation import MIN_SEGMENT_S, SEGMENT_GAP_S
from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.analysis.tracking import FIRST_DECISION_S
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.output.records import Origin
from orca_monitor.station.detect.checkpoint import StreamProgress
from orca_monitor.storage.clip_buffer import ClipBuffer
from orca_monitor.storage.clips import Clip
from orca_monitor.transport.frame import Frame
from orca_monitor.types import Floats

SHORT_BATCH_S, MEDIUM_BATCH_S, LONG_BATCH_S = 0.2, 0.3, 0.7
"""Audio per pipeline call. Each call reruns the network over its context, so longer is cheaper."""
OPEN_CLIP_S = 6.0


@dataclass(frozen=True, slots=True)
class PipelineResult:
    """The output of one pipeline call, whose audio begins with `frame`."""

    frame: Frame
    origin: Origin
    events: list[PipelineEvent]
    clips: dict[int, Clip]  # By the first sample of each segment.
    resume: ResumePoint | None  # None leaves the checkpoint unchanged.
    model_rate_hz: int
    last_detection_end_s: float
    filtered_s: float  # What the site filter has removed from the open segment.
    evidence_s: float | None  # The open segment's evidence.
    species: Species | None  # The open segment's species.
    open_clip: Clip | None  # The end of the open segment.
    open_gap: Gap | None
    lost_open_segment: bool  # The checkpoint's open segment cannot be completed.
    measurements: Sequence[Measurement] = ()
    gap_cause: str = "lost"
    fault: str | None = None
    exhausted: bool = False

    @property
    def segments(self) -> list[Segment]:
        return [event for event in self.events if isinstance(event, Segment)]


class StreamAnalyzer:
    def __init__(
        self,
        first: Frame,
        models: ModelSet,
        progress: StreamProgress | None,
        save_clips: bool,
        hydrophone_spacing_m: float | None = None,
    ) -> None:
        self._threshold = models.frame_threshold
        card = models.detector.card
        self._model_rate_hz, self._has_species = card.front_end.rate_hz, bool(card.species)
        self._hop_s = card.require_grid().hop_frames * card.front_end.frame_s
        resume, self._lost_open_segment = self._choose_resume_point(first, progress)
        shape = first.rate_hz, first.channels
        self._pipeline = Pipeline(
            models.detector,
            *shape,
            models.threshold,
            resume,
            embed=True,
            hydrophone_spacing_m=hydrophone_spacing_m,
        )
        self._meter = AcousticMeter(*shape)
        self._clips = ClipBuffer(*shape) if save_clips else None
        # The recorder ignores the part of this gap that it has already accounted for.
        self._initial_gap: list[PipelineEvent] = [
            Gap(0, first.first_sample / first.rate_hz, "lost")
        ]
        self._last_detection_end_s, self._scored_s = -math.inf, 0.0
        self._open_segment: SegmentStarted | None = None

    @property
    def batch_s(self) -> float:
        """The batch duration: long when no segment can start or end soon, halving CPU usage."""
        quiet_s = self._scored_s - self._last_detection_end_s
        if self._has_species and not self._open_segment and quiet_s >= SEGMENT_GAP_S:
            return FIRST_DECISION_S  # No segment is announced sooner after its start.
        if self._open_segment:
            slack_s = SEGMENT_GAP_S - quiet_s
        else:
            slack_s = MIN_SEGMENT_S - self._hop_s if quiet_s >= SEGMENT_GAP_S else 0
        if slack_s >= LONG_BATCH_S - MEDIUM_BATCH_S:
            return LONG_BATCH_S
        return MEDIUM_BATCH_S if self._open_segment else SHORT_BATCH_S

    def analyze_audio(
        self, first: Frame, samples: Floats, site_filter: SiteFilter | None
    ) -> PipelineResult:
        """Analyze contiguous `samples` that begin with `first`. Call `flush` before a gap."""
        self._pipeline.site_filter = site_filter
        if self._clips:
            self._clips.append(first.first_sample, samples)
        result = self._create_result(first, self._pipeline.feed(first.first_sample, samples))
        measurements = self._meter.feed(first.first_sample, samples)
        gap_cause = "lost" if first.after_loss else "overrun"
        return replace(result, measurements=measurements, gap_cause=gap_cause)

    def flush(self, latest: Frame) -> PipelineResult:
        """Score the buffered audio, and close the open segment."""
        result = self._create_result(latest, self._pipeline.interrupt())
        return replace(result, measurements=self._meter.flush())

    def _choose_resume_point(
        self, first: Frame, progress: StreamProgress | None
    ) -> tuple[ResumePoint | None, bool]:
        """Return the resume point, and whether the start of the open segment is lost."""
        if not progress or progress.stream != first.stream:
            return None, True
        model_sample = progress.resume.model_sample * self._model_rate_hz // progress.model_rate_hz
        if first.first_sample * self._model_rate_hz <= model_sample * first.rate_hz:
            return replace(progress.resume, model_sample=model_sample), False
        return ResumePoint(round(progress.accounted_s * self._model_rate_hz), False, 0), True

    def _create_result(self, frame: Frame, events: list[PipelineEvent]) -> PipelineResult:
        events, self._initial_gap = self._initial_gap + events, []
        for event in events:
            if isinstance(event, Scores):
                ends_s = event.end_s[event.max_scores.astype(np.float64) >= self._threshold]
                if len(ends_s):
                    self._last_detection_end_s = float(ends_s[-1])
                self._scored_s = float(event.end_s[-1])
            elif not isinstance(event, Gap):
                self._open_segment = event if isinstance(event, SegmentStarted) else None
        resume = self._pipeline.get_resume_point()
        lost_open_segment, self._lost_open_segment = self._lost_open_segment, False
        return PipelineResult(
            frame,
            Origin.from_stream(frame.source, frame.stream, frame.simulated, frame.zero_ns),
            events,
            self._extract_clips(events, resume),
            resume,
            self._model_rate_hz,
            self._last_detection_end_s,
            self._pipeline.filtered_s,
            self._pipeline.evidence_s,
            self._pipeline.species,
            self._extract_open_clip(),
            self._pipeline.open_gap,
            lost_open_segment,
        )

    def _extract_open_clip(self) -> Clip | None:
        """Return audio for the notification of an encounter that starts in the open segment."""
        clips, segment = self._clips, self._open_segment
        if not (clips and segment):
            return None
        return clips.extract_excerpt(segment, self._last_detection_end_s, OPEN_CLIP_S)

    def _extract_clips(self, events: list[PipelineEvent], resume: ResumePoint) -> dict[int, Clip]:
        """Return the clips of finished segments, and discard audio that no later clip needs."""
        if not self._clips:
            return {}
        segments = (event for event in events if isinstance(event, Segment))
        clips = {segment.first_sample: self._clips.extract_clip(segment) for segment in segments}
        self._clips.discard_before(resume.model_sample / self._model_rate_hz)
        return clips
