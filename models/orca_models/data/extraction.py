"""Extract segments from audio with the station's pipeline, and cache their samples on disk.

Call types, behavior and discovery all extract audio this way. Each task's own `extraction` module
decides only which intervals to keep.
"""

import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from orca_models.data.audio_cache import STORAGE_SCALE
from orca_models.data.clips import MIN_CLIP_DURATION_S, TRAINING_RATE_HZ
from orca_monitor.analysis.events import PipelineEvent, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_set import ModelSet
from orca_monitor.lifecycle import StopFlag
from orca_monitor.scanning.scanner import scan_file
from orca_monitor.types import Floats

MAX_THREAD_COUNT = 4
BYTES_PER_SAMPLE = 2

SampleRange = tuple[int, int]


def extract_segments(
    audio: Path | Floats,
    models: ModelSet,
    stop: StopFlag | None = None,
    keep_suppressed: bool = False,
) -> Iterator[Segment]:
    """Yield the orca segments of a file, or of mono samples at `TRAINING_RATE_HZ`.

    `keep_suppressed` adds those of other species, for audio whose label overrides that decision.
    A corrupt file raises `OrcaError` after its recoverable segments.
    """
    events: Iterable[PipelineEvent]
    if isinstance(audio, Path):
        events = scan_file(str(audio), models, stop or StopFlag())
    else:
        pipeline = Pipeline(models.detector, TRAINING_RATE_HZ, 1, models.threshold)
        events = [*pipeline.feed(0, audio[:, None]), *pipeline.finish()]
    segments = (event for event in events if isinstance(event, Segment))
    return (segment for segment in segments if keep_suppressed or not segment.suppressed)


def append_samples(track_path: Path, samples: Floats) -> SampleRange:
    """Append `samples` to a `Track` file, and return their range in it."""
    with track_path.open("ab") as file:
        start = file.tell() // BYTES_PER_SAMPLE
        file.write((samples * STORAGE_SCALE).astype(np.float16).tobytes())
    return start, start + len(samples)


def has_signal(samples: Floats) -> bool:
    """Return whether `samples` last at least `MIN_CLIP_DURATION_S` and are not all zero."""
    return len(samples) >= MIN_CLIP_DURATION_S * TRAINING_RATE_HZ and bool(samples.any())


def measure_duration_s(
    path: Path, limit_s: float = math.inf, ignore_corruption: bool = False
) -> float:
    """Return the decoded duration, since headers can be wrong. Decoding stops after `limit_s`."""
    sample_count = 0
    with AudioFile(path) as file, suppress(OrcaError) if ignore_corruption else nullcontext():
        for block in file.read_blocks(block_s=5):
            if (sample_count := sample_count + len(block)) >= limit_s * file.rate_hz:
                break
    return sample_count / file.rate_hz


@contextmanager
def open_thread_pool(stop: StopFlag | None = None) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool for decoding, FFTs and inference, all of which release the GIL.

    On exit, pending tasks are canceled and `stop` is set for the running ones.
    """
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREAD_COUNT))
    try:
        with threadpool_limits(1, "blas"):
            yield pool
    finally:
        if stop:
            stop.request()
        pool.shutdown(cancel_futures=True)
