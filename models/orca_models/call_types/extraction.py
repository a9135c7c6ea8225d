"""Extract the audio of each catalog label, with the call boundaries that a station would find."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import track

from orca_models.data.audio_cache import ErrorCallback, Track
from orca_models.data.clips import (
    MIN_CLIP_DURATION_S,
    TRAINING_RATE_HZ,
    Clip,
    prepare_clips,
    subsample_clips,
)
from orca_models.data.extraction import append_samples, extract_segments, has_signal
from orca_models.labels.annotations import Excerpt, Label
from orca_models.progress import console
from orca_monitor.analysis.call_types import CALL_CONTEXT_S
from orca_monitor.analysis.segmentation import TimeInterval, find_call_intervals
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet, load_models
from orca_monitor.types import Floats

CHUNK_SAMPLE_COUNT, MAX_CHUNK_COUNT = 3 * TRAINING_RATE_HZ, 8
MAX_SEARCH_SAMPLE_COUNT = 60 * TRAINING_RATE_HZ
"""Only the middle of a longer excerpt is searched for calls."""


@dataclass(frozen=True, slots=True)
class CatalogExample:
    """A call or a chunk of other audio, at `span` of the excerpt's file.

    `clip` includes the surrounding context, and begins at `clip_start_s` of the file.
    """

    excerpt: Excerpt
    span: TimeInterval
    clip: Clip
    clip_start_s: float

    def read_with_context(self) -> tuple[Floats, TimeInterval]:
        """Return the clip's samples, and `span` relative to them."""
        start_s, end_s = (time_s - self.clip_start_s for time_s in self.span)
        return self.clip.read_samples(), (start_s, end_s)


def extract_examples(
    excerpts: Sequence[Excerpt], cache_directory: Path, on_error: ErrorCallback
) -> list[CatalogExample]:
    """Report each invalid file to `on_error`, and retain its decodable audio."""
    models = load_models(None, None, None, False)
    examples: list[list[CatalogExample]] = [[] for _ in excerpts]
    indexed_directories = iter_excerpts_by_file(excerpts, cache_directory)
    for index, directory in track(
        indexed_directories, "Finding calls", len(excerpts), console=console
    ):
        excerpt = excerpts[index]
        try:
            for clip in prepare_clips([excerpt], TRAINING_RATE_HZ, directory, on_error):
                if has_signal(clip.read_samples()):
                    for span in _select_spans(excerpt, clip, models):
                        examples[index].append(_cache_example(excerpt, clip, span, cache_directory))
                elif excerpt.call_type:
                    raise OrcaError(
                        f"{excerpt.path}: the call at {excerpt.start_s:g} s is silent, or shorter "
                        f"than {MIN_CLIP_DURATION_S} s; correct or remove its annotation"
                    )
        except OrcaError as error:
            on_error(error)
    return [example for excerpt_examples in examples for example in excerpt_examples]


def iter_excerpts_by_file(excerpts: Sequence[Excerpt], parent: Path) -> Iterator[tuple[int, Path]]:
    """Yield each excerpt's index, with a temporary directory that is deleted after its file.

    A catalog may refer to a whole season, and each hour decodes to 170 MB or more.
    """
    indices_by_path = defaultdict(list)
    for index, excerpt in enumerate(excerpts):
        indices_by_path[excerpt.path].append(index)
    for indices in indices_by_path.values():
        with TemporaryDirectory(dir=parent) as directory:
            yield from ((index, Path(directory)) for index in indices)


def copy_clip(clip: Clip, cache_directory: Path) -> Clip:
    """Return a copy in `cache_directory`, which outlives the original track."""
    track_path = cache_directory / "examples.f16"
    start, end = append_samples(track_path, clip.read_samples())
    return replace(clip, track=Track(track_path, end), start=start, end=end)


def _cache_example(
    excerpt: Excerpt, clip: Clip, span: TimeInterval, cache_directory: Path
) -> CatalogExample:
    start = max(round((span[0] - CALL_CONTEXT_S) * TRAINING_RATE_HZ), 0)
    end = min(round((span[1] + CALL_CONTEXT_S) * TRAINING_RATE_HZ), clip.track.sample_count)
    cached_clip = copy_clip(replace(clip, start=start, end=end), cache_directory)
    return CatalogExample(excerpt, span, cached_clip, start / TRAINING_RATE_HZ)


def _select_spans(excerpt: Excerpt, clip: Clip, models: ModelSet) -> Iterator[TimeInterval]:
    start_s, end_s = clip.start / TRAINING_RATE_HZ, clip.end / TRAINING_RATE_HZ
    if not excerpt.label.is_orca:
        for chunk in subsample_clips(clip.split_into_chunks(CHUNK_SAMPLE_COUNT), MAX_CHUNK_COUNT):
            yield chunk.start / TRAINING_RATE_HZ, chunk.end / TRAINING_RATE_HZ
    elif excerpt.label == Label.ORCA_CALL:
        # Discovery's manifest gives rounded times even for a whole file.
        omitted_s = (clip.track.sample_count - len(clip)) / TRAINING_RATE_HZ
        calls = _detect_calls(clip, models) if excerpt.end_s is None or omitted_s < 0.01 else []
        yield (calls[0][0], calls[-1][1]) if calls else (start_s, end_s)
    elif excerpt.call_type:
        middle_s = (start_s + end_s) / 2
        calls = _detect_calls(clip, models) or [(max(middle_s - 1, start_s), middle_s + 1)]
        yield max(calls, key=lambda call: (call[0] <= middle_s <= call[1], call[1] - call[0]))
    else:
        yield from _detect_calls(clip, models)


def _detect_calls(clip: Clip, models: ModelSet) -> list[TimeInterval]:
    start = clip.start + max(len(clip) - MAX_SEARCH_SAMPLE_COUNT, 0) // 2
    samples = clip.track.read_samples(start, min(start + MAX_SEARCH_SAMPLE_COUNT, clip.end))
    offset_s = start / TRAINING_RATE_HZ
    return [
        (offset_s + segment.start_s + start_s, offset_s + segment.start_s + end_s)
        for segment in extract_segments(samples, models, keep_suppressed=True)
        for start_s, end_s in find_call_intervals(segment)
    ]
