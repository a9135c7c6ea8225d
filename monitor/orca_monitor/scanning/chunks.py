"""Split file sequences into tasks of equal cost, so that the workers finish together."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from orca_monitor.analysis.acoustics import MEASUREMENT_CONTEXT_S
from orca_monitor.analysis.pipeline import MAX_CONTEXT_S
from orca_monitor.analysis.segmentation import SEGMENT_GAP_S
from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.dsp.signal_health import FLAT_DBFS
from orca_monitor.scanning.sequences import FileSequence

TASK_DURATION_S = 900.0
"""Audio per task: long relative to the warm-up, but only seconds of work to lose in a crash."""
MIN_CHUNK_S = 30.0
PRE_ROLL_S = 2 * SEGMENT_GAP_S + 1
"""Scores from this long before a chunk determine whether a segment is open at its start.

That takes two gaps, because an orca-like segment masks other whales until it closes."""
LOOKAHEAD_S = 1800.0
"""A worker receives the files up to this far past its chunk, to complete its last segment."""


@dataclass(frozen=True, slots=True)
class ChunkOptions:
    """What to compute besides the segments and the effort."""

    with_scores: bool = False
    with_embeddings: bool = False
    with_clips: bool = False
    with_clicks: bool = False
    with_levels: bool = False
    site_filter: SiteFilter | None = None
    flat_dbfs: float = FLAT_DBFS
    hydrophone_spacing_m: float | None = None


@dataclass(frozen=True, slots=True)
class Chunk:
    """An interval of a sequence. It owns its scores, and each run of segments that starts in it.

    If it `is_truncated`, the full sequence continues past the files in `sequence`.
    """

    sequence_index: int
    sequence: FileSequence
    start_s: float = 0.0
    end_s: float = math.inf
    is_truncated: bool = False

    @property
    def duration_s(self) -> float:
        return max(min(self.end_s, self.sequence.end_s) - self.start_s, 0)

    @property
    def cost(self) -> float:
        return self.duration_s * self.sequence.channels

    def truncate_sequence(self) -> Chunk:
        """Return a copy small enough to send to a worker; a sequence may have a million files."""
        context_start_s = self.start_s - PRE_ROLL_S - max(MAX_CONTEXT_S, MEASUREMENT_CONTEXT_S) - 1
        sequence = self.sequence.slice_interval(context_start_s, self.end_s + LOOKAHEAD_S)
        is_truncated = sequence.files[-1] is not self.sequence.files[-1]
        return replace(self, sequence=sequence, is_truncated=is_truncated)


def get_remaining_chunks(
    sequences: list[FileSequence], first_index: int = 0, start_s: float = 0.0
) -> list[Chunk]:
    """Return one chunk per sequence, starting at `start_s` in `sequences[first_index]`."""
    chunks = [Chunk(index, sequences[index]) for index in range(first_index, len(sequences))]
    resumed_chunks = [replace(chunk, start_s=start_s) for chunk in chunks[:1] if start_s < math.inf]
    return resumed_chunks + chunks[1:]


def split_into_tasks(chunks: list[Chunk], worker_count: int) -> Iterator[list[Chunk]]:
    total_s = sum(chunk.duration_s for chunk in chunks)
    task_count = math.ceil(total_s / (worker_count * TASK_DURATION_S)) * worker_count
    task_cost = max(sum(chunk.cost for chunk in chunks) / max(task_count, 1), MIN_CHUNK_S)
    task: list[Chunk] = []
    capacity = task_cost
    for chunk in chunks:
        channels, max_split_s = chunk.sequence.channels, chunk.sequence.end_s - MIN_CHUNK_S
        while (split_s := chunk.start_s + capacity / channels) < max_split_s:
            if _should_split(chunk, split_s, worker_count):
                task.append(replace(chunk, end_s=split_s))
                chunk, capacity = replace(chunk, start_s=split_s), 0
            if task:
                yield task
            task, capacity = [], capacity + task_cost
        task.append(chunk)
        if (capacity := capacity - chunk.cost) <= 0:
            yield task
            task, capacity = [], capacity + task_cost
    if task:
        yield task


def _should_split(chunk: Chunk, split_s: float, worker_count: int) -> bool:
    """A non-seekable file is decoded from its start, so it is split at most once per worker."""
    file_index = chunk.sequence.get_file_index(split_s)
    file = chunk.sequence.files[file_index]
    file_time_s = split_s - chunk.sequence.get_offset_s(file_index)
    redecoded_s = 0 if file.seekable else min(file_time_s, file.duration_s / worker_count) - 1
    return split_s - chunk.start_s >= max(MIN_CHUNK_S, redecoded_s)
