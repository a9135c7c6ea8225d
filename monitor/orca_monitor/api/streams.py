"""Detect segments in an array, or in a stream of blocks."""

from datetime import datetime
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orca_monitor.analysis.events import Gap, PipelineEvent, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.analysis.segmentation import MIN_SEGMENT_S, SEGMENT_GAP_S
from orca_monitor.api.options import (
    ModelOptions,
    create_model_config,
    emit_warning,
    validate_spacing,
)
from orca_monitor.audio.decoding import BLOCK_S, pcm_to_floats
from orca_monitor.errors import UsageError
from orca_monitor.output.classification import create_segment_record
from orca_monitor.output.records import Origin, SegmentRecord
from orca_monitor.timestamps import datetime_to_ns
from orca_monitor.types import MAX_CHANNELS, MAX_RATE_HZ, MIN_RATE_HZ, Floats

_IDLE_BATCH_S, _OPEN_BATCH_S = MIN_SEGMENT_S + SEGMENT_GAP_S, 0.75
"""Each pipeline call reruns the network over its context, so small blocks are batched. Without an
open segment, none can end within the longer duration."""


def scan_array(
    samples: ArrayLike,
    rate_hz: int,
    *,
    start_time: datetime | None = None,
    suppressed: bool = False,
    hydrophone_spacing_m: float | None = None,
    **options: Unpack[ModelOptions],
) -> list[SegmentRecord]:
    """Return the segments in (samples,) or (samples, channels) audio."""
    stream = Stream(
        rate_hz,
        start_time=start_time,
        source="array",
        suppressed=suppressed,
        hydrophone_spacing_m=hydrophone_spacing_m,
        **options,
    )
    return stream.feed(samples) + stream.finish()


class Stream:
    """Accepts audio in blocks of any size, and returns each segment once it has ended."""

    def __init__(
        self,
        rate_hz: int,
        *,
        start_time: datetime | None = None,
        source: str = "stream",
        suppressed: bool = False,
        hydrophone_spacing_m: float | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        if np.ndim(rate_hz) or not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ or rate_hz % 1:
            raise UsageError(
                f"rate_hz: expected an integer from {MIN_RATE_HZ} to {MAX_RATE_HZ}, "
                f"found {rate_hz!r:.40}"
            )
        if start_time is not None and not getattr(start_time, "tzinfo", None):
            raise UsageError(
                f"start_time: expected a datetime with a time zone, found {start_time!r}"
            )
        self._spacing_m = validate_spacing(hydrophone_spacing_m)
        self._rate_hz, self._models = int(rate_hz), create_model_config(**options).load_models()
        self._origin = Origin(
            source, {"source": source}, datetime_to_ns(start_time) if start_time else None
        )
        self._lists_suppressed = suppressed
        self._pipeline: Pipeline | None = None
        self._batch: list[Floats] = []
        self._channels = self._position = self._batch_size = 0

    def feed(self, samples: ArrayLike) -> list[SegmentRecord]:
        """Process a (samples,) or (samples, channels) block. Integers are scaled by their dtype."""
        block = _validate_samples(samples)
        if not len(block):
            return []
        if not self._pipeline:
            if self._spacing_m and block.shape[1] < 2:
                raise UsageError("hydrophone_spacing_m: requires at least 2 channels, found 1")
            self._channels, models = block.shape[1], self._models
            shape = self._rate_hz, self._channels
            self._pipeline = Pipeline(
                models.detector, *shape, models.threshold, hydrophone_spacing_m=self._spacing_m
            )
        if block.shape[1] != self._channels:
            raise UsageError(
                f"samples: expected {self._channels} channels as before, found {block.shape[1]}; "
                "create a new Stream"
            )
        segments, chunk_size = [], round(BLOCK_S * self._rate_hz)
        for start in range(0, len(block), chunk_size):
            self._batch.append(pcm_to_floats(block[start : start + chunk_size]))
            self._batch_size += len(self._batch[-1])
            batch_s = _OPEN_BATCH_S if self._pipeline.has_open_segment else _IDLE_BATCH_S
            if self._batch_size >= batch_s * self._rate_hz:
                segments += self._process_batch(self._pipeline)
        return segments

    def finish(self) -> list[SegmentRecord]:
        """Signal the end of the audio, and return the remaining segments."""
        if not (pipeline := self._pipeline):
            return []
        return self._process_batch(pipeline) + self._create_records(pipeline.finish())

    def _process_batch(self, pipeline: Pipeline) -> list[SegmentRecord]:
        if not (blocks := self._batch):
            return []
        samples, first_sample = np.concatenate(blocks) if blocks[1:] else blocks[0], self._position
        self._batch, self._batch_size, self._position = [], 0, first_sample + len(samples)
        return self._create_records(pipeline.feed(first_sample, samples))

    def _create_records(self, events: list[PipelineEvent]) -> list[SegmentRecord]:
        for gap in (event for event in events if isinstance(event, Gap)):
            emit_warning(
                f"{gap.start_s:.2f} to {gap.end_s:.2f} s: NaN or infinity was not analyzed"
            )
        segments = (event for event in events if isinstance(event, Segment))
        included_segments = (s for s in segments if self._lists_suppressed or not s.suppressed)
        return [
            create_segment_record(self._origin, segment, self._models)
            for segment in included_segments
        ]


def _validate_samples(samples: ArrayLike) -> NDArray[np.generic]:
    array = np.asarray(samples)
    # int64 is NumPy's default, not PCM: scaled by its range, the audio would be silence.
    if array.dtype.kind != "f" and array.dtype.name not in ("uint8", "int8", "int16", "int32"):
        raise UsageError(f"samples: expected floats, int16 or int32, found {array.dtype}")
    if array.ndim not in (1, 2) or not 1 <= (*array.shape, 1)[1] <= MAX_CHANNELS:
        raise UsageError(
            f"samples: expected shape (samples,) or (samples, channels) with at most "
            f"{MAX_CHANNELS} channels, found {array.shape}; transpose librosa's layout with .T"
        )
    return array[:, None] if array.ndim == 1 else array
