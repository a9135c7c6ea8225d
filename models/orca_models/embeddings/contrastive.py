"""Contrastive training of the similarity model, on synthetic calls in recorded noise."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW

from orca_models.data.clips import prepare_clips
from orca_models.embeddings.synthetic_calls import (
    FRAME_COUNT,
    FRONT_END,
    render_augmented_views,
    sample_call_types,
)
from orca_models.labels.annotations import Excerpt, Label
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.pretrained import RESNET18, load_imagenet_weights
from orca_models.networks.resnet import ResNetShape
from orca_models.training.checkpoint import (
    Checkpoint,
    compute_job_hash,
    load_checkpoint,
    validate_resume,
)
from orca_models.training.device import (
    get_training_device,
    move_to_training_device,
    use_mixed_precision,
)
from orca_models.training.loop import (
    Trainer,
    compute_contrastive_loss,
    create_cosine_scheduler,
    restore_training_state,
)
from orca_monitor.dsp.features import SpectrogramStream
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_card import CallRules, ModelCard

SPEC = NetworkSpec(trunk=ResNetShape(width=32), classes=64)
PEAK_LEARNING_RATE, WEIGHT_DECAY, WARMUP_FRACTION = 2e-3, 0.05, 0.03
MAX_CHUNK_COUNT, MAX_CHUNKS_PER_CLIP, CALIBRATION_COUNT = 2_000, 12, 64


@dataclass(frozen=True, slots=True)
class SimilarityConfig:
    """A batch holds two augmented views of each of `type_count` synthetic call types."""

    steps: int
    type_count: int
    seed: int
    initial_weights: str | None
    weights_license: str

    def format_settings(self) -> str:
        """Return the text that the job hash covers. Unfinished checkpoints depend on its format."""
        return (
            f"Plan(steps={self.steps}, types={self.type_count}, seed={self.seed}, "
            f"start={self.initial_weights!r}, licence={self.weights_license!r})"
        )


def train_similarity_model(
    excerpts: Sequence[Excerpt], config: SimilarityConfig, output: Path
) -> None:
    resumed = load_checkpoint(output) if output.exists() else None
    backgrounds = load_background_chunks(excerpts, output.parent)
    job_hash = compute_job_hash(config.format_settings(), backgrounds.numpy().tobytes())
    if resumed:
        validate_resume(output, resumed.progress, job_hash)
    torch.manual_seed(config.seed)
    network, state = (resumed.network, resumed.progress) if resumed else (Network(SPEC), {})
    if not resumed and config.initial_weights != "random":
        load_imagenet_weights(network.trunk, config.initial_weights or RESNET18)
    move_to_training_device(network)
    sample_batch = partial(_sample_views, backgrounds.to(get_training_device()), config.type_count)
    card = create_model_card(len(backgrounds), config.weights_license)
    calibration = list(sample_batch()[:CALIBRATION_COUNT].cpu().numpy())

    optimizer = AdamW(network.parameters(), PEAK_LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    initial_step, steps = restore_training_state(state, network, optimizer), config.steps
    scheduler = create_cosine_scheduler(
        optimizer, steps, initial_step, lambda step: step / steps / WARMUP_FRACTION + 0.05
    )
    compute_loss = partial(_compute_loss, network)
    trainer = Trainer[Tensor](network, optimizer, compute_loss, scheduler, initial_step)

    def generate_batches() -> Iterator[Tensor]:
        for step in range(initial_step, steps):
            torch.manual_seed((config.seed << 32) + step + 1)  # Makes resuming reproducible.
            yield sample_batch()

    def save_checkpoint() -> None:
        Checkpoint(network, card, calibration, trainer.get_state() | {"job": job_hash}).save(output)

    trainer.train_batches(generate_batches(), steps, save_checkpoint=save_checkpoint)
    Checkpoint(network.cpu(), card, calibration).save(output)


def _sample_views(backgrounds: Tensor, type_count: int) -> Tensor:
    """Return a batch in which rows `i` and `i + type_count` are views of the same call type."""
    with backgrounds.device:
        return render_augmented_views(sample_call_types(type_count).duplicate_rows(), backgrounds)


def _compute_loss(network: Network, views: Tensor) -> Tensor:
    with use_mixed_precision(views.device):
        embeddings = network(views)[0]
    identities = torch.arange(len(views) // 2, device=views.device).repeat(2)
    return compute_contrastive_loss(embeddings, identities)


def create_model_card(chunk_count: int, weights_license: str) -> ModelCard:
    description = f"simulated calls of invented types, in {chunk_count} pieces of recorded noise"
    return ModelCard(
        task="similarity",
        classes=tuple(f"axis_{index + 1}" for index in range(SPEC.classes)),
        front_end=FRONT_END,
        calls=CallRules(frames=FRAME_COUNT, min_probability=0),
        simulated=True,
        recipe="invented_types",
        training_data=description,
        licence=weights_license,
    )


def load_background_chunks(excerpts: Sequence[Excerpt], cache_parent: Path) -> Tensor:
    """Return (chunks, frames, bands) levels in dB, from the start of each background excerpt."""
    cache_parent.mkdir(parents=True, exist_ok=True)
    backgrounds = [excerpt for excerpt in excerpts if excerpt.label is Label.BACKGROUND]
    chunks = []
    with tempfile.TemporaryDirectory(dir=cache_parent) as cache:
        for clip in prepare_clips(backgrounds[:MAX_CHUNK_COUNT], FRONT_END.rate_hz, Path(cache)):
            end = min(
                clip.end, clip.start + (MAX_CHUNKS_PER_CLIP + 1) * FRAME_COUNT * FRONT_END.hop
            )
            samples = clip.track.read_samples(clip.start, end)
            levels_db = SpectrogramStream(FRONT_END, 0).push(samples, flush=True)
            levels_db = levels_db[~np.isnan(levels_db[:, 0])].astype(np.float16)
            starts = range(0, len(levels_db) - FRAME_COUNT, FRAME_COUNT)[:MAX_CHUNKS_PER_CLIP]
            chunks += [levels_db[start : start + FRAME_COUNT] for start in starts]
    if not chunks:
        raise OrcaError("the labels contain no background interval longer than 3.2 s; add one")
    return torch.from_numpy(np.stack(chunks[:: -(-len(chunks) // MAX_CHUNK_COUNT)]))
