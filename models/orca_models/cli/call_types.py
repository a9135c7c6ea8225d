"""The `orca-train call-types` command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from orca_models.cli import options
from orca_monitor.errors import UsageError
from orca_monitor.text import escape_unprintable, print_error


class RecipeName(StrEnum):
    STATION = "station"
    PAPER = "paper"


def train_call_type_model(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="CATALOG...",
            help="Directories by type, manifests with call_type, or Raven or Audacity files.",
            show_default=False,
        ),
    ],
    output: Annotated[Path, Option(help="Checkpoint to write.")] = Path("runs/call_types.pt"),
    recipe: Annotated[
        RecipeName, Option(help="The bundled model's recipe, or Bergler et al.'s.")
    ] = RecipeName.STATION,
    types: Annotated[
        list[str] | None,
        Option(
            metavar="S01,S02,...",
            help="Types to classify; the rest train the unknown class. Default: all with 3 calls.",
        ),
    ] = None,
    steps: options.StepsOption = None,
    start: Annotated[
        str | None,
        Option(
            help='"shipped" or a call-type model\'s .onnx or .pt file, to train only a new head; '
            'or initial weights: "random" or ImageNet .safetensors. Default: download ImageNet.'
        ),
    ] = None,
    validation_share: options.ValidationFractionOption = 0.15,
    min_probability: Annotated[
        float | None, Option(help="Predict unknown below this probability.")
    ] = None,
    seed: options.SeedOption = 0,
    about: options.DataDescriptionOption = None,
    licence: options.LicenseOption = "not stated",
    audio: options.AudioOption = None,
    split: options.SplitOption = "train",
    labels: options.LabelOption = None,
    unmarked: options.UnmarkedOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Train a call-type classifier."""
    options.validate_checkpoint_name(output)
    if output.exists():
        raise UsageError(f"--output {output}: already exists; move it, or choose another path")
    if min_probability is not None and not 0 <= min_probability <= 1:
        raise UsageError(f"--min-probability {min_probability:g}: expected 0 to 1")
    if start not in (None, "random") and recipe == RecipeName.PAPER:
        raise UsageError(f"--start {start}: --recipe paper requires random initial weights")
    options.validate_initial_weights(start)
    options.require_train_extra()
    from orca_models.call_types.catalog import build_catalog
    from orca_models.call_types.experiment import ExperimentConfig, train_call_types
    from orca_models.discovery.inputs import is_station_path
    from orca_monitor.inference.model import BUNDLED_CALL_TYPE_MODEL

    if station := next(filter(is_station_path, paths), None):
        raise UsageError(
            f"{station}: a station's clips are grouped by day, not by type; cluster them with "
            '"orca-train discover", or export the types that you assigned in the console'
        )
    reader = options.LabelReader(audio, labels, unmarked, skip_missing, is_catalog=True)
    excerpts = reader.read_excerpts(paths, split)
    catalog = build_catalog(excerpts, types or (), seed)
    print_error(catalog.summary)
    summary = about or catalog.class_count_summary
    start = str(BUNDLED_CALL_TYPE_MODEL) if start == "shipped" else start
    config = ExperimentConfig(recipe.value, seed, steps, start, min_probability, summary, licence)
    with options.convert_os_errors(output):
        metrics, errors = train_call_types(catalog, config, validation_share, output)
    for line in metrics.format_lines() if metrics else ["Held out: no calls"]:
        print(escape_unprintable(line))
    print(options.format_export_hint(output))
    raise Exit(int(bool(errors or reader.row_errors)))
