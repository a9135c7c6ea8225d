"""Extract labeled segments, and the background between them, from long recordings."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory

from orca_models.behavior.activity import (
    compute_activity_rates,
    count_trains_in_span,
    measure_click_trains,
)
from orca_models.behavior.dataset import ActivityRates, Example, TrainingData
from orca_models.behavior.label_tracks import LabelTracks
from orca_models.data.audio_cache import Track, load_track
from orca_models.data.extraction import extract_segments
from orca_models.labels.label_sets import LabelSet
from orca_monitor.analysis.behavior import compute_behavior_features
from orca_monitor.analysis.segmentation import MIN_SEGMENT_S, TimeInterval
from orca_monitor.analysis.whistles import count_sounds
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.types import Floats

BACKGROUND_S = 4.0
BACKGROUND_MARGIN_S = 0.7
"""Distance from any call, which excludes reverberation but still fits in a two-second gap."""

Spectrograms = dict[TimeInterval, Floats]
SoundCounts = dict[TimeInterval, tuple[int, int]]
"""The numbers of pulsed calls and of whistles in each detected segment."""


@dataclass(frozen=True, slots=True)
class ChannelReader:
    track: Track
    front_end: FrontEnd

    @property
    def length_s(self) -> float:
        return self.track.sample_count / self.front_end.rate_hz

    def compute_spectrogram(self, span: TimeInterval) -> Floats:
        rate_hz = self.front_end.rate_hz
        samples = self.track.read_samples(*(round(time_s * rate_hz) for time_s in span))
        return compute_behavior_features(self.front_end, samples, rate_hz)


@contextmanager
def open_channel(path: Path, channel: int | None, front_end: FrontEnd) -> Iterator[ChannelReader]:
    """Decode `channel` to a temporary file. None selects the one of highest level variance."""
    with TemporaryDirectory() as directory:
        track = load_track(path, channel, front_end.rate_hz, Path(directory))
        yield ChannelReader(track, front_end)


@dataclass(frozen=True, slots=True)
class ObservationInterval:
    """The behaviors observed during `span` of one file."""

    span: TimeInterval
    behaviors: LabelSet


@dataclass(frozen=True, slots=True)
class ObservedFile:
    """Files with the same `recording` are held out together."""

    path: Path
    recording: str
    intervals: list[ObservationInterval]

    def get_behaviors(self, span: TimeInterval) -> LabelSet:
        """Return the behaviors observed during `span`, or none unless over half was observed."""
        (position_s, end_s), observed_s, behaviors = span, 0.0, LabelSet()
        for interval in sorted(self.intervals, key=lambda interval: interval.span):
            if interval.span[0] < end_s and interval.span[1] > span[0]:
                behaviors |= interval.behaviors
                overlap_start_s = max(interval.span[0], position_s)
                position_s = max(min(interval.span[1], end_s), position_s)
                observed_s = observed_s + position_s - overlap_start_s
        return behaviors if 2 * observed_s > end_s - span[0] else LabelSet()


@dataclass(frozen=True, slots=True)
class ExampleExtractor:
    """`segment_source` is the station's detector, or the user's annotations."""

    front_end: FrontEnd
    segment_source: ModelSet | LabelTracks
    log: Callable[[str], None]

    def extract_examples(self, files: Sequence[ObservedFile], data: TrainingData) -> None:
        """Add each file's examples to `data`, or else its error."""
        unobserved_count = 0
        for file_number, file in enumerate(files, 1):
            try:
                sound_counts: SoundCounts = {}
                segments, backgrounds = self._compute_spectrograms(file.path, sound_counts)
                rates = _measure_activity(file.path, sound_counts)
            except OrcaError as error:
                data.errors.append(str(error))
                continue
            self.log(f"{file_number} of {len(files)}, {file.path}: {len(segments)} segments")
            unobserved_count += sum(not file.get_behaviors(span) for span in segments)
            for examples, features in (data.segments, segments), (data.backgrounds, backgrounds):
                for span, spectrogram in features.items():
                    if behaviors := file.get_behaviors(span):
                        example = Example(
                            spectrogram, behaviors, file.recording, activity=rates.get(span)
                        )
                        examples.append(example)
        if unobserved_count:
            data.messages.append(
                f"{unobserved_count} segments are excluded: no observation covers them"
            )

    def _compute_spectrograms(
        self, path: Path, sound_counts: SoundCounts
    ) -> tuple[Spectrograms, Spectrograms]:
        """Return the spectrograms of the segments and of the background. Fill `sound_counts`."""
        detected: Spectrograms = {}
        channels = []
        if isinstance(self.segment_source, LabelTracks):
            spans, sound_spans = self.segment_source.read_intervals(path)
        else:
            sound_spans = []
            for segment in extract_segments(path, self.segment_source, keep_suppressed=True):
                sound_spans.append((segment.start_s, segment.end_s))
                if segment.suppressed:  # Another species is neither an example nor background.
                    continue
                detected[segment.start_s, segment.end_s] = compute_behavior_features(
                    self.front_end, segment.audio, segment.audio_rate_hz
                )
                sound_counts[segment.start_s, segment.end_s] = count_sounds(segment)
                channels.append(segment.channel)
            if not detected:
                return {}, {}
            spans = list(detected)
        # The remainder of a segment that was split at the length limit may be too short.
        spans = [span for span in spans if span[1] - span[0] > MIN_SEGMENT_S]
        with open_channel(path, mode(channels) if channels else None, self.front_end) as reader:
            if spans and spans[-1][1] > reader.length_s + MIN_SEGMENT_S:
                raise OrcaError(
                    f"{path}: its labels reach {spans[-1][1]:g} s, beyond its duration of "
                    f"{reader.length_s:g} s; check that they belong to this file"
                )
            segments = {
                span: detected[span] if detected else reader.compute_spectrogram(span)
                for span in spans
            }
            background_spans = find_background_spans(sound_spans, reader.length_s)
            return segments, {span: reader.compute_spectrogram(span) for span in background_spans}


def _measure_activity(path: Path, sound_counts: SoundCounts) -> dict[TimeInterval, ActivityRates]:
    trains = measure_click_trains(path) if sound_counts else []
    return {
        span: compute_activity_rates(counts + count_trains_in_span(trains, span), span[1] - span[0])
        for span, counts in sound_counts.items()
    }


def find_background_spans(
    sound_spans: Sequence[TimeInterval], length_s: float
) -> Iterator[TimeInterval]:
    """Yield the background just before each of `sound_spans`, and after the last one."""
    gap_start_s = 0.0
    for start_s, end_s in sorted(sound_spans):
        gap_end_s = start_s - BACKGROUND_MARGIN_S
        if gap_end_s - gap_start_s > MIN_SEGMENT_S:
            yield max(gap_start_s, gap_end_s - BACKGROUND_S), gap_end_s
        gap_start_s = max(gap_start_s, end_s + BACKGROUND_MARGIN_S)
    if sound_spans and length_s - gap_start_s > MIN_SEGMENT_S:
        yield gap_start_s, min(gap_start_s + BACKGROUND_S, length_s)
