"""`orca-train autoencoder` and `orca-train similarity`."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orca_models.cli import options
from orca_monitor.cli.options import DetectorOption, ThresholdOption
from orca_monitor.errors import UsageError
from orca_monitor.text import escape_unprintable


class RecipeName(StrEnum):
    PAPER = "paper"
    FLOOR = "floor"


def train_autoencoder(
    paths: options.AudioPaths,
    output: options.CheckpointOption = Path("runs/autoencoder.pt"),
    recipe: Annotated[
        RecipeName, Option(help="The recipe of Bergler et al., or a gain-invariant one.")
    ] = RecipeName.PAPER,
    steps: Annotated[int | None, Option(min=1, help="Maximum number of training steps.")] = None,
    width: Annotated[
        int, Option(min=4, max=64, help="Channels of the first stage. 16 suits a CPU.")
    ] = 64,
    seed: options.SeedOption = 0,
    workers: options.WorkersOption = None,
    one_call_under_s: options.OneCallUnderOption = options.ONE_CALL_UNDER_S,
    model: DetectorOption = None,
    threshold: ThresholdOption = None,
    audio: options.AudioOption = None,
    split: options.SplitOption = "train",
    labels: options.LabelOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Train an autoencoder on unlabeled audio, to provide features for discover."""
    options.validate_checkpoint_name(output)
    options.require_train_extra()
    from orca_models.embeddings import autoencoder
    from orca_models.training.device import get_default_worker_count

    # Reject a finished checkpoint before the slow extraction.
    autoencoder.load_unfinished_checkpoint(output)
    inputs = options.CallSourceOptions(
        paths, one_call_under_s, model, threshold, audio, split, labels, skip_missing
    )
    config = autoencoder.AutoencoderConfig(autoencoder.Recipe(recipe), width, steps, seed)
    cache_directory = output.with_name(f"{output.name}.segments")
    worker_count = get_default_worker_count() if workers is None else workers
    with options.convert_os_errors(output):
        extraction = inputs.extract_calls(cache_directory)
        error = autoencoder.train_autoencoder(extraction.segments, config, output, worker_count)
        shutil.rmtree(cache_directory)
    print(f"Held-out mean squared error: {error:.5f}")
    print(escape_unprintable(f"Next: orca-train discover PATH... --features {output}"))
    raise Exit(int(bool(extraction.failures)))


def train_similarity(
    paths: options.LabelPaths,
    output: options.CheckpointOption = Path("runs/similarity.pt"),
    steps: Annotated[int, Option(min=1, help="Number of training steps.")] = 1_560,
    batch: Annotated[int, Option(min=2, max=1_024, help="Batch size, in call types.")] = 256,
    start: Annotated[
        str | None, Option(help='Initial weights: "random", or ImageNet .safetensors.')
    ] = None,
    seed: options.SeedOption = 0,
    licence: options.LicenseOption = "not stated",
    audio: options.AudioOption = None,
    split: options.SplitOption = "train",
    labels: options.LabelOption = None,
    unmarked: options.UnmarkedOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Train a similarity model for discover, on synthetic calls in your labeled background."""
    options.validate_checkpoint_name(output)
    if start not in (None, "random") and not str(start).endswith(".safetensors"):
        raise UsageError(f'--start {start}: expected "random" or a .safetensors file')
    options.require_train_extra()
    from orca_models.embeddings.contrastive import SimilarityConfig, train_similarity_model

    reader = options.LabelReader(audio, labels, unmarked, skip_missing)
    excerpts = reader.read_excerpts(paths, split)
    config = SimilarityConfig(steps, batch, seed, start, licence)
    with options.convert_os_errors(output):
        train_similarity_model(excerpts, config, output)
    print(options.format_export_hint(output))
    raise Exit(int(bool(reader.row_errors)))
