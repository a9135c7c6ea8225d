"""Run one file, or one chunk of a file sequence, through the analysis pipeline."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.acoustics import MEASUREMENT_CONTEXT_S, AcousticMeter, Measurement
from orca_monitor.analysis.events import Gap, PipelineEvent, Scores, Segment
from orca_monitor.analysis.pipeline import MAX_CONTEXT_S, Pipeline, ResumePoint
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.lifecycle import StopFlag
from orca_monitor.output.classification import classify_segment
from orca_monitor.output.records import Origin
from orca_monitor.scanning.chunks import PRE_ROLL_S, Chunk, ChunkOptions
from orca_monitor.scanning.effort import EffortMeter, Span
from orca_monitor.scanning.events import (
    EffortInterval,
    EncodedClip,
    FileError,
    FileKey,
    MeasurementResult,
    ProgressUpdate,
    ScanEvent,
    ScoreRows,
    SegmentResult,
)
from orca_monitor.storage.clip_buffer import ClipBuffer
from orca_monitor.storage.clips import encode_flac, serialize_embeddings
from orca_monitor.types import Floats

_OVERRUN_STEP_S = 4
"""Past a chunk's end, audio is fed in blocks of this duration until its last segment closes."""
_TIME_DECIMALS = 9


class TruncatedSequenceError(Exception):
    """A run of segments continues past the last file of a truncated chunk."""


def scan_file(path: str, models: ModelSet, stop: StopFlag) -> Iterator[PipelineEvent]:
    """Yield a file's events. For a corrupt file, raise after yielding all recoverable ones."""
    with AudioFile(path) as file:
        pipeline = Pipeline(models.detector, file.rate_hz, file.channels, models.threshold)
        position = 0
        try:
            for block in file.read_blocks():
                yield from pipeline.feed(position, block)
                position += len(block)
                if stop.requested:
                    break
        except OrcaError:
            yield from pipeline.finish()
            raise
        yield from pipeline.finish()


class ChunkScanner:
    """Produces the same results for a chunk as a scan of its whole sequence would."""

    def __init__(self, chunk: Chunk, models: ModelSet, options: ChunkOptions) -> None:
        self._chunk, self._sequence = chunk, chunk.sequence
        self._models, self._options = models, options
        self._model_rate_hz = models.detector.card.front_end.rate_hz
        rate_hz, channels = self._sequence.rate_hz, self._sequence.channels
        scoring_start_s = max(math.floor(chunk.start_s - PRE_ROLL_S), 0)
        context_s = max(MAX_CONTEXT_S, MEASUREMENT_CONTEXT_S if options.with_levels else 0)
        self._first_sample = max(scoring_start_s - context_s, 0) * rate_hz
        resume = ResumePoint(scoring_start_s * self._model_rate_hz, False, self._first_sample)
        # A segment below a higher threshold is dropped here, since it may start a run.
        embed = options.with_clips or options.with_embeddings
        self._pipeline = Pipeline(
            models.detector,
            rate_hz,
            channels,
            models.frame_threshold,
            resume,
            embed,
            options.hydrophone_spacing_m,
        )
        self._pipeline.site_filter = options.site_filter
        self._clips = ClipBuffer(rate_hz, channels) if options.with_clips else None
        self._effort: deque[tuple[float, EffortInterval]] = deque()
        self._measurements: deque[tuple[float, MeasurementResult]] = deque()
        self._gaps: deque[tuple[float, FileError]] = deque()
        self._scored_s = 0.0
        self._owns_run = self._is_done = False

    def scan_chunk(self, stop: StopFlag) -> Iterator[ScanEvent]:
        """Yield the chunk's events. A stop request closes the open segment, as end of file does."""
        chunk, sequence = self._chunk, self._sequence
        first_index = sequence.get_file_index(self._first_sample / sequence.rate_hz)
        for file_index in range(first_index, len(sequence.files)):
            path = sequence.files[file_index].path
            try:
                yield from self._scan_file(file_index, stop)
            except OrcaError as error:
                yield FileError(path, str(error))
            if self._is_done or stop.requested:
                break
        if chunk.is_truncated and not (self._is_done or stop.requested):
            raise TruncatedSequenceError
        yield from self._convert_events(self._pipeline.finish())
        yield from self._pop_queued_events(math.inf)
        if not stop.requested:
            has_audio = bool(self._pipeline.analyzed_s or self._pipeline.lost_s)
            yield ProgressUpdate(chunk.sequence_index, chunk.end_s, path, True, has_audio)

    def _scan_file(self, file_index: int, stop: StopFlag) -> Iterator[ScanEvent]:
        recording, offset = self._sequence.files[file_index], self._sequence.offsets[file_index]
        path, position = recording.path, max(self._first_sample, offset)
        try:
            file = AudioFile(recording.absolute_path, path)
        except OrcaError as error:
            yield FileError(path, str(error), became_unavailable=bool(recording.sample_count))
            return
        with file:
            if (file.rate_hz, file.channels) != (recording.rate_hz, recording.channels):
                raise OrcaError(f"{path}: audio format changed during the scan; scan it again")
            band_high_hz = self._models.detector.card.front_end.high_hz
            meter = EffortMeter(recording, position - offset, band_high_hz, self._options.flat_dbfs)
            start = position - self._sequence.get_zero_sample(file_index)
            acoustic_meter = self._create_acoustic_meter()
            try:
                for block in file.read_blocks(start=start, end=recording.end_sample):
                    for samples in self._split_overrun(position, block):
                        self._queue_effort(file_index, meter.feed(samples))
                        if acoustic_meter:
                            measurements = acoustic_meter.feed(position - offset, samples)
                            self._queue_measurements(file_index, measurements)
                        yield from self._analyze_audio(position, samples)
                        position += len(samples)
                        self._is_done = self._is_chunk_complete()
                        if self._is_done or stop.requested:
                            return file.raise_if_corrupt()
                    yield from self._report_progress(path)
            finally:
                self._queue_effort(file_index, meter.finish())
                if acoustic_meter and not (self._is_done or stop.requested):
                    self._queue_measurements(file_index, acoustic_meter.flush())

    def _create_acoustic_meter(self) -> AcousticMeter | None:
        """Each recording has its own, so adding a file never changes its neighbors' results."""
        options, sequence = self._options, self._sequence
        if not (options.with_clicks or options.with_levels):
            return None
        return AcousticMeter(
            sequence.rate_hz, sequence.channels, options.with_clicks, options.with_levels
        )

    def _analyze_audio(self, position: int, samples: Floats) -> Iterator[ScanEvent]:
        if self._clips:
            self._clips.append(position, samples)
        yield from self._convert_events(self._pipeline.feed(position, samples))
        yield from self._pop_queued_events(self._scored_s)
        if self._clips:
            self._clips.discard_before(self._get_resume_s())

    def _report_progress(self, path: str) -> Iterator[ProgressUpdate]:
        chunk, time_s = self._chunk, self._scored_s
        if chunk.start_s < time_s < chunk.end_s:
            yield ProgressUpdate(chunk.sequence_index, time_s, path, self._get_resume_s() >= time_s)

    def _get_resume_s(self) -> float:
        return self._pipeline.get_resume_point().model_sample / self._model_rate_hz

    def _get_file_key(self, file_index: int) -> FileKey:
        return FileKey(self._chunk.sequence_index, self._sequence.offsets[file_index])

    def _queue_effort(self, file_index: int, spans: list[Span]) -> None:
        """A chunk owns the windows that end in it, since its context covers their start."""
        key, file = self._get_file_key(file_index), self._sequence.files[file_index]
        for span in spans:
            known_s = (key.offset + span.window_end) / file.rate_hz
            if self._chunk.start_s < known_s <= self._chunk.end_s:
                times_s = span.start / file.rate_hz, span.end / file.rate_hz
                interval = EffortInterval(
                    key, file.path, *times_s, span.fault, span.invalid_channels
                )
                self._effort.append((known_s, interval))

    def _queue_measurements(self, file_index: int, measurements: list[Measurement]) -> None:
        """A chunk owns the measurements that become known in it."""
        key, file = self._get_file_key(file_index), self._sequence.files[file_index]
        for measurement in measurements:
            known_s = (key.offset + round(measurement.known_s * file.rate_hz)) / file.rate_hz
            if self._chunk.start_s < known_s <= self._chunk.end_s:
                origin = Origin.from_file(file.path, file.absolute_path, file.zero_ns)
                offset_s = (key.offset - self._sequence.get_zero_sample(file_index)) / file.rate_hz
                result = MeasurementResult(key, origin, offset_s, measurement.result)
                self._measurements.append((known_s, result))

    def _pop_queued_events(self, time_s: float) -> Iterator[ScanEvent]:
        """Yield only what a chunk that resumes at `time_s` would not yield again."""
        for queue in self._effort, self._measurements, self._gaps:
            while queue and queue[0][0] <= time_s:
                yield queue.popleft()[1]

    def _split_overrun(self, position: int, block: Floats) -> list[Floats]:
        """Split the part of `block` that lies past the chunk's end into short blocks."""
        step = _OVERRUN_STEP_S * self._sequence.rate_hz
        first_split = self._chunk.end_s * self._sequence.rate_hz + step / 2 - position
        splits = range(int(min(max(first_split, step), len(block))), len(block), step)
        return [block[start:end] for start, end in pairwise([0, *splits, len(block)])]

    def _is_chunk_complete(self) -> bool:
        if self._scored_s < self._chunk.end_s:
            return False
        if self._pipeline.get_resume_point().continues:
            return not self._owns_run
        return self._get_resume_s() >= self._chunk.end_s

    def _convert_events(self, events: list[PipelineEvent]) -> Iterator[ScanEvent]:
        """Convert pipeline events to scan events, dropping those that other chunks own."""
        start_s, end_s = self._chunk.start_s, self._chunk.end_s
        for event in events:
            if isinstance(event, Scores):
                self._scored_s = float(event.end_s[-1])
                if self._options.with_scores:
                    is_owned = (start_s <= event.start_s) & (event.start_s < end_s)
                    yield from self._split_scores(_select_frames(event, is_owned))
            elif isinstance(event, Segment):
                if not event.continues:
                    self._owns_run = start_s <= event.start_s < end_s
                if self._owns_run and event.meets_threshold(self._models.threshold):
                    yield self._create_result(event)
            elif isinstance(event, Gap) and event.cause == "not_finite":
                self._queue_gap(max(event.start_s, start_s), min(event.end_s, end_s))

    def _split_scores(self, scores: Scores) -> Iterator[ScoreRows]:
        """A frame that spans two files is written for both, so that each is fully covered."""
        if not len(scores.start_s):
            return
        sequence = self._sequence
        first_index = sequence.get_file_index(scores.start_s[0])
        for index in range(first_index, sequence.get_file_index(scores.end_s[-1]) + 1):
            low = sequence.get_offset_s(index)
            high = sequence.get_offset_s(index + 1) if index + 1 < len(sequence.files) else math.inf
            frames = _select_frames(scores, (scores.end_s > low) & (scores.start_s < high))
            zero_s = sequence.get_zero_sample(index) / sequence.rate_hz
            start_s, end_s = (
                np.clip(t, low, high) - zero_s for t in (frames.start_s, frames.end_s)
            )
            if zero_s:
                start_s, end_s = start_s.round(_TIME_DECIMALS), end_s.round(_TIME_DECIMALS)
            frames = replace(frames, start_s=start_s, end_s=end_s)
            yield ScoreRows(sequence.files[index].path, frames)

    def _queue_gap(self, start_s: float, end_s: float) -> None:
        """A gap that spans several files is split, so that each file reports its own part."""
        sequence = self._sequence
        while start_s < end_s:
            index = sequence.get_file_index(start_s)
            is_last = index + 1 == len(sequence.files)
            split_s = end_s if is_last else min(sequence.get_offset_s(index + 1), end_s)
            zero_s = sequence.get_zero_sample(index) / sequence.rate_hz
            gap = FileError(sequence.files[index].path, None, start_s - zero_s, split_s - zero_s)
            self._gaps.append((split_s, gap))
            start_s = split_s

    def _create_result(self, segment: Segment) -> SegmentResult:
        """Times in the result are relative to the file in which the segment starts."""
        index = self._sequence.get_file_index(segment.start_s)
        file, zero_sample = self._sequence.files[index], self._sequence.get_zero_sample(index)
        clip = self._encode_clip(self._clips, segment, index) if self._clips else None
        if offset_s := zero_sample / file.rate_hz:
            segment = replace(
                segment,
                first_sample=segment.first_sample - zero_sample,
                start_s=round(segment.start_s - offset_s, _TIME_DECIMALS),
                end_s=round(segment.end_s - offset_s, _TIME_DECIMALS),
            )
        origin = Origin.from_file(file.path, file.absolute_path, file.zero_ns)
        record, call_embeddings = classify_segment(origin, segment, self._models)
        if segment.filtered_s:
            record["filtered_s"] = segment.filtered_s
        embeddings = segment.embeddings if self._options.with_embeddings else None
        return SegmentResult(
            record, self._get_file_key(index), segment.evidence_s, clip, embeddings, call_embeddings
        )

    def _encode_clip(self, clips: ClipBuffer, segment: Segment, file_index: int) -> EncodedClip:
        clip, embeddings = clips.extract_clip(segment), b""
        if segment.embeddings is not None:
            embeddings = serialize_embeddings(segment.embeddings, self._models.detector.hash)
        start_s = round(clip.start_s - self._sequence.get_offset_s(file_index), _TIME_DECIMALS)
        end_s = start_s + clip.duration_s
        return EncodedClip(start_s, end_s, encode_flac(clip), embeddings)


def _select_frames(scores: Scores, mask: NDArray[np.bool_]) -> Scores:
    return Scores(scores.start_s[mask], scores.end_s[mask], scores.by_channel[mask])
