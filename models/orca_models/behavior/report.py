"""Present an experiment's results as text, with their limitations, and as learning curves."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from orca_models.behavior.dataset import MIN_SEGMENT_COUNT
from orca_models.behavior.metrics import PERCENTILES, Accuracy, Results, TrainingRun
from orca_monitor.analysis.behavior import has_failed_validation
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.text import escape_unprintable

MIN_REPORTED_ACCURACY_DROP = 0.05
_BACKGROUND_CONCLUSIONS = {
    "most": "The background alone predicts the labels about as well as the segments, or better. "
    "These figures are no evidence that the calls carry behavior: the model may only be "
    "recognizing the recording.",
    "part": "The background alone beats guessing, so part of the accuracy may come from "
    "recognizing the recording.",
    "nothing": "The background alone does not measurably beat guessing.",
    None: f"There is no background control, which needs {MIN_SEGMENT_COUNT} intervals between "
    "segments. How much of the accuracy comes from recognizing the recording is unknown.",
}
_ROW_FORMAT = "{:<38}{:>9}  {}"
_PANELS = ("Training loss", 1), ("Test loss", 1), ("Test candidate accuracy (%)", 100)


def format_report(card: ModelCard, results: Results) -> str:
    lines = [
        f"Behavior model{' (SIMULATED)' if card.simulated else ''}: {card.recipe}",
        f"Data: {escape_unprintable(card.training_data)}",
        f"Label sets: {results.label_sets}",
        "",
        _ROW_FORMAT.format("Prediction among candidates", "accuracy", "5th to 95th percentile"),
        *(_ROW_FORMAT.format(*row).rstrip() for row in _iter_table_rows(results)),
        "",
        *(f"- {conclusion}" for conclusion in _iter_conclusions(results)),
    ]
    if has_failed_validation(card):
        lines.append('- A station reports "unknown" for every segment: validation failed.')
    return "\n".join(lines) + "\n"


def _iter_table_rows(results: Results) -> Iterator[tuple[str, str, str]]:
    yield "Random 80/20 splits (the paper's)", *_format_accuracy_cells(results.candidate_accuracy)
    yield "Whole recordings held out", *_format_accuracy_cells(results.recordings_held_out)
    yield "Control: background only", *_format_accuracy_cells(results.background_control)
    yield "Baseline: activity rates only", *_format_accuracy_cells(results.activity_baseline)
    for baseline, accuracy in results.guessing.items():
        name = "Guessing at random" if baseline == "random" else f"Always guessing {baseline}"
        yield name, f"{accuracy:.1%}", ""


def _format_accuracy_cells(accuracy: Accuracy | None) -> tuple[str, str]:
    if not accuracy:
        return "not run", ""
    interval = f"{accuracy.low:.1%} to {accuracy.high:.1%} over {accuracy.trainings} runs"
    return f"{accuracy.mean:.1%}", interval if accuracy.trainings > 1 else "one run"


def _iter_conclusions(results: Results) -> Iterator[str]:
    random_split, held_out = results.candidate_accuracy, results.recordings_held_out
    if not random_split.beats_guessing:
        yield "The model does not measurably beat always guessing one behavior."
    yield _BACKGROUND_CONCLUSIONS[results.background_explains]
    if not held_out:
        yield (
            "No recording was held out, which needs two recordings and two folds. "
            "The accuracy on new recordings is unknown."
        )
    elif not held_out.beats_guessing:
        yield "On held-out recordings, the model does not measurably beat guessing."
    elif random_split.mean - held_out.mean > MIN_REPORTED_ACCURACY_DROP:
        yield f"Expect {held_out.mean:.1%} on new recordings, not {random_split.mean:.1%}."
    if activity := results.activity_baseline:
        yield (
            f"On {'held-out recordings' if held_out else 'random splits'}, the network scores "
            f"{(held_out or random_split).mean:.1%}, and the rates of calls, whistles, click "
            f"trains and buzzes alone score {activity.mean:.1%}."
        )
    for name, others in results.unidentifiable.items():
        reason = f"it never occurs without {' and '.join(others)}" if others else "it never occurs"
        if name in results.too_rare:
            reason = "it has so few segments that the informative ones are all in the test split"
        yield f'The label sets cannot identify {name}: {reason}. A station reports "unknown".'
    fractions = ", ".join(f"{name} {fraction:.0%}" for name, fraction in results.answers.items())
    yield f"A model can score well and never predict some behaviors. Predictions: {fractions}."
    if results.true_balanced_accuracy is not None:
        yield (
            "Against the true labels, balanced accuracy on the identifiable behaviors is "
            f"{results.true_balanced_accuracy:.1%}."
        )


def plot_learning_curves(
    repeats: Sequence[TrainingRun], baseline_accuracy: float, simulated: bool, path: Path
) -> None:
    """Plot the equivalent of the paper's Figures 2 to 4."""
    values = np.array([[astuple(epoch) for epoch in run.curve] for run in repeats])
    epochs = np.arange(values.shape[1]) + 1
    figure = Figure(figsize=(12, 3.8), layout="constrained")
    for index, (title, scale) in enumerate(_PANELS):
        axes, curves = figure.add_subplot(1, len(_PANELS), index + 1), values[:, :, index] * scale
        low, high = np.percentile(curves, PERCENTILES, axis=0)
        axes.plot(epochs, curves.mean(axis=0), marker=".", label=f"mean of {len(repeats)}")
        axes.fill_between(epochs, low, high, alpha=0.25, label="5th to 95th percentile")
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.axhline(100 * baseline_accuracy, color="gray", linestyle="--", label="best constant guess")
    axes.legend()
    figure.suptitle("Behavior, on simulated audio" if simulated else "Behavior")
    figure.savefig(path)
