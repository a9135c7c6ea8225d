"""Locate and embed the calls in a query file or in a stored clip."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orca_monitor.analysis.call_types import MAX_CLASSIFIED_S, classify_calls, compute_call_levels
from orca_monitor.analysis.events import PipelineEvent, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.analysis.segmentation import MIN_CALL_S, TimeInterval, find_call_intervals
from orca_monitor.audio.decoding import BLOCK_S, AudioFile
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model import Model
from orca_monitor.types import Floats

MAX_QUERY_S = 3_600
EXCERPT_S = 2.0
"""The duration of the loudest excerpt, which replaces a call if the detector finds none."""
_SALIENT_LEVEL_DB = 6
"""Levels less than this above the noise floor do not count toward an excerpt's loudness."""


class EmbeddedCall(NamedTuple):
    """`is_detected` is false for an excerpt that was chosen by its loudness."""

    start_s: float
    end_s: float
    embedding: Floats
    is_detected: bool


class Excerpt(NamedTuple):
    """An interval, with the surrounding mono `audio`, which begins at `audio_start_s`."""

    start_s: float
    end_s: float
    audio: Floats
    audio_start_s: float
    rate_hz: int


def embed_query_file(path: Path, detector: Model, model: Model) -> list[EmbeddedCall]:
    """Return the calls that the detector finds, or else the loudest excerpt of any channel."""
    with AudioFile(path) as file:
        rate_hz = file.rate_hz
        _validate_duration(path, file.declared_samples / rate_hz)
        excerpts = iter_detected_calls(detector, _iter_query_blocks(path, file), rate_hz)
        if calls := [_embed_excerpt(model, excerpt, is_detected=True) for excerpt in excerpts]:
            return calls
    with AudioFile(path) as file:
        loudest = find_loudest_excerpt(model.card.front_end, file.read_blocks(), rate_hz)
    if not loudest:
        raise OrcaError(
            f"{path}: the audio is silent or shorter than {MIN_CALL_S} s; expected a call"
        )
    return [_embed_excerpt(model, loudest, is_detected=False)]


def iter_detected_calls(
    detector: Model, blocks: Iterable[Floats], rate_hz: int
) -> Iterator[Excerpt]:
    """Yield the calls in (samples, channels) `blocks`, with the intervals that a scan gives."""
    for event in _iter_pipeline_events(detector, blocks, rate_hz):
        if isinstance(event, Segment):
            context = event.context_audio, event.start_s - event.pre_roll_s, event.audio_rate_hz
            for start_s, end_s in find_call_intervals(event):
                yield Excerpt(event.start_s + start_s, event.start_s + end_s, *context)


def find_loudest_excerpt(
    front_end: FrontEnd, blocks: Iterable[Floats], rate_hz: int
) -> Excerpt | None:
    """Return the loudest excerpt of (samples, channels) `blocks`, or None if they are silent."""
    loudest, max_loudness, offset_s = None, -1.0, 0.0
    for block in blocks:
        for samples in np.nan_to_num(block, posinf=0, neginf=0).T:
            if len(samples) < MIN_CALL_S * rate_hz or not np.ptp(samples):
                continue
            loudness, (start_s, end_s) = _find_loudest_interval(front_end, samples, rate_hz)
            if loudness > max_loudness:
                loudest = Excerpt(offset_s + start_s, offset_s + end_s, samples, offset_s, rate_hz)
                max_loudness = loudness
        offset_s += len(block) / rate_hz
    return loudest


def _embed_excerpt(model: Model, excerpt: Excerpt, is_detected: bool) -> EmbeddedCall:
    start_s, end_s, audio, audio_start_s, rate_hz = excerpt
    interval = start_s - audio_start_s, end_s - audio_start_s
    (prediction,) = classify_calls(model, audio, rate_hz, [interval])
    return EmbeddedCall(start_s, end_s, prediction.embedding, is_detected)


def _find_loudest_interval(
    front_end: FrontEnd, samples: Floats, rate_hz: int
) -> tuple[float, TimeInterval]:
    """Return the summed level of the loudest `EXCERPT_S`, and its interval."""
    duration_s = len(samples) / rate_hz
    levels_db, _ = compute_call_levels(front_end, samples, rate_hz, (0, duration_s))
    levels_db = np.nan_to_num(levels_db)
    salience = np.maximum(levels_db - np.median(levels_db, axis=0) - _SALIENT_LEVEL_DB, 0)
    frame_levels = salience.sum(axis=1)
    if duration_s <= MAX_CLASSIFIED_S:
        return float(frame_levels.sum()), (0.0, duration_s)
    # The taper centers a sound that is shorter than the excerpt.
    window = 1 + np.hanning(round(EXCERPT_S / front_end.frame_s))
    sums = np.convolve(frame_levels, window / window.mean(), "valid")
    start_s = int(sums.argmax()) * front_end.frame_s
    return float(sums.max()), (start_s, min(start_s + EXCERPT_S, duration_s))


def split_blocks(samples: Floats, rate_hz: int) -> list[Floats]:
    """Return mono `samples` as (samples, 1) blocks of at most `BLOCK_S`, all about equally long."""
    return np.array_split(samples[:, None], len(samples) // round(BLOCK_S * rate_hz) + 1)


def _iter_pipeline_events(
    detector: Model, blocks: Iterable[Floats], rate_hz: int
) -> Iterator[PipelineEvent]:
    pipeline, position = None, 0
    for block in blocks:
        pipeline = pipeline or Pipeline(detector, rate_hz, block.shape[1])
        yield from pipeline.feed(position, block)
        position += len(block)
    if pipeline:
        yield from pipeline.finish()


def _iter_query_blocks(path: Path, file: AudioFile) -> Iterator[Floats]:
    """Enforce the duration limit for formats whose header does not declare a length."""
    sample_count = 0
    for block in file.read_blocks():
        sample_count += len(block)
        _validate_duration(path, sample_count / file.rate_hz)
        yield block


def _validate_duration(path: Path, duration_s: float) -> None:
    if duration_s > MAX_QUERY_S + 1:
        raise UsageError(
            f"{path}: a query may last at most {MAX_QUERY_S // 60} min; "
            "cut out the calls to search for"
        )
