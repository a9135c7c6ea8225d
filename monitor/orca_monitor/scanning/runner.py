"""Probe and scan recordings, in this process or on a worker pool, in a deterministic order."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, tee

from orca_monitor.inference.model_set import ModelSetHandle
from orca_monitor.lifecycle import StopFlag
from orca_monitor.scanning.chunks import Chunk, ChunkOptions, split_into_tasks
from orca_monitor.scanning.events import ScanEvent
from orca_monitor.scanning.recordings import Recording, probe_recordings
from orca_monitor.scanning.scanner import ChunkScanner, TruncatedSequenceError
from orca_monitor.scanning.workers import WORKER_STOP_FLAG, WorkerPool

_MAX_PROBE_BATCH_SIZE = 50


def probe_in_batches(
    recordings: list[Recording], pool: WorkerPool | None, stop: StopFlag
) -> Iterator[list[Recording]]:
    """Yield batches of `recordings` with their formats and lengths."""
    batch_size = min(len(recordings) // 100 + 1, _MAX_PROBE_BATCH_SIZE) if pool else 1
    batches = map(list, batched(recordings, batch_size, strict=False))
    if pool:
        return pool.map_tasks(probe_recordings, batches, stop)
    return (probe_recordings(batch) for batch in batches if not stop.requested)


def scan_chunks(
    chunks: list[Chunk],
    models: ModelSetHandle,
    options: ChunkOptions,
    pool: WorkerPool | None,
    stop: StopFlag,
) -> Iterator[ScanEvent]:
    if not pool:
        for chunk in chunks:
            if not stop.requested:
                yield from ChunkScanner(chunk, models.get_models(), options).scan_chunk(stop)
        return
    run_task = partial(_run_task, models, options)
    tasks, task_copies = tee(split_into_tasks(chunks, pool.worker_count))
    truncated_tasks = ([chunk.truncate_sequence() for chunk in task] for task in task_copies)
    for task, events in zip(tasks, pool.map_tasks(run_task, truncated_tasks, stop), strict=False):
        if events is None:
            events = next(pool.map_tasks(run_task, [task], stop), None)
        yield from events or ()


def _run_task(
    models: ModelSetHandle, options: ChunkOptions, task: list[Chunk]
) -> list[ScanEvent] | None:
    """Return the task's events, or None if it must be rerun with untruncated sequences."""
    try:
        return list(scan_chunks(task, models, options, None, WORKER_STOP_FLAG))
    except TruncatedSequenceError:
        return None
