"""The losses and training stages of the streaming recipe."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div, softplus

from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.detector.job import DetectorJob
from orca_models.detector.species_validation import fit_species_decision
from orca_models.detector.streaming.config import CLASSES, FRONT_END, GRID, Target
from orca_models.detector.streaming.dataset import ReplayBuffer, SceneBatches
from orca_models.detector.streaming.initialization import (
    copy_network_with_all_classes,
    create_initial_network,
    load_base_card,
    load_teacher_card,
)
from orca_models.detector.streaming.mining import MiningResult, mine_examples
from orca_models.detector.streaming.pools import ClipPools
from orca_models.detector.validation import compute_orca_log_odds
from orca_models.networks.network import Network
from orca_models.progress import console
from orca_models.training.base_models import inherit_card, load_network
from orca_models.training.checkpoint import TrainingState
from orca_models.training.device import (
    create_data_loader,
    get_training_device,
    move_to_training_device,
    use_mixed_precision,
)
from orca_models.training.loop import (
    Trainer,
    create_cosine_scheduler,
    create_weight_average,
    restore_training_state,
)
from orca_monitor.inference.model_card import ModelCard

DEFAULT_STEPS, FINE_TUNING_STEPS = 6_000, 1_000
PEAK_LEARNING_RATE, FINE_TUNING_LEARNING_RATE = 6e-4, 1e-4
STUDENT_LEARNING_RATE = 2e-3
BETAS, WEIGHT_DECAY, MAX_GRADIENT_NORM = (0.9, 0.98), 0.05, 2.0
AUXILIARY_LOSS_WEIGHT = 0.3
TEMPERATURE, DISTILLATION_WEIGHT = 2.0, 0.7
"""With a teacher, the loss on the labels has the remaining weight."""
EMA_SPAN_FRACTION = 0.08
"""The exported weights are a moving average over about this fraction of the steps."""
MINING_FRACTIONS = (0.2, 0.45, 0.7)
FREEZE_FRACTIONS = {"conv1": 0.2, "bn1": 0.2, "layer1": 0.7}
"""Without replay, early layers are frozen at these mining passes, which saves 20% of CPU time."""
CALIBRATION_BATCHES = 4
Batch = tuple[Tensor, Tensor]


def train_streaming_detector(job: DetectorJob) -> ModelCard:
    resumed, base_card = job.load_unfinished_checkpoint(CLASSES), load_base_card(job)
    card = _create_card(job, base_card)
    steps = job.steps or (FINE_TUNING_STEPS if base_card else DEFAULT_STEPS)
    torch.manual_seed(job.seed)
    clips, validation_clips = job.load_clips(TRAINING_RATE_HZ)
    batches = SceneBatches(ClipPools(clips), job.seed)
    examples = torch.cat([batches[steps + index][0] for index in range(CALIBRATION_BATCHES)])
    calibration = list(examples.numpy())

    base = load_network(Path(job.start), examples[:4]) if job.start and base_card else None
    teacher = load_network(job.teacher, examples[:4]) if job.teacher else None
    if resumed:
        network, state = resumed.network, resumed.progress
    else:
        network, state = (
            copy_network_with_all_classes(base) if base else create_initial_network(job),
            {},
        )
    default_rate = STUDENT_LEARNING_RATE if teacher else PEAK_LEARNING_RATE
    learning_rate = job.learning_rate or (FINE_TUNING_LEARNING_RATE if base else default_rate)
    trainer, averaged_network = _create_trainer(network, teacher, learning_rate, steps, state)
    mining_result = MiningResult(**state.get("survey", {}))
    mining_steps = {math.ceil(fraction * steps) for fraction in MINING_FRACTIONS} - {steps}

    def generate_batches() -> Iterator[Batch]:
        replay_buffer, device = ReplayBuffer(job.replay_row_count), get_training_device()
        for stop in sorted(step for step in {*mining_steps, steps} if step > trainer.step):
            for name, fraction in FREEZE_FRACTIONS.items():
                is_trainable = job.replay_row_count > 0 or trainer.step < fraction * steps
                network.trunk.get_submodule(name).requires_grad_(is_trainable)
            dataset = SceneBatches(mining_result.create_pools(clips), job.seed)
            for batch in create_data_loader(dataset, range(trainer.step, stop), job.worker_count):
                yield replay_buffer.extend_batch(*(tensor.to(device) for tensor in batch))

    def mine_examples_if_due() -> None:
        nonlocal mining_result
        if (step := trainer.step) in mining_steps:
            mining_result = mine_examples(averaged_network, card, clips, [job.seed, step])
            call_count = sum(is_call for *_, is_call in mining_result.found)
            console.print(f"step {step}: {call_count} calls pseudo-labeled in unannotated audio")
            save_checkpoint()

    def save_checkpoint() -> None:
        progress = trainer.get_state() | {"survey": asdict(mining_result)}
        job.save_progress(averaged_network, card, calibration, progress)

    trainer.train_batches(generate_batches(), steps, mine_examples_if_due, save_checkpoint)
    if not mining_result.create_pools(clips).calls:
        console.print("warning: no calls were found in the recordings; all calls were simulated")
    card = job.choose_threshold(averaged_network, card, validation_clips)
    baseline = (move_to_training_device(base), base_card) if base and base_card else None
    card = fit_species_decision(averaged_network, card, baseline, clips, validation_clips)
    return job.finish_training(averaged_network, card, calibration)


def _create_card(job: DetectorJob, base_card: ModelCard | None) -> ModelCard:
    description = f"{job.training_data}; mixed with simulated calls and noises"
    card = job.create_card(
        classes=CLASSES, front_end=FRONT_END, grid=GRID, training_data=description
    )
    if job.teacher:
        card = inherit_card(card, load_teacher_card(job.teacher), "teacher trained on")
    return inherit_card(card, base_card, "earlier on") if base_card else card


def _create_trainer(
    network: Network,
    teacher: Network | None,
    learning_rate: float,
    steps: int,
    state: TrainingState,
) -> tuple[Trainer[Batch], Network]:
    """Return a trainer of `network`, and the moving average of its weights."""

    def compute_loss(batch: Batch) -> Tensor:
        features, targets = batch
        with use_mixed_precision(features.device):
            logits, _ = network(features)
        loss = compute_detection_loss(logits, targets)
        if not teacher:
            return loss
        with torch.no_grad(), use_mixed_precision(features.device):
            teacher_logits, _ = teacher(features)
        return loss.lerp(compute_distillation_loss(logits, teacher_logits), DISTILLATION_WEIGHT)

    if teacher:
        move_to_training_device(teacher)
    move_to_training_device(network)
    # A resumed `network` holds the averaged weights until `state` is restored.
    average = create_weight_average(network, EMA_SPAN_FRACTION * steps, state.get("step", 0))
    optimizer = torch.optim.AdamW(
        network.parameters(), learning_rate, BETAS, weight_decay=WEIGHT_DECAY, fused=True
    )
    step = restore_training_state(state, network, optimizer)
    scheduler = create_cosine_scheduler(optimizer, steps, step)
    trainer = Trainer(network, optimizer, compute_loss, scheduler, step, MAX_GRADIENT_NORM, average)
    return trainer, cast(Network, average.module)


def compute_detection_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary orca loss per score frame, plus a loss for classifying the negatives."""
    log_odds = compute_orca_log_odds(logits, Target.ORCA)
    is_orca = targets == Target.ORCA
    is_negative = ~is_orca & (targets != Target.IGNORE)
    positive_loss, negative_loss = softplus(-log_odds[is_orca]), softplus(log_odds[is_negative])
    negative_logits = logits[is_negative].clone()
    negative_logits[:, Target.ORCA] = -1e4
    auxiliary_loss = cross_entropy(negative_logits, targets[is_negative], reduction="sum")
    total_loss = positive_loss.sum() + negative_loss.sum() + AUXILIARY_LOSS_WEIGHT * auxiliary_loss
    return total_loss / targets.numel()


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return the KL divergence per score frame, scaled as in Hinton et al. (2015)."""
    student, teacher = ((x / TEMPERATURE).log_softmax(dim=-1) for x in (logits, teacher_logits))
    divergence = kl_div(student, teacher, reduction="none", log_target=True)
    return TEMPERATURE**2 * divergence.sum(dim=-1).mean()
