"""The inputs, resuming and output that both detector recipes share."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rich.progress import track

from orca_models.data.clips import MIN_CLIP_DURATION_S, Clip, prepare_clips
from orca_models.detector.validation import validate_detector
from orca_models.labels.annotations import Excerpt
from orca_models.networks.network import Network
from orca_models.progress import console
from orca_models.training.checkpoint import (
    Checkpoint,
    TrainingState,
    compute_job_hash,
    load_checkpoint,
    validate_resume,
)
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.text import print_error
from orca_monitor.types import Floats


@dataclass(frozen=True, slots=True)
class DetectorJob:
    """`steps`, `start`, `learning_rate` and `threshold` are None for the recipe's defaults."""

    training: Sequence[Excerpt]
    validation: Sequence[Excerpt]
    output: Path
    recipe: str
    seed: int = 0
    steps: int | None = None
    start: str | None = None
    teacher: Path | None = None
    learning_rate: float | None = None
    width: int | None = None
    threshold: float | None = None
    worker_count: int = 0
    replay_row_count: int = 0
    training_data: str = ""
    weights_license: str = "not stated"
    failures: set[str] = field(default_factory=set)

    @property
    def cache_directory(self) -> Path:
        """The directory of decoded audio, which is deleted when the job finishes."""
        return self.output.with_name(f"{self.output.name}.decoded")

    @property
    def job_hash(self) -> str:
        labels = [
            [(e.path.name, e.label.value, e.group, e.start_s, e.end_s, e.channel) for e in split]
            for split in (self.training, self.validation)
        ]
        settings = self.recipe, self.seed, self.steps, self.start, self.width
        overrides = [str(value) for value in (self.teacher, self.learning_rate) if value]
        return compute_job_hash(repr((labels, (*settings, *overrides))))

    def create_card(self, **fields: Any) -> ModelCard:
        """Return a model card with this job's provenance and the recipe's own `fields`."""
        provenance = {
            "task": "detector",
            "simulated": any(excerpt.simulated for excerpt in self.training),
            "recipe": self.recipe,
            "training_data": self.training_data,
            "licence": self.weights_license,
        }
        return ModelCard.model_validate(provenance | fields)

    def load_unfinished_checkpoint(self, classes: tuple[str, ...]) -> Checkpoint | None:
        """Return the checkpoint of an interrupted run of this job, if there is one."""
        if not self.output.exists():
            return None
        checkpoint = load_checkpoint(self.output)
        is_same_recipe = (checkpoint.card.task, checkpoint.card.recipe) == ("detector", self.recipe)
        if checkpoint.progress and is_same_recipe and checkpoint.card.classes != classes:
            raise UsageError(
                f"{self.output}: holds an unfinished run of an earlier release, with the classes "
                f"{', '.join(checkpoint.card.classes)}; continue from its weights with "
                f"--start {self.output} and another --output, or export it with orca-export"
            )
        validate_resume(self.output, checkpoint.progress, self.job_hash)
        return checkpoint

    def load_clips(self, rate_hz: int) -> tuple[list[Clip], list[Clip]]:
        """Return the training and validation clips. Unreadable files are reported and skipped."""
        training_clips: list[Clip] = []
        validation_clips: list[Clip] = []
        excerpts = [*self.training, *self.validation]
        for index, excerpt in enumerate(track(excerpts, "Decoding", console=console)):
            clips = training_clips if index < len(self.training) else validation_clips
            try:
                clips += prepare_clips([excerpt], rate_hz, self.cache_directory, self._report_error)
            except OrcaError as error:
                self._report_error(error)
        min_length = MIN_CLIP_DURATION_S * rate_hz
        is_orca = [clip.label.is_orca for clip in training_clips if len(clip) >= min_length]
        if not any(is_orca):
            raise OrcaError(
                f"the training split has no orca clip of at least {MIN_CLIP_DURATION_S} s; "
                "add orca annotations, or hold out less data"
            )
        if all(is_orca):
            raise OrcaError(
                "the training split has no negative (non-orca) clips; add some or, if every call "
                "in the recordings is annotated, pass --unmarked background"
            )
        return training_clips, validation_clips

    def _report_error(self, error: OrcaError) -> None:
        if str(error) not in self.failures:
            self.failures.add(str(error))
            print_error(f"error: {error}")

    def save_progress(
        self, network: Network, card: ModelCard, calibration: list[Floats], state: TrainingState
    ) -> None:
        """Save `network` for export; the weights under optimization are in `state`."""
        Checkpoint(network, card, calibration, {**state, "job": self.job_hash}).save(self.output)

    def choose_threshold(
        self, network: Network, card: ModelCard, validation_clips: list[Clip]
    ) -> ModelCard:
        """Return `card` with the validation metrics and the threshold of `network`."""
        metrics = validate_detector(network.eval(), card, validation_clips)
        grid = card.require_grid()
        threshold = self.threshold or (metrics and metrics.threshold) or grid.threshold
        grid = grid.model_copy(update={"threshold": threshold})
        results = {"validation": asdict(metrics)} if metrics else {}
        return card.model_copy(update={"grid": grid, "results": results})

    def finish_training(
        self, network: Network, card: ModelCard, calibration: list[Floats]
    ) -> ModelCard:
        """Write the final checkpoint, and delete the decoded audio."""
        Checkpoint(network.cpu(), card, calibration).save(self.output)
        shutil.rmtree(self.cache_directory)
        return card
