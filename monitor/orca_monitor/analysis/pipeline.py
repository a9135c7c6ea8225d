"""The pipeline from samples to segments, shared by the station, `scan` and training."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, with_config

from orca_monitor.analysis.bearing import Bearing, estimate_bearing
from orca_monitor.analysis.call_types import CALL_CONTEXT_S
from orca_monitor.analysis.events import (
    Gap,
    PipelineEvent,
    Scores,
    Segment,
    SegmentStarted,
    Species,
)
from orca_monitor.analysis.hum import HumAttenuator
from orca_monitor.analysis.scoring import ScoreFrames, ScoreHistory, Scorer
from orca_monitor.analysis.segmentation import DetectedInterval, Segmenter
from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.analysis.tracking import SegmentFinished, SegmentTracker, TrackerEvent
from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.invalid_samples import InvalidSampleFinder, Mask, find_runs
from orca_monitor.dsp.resampling import Resampler
from orca_monitor.inference.model import Model
from orca_monitor.inference.model_card import SPECIES_CONTEXT_S
from orca_monitor.types import Floats

SCORE_CONTEXT_S = 20
"""No score depends on older audio: resampler restart, noise floor window and model context."""
MAX_CONTEXT_S = SCORE_CONTEXT_S + SPECIES_CONTEXT_S
"""No segment depends on audio that precedes it by more."""


@dataclass(frozen=True, slots=True)
class _ChannelGap:
    """An interval in which `channel` (1-based) had NaN or infinity, and another was analyzed."""

    channel: int
    start_s: float
    end_s: float


@with_config(validate_by_name=True, serialize_by_alias=True)
@dataclass(frozen=True, slots=True)
class ResumePoint:
    """The position at which a new pipeline resumes, if fed from `replay_from` or earlier.

    `model_sample` is an index at the detector's rate, and `replay_from` at the source's.
    `is_orca_like` is that of the open segment.
    Station checkpoints store it under these field names and aliases.
    """

    model_sample: Annotated[int, Field(alias="tick")]
    continues: bool
    replay_from: int
    is_orca_like: bool = True


class Pipeline:
    """Detects segments in one source. Results do not depend on the input's block sizes.

    With `embed`, segments include their embeddings, and `site_filter` may be set at any time.
    With `hydrophone_spacing_m`, they have the bearing from channels 1 and 2.
    Every segment that is not suppressed is preceded by its `SegmentStarted`, and no other is.
    Invalid samples are a `Gap` if every channel has them. Otherwise their frames score 0.
    """

    def __init__(
        self,
        detector: Model,
        rate_hz: int,
        channels: int,
        threshold: float | None = None,
        resume: ResumePoint | None = None,
        embed: bool = False,
        hydrophone_spacing_m: float | None = None,
    ) -> None:
        card = detector.card
        self._min_score = card.require_grid().threshold if threshold is None else threshold
        self.threshold = card.require_grid().get_frame_threshold(self._min_score)
        self.site_filter: SiteFilter | None = None
        self.analyzed_s = self.lost_s = 0.0
        self._detector, self._embed = detector, embed
        self._rate_hz, self._channels = rate_hz, channels
        self._spacing_m = hydrophone_spacing_m if channels > 1 else None
        self._next_sample: int | None = None
        self._unscored_channel_gaps: list[_ChannelGap] = []
        self._invalid_finder = InvalidSampleFinder(rate_hz, channels)
        self._invalid_range: range | None = None
        # The state below is indexed at the model's rate.
        self._model_rate_hz = card.front_end.rate_hz
        self._context_samples = round(CALL_CONTEXT_S * self._model_rate_hz)
        self._scored_end = resume.model_sample if resume else 0
        self._species_samples = SPECIES_CONTEXT_S * self._model_rate_hz if card.species else 0
        continuing = None
        if resume and resume.continues:
            split = resume.model_sample
            continuing = DetectedInterval(
                split, split, continues=True, is_orca_like=resume.is_orca_like
            )
        self._segmenter = Segmenter(self._model_rate_hz, continuing)
        self._history = ScoreHistory(card, channels, self.threshold)
        self._tracker = SegmentTracker(card, self._min_score, self._history, self._segmenter)
        self._audio = StreamBuffer(0, (channels,))
        self._stages: tuple[Resampler, Scorer, HumAttenuator] | None = None

    def feed(self, first_sample: int, samples: Floats) -> list[PipelineEvent]:
        """Process (samples, channels) audio. Skipped samples are a gap; repeats are ignored."""
        expected = first_sample if self._next_sample is None else self._next_sample
        samples = samples[max(expected - first_sample, 0) :]
        if not len(samples):
            return []
        events: list[PipelineEvent] = []
        if first_sample > expected:
            events += [*self.interrupt(), *self._report_gap(expected, first_sample, is_lost=True)]
            self.lost_s += (first_sample - expected) / self._rate_hz
        start = max(first_sample, expected)
        self._next_sample = start + len(samples)
        if (mask := self._invalid_finder.compute_mask(start, samples)) is None:
            return events + self._process_valid_audio(start, samples)
        return events + self._process_masked_audio(start, samples, mask)

    def interrupt(self) -> list[PipelineEvent]:
        """Flush buffered audio and close the open segment. Later audio has no prior context."""
        events = self._close_invalid_range()
        if self._stages:
            no_samples = np.empty((0, self._channels), np.float32)
            events += self._run_stages(self._stages, no_samples, flush=True)
            events += self._create_events(self._tracker.close_segment(self._scored_end))
            self._stages = None
        return events

    def finish(self) -> list[PipelineEvent]:
        """Flush the pipeline at the end of the audio."""
        return self.interrupt()

    def get_resume_point(self) -> ResumePoint:
        """Return the start of the open segment or, without one, of the unscored audio."""
        segment = self._segmenter.open_segment
        model_sample = segment.start if segment else self._scored_end
        replay_from = max(self._to_source_sample(model_sample) - MAX_CONTEXT_S * self._rate_hz, 0)
        if not segment:
            return ResumePoint(model_sample, False, replay_from)
        return ResumePoint(model_sample, segment.continues, replay_from, segment.is_orca_like)

    @property
    def has_open_segment(self) -> bool:
        return self._segmenter.open_segment is not None

    @property
    def open_gap(self) -> Gap | None:
        """The gap of invalid samples that extends to the end of the input so far."""
        if not (invalid := self._invalid_range):
            return None
        return Gap(invalid.start / self._rate_hz, invalid.stop / self._rate_hz, "not_finite")

    @property
    def filtered_s(self) -> float:
        """The duration that the site filter has removed from the open segment so far."""
        segment = self._segmenter.open_segment
        return self._history.compute_filtered_s(segment) if segment else 0.0

    @property
    def evidence_s(self) -> float | None:
        """The open segment's `Segment.evidence_s` so far."""
        return self._tracker.evidence_s

    @property
    def species(self) -> Species | None:
        """The open segment's latest species decision."""
        return self._tracker.species

    def _to_source_sample(self, model_sample: int) -> int:
        return model_sample * self._rate_hz // self._model_rate_hz

    def _process_masked_audio(
        self, first_sample: int, samples: Floats, mask: Mask
    ) -> list[PipelineEvent]:
        """Drop the audio in which every channel is masked, and zero the other masked samples."""
        is_dropped, samples = np.asarray(mask.all(axis=1)), np.where(mask, np.float32(0), samples)
        self._unscored_channel_gaps += [
            _ChannelGap(channel, start_s, end_s)
            for channel, column in enumerate(mask.T, 1)
            for start_s, end_s in (
                (first_sample + find_runs(column & ~is_dropped)) / self._rate_hz
            ).tolist()
        ]
        events: list[PipelineEvent] = []
        offset = 0
        for start, stop in find_runs(is_dropped).tolist():
            events += self._process_valid_audio(first_sample + offset, samples[offset:start])
            if not self._invalid_range:
                events += self.interrupt()
            gap_start = self._invalid_range.start if self._invalid_range else first_sample + start
            self._invalid_range = range(gap_start, first_sample + stop)
            self.lost_s += (stop - start) / self._rate_hz
            offset = stop
        return events + self._process_valid_audio(first_sample + offset, samples[offset:])

    def _clear_invalid_scores(self, frames: ScoreFrames) -> None:
        """Set to 0 the probabilities of the frames that overlap a gap in their channel."""
        edges_s, gaps = frames.edges / self._model_rate_hz, self._unscored_channel_gaps
        for gap in gaps:
            overlaps = (edges_s[1:] > gap.start_s) & (edges_s[:-1] < gap.end_s)
            frames.probabilities[overlaps, gap.channel - 1] = 0
        self._unscored_channel_gaps = [gap for gap in gaps if gap.end_s > edges_s[-1]]

    def _close_invalid_range(self) -> list[PipelineEvent]:
        invalid, self._invalid_range = self._invalid_range, None
        return self._report_gap(invalid.start, invalid.stop, is_lost=False) if invalid else []

    def _report_gap(self, start: int, end: int, is_lost: bool) -> list[PipelineEvent]:
        if end * self._model_rate_hz < self._scored_end * self._rate_hz:
            return []  # It precedes the resume point, so the previous pipeline reported it.
        start_s, end_s = start / self._rate_hz, end / self._rate_hz
        return [Gap(start_s, end_s, "lost" if is_lost else "not_finite")]

    def _process_valid_audio(self, first_sample: int, samples: Floats) -> list[PipelineEvent]:
        if not len(samples):
            return []
        events = self._close_invalid_range()
        self.analyzed_s += len(samples) / self._rate_hz
        if not self._stages:
            resampler = Resampler(self._rate_hz, self._model_rate_hz, self._channels, first_sample)
            start = resampler.first_output_sample
            first_scored = self._scored_end - self._species_samples
            scorer = Scorer(self._detector, self._channels, start, self._embed, first_scored)
            hum = HumAttenuator(self._model_rate_hz, self._channels, start, self.threshold)
            self._stages = resampler, scorer, hum
            self._audio = StreamBuffer(start, (self._channels,))
        return events + self._run_stages(self._stages, samples, flush=False)

    def _run_stages(
        self, stages: tuple[Resampler, Scorer, HumAttenuator], samples: Floats, flush: bool
    ) -> list[PipelineEvent]:
        resampler, scorer, hum = stages
        resampled = resampler.push(samples, flush)
        self._audio.append(resampled)
        frames = scorer.push(resampled, flush)
        if self._detector.card.species:  # Older and imported detectors keep their own scores.
            hum.attenuate_scores(resampled, frames)
        events = self._segment_frames(frames)
        segment = self._segmenter.open_segment
        first_required = segment.start if segment else self._scored_end
        self._audio.discard_before(first_required - self._context_samples)
        self._history.discard_before(first_required - self._species_samples)
        return events

    def _segment_frames(self, frames: ScoreFrames) -> list[PipelineEvent]:
        if not len(frames.scores):
            return []
        if self._unscored_channel_gaps:
            self._clear_invalid_scores(frames)
        removed = self._history.add_frames(frames, self.site_filter)
        frames = frames.drop_before(self._scored_end)  # Earlier frames are only species context.
        if not (frame_count := len(frames.scores)):
            return []
        self._scored_end = int(frames.edges[-1])
        times_s = frames.edges / self._model_rate_hz
        filtered = removed[-frame_count:] if self.site_filter else None
        scores = Scores(times_s[:-1], times_s[1:], frames.scores, filtered, frames.probabilities)
        return [scores, *self._create_events(self._tracker.add_frames(frames))]

    def _create_events(self, changes: list[TrackerEvent]) -> list[PipelineEvent]:
        events = map(self._create_event, changes)
        return [
            e for e in events if not isinstance(e, Segment) or e.meets_threshold(self._min_score)
        ]

    def _create_event(self, event: TrackerEvent) -> SegmentStarted | Segment:
        if isinstance(event, SegmentFinished):
            return self._create_segment(event)
        interval = event.interval
        position = self._to_source_sample(interval.start), interval.start / self._model_rate_hz
        return SegmentStarted(*position, interval.channel, interval.score, interval.continues)

    def _create_segment(self, finished: SegmentFinished) -> Segment:
        interval, rate_hz = finished.interval, self._model_rate_hz
        start, end = interval.start, interval.end
        pre_roll = min(self._context_samples, max(start - self._audio.start, 0))
        # How much audio has arrived after `closed_at` depends on block sizes.
        context_end = min(end + self._context_samples, finished.closed_at)
        context_audio = self._audio.read(start - pre_roll, context_end, column=interval.channel - 1)
        frames = self._history.get_scores(interval)
        return Segment(
            first_sample=self._to_source_sample(start),
            start_s=start / rate_hz,
            end_s=end / rate_hz,
            channel=interval.channel,
            score=interval.score if interval.is_orca_like else float(frames.by_channel.max()),
            continues=interval.continues,
            audio=context_audio[pre_roll : pre_roll + end - start],
            audio_rate_hz=rate_hz,
            context_audio=context_audio,
            pre_roll_s=pre_roll / rate_hz,
            frames=frames,
            threshold=self.threshold,
            filtered_s=self._history.compute_filtered_s(interval),
            suppressed=finished.suppressed,
            species=finished.species,
            evidence_s=finished.evidence_s,
            bearing=self._estimate_bearing(start - pre_roll, context_end),
            species_features=finished.species_features,
            embeddings=self._history.get_embeddings(interval),
        )

    def _estimate_bearing(self, start: int, end: int) -> Bearing | None:
        if not self._spacing_m:
            return None
        audio = self._audio.read(start, end)[:, :2]
        return estimate_bearing(audio, self._model_rate_hz, self._spacing_m)
