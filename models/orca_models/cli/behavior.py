"""The `orca-train behavior` command."""

import subprocess
import sys
import tempfile
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from orca_models.cli.options import require_train_extra
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import escape_unprintable, print_error


class RecipeName(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


def _data_option(text: str, metavar: str | None = None, low: int | None = None) -> Any:
    return Option(help=text, metavar=metavar, min=low, rich_help_panel="Data")


def _train_option(text: str, low: float | None = None, high: float | None = None) -> Any:
    return Option(help=text, min=low, max=high, rich_help_panel="Training")


def train_behavior_model(
    output: Annotated[
        Path, Option(metavar="DIR", help="New directory for the model and report.")
    ] = Path("runs/behavior"),
    dry_run: Annotated[bool, Option("--dry-run", help="Only extract and count segments.")] = False,
    wellard: Annotated[Path | None, _data_option("Dryad zip, or its directory.", "PATH")] = None,
    data_dir: Annotated[Path | None, _data_option("A station's notes and clips.", "DIR")] = None,
    observations: Annotated[Path | None, _data_option("Field log of behaviors.", "FILE")] = None,
    manifest: Annotated[Path | None, _data_option("Clip table: file, behaviors.", "FILE")] = None,
    simulate: Annotated[bool, _data_option("Train on simulated audio.")] = False,
    segments: Annotated[int, _data_option("Number of segments to simulate.", low=20)] = 800,
    audio: Annotated[Path | None, _data_option("Recordings of the log or table.", "DIR")] = None,
    log_zone: Annotated[str | None, _data_option("Time zone of the log.", "ZONE")] = None,
    audio_zone: Annotated[str | None, _data_option("Time zone of the file names.", "ZONE")] = None,
    detector: Annotated[Path | None, _data_option("Detector that finds segments.", "FILE")] = None,
    audacity: Annotated[Path | None, _data_option("Label tracks of the segments.", "DIR")] = None,
    label: Annotated[list[str] | None, _data_option("Map a raw label.", "WORD=MEANING")] = None,
    recipe: Annotated[RecipeName, _train_option("Sets the defaults below.")] = RecipeName.DEFAULT,
    width: Annotated[int, _train_option("Channels of the first stage.", 4, 64)] = 64,
    bands: Annotated[int | None, _train_option("Number of mel bands.", 40, 256)] = None,
    epochs: Annotated[int | None, _train_option("Number of epochs.", 1)] = None,
    learning_rate: Annotated[float | None, _train_option("Peak learning rate.", 1e-7, 1)] = None,
    start: Annotated[
        str | None, _train_option("Initial weights: imagenet, random or a .safetensors file.")
    ] = None,
    repeats: Annotated[int | None, _train_option("Number of random 80/20 splits.", 1)] = None,
    folds: Annotated[int | None, _train_option("Number of folds by recording.", 0)] = None,
    seed: Annotated[int, _train_option("Random seed of the splits and weights.", 0, 2**31)] = 0,
) -> None:
    """Train a behavior model on partial labels, and report its accuracy and controls."""
    require_train_extra()
    from orca_models.behavior.config import RECIPES
    from orca_models.behavior.inputs import InputOptions
    from orca_models.labels.label_sets import format_label_set_counts

    config = RECIPES[recipe].with_width(width)
    config = config.with_bands(bands) if bands else config
    inputs = InputOptions(
        wellard, data_dir, observations, manifest, segments if simulate else None, audio,
        log_zone, audio_zone, detector, audacity, label or [],
    )  # fmt: skip
    if not dry_run:
        _create_output_directory(output)
    data = inputs.load_data(config.front_end, seed)
    for message in data.messages:
        print(escape_unprintable(message))
    for error in data.errors:
        print_error(f"skipped: {error}")
    print(f"Label sets: {format_label_set_counts(e.candidates for e in data.segments)}", flush=True)
    data.validate_labels()
    if not dry_run:
        from orca_models.behavior.experiment import CHECKPOINT_NAME, train_behavior

        options: dict[str, Any] = {
            "epochs": epochs,
            "learning_rate": learning_rate,
            "initial_weights": start,
            "repeats": repeats,
            "folds": folds,
        }
        overrides = {name: value for name, value in options.items() if value is not None}
        config = replace(config.with_segment_count(len(data.segments)), **overrides)
        train_behavior(config, data, seed, output)
        _export_checkpoint(output.absolute() / CHECKPOINT_NAME)
    if data.errors:
        raise OrcaError(f"skipped files: {len(data.errors)}; see the errors above")


def _create_output_directory(path: Path) -> None:
    """Fail before training starts if `path` is not writable or holds an earlier model."""
    if path.suffix.lower() in (".pt", ".onnx"):
        raise UsageError(f"--output {path}: expected a directory for the model and its report")
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
        if any(path.iterdir()):
            raise UsageError(f"--output {path}: the directory is not empty; choose a new one")
    except OSError as error:
        raise UsageError(f"--output {path}: {error.strerror}; choose another directory") from error


def _export_checkpoint(path: Path) -> None:
    """Run `orca-export` in a subprocess, because it depends on this package."""
    command = [sys.executable, "-P", "-c", "from orca_export.cli import main; main()"]
    arguments = [str(path), "--output", str(path.with_suffix(".onnx"))]
    if subprocess.run(command + arguments, check=False).returncode:
        raise OrcaError(f"{path}: training finished but the export failed; run orca-export on it")
