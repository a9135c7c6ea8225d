"""The `orca-export` command."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from orca_export.orca_spot.options import ImportOptions, Scaling
from orca_models.cli.options import require_train_extra, validate_default_threshold
from orca_monitor.cli.entry import run_app
from orca_monitor.cli.options import VersionOption
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.filesystem import write_atomically
from orca_monitor.text import escape_unprintable, print_error

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _create_import_option(help_text: str) -> Any:
    return Option(help=help_text, rich_help_panel="ORCA-SPOT and ANIMAL-SPOT")


@app.command()
def export_checkpoint(
    checkpoint: Annotated[
        Path, Argument(help="An orca-train checkpoint, or an ORCA-SPOT or ANIMAL-SPOT .pk file.")
    ],
    output: Annotated[Path, Option(help="The .onnx file to write.")],
    more_audio: Annotated[list[Path] | None, Argument(hidden=True, metavar="AUDIO")] = None,
    int8: Annotated[bool, Option(help="Quantize to int8: 4x smaller, and faster.")] = False,
    calibration: Annotated[
        list[Path] | None,
        Option(metavar="AUDIO...", help="Audio files or directories, with calls, for calibration."),
    ] = None,
    threshold: Annotated[float | None, Option(help="The detector's default threshold.")] = None,
    results: Annotated[
        list[Path] | None,
        Option(metavar="FILE.json", help="Results to store in the model card. Repeatable."),
    ] = None,
    scaling: Annotated[
        Scaling | None, _create_import_option("min-max if trained with --min_max_norm.")
    ] = None,
    window_s: Annotated[
        float | None, _create_import_option("The --sequence_len used for prediction, in seconds.")
    ] = None,
    hop_s: Annotated[
        float | None, _create_import_option("Seconds between scores. Default: half a window.")
    ] = None,
    orca_class: Annotated[
        str | None, _create_import_option("The orca class, if the model has more than two.")
    ] = None,
    version: VersionOption = False,
) -> None:
    """Export a checkpoint to one self-describing ONNX file, after a parity check with PyTorch."""
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"--output {output}: expected a file name that ends in .onnx")
    if more_audio and not calibration:
        raise UsageError(
            f"{more_audio[0]}: expected one checkpoint; pass audio after --calibration"
        )
    validate_default_threshold(threshold)
    import_options = _parse_import_options(checkpoint, scaling, window_s, hop_s, orca_class)
    if import_options and int8 and not calibration:
        raise UsageError(f"{checkpoint}: no calibration data for --int8; add --calibration AUDIO")
    require_train_extra()
    from orca_export.export import apply_overrides, export_model
    from orca_export.orca_spot.conversion import import_checkpoint
    from orca_export.quantization import STAGES
    from orca_models.training.checkpoint import load_checkpoint

    loaded_checkpoint = (
        import_checkpoint(checkpoint, import_options)
        if import_options
        else load_checkpoint(checkpoint)
    )
    if loaded_checkpoint.progress:
        print_error(f"warning: {checkpoint}: training is incomplete; rerun orca-train to resume")
    calibration_paths = [*(calibration or ()), *(more_audio or ())]
    loaded_checkpoint = apply_overrides(
        loaded_checkpoint, threshold, calibration_paths, results or ()
    )
    model_bytes, difference, int8_stages = export_model(loaded_checkpoint, int8)
    try:
        write_atomically(output, model_bytes)
    except OSError as error:
        raise OrcaError(f"{output}: cannot write the model: {error.strerror}") from error
    print(
        f"{escape_unprintable(str(output))}: {len(model_bytes) / 1e6:.1f} MB; probabilities differ "
        f"from PyTorch's by {difference.mean:.2g} on average and {difference.maximum:.2g} at most"
    )
    if int8 and (float_stages := [stage for stage in STAGES if stage not in int8_stages]):
        print(f"Left in float, to stay within the int8 tolerance: {', '.join(float_stages)}")


def _parse_import_options(
    checkpoint: Path,
    scaling: Scaling | None,
    window_s: float | None,
    hop_s: float | None,
    orca_class: str | None,
) -> ImportOptions | None:
    """Return the options for importing a .pk file, or None for an orca-train checkpoint."""
    has_options = any(option is not None for option in (scaling, window_s, hop_s, orca_class))
    if checkpoint.suffix.lower() != ".pk" and not has_options:
        return None
    if scaling is None or window_s is None:
        raise UsageError(
            f"{checkpoint}: a .pk file does not record its scaling or window length; pass both "
            "--scaling (min-max if trained with --min_max_norm, else decibel) and --window-s "
            "(the --sequence_len used for prediction, 2 by default)"
        )
    return ImportOptions(scaling, window_s, hop_s, orca_class)


def main() -> None:
    run_app(app)
