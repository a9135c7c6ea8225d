"""`orca-train evaluate`."""

import math
import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from orca_models.cli import options
from orca_monitor.cli.options import ThresholdOption
from orca_monitor.errors import UsageError


def evaluate_detector(
    paths: options.LabelPaths,
    model: Annotated[Path | None, Option(help="The detector. Default: the bundled one.")] = None,
    threshold: ThresholdOption = None,
    budget: Annotated[
        float, Option(help="Target false alarms per hour, for threshold selection.")
    ] = 1.0,
    json_file: Annotated[Path | None, Option("--json", help="Write the metrics as JSON.")] = None,
    html_file: Annotated[
        Path | None, Option("--html", help="Write an HTML report with plots and the worst errors.")
    ] = None,
    audio: options.AudioOption = None,
    split: options.SplitOption = "test",
    labels: options.LabelOption = None,
    unmarked: options.UnmarkedOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Evaluate a detector on labeled recordings."""
    if not 0 < budget < math.inf:
        raise UsageError(f"--budget {budget:g}: expected false alarms per hour, above 0")
    _validate_output_path(json_file, "json")
    _validate_output_path(html_file, "html")
    options.require_train_extra()
    from orca_models.evaluation.runner import run_evaluation
    from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model
    from orca_monitor.inference.model_set import load_models

    if model and load_model(model).card.task == "behavior":
        raise UsageError(
            f"--model {model}: expected a detector; a behavior model is evaluated by "
            '"orca-train behavior", on its held-out segments'
        )
    models = load_models(model, threshold, None)
    reader = options.LabelReader(audio, labels, unmarked, skip_missing)
    excerpts = reader.read_excerpts(paths, split)
    description = {
        "model": (model or BUNDLED_DETECTOR).name,
        "labels": ", ".join(path.resolve().name for path in paths),
        "split_option": split,
    }
    exit_code = run_evaluation(excerpts, models, description, budget, json_file, html_file)
    raise typer.Exit(exit_code or int(bool(reader.row_errors)))


def _validate_output_path(path: Path | None, suffix: str) -> None:
    """Fail before a long evaluation. The suffix check protects labels and audio from overwrites."""
    if path and path.suffix.lower() != f".{suffix}":
        raise UsageError(f"--{suffix} {path}: expected a file name that ends in .{suffix}")
    if path and (path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK)):
        raise UsageError(f"--{suffix} {path}: not writable; choose another output path")
