"""Training of one ResNet-34 on partially labeled segments."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from rich.progress import track
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from orca_models.augmentation.spectrogram import augment_spectrograms
from orca_models.behavior.calibration import compute_ppca_distances, fit_ppca_models
from orca_models.behavior.config import IMAGENET, MIN_EPOCHS_FOR_HEAVY_AUGMENTATION, RANDOM, Recipe
from orca_models.behavior.dataset import (
    Batch,
    Example,
    Split,
    count_batches,
    iter_bucketed_batches,
    iter_padded_batches,
)
from orca_models.behavior.loss import (
    LossFunction,
    compute_risk_consistent_loss,
    extract_texture_features,
    propagate_labels,
)
from orca_models.behavior.metrics import (
    EpochMetrics,
    TrainingRun,
    compute_candidate_accuracy,
    predict_labels,
)
from orca_models.labels.label_sets import BEHAVIORS, build_candidate_mask, estimate_set_likelihoods
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.pretrained import RESNET34, load_imagenet_weights
from orca_models.networks.resnet import BasicBlock, ResNetShape
from orca_models.progress import console
from orca_models.training.device import (
    get_training_device,
    move_to_training_device,
    use_mixed_precision,
)
from orca_models.training.loop import Trainer
from orca_monitor.analysis.behavior import pad_centered
from orca_monitor.errors import OrcaError
from orca_monitor.types import Floats

LABEL_SET_EXPONENT = 0.75
"""At 0, which gives the paper's loss, a common behavior can absorb a rare one at almost no cost;
at 1, a rare one can absorb a common one. Tuned on simulated segments with Table 1's label sets."""


class BehaviorTrainer:
    """Trains a new network by epochs. Spectrograms are padded to `pad_frames`, unless it is 0."""

    def __init__(
        self,
        recipe: Recipe,
        examples: Sequence[Example],
        pad_frames: int,
        seed: int,
        loss: LossFunction = compute_risk_consistent_loss,
    ) -> None:
        torch.manual_seed(seed)
        device = self._device = get_training_device()
        self._recipe, self._pad_frames, self._loss_function = recipe, pad_frames, loss
        self._rng = np.random.default_rng(seed)
        self._spectrograms = [torch.from_numpy(e.spectrogram).to(device) for e in examples]
        self._candidates = compute_candidate_weights(recipe, examples).to(device)
        self.network = move_to_training_device(_create_network(recipe))
        # Features from random filters give unreliable neighbors.
        if recipe.use_label_propagation and recipe.initial_weights != RANDOM:
            features = extract_texture_features(self.network.trunk, self._spectrograms)
            self._candidates *= propagate_labels(features, self._candidates > 0)
        parameters = self.network.parameters()
        self.optimizer = torch.optim.Adam(parameters, recipe.learning_rate, fused=True)
        self._scheduler = self._create_scheduler(count_batches(len(examples), recipe.batch_size))

    def train_epoch(self) -> float:
        """Train for one epoch, and return the mean loss per example."""
        trainer = Trainer(self.network, self.optimizer, self._compute_loss, self._scheduler)
        losses = [trainer.train_batch(batch) * len(batch[0]) for batch in self._generate_batches()]
        return torch.stack(losses).sum().item() / len(self._spectrograms)

    def compute_outputs(self, examples: Sequence[Example]) -> tuple[Floats, Floats]:
        """Return logits and embeddings as a station computes them: per segment, in float32."""
        self.network.eval()
        with torch.inference_mode():
            inputs = (pad_centered(e.spectrogram, self._pad_frames)[None] for e in examples)
            outputs = [self.network(torch.from_numpy(batch).to(self._device)) for batch in inputs]
        logits, embeddings = (torch.cat(rows).cpu().numpy() for rows in zip(*outputs, strict=True))
        return logits, embeddings

    def _generate_batches(self) -> Iterator[Batch]:
        batch_size = self._recipe.batch_size
        if self._pad_frames:
            return iter_padded_batches(self._rng, self._spectrograms, batch_size, self._pad_frames)
        return iter_bucketed_batches(self._rng, self._spectrograms, batch_size)

    def _compute_loss(self, batch: Batch) -> Tensor:
        indices = torch.from_numpy(batch[0]).to(self._device, non_blocking=True)
        spectrograms = batch[1]
        if self._recipe.use_augmentation:
            is_heavy = self._recipe.epochs >= MIN_EPOCHS_FOR_HEAVY_AUGMENTATION
            spectrograms = augment_spectrograms(spectrograms, is_heavy)
        with use_mixed_precision(self._device):
            logits, _ = self.network(spectrograms)
        return self._loss_function(logits, self._candidates[indices])

    def _create_scheduler(self, steps_per_epoch: int) -> LRScheduler:
        recipe = self._recipe
        if recipe.schedule == "steps":
            return StepLR(self.optimizer, 10 * steps_per_epoch, gamma=0.1)
        return OneCycleLR(self.optimizer, recipe.learning_rate, recipe.epochs * steps_per_epoch + 1)


def compute_candidate_weights(recipe: Recipe, examples: Sequence[Example]) -> Tensor:
    """Return the (examples, behaviors) weights of the candidate labels, for the loss."""
    label_sets = [example.candidates for example in examples]
    if recipe.weight_label_sets:
        return torch.tensor(estimate_set_likelihoods(label_sets)) ** LABEL_SET_EXPONENT
    return torch.tensor(build_candidate_mask(label_sets)).float()


def _create_network(recipe: Recipe) -> Network:
    shape = ResNetShape(blocks=(3, 4, 6, 3), width=recipe.width)
    spec = NetworkSpec(trunk=shape, classes=len(BEHAVIORS), input_scale=recipe.input_scale)
    network = Network(spec)
    # Uniform initial predictions, as in Feng et al.: the loss would reinforce a random bias.
    for parameter in network.head.parameters():
        torch.nn.init.zeros_(parameter)
    if recipe.initial_weights == RANDOM:
        # Each block starts as the identity; otherwise 34 layers converge slowly at first.
        for block in network.modules():
            if isinstance(block, BasicBlock):
                torch.nn.init.zeros_(block.bn2.weight)
    else:
        weights = RESNET34 if recipe.initial_weights == IMAGENET else recipe.initial_weights
        load_imagenet_weights(network.trunk, weights)
    return network


def run_training(
    recipe: Recipe,
    split: Split,
    pad_frames: int,
    seed: int,
    *,
    evaluate_every_epoch: bool,
    fit_ppca: bool,
) -> tuple[TrainingRun, Network]:
    """Train on `split.train`, and evaluate on `split.test`.

    The result is that of the last epoch, since selecting the best would be tuning on the test set.
    """
    trainer, curve = BehaviorTrainer(recipe, split.train, pad_frames, seed), []
    weights = compute_candidate_weights(recipe, split.train + split.test)[len(split.train) :]
    divergence_error = OrcaError(
        f"training diverged at learning rate {recipe.learning_rate:g}; decrease --learning-rate"
    )
    epochs, is_hidden = range(recipe.epochs), not console.is_terminal
    for epoch in track(epochs, "", console=console, transient=True, disable=is_hidden):
        if not np.isfinite(training_loss := trainer.train_epoch()):
            raise divergence_error
        if evaluate_every_epoch or epoch == recipe.epochs - 1:
            logits, embeddings = trainer.compute_outputs(split.test)
            test_loss = compute_risk_consistent_loss(torch.from_numpy(logits), weights).item()
            accuracy = compute_candidate_accuracy(split.test, predict_labels(logits))
            curve.append(EpochMetrics(training_loss, test_loss, accuracy))
    if not np.isfinite(logits).all():
        raise divergence_error
    ppca_models = {}
    if fit_ppca:
        ppca_models = fit_ppca_models(split.train, trainer.compute_outputs(split.train)[1])
    distances = compute_ppca_distances(ppca_models, split.test, embeddings)
    run = TrainingRun(split, logits, embeddings, curve, ppca_models, distances)
    return run, trainer.network.cpu()
