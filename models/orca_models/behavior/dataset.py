"""Partially labeled examples, their splits, and batches of variable-length spectrograms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold
from torch import Tensor

from orca_models.labels.label_sets import (
    BEHAVIORS,
    LabelSet,
    find_unidentifiable_behaviors,
    format_initials,
)
from orca_monitor.analysis.behavior import compute_padding
from orca_monitor.errors import OrcaError
from orca_monitor.types import Floats

MIN_SEGMENT_COUNT = 20
TEST_STRIDE = 5

ActivityRates = tuple[float, ...]
"""Pulsed calls, whistles, click trains and buzzes per minute of a segment."""
Batch = tuple[NDArray[np.intp], Tensor]
"""Example indices, and their spectrograms as (batch, frames, bands)."""


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    """A segment's (frames, bands) spectrogram and its candidate labels.

    Examples of one `recording` are held out together. Only synthetic labels have a `true_label`.
    """

    spectrogram: Floats
    candidates: LabelSet
    recording: str
    true_label: str | None = None
    activity: ActivityRates | None = None


@dataclass(slots=True)
class TrainingData:
    """`backgrounds` hold the audio between segments, with the adjacent segments' labels.

    `messages` describe what was read, and `errors` name each input that was skipped.
    """

    description: str
    segments: list[Example] = field(default_factory=list)
    backgrounds: list[Example] = field(default_factory=list)
    simulated: bool = False
    license: str = "as for the training recordings and the starting weights"
    messages: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def report_resting(self, row_count: int) -> None:
        """State in the output and in the model's report that `row_count` rows name resting."""
        if row_count:
            self.messages.append(f'Rows in which "resting" is read as milling: {row_count}')
            self.description += ', with "resting" read as milling'

    def validate_labels(self) -> None:
        """Raise unless there are enough segments, and at least two identifiable behaviors."""
        if len(self.segments) < MIN_SEGMENT_COUNT:
            raise OrcaError(
                f"{self.description}: found {len(self.segments)} labeled segments, expected at "
                f"least {MIN_SEGMENT_COUNT}; a useful model needs hundreds"
            )
        label_sets = {example.candidates for example in self.segments}
        if len(BEHAVIORS) - len(find_unidentifiable_behaviors(label_sets)) < 2:
            names = ", ".join(sorted(f"{{{format_initials(labels)}}}" for labels in label_sets))
            raise OrcaError(
                f"{self.description}: the label sets {names} identify fewer than two behaviors; "
                "add recordings in which each behavior occurs without the other"
            )


@dataclass(frozen=True, slots=True)
class Split:
    train: list[Example]
    test: list[Example]


def split_stratified(examples: Sequence[Example], seed: int) -> Split:
    """Hold out a random fifth of each label set, however small, as the paper does."""
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(examples)).tolist()
    order = sorted(shuffled, key=lambda index: format_initials(examples[index].candidates))
    return _create_split(examples, order[rng.integers(TEST_STRIDE) :: TEST_STRIDE])


def split_by_recording(examples: Sequence[Example], fold_count: int) -> list[Split]:
    """Return folds grouped by recording, or none if fewer than two are possible."""
    recordings = [example.recording for example in examples]
    if (fold_count := min(fold_count, len(set(recordings)))) < 2:
        return []
    folds = GroupKFold(fold_count).split(recordings, groups=recordings)
    return [_create_split(examples, test_indices.tolist()) for _, test_indices in folds]


def _create_split(examples: Sequence[Example], test_indices: list[int]) -> Split:
    train_indices = np.setdiff1d(np.arange(len(examples)), test_indices).tolist()
    return Split([examples[i] for i in train_indices], [examples[i] for i in test_indices])


def iter_padded_batches(
    rng: Generator, spectrograms: Sequence[Tensor], batch_size: int, frame_count: int
) -> Iterator[Batch]:
    """Yield shuffled batches padded to `frame_count`, as the paper does."""
    for indices in _split_into_batches(rng.permutation(len(spectrograms)), batch_size):
        yield indices, torch.stack([_pad_centered(spectrograms[i], frame_count) for i in indices])


def iter_bucketed_batches(
    rng: Generator, spectrograms: Sequence[Tensor], batch_size: int
) -> Iterator[Batch]:
    """Yield batches of similar length, randomly cropped to the shortest and never padded."""
    lengths = np.array([len(spectrogram) for spectrogram in spectrograms])
    # The jitter changes the buckets from one epoch to the next.
    order = np.argsort(lengths * rng.uniform(0.8, 1.25, len(lengths)))
    buckets = _split_into_batches(order, batch_size)
    for bucket_index in rng.permutation(len(buckets)):
        indices = buckets[bucket_index]
        frame_count = _round_down_frame_count(int(lengths[indices].min()))
        starts = zip(indices, rng.integers(lengths[indices] - frame_count + 1), strict=True)
        yield indices, torch.stack([spectrograms[i][start:][:frame_count] for i, start in starts])


def count_batches(example_count: int, batch_size: int) -> int:
    return -(-example_count // batch_size)


def _pad_centered(spectrogram: Tensor, frame_count: int) -> Tensor:
    padding = compute_padding(len(spectrogram), frame_count)
    return torch.nn.functional.pad(spectrogram, (0, 0, *padding))


def _split_into_batches(order: NDArray[np.intp], batch_size: int) -> list[NDArray[np.intp]]:
    """Split evenly, because a last batch of one example would break batch normalization."""
    return np.array_split(order, count_batches(len(order), batch_size))


def _round_down_frame_count(frame_count: int) -> int:
    """Round to 16, 24, 32, 48, 64 and so on: PyTorch plans its convolutions for each shape."""
    step = 1 << max(frame_count.bit_length() - 2, 0)
    return frame_count // step * step
