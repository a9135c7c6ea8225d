"""Options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

import orca_monitor
from orca_monitor.errors import UsageError


def _validate_threshold(threshold: float | None) -> float | None:
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"--threshold {threshold}: expected a score above 0 and at most 1")
    return threshold


def _validate_input(source: str | None) -> str | None:
    if source and os.path.isdir(source):  # noqa: PTH112 (Path.is_dir can raise)
        raise UsageError(
            f"--input {source}: expected a sound card, file or URL, found a directory; "
            'for recordings, use "orca-monitor scan DIRECTORY --data-dir DIR"'
        )
    return source


def get_single_directory(directories: list[Path] | None) -> Path | None:
    """Return a `DataDirectoryOption`, which is a list so that a repeat is not silently dropped."""
    if directories and len(set(directories)) > 1:
        raise UsageError(f"--data-dir: given {len(directories)} times, but this command takes one")
    return directories[0] if directories else None


def _print_version(context: Context, is_requested: bool) -> None:
    if is_requested:
        print(context.find_root().info_name, orca_monitor.__version__)
        raise Exit


CONFIG_OPTION = Option(metavar="FILE", help="The station's TOML settings file.")
METRICS_PORT_OPTION = Option(
    metavar="N", help="Detect's metrics port; captures use the next ones. 0 selects free ports."
)
DEVICE_OPTION = Option(help="Compute device for the detector.")
VersionOption = Annotated[
    bool,
    Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
]
InputOption = Annotated[
    str | None,
    Option(
        "--input", metavar="SOURCE", callback=_validate_input, help="A sound card, file or URL."
    ),
]
DataDirectoryOption = Annotated[
    list[Path] | None, Option(metavar="DIR", help="The station's data directory.")
]
ThresholdOption = Annotated[
    float | None,
    Option(
        metavar="X",
        callback=_validate_threshold,
        help="Minimum score of a detection. Default: the model's threshold.",
    ),
]
DetectorOption = Annotated[
    Path | None, Option(metavar="FILE", help="Detector model. Default: the bundled one.")
]
BehaviorModelOption = Annotated[Path | None, Option(metavar="FILE", help="Behavior model.")]
CallTypeModelOption = Annotated[
    str | None, Option(metavar="FILE|none", help="Call-type model. Default: the bundled one.")
]
