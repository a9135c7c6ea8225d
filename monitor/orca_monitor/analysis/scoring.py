"""Score contiguous audio with a detector, and retain the scores that an open segment needs.

Positions are sample indices at the model's rate, so the score grid is anchored to the stream.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.events import Scores
from orca_monitor.analysis.segmentation import SEGMENT_GAP_S, DetectedInterval
from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.features import FeatureStream
from orca_monitor.inference.model import Model, softmax
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats


@dataclass(frozen=True, slots=True, eq=False)
class ScoreFrames:
    """Consecutive frames, with their boundaries in `edges` (one more than frames).

    `probabilities` has shape (frames, channels, `ModelCard.scored_classes`).
    `embeddings` has shape (frames, channels, n), or is None if not requested or without frames.
    """

    edges: NDArray[np.int64]
    probabilities: Floats
    embeddings: Floats | None = None

    @property
    def scores(self) -> Floats:
        """The probability of orca, with shape (frames, channels)."""
        return self.probabilities[:, :, 0]

    def drop_before(self, sample: int) -> ScoreFrames:
        """Return only the frames that end after `sample`."""
        first_index = int(np.searchsorted(self.edges[1:], sample, side="right"))
        embeddings = None if self.embeddings is None else self.embeddings[first_index:]
        return ScoreFrames(self.edges[first_index:], self.probabilities[first_index:], embeddings)


class Scorer:
    """Scores each channel of (samples, channels) audio at the model's rate independently.

    Score n covers feature frames n * hop to (n + 1) * hop, and uses the context centered on them.
    Audio before `first_scored_sample` only warms up the features.
    """

    def __init__(
        self,
        detector: Model,
        channels: int,
        first_sample: int,
        embed: bool = False,
        first_scored_sample: int = 0,
    ) -> None:
        self._detector, self._embed = detector, embed
        self._grid = detector.card.require_grid()
        front_end = detector.card.front_end
        self._samples_per_score = self._grid.hop_frames * front_end.hop
        self._start = self._end = first_sample
        self._next_score = max(first_sample, first_scored_sample) // self._samples_per_score
        self._streams = [FeatureStream(front_end, first_sample) for _ in range(channels)]
        self._buffers = [
            StreamBuffer(stream.first_frame, (front_end.bands,)) for stream in self._streams
        ]
        self._columns = [detector.card.classes.index(c) for c in detector.card.scored_classes]
        self._batch_size = max(detector.batch_frames // self._grid.hop_frames, 16)

    def push(self, samples: Floats, flush: bool = False) -> ScoreFrames:
        """Append `samples`, and return the frames that can now be scored."""
        self._end += len(samples)
        for stream, buffer, channel in zip(self._streams, self._buffers, samples.T, strict=True):
            buffer.append(stream.push(channel, flush))
        first_index, stop = self._next_score, self._get_scorable_end(flush)
        probabilities = [np.empty((0, len(self._streams), len(self._columns)), np.float32)]
        embeddings = []
        while self._next_score < stop:
            score_count = min(stop - self._next_score, self._batch_size)
            logits, *other_outputs = self._run_detector(score_count)
            probabilities.append(softmax(logits)[:, :, self._columns].swapaxes(0, 1))
            embeddings += [output.swapaxes(0, 1) for output in other_outputs]
            self._next_score += score_count
        for buffer in self._buffers:
            buffer.discard_before(self._grid.get_input_frames(self._next_score, 1).start)
        edges = (
            np.arange(first_index, self._next_score + 1, dtype=np.int64) * self._samples_per_score
        )
        return ScoreFrames(
            np.clip(edges, self._start, self._end),
            np.concatenate(probabilities),
            np.concatenate(embeddings) if embeddings else None,
        )

    def _run_detector(self, score_count: int) -> list[Floats]:
        """Return the next logits and, if requested, embeddings, each (channels, scores, n).

        Batches are split by channel before time, because each split in time recomputes a context.
        """
        frames = self._grid.get_input_frames(self._next_score, score_count)
        channels_per_batch = self._batch_size // score_count
        outputs: list[tuple[Floats, ...]] = []
        for first_index in range(0, len(self._buffers), channels_per_batch):
            buffers = self._buffers[first_index : first_index + channels_per_batch]
            batch = np.stack([buffer.read(frames.start, frames.stop) for buffer in buffers])
            if self._embed:
                outputs.append(self._detector.compute_outputs(batch))
            else:
                outputs.append((self._detector.compute_logits(batch),))
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]

    def _get_scorable_end(self, flush: bool) -> int:
        """Return the index of the first score whose input is incomplete."""
        if flush:
            has_audio = self._end > self._start
            return -(-self._end // self._samples_per_score) if has_audio else self._next_score
        frame_end = min(buffer.end for buffer in self._buffers)
        return (frame_end - self._grid.get_input_frames(0, 1).stop) // self._grid.hop_frames + 1


class ScoreHistory:
    """Recent score frames and their embeddings. A score that a site filter removes is set to 0."""

    def __init__(self, card: ModelCard, channels: int, threshold: float) -> None:
        self._rate_hz, self._threshold = card.front_end.rate_hz, threshold
        self._bounds = np.empty((0, 2), np.int64)
        self._probabilities = np.empty((0, channels, len(card.scored_classes)), np.float32)
        self._embeddings: list[tuple[int, int, Floats]] = []
        self._removals: list[tuple[int, int, str]] = []

    def add_frames(self, frames: ScoreFrames, site_filter: SiteFilter | None) -> NDArray[np.bool_]:
        """Append `frames`, and return a mask of those that the filter removed on every channel."""
        probabilities, edges = frames.probabilities.copy(), frames.edges
        scores = probabilities[:, :, 0]
        detected = scores.astype(np.float64) >= self._threshold
        retained = detected.copy()
        if frames.embeddings is not None and detected.any():
            for index in np.flatnonzero(detected.any(axis=1)):
                embeddings = frames.embeddings[index, detected[index]]
                self._embeddings.append((int(edges[index]), int(edges[index + 1]), embeddings))
            if site_filter:
                retained[detected] = ~site_filter.predict_noise(frames.embeddings[detected])
                scores[detected & ~retained] = 0
        removed = np.asarray(detected.any(axis=1) & ~retained.any(axis=1))
        bounds = np.stack([edges[:-1], edges[1:]], axis=1)
        if site_filter:
            self._removals += [(start, end, site_filter.id) for start, end in bounds[removed]]
        self._bounds = np.concatenate([self._bounds, bounds])
        self._probabilities = np.concatenate([self._probabilities, probabilities])
        return removed

    def discard_before(self, sample: int) -> None:
        first_index = int(np.searchsorted(self._bounds[:, 1], sample, side="right"))
        self._bounds, self._probabilities = (
            self._bounds[first_index:],
            self._probabilities[first_index:],
        )
        self._embeddings = [entry for entry in self._embeddings if entry[1] > sample]
        self._removals = [entry for entry in self._removals if entry[1] > sample]

    def get_probabilities(self, start: int, end: int) -> tuple[NDArray[np.int64], Floats]:
        """Return the bounds and probabilities of the frames that overlap `start` to `end`."""
        first_index = np.searchsorted(self._bounds[:, 1], start, side="right")
        rows = slice(first_index, np.searchsorted(self._bounds[:, 0], end))
        return self._bounds[rows], self._probabilities[rows]

    def get_scores(self, interval: DetectedInterval) -> Scores:
        """Return the scores in `interval`, timed from its start."""
        bounds, scores = self._slice_frames(interval)
        start_s, end_s = (bounds - interval.start).T / self._rate_hz
        return Scores(start_s, end_s, scores)

    def get_embeddings(self, interval: DetectedInterval) -> Floats | None:
        """Return a row for each detected frame of each channel, including filtered frames."""
        rows = _select_overlapping(self._embeddings, interval)
        return np.concatenate(rows) if rows else None

    def get_suppressing_filter_id(self, interval: DetectedInterval) -> str | None:
        """Return the id of the filter that removed every detected frame in `interval`, if any."""
        filter_ids = _select_overlapping(self._removals, interval)
        return (
            filter_ids[0] if filter_ids and not len(self._get_retained_bounds(interval)) else None
        )

    def compute_filtered_s(self, interval: DetectedInterval) -> float:
        """Return the duration that the gap rule would exclude, given only the retained frames."""
        if not _select_overlapping(self._removals, interval):
            return 0.0
        bounds, retained_samples = self._get_retained_bounds(interval), 0
        if len(bounds):
            gaps = bounds[1:, 0] - bounds[:-1, 1]
            long_gaps = gaps[gaps >= SEGMENT_GAP_S * self._rate_hz]
            retained_samples = bounds[-1, 1] - bounds[0, 0] - long_gaps.sum()
        return float(interval.end - interval.start - retained_samples) / self._rate_hz

    def _slice_frames(self, interval: DetectedInterval) -> tuple[NDArray[np.int64], Floats]:
        """Return the bounds and scores of the frames in `interval`, with bounds clipped to it."""
        bounds, probabilities = self.get_probabilities(interval.start, interval.end)
        return np.clip(bounds, interval.start, interval.end), probabilities[:, :, 0].copy()

    def _get_retained_bounds(self, interval: DetectedInterval) -> NDArray[np.int64]:
        """Return the bounds of the frames in `interval` that are still detected after filtering."""
        bounds, scores = self._slice_frames(interval)
        return np.asarray(bounds[scores.max(axis=1).astype(np.float64) >= self._threshold])


def _select_overlapping[T](
    entries: list[tuple[int, int, T]], interval: DetectedInterval
) -> list[T]:
    return [value for start, end, value in entries if start < interval.end and end > interval.start]
