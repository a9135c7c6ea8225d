"""Run the paper's repeats and their controls, and save the model, report and curves."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch

from orca_models.behavior.calibration import fit_calibration
from orca_models.behavior.config import Recipe
from orca_models.behavior.dataset import (
    MIN_SEGMENT_COUNT,
    Split,
    TrainingData,
    split_by_recording,
    split_stratified,
)
from orca_models.behavior.metrics import (
    Results,
    TrainingRun,
    compute_results,
)
from orca_models.behavior.report import format_report, plot_learning_curves
from orca_models.behavior.training import run_training
from orca_models.labels.label_sets import (
    BEHAVIORS,
)
from orca_models.networks.network import Network
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.analysis.behavior import pad_centered
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.text import print_error

MAX_CONTROL_RUNS = 3
CHECKPOINT_NAME = "behavior.pt"
MAX_CALIBRATION_EXAMPLES = 32


@dataclass(slots=True)
class Experiment:
    """`held_out` runs test whole recordings, and `controls` use only the background."""

    recipe: Recipe
    data: TrainingData
    seed: int
    repeats: list[TrainingRun] = field(default_factory=list)
    held_out: list[TrainingRun] = field(default_factory=list)
    controls: list[TrainingRun] = field(default_factory=list)

    @property
    def pad_frames(self) -> int:
        lengths = (len(example.spectrogram) for example in self.data.segments)
        return max(lengths) if self.recipe.pad_segments else 0

    def run_trainings(self, log: Callable[[str], None]) -> Iterator[Network]:
        """After each repeat, yield the first repeat's network, so that no result selects the model.

        The folds and controls run first, so that an interrupted experiment still has them.
        """
        recipe, data = self.recipe, self.data

        def add_run(runs: list[TrainingRun], split: Split, name: str, run_count: int) -> Network:
            is_repeat = runs is self.repeats
            run, network = run_training(
                recipe,
                split,
                self.pad_frames,
                self.seed + len(runs),
                evaluate_every_epoch=is_repeat,
                fit_ppca=runs is self.held_out or (is_repeat and not runs),
            )
            runs.append(run)
            log(f"{name} {len(runs)} of {run_count}: {run.accuracy:.1%}")
            return network

        folds = split_by_recording(data.segments, recipe.folds)
        for split in folds:
            add_run(self.held_out, split, "recordings held out,", len(folds))
        if len(data.backgrounds) >= MIN_SEGMENT_COUNT:
            for index in range(control_count := min(recipe.repeats, MAX_CONTROL_RUNS)):
                split = split_stratified(data.backgrounds, self.seed + index)
                add_run(self.controls, split, "background control,", control_count)
        for index in range(recipe.repeats):
            split = split_stratified(data.segments, self.seed + index)
            network = add_run(self.repeats, split, "repeat", recipe.repeats)
            if index == 0:
                first_network = network
            yield first_network

    def create_checkpoint(self, network: Network) -> Checkpoint:
        """Fold the temperature into the head, so that the network's own softmax is calibrated."""
        run, data, pad_frames = self.repeats[0], self.data, self.pad_frames
        temperature, rules = fit_calibration(run, self.held_out, pad_frames)
        network = copy.deepcopy(network).eval()
        with torch.no_grad():
            for parameter in network.head.parameters():
                parameter.div_(temperature)
        runs = self.repeats, self.held_out, self.controls
        card = ModelCard(
            task="behavior",
            classes=BEHAVIORS,
            front_end=self.recipe.front_end,
            behavior=rules,
            simulated=data.simulated,
            recipe=f"{self.recipe.summary}, seed {self.seed}",
            training_data=data.description,
            licence=data.license,
            results=compute_results(data.segments, *runs, temperature).model_dump(),
        )
        stride = math.ceil(len(run.split.train) / MAX_CALIBRATION_EXAMPLES)
        inputs = [pad_centered(e.spectrogram, pad_frames) for e in run.split.train[::stride]]
        return Checkpoint(network, card, inputs)

    def save_outputs(self, network: Network, output_directory: Path) -> str:
        """Write the checkpoint, report, results and curves, and return the report."""
        checkpoint = self.create_checkpoint(network)
        results = Results.model_validate(checkpoint.card.results)
        report = format_report(checkpoint.card, results)
        checkpoint.save(output_directory / CHECKPOINT_NAME)
        try:
            (output_directory / "report.txt").write_text(report, "utf-8")
            (output_directory / "results.json").write_text(results.model_dump_json(indent=2))
            baseline, plot_path = max(results.guessing.values()), output_directory / "curves.png"
            plot_learning_curves(self.repeats, baseline, self.data.simulated, plot_path)
        except OSError as error:
            raise OrcaError(
                f"--output {output_directory}: cannot write the results ({error}); free disk space"
            ) from error
        return report


def train_behavior(recipe: Recipe, data: TrainingData, seed: int, output_directory: Path) -> None:
    """Save the outputs after each repeat, so that an interrupted run leaves a checkpoint."""
    print_error(f"{len(data.segments)} segments; {recipe.summary}; candidate accuracy follows")
    experiment = Experiment(recipe, data, seed)
    for network in experiment.run_trainings(print_error):
        report = experiment.save_outputs(network, output_directory)
    print(report, flush=True)
