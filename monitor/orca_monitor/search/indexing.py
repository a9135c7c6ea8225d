"""Embed stored segments from their clips, if they have no embeddings of the current model."""

import time
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path

import soundfile

from orca_monitor.analysis.call_types import MAX_CLASSIFIED_S, classify_calls
from orca_monitor.analysis.similarity import encode_embeddings
from orca_monitor.inference.model import BUNDLED_DETECTOR, Model, load_model
from orca_monitor.search.calls import find_loudest_excerpt, iter_detected_calls, split_blocks
from orca_monitor.storage.call_embeddings import SegmentEmbeddings, insert_embeddings
from orca_monitor.storage.clip_channels import select_clip_channel
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.storage.queries import open_snapshot, open_transaction
from orca_monitor.storage.reviews import get_call_intervals
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import get_segments_by_id
from orca_monitor.types import Floats

COMMIT_INTERVAL_S = 1.0
_READ_BATCH_SIZE = 100
_TIME_DECIMALS = 6


class ClipIndexer:
    """`unreadable_count` counts the segments whose clip was missing or corrupt."""

    def __init__(self, data_dir: Path, model: Model) -> None:
        self._data_dir, self._model = data_dir, model
        self.unreadable_count = 0

    @cached_property
    def _detector(self) -> Model:
        return load_model(BUNDLED_DETECTOR, "detector")

    def index_segments(self, store_dir: Path, ids: Sequence[str]) -> Generator[int]:
        """Add embeddings to the store in `store_dir`, and yield the progress after each commit.

        Inference runs outside the transactions, so that a running station is never blocked.
        """
        uncommitted: dict[str, SegmentEmbeddings] = {}
        commit_time_s = time.monotonic() + COMMIT_INTERVAL_S
        for count, segment in enumerate(_iter_segments(store_dir, ids), 1):
            if embeddings := self.embed_segment(segment):
                uncommitted[segment["id"]] = embeddings
                if time.monotonic() >= commit_time_s:
                    self._commit_embeddings(store_dir, uncommitted)
                    yield count
                    commit_time_s = time.monotonic() + COMMIT_INTERVAL_S
            else:
                self.unreadable_count += 1
        self._commit_embeddings(store_dir, uncommitted)
        yield len(ids)

    def embed_segment(self, segment: Row) -> SegmentEmbeddings | None:
        """Return the embeddings of the segment's calls, or None if its clip is unreadable."""
        if not (path := resolve_clip_path(self._data_dir, segment["clip"])):
            return None
        try:
            samples, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
        except soundfile.SoundFileError:
            return None
        samples = select_clip_channel(samples, segment["channel"])
        clip_start_s = segment["start_s"] - segment["offset_s"]
        intervals = (
            get_call_intervals(segment)
            if segment["calls"]
            else self._locate_calls(segment, samples, rate_hz)
        )
        clip_intervals = [(start - clip_start_s, end - clip_start_s) for start, end in intervals]
        predictions = classify_calls(self._model, samples, rate_hz, clip_intervals)
        return SegmentEmbeddings(intervals, encode_embeddings([p.embedding for p in predictions]))

    def _locate_calls(
        self, segment: Row, samples: Floats, rate_hz: int
    ) -> list[tuple[float, float]]:
        """Return call intervals for a segment that was stored without any."""
        start_s, end_s, offset_s = segment["start_s"], segment["end_s"], segment["offset_s"]
        duration_s = end_s - start_s
        relative_intervals = [
            (call.start_s - offset_s, call.end_s - offset_s)
            for call in iter_detected_calls(self._detector, split_blocks(samples, rate_hz), rate_hz)
            # A clip's margins may hold calls of the adjacent segments.
            if 0 <= (call.start_s + call.end_s) / 2 - offset_s < duration_s
        ]
        if not relative_intervals and duration_s > MAX_CLASSIFIED_S:
            audio = samples[round(offset_s * rate_hz) : round((offset_s + duration_s) * rate_hz)]
            blocks = split_blocks(audio, rate_hz)
            excerpt = find_loudest_excerpt(self._model.card.front_end, blocks, rate_hz)
            relative_intervals = [(excerpt.start_s, excerpt.end_s)] if excerpt else []
        return [
            (
                max(round(start_s + low_s, _TIME_DECIMALS), start_s),
                min(round(start_s + high_s, _TIME_DECIMALS), end_s),
            )
            for low_s, high_s in relative_intervals
        ] or [(start_s, end_s)]

    def _commit_embeddings(
        self, store_dir: Path, uncommitted: dict[str, SegmentEmbeddings]
    ) -> None:
        if uncommitted:
            with open_transaction(store_dir) as store:
                for segment_id, embeddings in uncommitted.items():
                    insert_embeddings(store, segment_id, self._model.hash, embeddings)
        uncommitted.clear()


def _iter_segments(store_dir: Path, ids: Sequence[str]) -> Iterator[Row]:
    """Read in short transactions, so that a long run never pins the WAL."""
    for batch in batched(ids, _READ_BATCH_SIZE, strict=False):
        with open_snapshot(store_dir) as store:
            segments = get_segments_by_id(store, batch)
        yield from segments
