"""Train a call-type model with either recipe, validate it, and save its checkpoint."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from orca_models.call_types import paper, training
from orca_models.call_types.catalog import Catalog
from orca_models.call_types.dataset import (
    FRAME_COUNT,
    FRONT_END,
    SpectrogramCache,
    build_spectrogram_cache,
    compute_sampling_weights,
)
from orca_models.call_types.extraction import CatalogExample, extract_examples
from orca_models.call_types.metrics import Metrics, create_prediction, predict_probabilities
from orca_models.data.splits import split_excerpts_by_fraction
from orca_models.networks.pretrained import RESNET18
from orca_models.training import bergler
from orca_models.training.base_models import inherit_card, is_model_file, load_card
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_card import CallRules, ModelCard
from orca_monitor.text import print_error

MIN_PROBABILITY = 0.55
CALIBRATION_CALL_COUNT = 64


@dataclass(frozen=True, slots=True)
class ExperimentConfig:
    """None selects the recipe's default."""

    recipe: str = "station"
    seed: int = 0
    steps: int | None = None
    initial_weights: str | None = None
    min_probability: float | None = None
    training_data: str = ""
    license: str = "not stated"


@dataclass(frozen=True)
class Experiment:
    """Trains models on subsets of `examples`. `cache_directory` holds decoded audio."""

    examples: Sequence[CatalogExample]
    types: tuple[str, ...]
    config: ExperimentConfig
    cache_directory: Path

    def train_model(self, held_out: Collection[int], validation: Collection[int]) -> Checkpoint:
        """Train without the `held_out` indices, of which `validation` may stop training early."""
        torch.manual_seed(self.config.seed)
        if self.config.recipe == "paper":
            return self._train_paper_model(held_out, validation)
        suffix = "; mixed with simulated calls and noises"
        card = self._create_card((*self.types, UNKNOWN), FRONT_END, FRAME_COUNT, suffix)
        initial_weights = self.config.initial_weights or RESNET18
        if is_model_file(initial_weights):
            card = inherit_card(card, _load_base_card(Path(initial_weights)), "backbone")
        cache = self._spectrogram_cache
        weights = compute_sampling_weights(cache, self.examples, self.types, held_out)
        batch = next(training.generate_batches(cache, weights, CALIBRATION_CALL_COUNT))
        features = batch.inputs.cpu()
        network = training.create_initial_network(len(card.classes), initial_weights, features)
        training.train_network(network, cache, weights, self.config.steps or training.DEFAULT_STEPS)
        return Checkpoint(network, card, list(features.numpy()))

    @cached_property
    def _spectrogram_cache(self) -> SpectrogramCache:
        return build_spectrogram_cache(self.examples, self.config.seed)

    def _train_paper_model(
        self, held_out: Collection[int], validation: Collection[int]
    ) -> Checkpoint:
        examples = [example for i, example in enumerate(self.examples) if i not in held_out]
        dataset = paper.PaperDataset.from_examples(
            examples, [self.examples[i] for i in validation], self.types, self.cache_directory
        )
        network = paper.train_network(dataset, self.config.seed, self.config.steps)
        card = self._create_card(dataset.classes, bergler.FRONT_END, bergler.CLIP_FRAMES)
        return Checkpoint(network, card, dataset.sample_features(CALIBRATION_CALL_COUNT))

    def _create_card(
        self, classes: tuple[str, ...], front_end: FrontEnd, frames: int, data_suffix: str = ""
    ) -> ModelCard:
        override = self.config.min_probability
        min_probability = MIN_PROBABILITY if override is None else override
        return ModelCard(
            task="call_types",
            classes=classes,
            front_end=front_end,
            calls=CallRules(frames=frames, min_probability=min_probability),
            simulated=any(example.excerpt.simulated for example in self.examples),
            recipe=self.config.recipe,
            training_data=self.config.training_data + data_suffix,
            licence=self.config.license,
        )


def _load_base_card(path: Path) -> ModelCard:
    card = load_card(path)
    if (card.task, card.front_end) != ("call_types", FRONT_END):
        raise UsageError(f"--start {path}: expected a call-type model from the station recipe")
    return card


def train_call_types(
    catalog: Catalog, config: ExperimentConfig, validation_fraction: float, output_path: Path
) -> tuple[Metrics | None, set[str]]:
    """Return the metrics on held-out calls, and the errors of unreadable files."""
    errors: set[str] = set()

    def report_error(error: OrcaError) -> None:
        if str(error) not in errors:
            errors.add(str(error))
            print_error(f"error: {error}")

    output_path.parent.mkdir(parents=True, exist_ok=True)
    # Next to the output, because the system's temporary directory may be in memory.
    with TemporaryDirectory(".decoded", f"{output_path.name}.", output_path.parent) as directory:
        examples = extract_examples(catalog.excerpts, Path(directory), report_error)
        excerpts = list(dict.fromkeys(example.excerpt for example in examples))
        if missing := set(catalog.types) - set(map(catalog.get_class, excerpts)):
            raise OrcaError(f"type {min(missing)}: no readable call; repair or remove its files")
        split = split_excerpts_by_fraction(
            excerpts, validation_fraction, config.seed, catalog.get_class
        )
        validation = set(split[1])
        held_out = [i for i, example in enumerate(examples) if example.excerpt in validation]
        experiment = Experiment(examples, catalog.types, config, Path(directory))
        checkpoint = experiment.train_model(set(held_out), held_out)
        calls = [examples[i] for i in held_out if examples[i].excerpt.label.is_orca]
        scores = predict_probabilities(checkpoint, (call.read_with_context() for call in calls))
    card, metrics = checkpoint.card, None
    if calls:
        pairs = zip(calls, scores, strict=True)
        predictions = [create_prediction(card, call.excerpt.call_type, p) for call, p in pairs]
        metrics = Metrics.from_predictions(predictions)
        card = card.model_copy(update={"results": {"validation": asdict(metrics)}})
    replace(checkpoint, network=checkpoint.network.cpu(), card=card).save(output_path)
    return metrics, errors
