"""Extract the calls of input files. A disk cache bounds memory and avoids repeated detection."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydantic import BaseModel, ValidationError
from rich.progress import track

from orca_models.data import extraction
from orca_models.data.audio_cache import Track, load_track
from orca_models.data.clips import MIN_CLIP_DURATION_S, TRAINING_RATE_HZ, Clip
from orca_models.data.extraction import SampleRange
from orca_models.discovery.inputs import InputFile
from orca_models.labels.annotations import Excerpt, Label
from orca_models.progress import console
from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.segmentation import TimeInterval, find_call_intervals
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.lifecycle import StopFlag
from orca_monitor.text import print_error
from orca_monitor.timestamps import NS_PER_S
from orca_monitor.types import Floats

MARGIN_S = 0.35
"""Padding on each side of a call, since annotations and scores miss its low-SNR onset and tail."""


@dataclass(frozen=True, slots=True)
class Call:
    """A call within `excerpt`, which holds its labels. `clip` includes the margins."""

    path: Path
    start_s: float
    end_s: float
    channel: int | None
    start_ns: int | None
    excerpt: Excerpt
    clip: Clip


@dataclass(slots=True)
class ExtractionResult:
    """`segments` holds each detected segment that has a call, and each annotated call."""

    calls: list[Call] = field(default_factory=list)
    segments: list[Clip] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class _CacheIndex(BaseModel):
    """The contents of one track file. A call is (excerpt index, start_s, end_s, channel, range)."""

    segments: list[SampleRange] = []
    calls: list[tuple[int, float, float, int | None, SampleRange]] = []
    failures: list[str] = []

    @property
    def sample_count(self) -> int:
        return max((end for _, end in self.segments), default=0)

    def add_segment(self, track_path: Path, samples: Floats) -> SampleRange:
        limited_samples = samples / np.abs(samples).max(initial=1)
        self.segments.append(extraction.append_samples(track_path, limited_samples))
        return self.segments[-1]

    def add_failure(self, error: object) -> None:
        if str(error) not in self.failures:
            self.failures.append(str(error))


@dataclass(frozen=True, slots=True)
class CallExtractor:
    """An unlabeled file shorter than `one_call_under_s` is treated as a single call."""

    models: ModelSet
    one_call_under_s: float
    cache_directory: Path

    def extract_calls(self, files: Sequence[InputFile]) -> ExtractionResult:
        """Print the error of each invalid file, and retain its decodable audio."""
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        merged_result, stop = ExtractionResult(), StopFlag()
        with extraction.open_thread_pool(stop) as pool:
            results = pool.map(lambda file: self._extract_file(file, stop), files)
            for result in track(results, "Finding calls", len(files), console=console):
                merged_result.calls += result.calls
                merged_result.segments += result.segments
                merged_result.failures += result.failures
                for failure in result.failures:
                    print_error(f"error: {failure}")
        return merged_result

    def _extract_file(self, file: InputFile, stop: StopFlag) -> ExtractionResult:
        try:
            track_path = self.cache_directory / f"{self._compute_cache_key(file)}.f16"
        except OSError as error:
            return ExtractionResult(failures=[f"{file.path}: {error.strerror}; restore the file"])
        index = _read_index(track_path) or self._build_index(file, track_path, stop)
        cached_track, calls = Track(track_path, index.sample_count), []
        for excerpt_index, start_s, end_s, channel, sample_range in index.calls:
            excerpt = file.excerpts[excerpt_index]
            start_ns = file.start_ns and file.start_ns + round(start_s * NS_PER_S)
            clip = Clip(cached_track, *sample_range, Label.ORCA_CALL, excerpt.source)
            calls.append(Call(file.path, start_s, end_s, channel, start_ns, excerpt, clip))
        calls.sort(key=lambda call: call.start_s)
        group = file.excerpts[0].group
        segments = [Clip(cached_track, *r, Label.ORCA_RECORDING, group) for r in index.segments]
        return ExtractionResult(calls, segments, index.failures)

    def _compute_cache_key(self, file: InputFile) -> str:
        """The autoencoder's resume hash includes this key, so it must remain stable."""
        status = file.path.stat()
        intervals = [(e.label.value, e.start_s, e.end_s, e.channel) for e in file.excerpts]
        inputs = file.path, status.st_size, status.st_mtime_ns, intervals
        settings = self.models.detector.hash, self.models.threshold, MARGIN_S
        identity = inputs, settings, file.is_unlabeled and self.one_call_under_s
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:24]

    def _build_index(self, file: InputFile, track_path: Path, stop: StopFlag) -> _CacheIndex:
        index, limit_s = _CacheIndex(), self.one_call_under_s
        track_path.write_bytes(b"")
        try:
            is_single_call = file.is_unlabeled and (
                extraction.measure_duration_s(file.path, limit_s, ignore_corruption=True) < limit_s
            )
            annotated, unannotated = {}, {}
            for excerpt_index, excerpt in enumerate(file.excerpts):
                if is_single_call or excerpt.label is Label.ORCA_CALL:
                    annotated[excerpt_index] = excerpt
                else:
                    unannotated[excerpt_index] = excerpt
            _add_annotated_calls(annotated, track_path, index)
            if unannotated:
                is_labeled = not file.is_unlabeled
                for segment in extraction.extract_segments(
                    file.path, self.models, stop, is_labeled
                ):
                    _add_detected_calls(segment, unannotated, track_path, index)
        except OrcaError as error:
            index.add_failure(error)
        if not (stop.requested or index.failures):  # A failure may be transient.
            track_path.with_suffix(".json").write_text(index.model_dump_json())
        return index


def _read_index(track_path: Path) -> _CacheIndex | None:
    """Return None if the cache entry is missing or incomplete."""
    with suppress(FileNotFoundError, ValidationError):
        index = _CacheIndex.model_validate_json(track_path.with_suffix(".json").read_bytes())
        if track_path.stat().st_size == extraction.BYTES_PER_SAMPLE * index.sample_count:
            return index
    return None


def _add_annotated_calls(calls: dict[int, Excerpt], track_path: Path, index: _CacheIndex) -> None:
    intervals = [(call.start_s, call.end_s or math.inf) for call in calls.values()]
    with TemporaryDirectory(dir=track_path.parent) as directory:
        for (excerpt_index, call), padded in zip(
            calls.items(), _pad_intervals(intervals), strict=True
        ):
            decoded = load_track(
                call.path, call.channel, TRAINING_RATE_HZ, Path(directory), index.add_failure
            )
            duration_s = decoded.sample_count / TRAINING_RATE_HZ
            end_s = min(call.end_s or math.inf, duration_s)
            start, end = (round(min(max(t, 0), duration_s) * TRAINING_RATE_HZ) for t in padded)
            samples = decoded.read_samples(start, end)
            if call.start_s < end_s and extraction.has_signal(samples):
                sample_range = index.add_segment(track_path, samples)
                index.calls.append((excerpt_index, call.start_s, end_s, call.channel, sample_range))
            else:
                index.add_failure(
                    f"{call.path}: expected at least {MIN_CLIP_DURATION_S} s of nonzero audio at "
                    f"{call.start_s:g} s (file duration {duration_s:g} s); "
                    "check the file and its labels"
                )


def _add_detected_calls(
    segment: Segment, excerpts: dict[int, Excerpt], track_path: Path, index: _CacheIndex
) -> None:
    """Add the calls that lie in one of `excerpts` and overlap no annotated call."""
    annotated = [(start, end) for i, start, end, _, _ in index.calls if i not in excerpts]
    intervals, segment_range = find_call_intervals(segment), None
    for interval, padded in zip(intervals, _pad_intervals(intervals), strict=True):
        start_s, end_s = (segment.start_s + time_s for time_s in interval)
        middle_s = (start_s + end_s) / 2
        matches = [i for i, e in excerpts.items() if e.start_s <= middle_s <= (e.end_s or math.inf)]
        if not matches or any(start < end_s and start_s < end for start, end in annotated):
            continue
        if not segment_range:
            samples = resample_audio(segment.context_audio, segment.audio_rate_hz, TRAINING_RATE_HZ)
            segment_range = index.add_segment(track_path, samples)
        segment_start, segment_end = segment_range
        start, end = (
            segment_start + round((segment.pre_roll_s + t) * TRAINING_RATE_HZ) for t in padded
        )
        sample_range = max(start, segment_start), min(end, segment_end)
        index.calls.append((matches[0], start_s, end_s, segment.channel, sample_range))


def _pad_intervals(intervals: Sequence[TimeInterval]) -> Iterator[TimeInterval]:
    """Extend each interval by `MARGIN_S` on both sides, at most halfway to its neighbor."""
    starts, ends = np.sort(np.array(intervals).reshape(-1, 2), axis=0).T
    starts, ends = np.append(starts, np.inf), np.insert(ends, 0, -np.inf)
    for start_s, end_s in intervals:
        before_s = start_s - ends[ends.searchsorted(start_s, "right") - 1]
        after_s = starts[starts.searchsorted(end_s)] - end_s if end_s < math.inf else 0
        yield start_s - min(before_s / 2, MARGIN_S), end_s + min(after_s / 2, MARGIN_S)
