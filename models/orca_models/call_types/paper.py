"""The call-type recipe of Bergler et al. (Interspeech 2019)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from orca_models.call_types.extraction import CatalogExample, copy_clip, iter_excerpts_by_file
from orca_models.data.clips import Clip, prepare_clips, subsample_clips
from orca_models.labels.annotations import Label
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.resnet import ResNetShape
from orca_models.training import loop
from orca_models.training.bergler import (
    FRONT_END,
    ClipDataset,
    compute_accuracy,
    compute_calibration_features,
    compute_classification_loss,
)
from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.errors import UsageError
from orca_monitor.types import Floats

BATCH_SIZE = 4
LEARNING_RATE = loop.LEARNING_RATE * BATCH_SIZE
"""The authors' code, ORCA-SPOT, multiplies the paper's stated rate by the batch size."""
MIN_EPOCH_SIZE = 2 * 363
"""Their code validates after two passes over their 363 clips. A smaller set is repeated, or early
stopping would end training while the network still predicts only the class frequencies."""
SHAPE = ResNetShape(max_pool=False)


@dataclass(frozen=True, slots=True)
class PaperDataset:
    """Clips with their class indices. The paper's noise class is named unknown here."""

    classes: tuple[str, ...]
    training: list[tuple[Clip, int]]
    validation: list[tuple[Clip, int]]
    noises: list[Clip]

    @classmethod
    def from_examples(
        cls,
        training: Sequence[CatalogExample],
        validation: Sequence[CatalogExample],
        types: Sequence[str],
        directory: Path,
    ) -> Self:
        def decode_calls(examples: Sequence[CatalogExample]) -> list[tuple[Clip, int]]:
            calls = [example for example in examples if example.excerpt.call_type in types]
            class_indices = (types.index(call.excerpt.call_type) for call in calls)
            return list(zip(_decode_clips(calls, directory), class_indices, strict=True))

        calls, validation_calls = decode_calls(training), decode_calls(validation)
        if not validation_calls:
            raise UsageError(
                "--recipe paper: requires held-out calls for early stopping; "
                "add calls from more recordings, or increase --validation-share"
            )
        backgrounds = [example for example in training if example.excerpt.label == Label.BACKGROUND]
        noises = _decode_clips(backgrounds, directory)
        max_class_size = max(Counter(class_index for _, class_index in calls).values())
        calls += [(noise, len(types)) for noise in subsample_clips(noises, max_class_size)]
        return cls((*types, UNKNOWN) if noises else tuple(types), calls, validation_calls, noises)

    def sample_features(self, max_count: int) -> list[Floats]:
        return compute_calibration_features([clip for clip, _ in self.training], max_count)


def train_network(dataset: PaperDataset, seed: int, steps: int | None) -> Network:
    repeat_count = -(-MIN_EPOCH_SIZE // len(dataset.training))
    clips, classes = zip(*dataset.training * repeat_count, strict=True)
    validation_clips, validation_classes = zip(*dataset.validation, strict=True)
    config = loop.EpochConfig(
        len(clips),
        partial(ClipDataset, clips, dataset.noises, classes=classes),
        compute_classification_loss,
        partial(
            compute_accuracy, dataset=ClipDataset(validation_clips, classes=validation_classes)
        ),
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        # Accuracy on a few calls soon saturates, and the first such epoch is the least confident.
        prefer_latest_on_tie=True,
    )
    network = Network(NetworkSpec(trunk=SHAPE, classes=len(dataset.classes)))
    loop.train_network_by_epochs(network, config, seed, steps)
    return network


def _decode_clips(examples: Sequence[CatalogExample], directory: Path) -> list[Clip]:
    """Decode at the paper's 44.1 kHz, since its pitch shifts need frequencies above 12 kHz."""
    excerpts = [replace(e.excerpt, start_s=e.span[0], end_s=e.span[1]) for e in examples]
    clips = {}
    for index, cache_directory in iter_excerpts_by_file(excerpts, directory):
        (clip,) = prepare_clips(
            [excerpts[index]], FRONT_END.rate_hz, cache_directory, lambda _: None
        )
        clips[index] = copy_clip(clip, directory)
    return [clips[index] for index in range(len(examples))]
