"""`orca-train discover`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orca_models.cli import options
from orca_monitor.cli.options import DetectorOption, ThresholdOption
from orca_monitor.errors import OrcaError


def discover_call_types(
    paths: options.AudioPaths,
    output: Annotated[
        Path, Option(metavar="DIR", help="Directory for report.html, calls.csv and summary.json.")
    ] = Path("runs/discovery"),
    clusters: Annotated[
        int | None, Option(min=1, max=300, help="Cluster count. Default: by the gap statistic.")
    ] = None,
    features: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="An autoencoder (.pt) or a model (.onnx). Repeat to concatenate embeddings. "
            "Default: the bundled detector and similarity model.",
        ),
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**31, help="Random seed for clustering and t-SNE.")
    ] = 0,
    one_call_under_s: options.OneCallUnderOption = options.ONE_CALL_UNDER_S,
    model: DetectorOption = None,
    threshold: ThresholdOption = None,
    labelled: options.LabeledOption = False,
    types: Annotated[
        str,
        Option(metavar="A,B", help="Use only these call types.", rich_help_panel="Labels"),
    ] = "",
    audio: options.AudioOption = None,
    split: options.SplitOption = "train",
    labels: options.LabelOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Cluster calls, and write an HTML report and a manifest in which to label the clusters."""
    options.require_train_extra()
    from orca_models.discovery.outputs import check_outputs_replaceable
    from orca_models.discovery.runner import filter_calls_by_type, run_discovery
    from orca_models.embeddings.extractors import DEFAULT_MODEL_PATHS, load_embedder

    inputs = options.CallSourceOptions(
        paths, one_call_under_s, model, threshold, audio, split, labels, skip_missing, labelled
    )
    requested_types = [name.strip() for name in types.split(",") if name.strip()]
    model_paths = _assign_display_names(features or DEFAULT_MODEL_PATHS)
    try:
        check_outputs_replaceable(output)
        embedders = {name: load_embedder(path) for name, path in model_paths.items()}
        extraction = inputs.extract_calls(output / "cache")
        extraction.calls = filter_calls_by_type(extraction.calls, requested_types)
        run_discovery(extraction, embedders, clusters, seed, output)
    except OSError as error:
        raise OrcaError(
            f"{error.filename or output}: {error.strerror}; free disk space, or change --output"
        ) from error
    raise Exit(int(bool(extraction.failures)))


def _assign_display_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Omit directories, since reports are shared, unless the file names collide."""
    paths_by_name = {path.name: path for path in paths}
    return paths_by_name if len(paths_by_name) == len(paths) else {str(p): p for p in paths}
