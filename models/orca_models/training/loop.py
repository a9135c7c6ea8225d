"""The optimizer loop of every task, with its schedules, weight averaging and shared loss."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import Dataset

from orca_models.progress import console, show_step_progress
from orca_models.training.checkpoint import TrainingState
from orca_models.training.device import create_data_loader, move_to_training_device

SAVE_INTERVAL_S = 60
WARMUP_FRACTION = 0.02
CONTRASTIVE_TEMPERATURE = 0.1
# The settings of Bergler et al. (Interspeech 2019), for `train_network_by_epochs`.
BATCH_SIZE, BETAS, LEARNING_RATE = 32, (0.5, 0.999), 1e-5
DECAY_AFTER_EPOCHS, STOP_AFTER_EPOCHS = 4, 10

Loss = Tensor | Iterator[Tensor]
"""The loss of a batch, or one term per micro-batch, whose gradients are accumulated."""


@dataclass(slots=True)
class Trainer[Batch]:
    """Optimizes `network`. `step` counts completed steps; `scheduler` advances after each."""

    network: nn.Module
    optimizer: Optimizer
    compute_loss: Callable[[Batch], Loss]
    scheduler: LRScheduler | None = None
    step: int = 0
    max_gradient_norm: float | None = None
    average: AveragedModel | None = None

    def train_batch(self, batch: Batch) -> Tensor:
        """Take one optimizer step. Return the loss as a tensor, to avoid a GPU synchronization."""
        self.network.train()
        self.optimizer.zero_grad()
        loss, terms = self.compute_loss(batch), []
        for term in [loss] if isinstance(loss, Tensor) else loss:
            term.backward()  # type: ignore[no-untyped-call]
            terms.append(term.detach())
        if self.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.max_gradient_norm)
        self.optimizer.step()
        self.step += 1
        if self.scheduler:
            self.scheduler.step()
        if self.average:
            self.average.update_parameters(self.network)
        return torch.stack(terms).sum()

    def train_batches(
        self,
        batches: Iterable[Batch],
        total_steps: int | None,
        after_step: Callable[[], None] | None = None,
        save_checkpoint: Callable[[], None] | None = None,
        report_interval: int = 1,
    ) -> None:
        """Train until `batches` ends, and call `save_checkpoint` every `SAVE_INTERVAL_S`.

        The loss is read every `report_interval` steps, since reading it synchronizes a GPU.
        """
        last_save_time = time.monotonic()
        with show_step_progress(self.step, total_steps) as report_step:
            for batch in batches:
                loss = self.train_batch(batch)
                is_last = self.step == total_steps
                if is_last or self.step % report_interval == 0:
                    report_step(self.step, loss.item())
                if after_step:
                    after_step()
                is_save_due = time.monotonic() - last_save_time >= SAVE_INTERVAL_S
                if save_checkpoint and is_save_due and not is_last:
                    last_save_time = time.monotonic()
                    save_checkpoint()

    def get_state(self) -> dict[str, Any]:
        weights, optimizer_state = self.network.state_dict(), self.optimizer.state_dict()
        return {"step": self.step, "weights": weights, "optimiser": optimizer_state}


def compute_contrastive_loss(embeddings: Tensor, identities: Tensor) -> Tensor:
    """Return the loss of Khosla et al. (2020). Each identity must occur at least twice."""
    unit_vectors = normalize(embeddings)
    similarities = (unit_vectors @ unit_vectors.T / CONTRASTIVE_TEMPERATURE).fill_diagonal_(-1e4)
    positives = (identities == identities[:, None]).float().fill_diagonal_(0)
    return cross_entropy(similarities, normalize(positives, p=1))


def restore_training_state(state: TrainingState, network: nn.Module, optimizer: Optimizer) -> int:
    """Load a result of `Trainer.get_state` and return its step, or 0 if `state` is empty."""
    if not state:
        return 0
    if "weights" in state:  # Similarity checkpoints up to 0.3.0 have them only at the top level.
        network.load_state_dict(state["weights"])
    optimizer.load_state_dict(state["optimiser"])
    return int(state["step"])


def create_cosine_scheduler(
    optimizer: Optimizer,
    total_steps: int,
    initial_step: int = 0,
    compute_warmup: Callable[[int], float] | None = None,
) -> LambdaLR:
    """Return a warmup and cosine decay of the learning rate that `optimizer` was created with.

    `compute_warmup` maps a step to a factor; the default is linear over `WARMUP_FRACTION`.
    """

    def compute_factor(step: int) -> float:
        linear_warmup = (step + 1) / (WARMUP_FRACTION * total_steps)
        decay = (1 + math.cos(math.pi * step / total_steps)) / 2
        return min(compute_warmup(step) if compute_warmup else linear_warmup, decay)

    for group in optimizer.param_groups:  # LambdaLR requires this key to resume.
        group["initial_lr"] = optimizer.defaults["lr"]
    return LambdaLR(optimizer, compute_factor, last_epoch=initial_step - 1)


def create_weight_average(network: nn.Module, max_span: float, initial_step: int) -> AveragedModel:
    """Return an exponential moving average of the weights and batch-normalization statistics.

    It spans a fifth of the completed steps, up to `max_span` steps.
    """

    def update_average(averages: Any, values: Any, update_count: Tensor | int) -> None:
        if averages[0].is_floating_point():  # Integer buffers are counters.
            span = max(min(max_span, (int(update_count) + 1) / 5), 1)
            get_ema_multi_avg_fn(1 - 1 / span)(averages, values, update_count)  # type: ignore[no-untyped-call]

    average = AveragedModel(network, multi_avg_fn=update_average, use_buffers=True)
    average.n_averaged.fill_(initial_step)
    return average.eval()


class PlateauSchedule:
    """Learning-rate decay and early stopping on a validation score, where higher is better."""

    def __init__(self, optimizer: Optimizer, state: TrainingState | None = None) -> None:
        self._parameter_group = optimizer.param_groups[0]
        self._scheduler = ReduceLROnPlateau(
            optimizer, "max", factor=0.5, patience=DECAY_AFTER_EPOCHS - 1, threshold=0, eps=0
        )
        self._stale_epochs = 0
        if state:
            self._parameter_group["lr"], self._stale_epochs = state["rate"], state["stale_epochs"]
            self._scheduler.best = state["best"]
            self._scheduler.num_bad_epochs = self._stale_epochs % DECAY_AFTER_EPOCHS

    @property
    def best_score(self) -> float:
        return float(self._scheduler.best)

    @property
    def should_stop(self) -> bool:
        return self._stale_epochs >= STOP_AFTER_EPOCHS

    def record_score(self, score: float) -> bool:
        """End an epoch, and return whether `score` exceeds every previous score."""
        has_improved = score > self.best_score
        self._stale_epochs = 0 if has_improved else self._stale_epochs + 1
        self._scheduler.step(score)
        return has_improved

    def get_state(self) -> dict[str, Any]:
        learning_rate = self._parameter_group["lr"]
        return {"rate": learning_rate, "best": self.best_score, "stale_epochs": self._stale_epochs}


@dataclass(frozen=True, slots=True)
class EpochConfig[Net: nn.Module]:
    """`create_dataset` returns the `example_count` augmented examples of an epoch for a seed."""

    example_count: int
    create_dataset: Callable[[list[int]], Dataset[Any]]
    compute_loss: Callable[[Net, Any], Loss]
    compute_metric: Callable[[Net], float]
    batch_size: int = BATCH_SIZE
    learning_rate: float = LEARNING_RATE
    metric_format: str = "validation accuracy {:.3f}"
    lower_is_better: bool = False
    prefer_latest_on_tie: bool = False


def train_network_by_epochs[Net: nn.Module](
    best_network: Net,
    config: EpochConfig[Net],
    seed: int,
    max_steps: int | None,
    worker_count: int = 0,
    state: TrainingState | None = None,
    save_state: Callable[[TrainingState], None] | None = None,
) -> float:
    """Train until early stopping or `max_steps`, resuming from `state` if there is one.

    Load the best epoch's weights into `best_network`, and return its validation metric.
    """
    network = copy.deepcopy(move_to_training_device(best_network))
    optimizer = torch.optim.Adam(network.parameters(), config.learning_rate, BETAS)
    initial_step = restore_training_state(state or {}, network, optimizer)
    schedule = PlateauSchedule(optimizer, state["schedule"] if state else None)
    trainer = Trainer[Any](
        network, optimizer, lambda batch: config.compute_loss(network, batch), step=initial_step
    )
    last_step = max_steps and max(max_steps, initial_step + 1)
    batch_size, sign = config.batch_size, -1 if config.lower_is_better else 1
    steps_per_epoch = math.ceil(config.example_count / batch_size)

    def generate_batches() -> Iterator[Any]:
        while not schedule.should_stop and trainer.step != last_step:
            epoch, epoch_step = divmod(trainer.step, steps_per_epoch)
            order = np.random.default_rng([seed, epoch]).permutation(config.example_count)
            max_count = last_step and (last_step - trainer.step) * batch_size
            indices = order[epoch_step * batch_size :][:max_count].tolist()
            dataset = config.create_dataset([seed, epoch])
            yield from create_data_loader(dataset, indices, worker_count, batch_size)

    def validate_network_at_epoch_end() -> None:
        if trainer.step % steps_per_epoch and trainer.step != last_step:
            return
        with torch.no_grad():
            metric = config.compute_metric(network.eval())
        epoch_count = math.ceil(trainer.step / steps_per_epoch)
        console.print(f"epoch {epoch_count}: {config.metric_format.format(metric)}")
        has_improved = schedule.record_score(sign * metric)
        if has_improved or (config.prefer_latest_on_tie and sign * metric == schedule.best_score):
            best_network.load_state_dict(network.state_dict())

    def save_checkpoint() -> None:
        if save_state:
            save_state(trainer.get_state() | {"schedule": schedule.get_state()})

    trainer.train_batches(
        generate_batches(), last_step, validate_network_at_epoch_end, save_checkpoint
    )
    best_network.eval()
    return sign * schedule.best_score
