"""Features, checkpoints and training of the autoencoder of Bergler et al. (2019)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, Dataset

from orca_models.data.clips import TRAINING_RATE_HZ, Clip, split_clips, subsample_clips
from orca_models.networks.autoencoder import Autoencoder
from orca_models.progress import console
from orca_models.training.bergler import (
    CLIP_FRAMES,
    FRONT_END,
    compute_augmented_power,
    compute_band_power,
    compute_cropped_features,
)
from orca_models.training.checkpoint import (
    TrainingState,
    compute_job_hash,
    open_checkpoint,
    reject_finished_checkpoint,
    validate_resume,
    write_checkpoint,
)
from orca_models.training.device import get_training_device, use_mixed_precision
from orca_models.training.loop import (
    BATCH_SIZE,
    LEARNING_RATE,
    EpochConfig,
    train_network_by_epochs,
)
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.dsp.spectrogram import SILENT_POWER
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.types import Floats

CHUNK_S = 2.7
"""Long enough to fill the network's input at twice the speed."""
RANGE_DB = 30
VALIDATION_FRACTION, MAX_VALIDATION_COUNT = 0.15, 512
MIN_EPOCH_SIZE = 20 * BATCH_SIZE
"""A smaller set is repeated, or early stopping would end training after a few steps."""
CPU_MICRO_BATCH_SIZE = 8
"""A full batch of the paper's network needs many gigabytes, so a CPU accumulates gradients."""


class Recipe(StrEnum):
    PAPER = "paper"
    """Absolute levels, and the paper's learning rate."""
    FLOOR = "floor"
    """Levels above each band's median, which do not depend on the recorder's gain."""

    @property
    def learning_rate(self) -> float:
        # The authors' code multiplies the paper's stated rate by the batch size.
        return LEARNING_RATE * BATCH_SIZE if self is Recipe.PAPER else 5e-4


@dataclass(frozen=True, slots=True)
class AutoencoderConfig:
    """If `max_steps` is None, only early stopping ends training."""

    recipe: Recipe
    width: int
    max_steps: int | None
    seed: int

    def format_settings(self, chunks: Sequence[Clip]) -> str:
        """Return the text that the job hash covers. Unfinished checkpoints depend on its format.

        It omits `max_steps`, so that a run that takes too long can be resumed with a limit.
        """
        locations = [(chunk.track.path.name, chunk.start) for chunk in chunks]
        recipe = f"<Recipe.{self.recipe.name}: '{self.recipe}'>"
        return f"({locations}, {recipe}, {self.width}, {self.seed})"


@dataclass(frozen=True, slots=True)
class AutoencoderCheckpoint:
    network: Autoencoder
    recipe: Recipe
    progress: TrainingState = field(default_factory=dict)

    def save(self, path: Path) -> None:
        metadata = {"autoencoder": {"width": self.network.width, "recipe": self.recipe.value}}
        write_checkpoint(path, self.network, metadata, self.progress)


def load_autoencoder(path: Path) -> AutoencoderCheckpoint:
    with open_checkpoint(path, "orca-train autoencoder", UsageError) as contents:
        network = Autoencoder(contents["autoencoder"]["width"])
        network.load_state_dict(contents["weights"])
        recipe = Recipe(contents["autoencoder"]["recipe"])
        return AutoencoderCheckpoint(network.eval(), recipe, contents["progress"])


def load_unfinished_checkpoint(output: Path) -> AutoencoderCheckpoint | None:
    """Return the checkpoint at `output`, if any. Raise `UsageError` if it is finished."""
    checkpoint = load_autoencoder(output) if output.exists() else None
    if checkpoint:
        reject_finished_checkpoint(output, checkpoint.progress)
    return checkpoint


def compute_autoencoder_input(samples: Floats, recipe: Recipe) -> Floats:
    """Return features of the 1.28 s of a call that are highest above the noise floor."""
    power = compute_band_power(resample_audio(samples, TRAINING_RATE_HZ, FRONT_END.rate_hz))
    salience = _compute_level_above_floor(power).sum(axis=1)
    start = int(np.convolve(salience, np.ones(CLIP_FRAMES), "valid").argmax())
    max_start = len(power) - CLIP_FRAMES
    return _scale_input(power, start / max_start if max_start > 0 else 0.5, recipe)


class SpectrogramDataset(Dataset[Floats]):
    """Features of each chunk: augmented with a `seed`, otherwise center-cropped."""

    def __init__(self, chunks: Sequence[Clip], recipe: Recipe, seed: Sequence[int] = ()) -> None:
        self._chunks, self._recipe, self._seed = chunks, recipe, seed

    def __len__(self) -> int:
        return len(self._chunks)

    def __getitem__(self, index: int) -> Floats:
        samples = self._chunks[index].read_samples()
        samples = resample_audio(samples, TRAINING_RATE_HZ, FRONT_END.rate_hz)
        if not self._seed:
            return _scale_input(compute_band_power(samples), 0.5, self._recipe)
        rng = np.random.default_rng([*self._seed, index])
        power = compute_augmented_power(rng, samples, noise=None)
        return _scale_input(power, rng.random(), self._recipe)


def _scale_input(power: Floats, crop_position: float, recipe: Recipe) -> Floats:
    if recipe is Recipe.FLOOR:
        # Invert the paper's scaling, so that `compute_cropped_features` returns relative levels.
        range_db = FRONT_END.max_db - FRONT_END.min_db
        levels_db = FRONT_END.min_db + _compute_level_above_floor(power) * range_db
        power = np.asarray(10 ** (levels_db / 10), np.float32)
    return compute_cropped_features(power, crop_position)


def _compute_level_above_floor(power: Floats) -> Floats:
    """Return the level above each band's median, from 0 to 1, which cancels the recorder's gain."""
    levels_db = 10 * np.log10(np.maximum(power, SILENT_POWER))
    floor_db = np.median(levels_db, axis=0)
    floor_db = np.maximum(floor_db, floor_db.max() - 2 * RANGE_DB)
    return np.asarray(np.clip((levels_db - floor_db) / RANGE_DB, 0, 1))


def train_autoencoder(
    segments: Sequence[Clip], config: AutoencoderConfig, output: Path, worker_count: int
) -> float:
    """Write the best epoch's network to `output`, and return its validation error."""
    chunks, validation_chunks = split_segments(segments, config.seed)
    recipe, seed = config.recipe, config.seed
    job_hash = compute_job_hash(config.format_settings(chunks))
    if resumed := load_unfinished_checkpoint(output):
        validate_resume(output, resumed.progress, job_hash)
    torch.manual_seed(seed)
    network = resumed.network if resumed else Autoencoder(config.width)
    console.print(
        f"Training on {len(chunks)} chunks, holding out {len(validation_chunks)}, "
        f"on the {get_training_device()}"
    )
    chunks *= -(-MIN_EPOCH_SIZE // len(chunks))
    epoch_config = EpochConfig(
        len(chunks),
        partial(SpectrogramDataset, chunks, recipe),
        _compute_loss_terms,
        partial(_compute_validation_error, dataset=SpectrogramDataset(validation_chunks, recipe)),
        batch_size=BATCH_SIZE,
        learning_rate=recipe.learning_rate,
        metric_format="held-out error {:.5f}",
        lower_is_better=True,
    )

    def save_state(state: TrainingState) -> None:
        AutoencoderCheckpoint(network, recipe, {**state, "job": job_hash}).save(output)

    state = resumed.progress if resumed else None
    validation_error = train_network_by_epochs(
        network, epoch_config, seed, config.max_steps, worker_count, state, save_state
    )
    AutoencoderCheckpoint(network, recipe).save(output)
    return validation_error


def split_segments(segments: Sequence[Clip], seed: int) -> tuple[list[Clip], Sequence[Clip]]:
    """Return training and validation chunks, split between recordings where a boundary is near."""
    sources = sorted({segment.source for segment in segments})
    ranks = dict(zip(sources, np.random.default_rng(seed).permutation(len(sources)), strict=True))
    shuffled = sorted(segments, key=lambda segment: ranks[segment.source])
    chunks = split_clips(shuffled, round(CHUNK_S * TRAINING_RATE_HZ))
    if len(chunks) < 2:
        raise OrcaError(
            f"expected at least 2 chunks of orca audio to train on, found {len(chunks)}; "
            "add recordings with calls"
        )
    split_index = len(chunks) - max(round(VALIDATION_FRACTION * len(chunks)), 1)
    boundaries = [i for i in range(1, len(chunks)) if chunks[i].source != chunks[i - 1].source]
    nearest = min(boundaries, key=lambda index: abs(index - split_index), default=split_index)
    if abs(nearest - split_index) <= VALIDATION_FRACTION * len(chunks):
        split_index = nearest
    return chunks[:split_index], subsample_clips(chunks[split_index:], MAX_VALIDATION_COUNT)


def _compute_loss_terms(network: Autoencoder, batch: Tensor) -> Iterator[Tensor]:
    """Yield each micro-batch's contribution to the mean squared error of `batch`."""
    batch = batch.to(get_training_device())
    for features in torch.split(batch, BATCH_SIZE if batch.is_cuda else CPU_MICRO_BATCH_SIZE):
        with use_mixed_precision(batch.device):
            loss = mse_loss(network(features), features) * len(features) / len(batch)
        yield loss


def _compute_validation_error(network: Autoencoder, dataset: SpectrogramDataset) -> float:
    total_error = 0.0
    for batch in DataLoader(dataset, BATCH_SIZE):
        total_error += sum(term.item() for term in _compute_loss_terms(network, batch)) * len(batch)
    return total_error / len(dataset)
