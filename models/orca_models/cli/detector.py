"""`orca-train detector`."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from orca_models.cli import options
from orca_models.labels.annotations import Excerpt
from orca_monitor.errors import UsageError
from orca_monitor.text import print_error

MAX_LEARNING_RATE = 0.1


class Recipe(StrEnum):
    STREAMING = "streaming"
    PAPER = "paper"


def train_detector(
    paths: options.LabelPaths,
    output: options.CheckpointOption = Path("runs/detector.pt"),
    recipe: Annotated[
        Recipe, Option(help="The bundled detector's recipe, or that of Bergler et al.")
    ] = Recipe.STREAMING,
    steps: options.StepsOption = None,
    start: Annotated[
        str | None,
        Option(
            help='Initial weights: "shipped", "random", a detector\'s .onnx or .pt file, or an '
            "ImageNet .safetensors file."
        ),
    ] = None,
    teacher: Annotated[
        Path | None,
        Option(metavar="FILE", help="Distill this detector, an .onnx or .pt file, while training."),
    ] = None,
    learning_rate: Annotated[
        float | None,
        Option(help="Peak learning rate. Default: 1e-4 to fine-tune, 2e-3 to distill, else 6e-4."),
    ] = None,
    width: Annotated[int | None, Option(min=4, max=64, help="Channels of the first stage.")] = None,
    validation_share: options.ValidationFractionOption = 0.15,
    hold_out: Annotated[
        str | None, Option(metavar="REGEX", help="Validate on the groups that match REGEX.")
    ] = None,
    validation_split: Annotated[
        str | None, Option(metavar="SPLIT", help="Validate on this split of the labels.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="The model's threshold. Default: tuned on validation audio.")
    ] = None,
    seed: options.SeedOption = 0,
    workers: options.WorkersOption = None,
    rehearse: Annotated[
        int | None,
        Option(min=0, max=256, help="Replay-buffer rows per step. Default: 28 with CUDA, else 0."),
    ] = None,
    about: options.DataDescriptionOption = None,
    licence: options.LicenseOption = "not stated",
    audio: options.AudioOption = None,
    split: options.SplitOption = "train",
    labels: options.LabelOption = None,
    unmarked: options.UnmarkedOption = None,
    skip_missing: options.SkipMissingOption = False,
) -> None:
    """Train a detector on labeled recordings."""
    options.validate_checkpoint_name(output)
    options.validate_default_threshold(threshold)
    _validate_weights_options(start, teacher, learning_rate)
    if hold_out and validation_split:
        raise UsageError("--hold-out and --validation-split: expected at most one of them")
    options.require_train_extra()
    from orca_models.data.splits import split_excerpts_by_fraction, split_excerpts_by_pattern
    from orca_models.detector.job import DetectorJob
    from orca_models.detector.paper import train_paper_detector
    from orca_models.detector.streaming.training import train_streaming_detector
    from orca_models.training.device import get_default_replay_row_count, get_default_worker_count
    from orca_monitor.inference.model import BUNDLED_DETECTOR

    reader = options.LabelReader(audio, labels, unmarked, skip_missing)
    excerpts = reader.read_excerpts(paths, split)
    if validation_split:
        training, validation = excerpts, reader.read_excerpts(paths, validation_split)
        if overlap := {e.path for e in training} & {e.path for e in validation}:
            raise UsageError(
                f"--validation-split {validation_split}: {min(overlap)} is also in the training "
                "data; assign each recording to one split, or use --validation-share"
            )
    elif hold_out:
        training, validation = split_excerpts_by_pattern(excerpts, hold_out)
    else:
        training, validation = split_excerpts_by_fraction(excerpts, validation_share, seed)
    training_counts, validation_counts = map(_format_label_counts, (training, validation))
    print_error(f"Training on {training_counts}; holding out {validation_counts or 'nothing'}")
    job = DetectorJob(
        training,
        validation,
        output,
        recipe=recipe.value,
        seed=seed,
        steps=steps,
        start=str(BUNDLED_DETECTOR) if start == "shipped" else start,
        teacher=teacher,
        learning_rate=learning_rate,
        width=width,
        threshold=threshold,
        worker_count=get_default_worker_count() if workers is None else workers,
        replay_row_count=get_default_replay_row_count() if rehearse is None else rehearse,
        training_data=about or f"excerpts: {training_counts}",
        weights_license=licence,
    )
    with options.convert_os_errors(output):
        card = (train_paper_detector if recipe == Recipe.PAPER else train_streaming_detector)(job)
    metrics = card.results.get("validation", "no metrics; they require orca and non-orca clips")
    print(f"Held out: {metrics}")
    print(f"Threshold: {card.require_grid().threshold:g}")
    if segments := card.results.get("segments"):
        print(_format_segment_counts(segments))
    print(options.format_export_hint(output))
    raise Exit(int(bool(job.failures or reader.row_errors)))


def _validate_weights_options(
    start: str | None, teacher: Path | None, learning_rate: float | None
) -> None:
    options.validate_initial_weights(start)
    if teacher and not options.is_file_of_type(teacher, ".onnx", ".pt"):
        raise UsageError(f"--teacher {teacher}: expected an existing .onnx or .pt file")
    if learning_rate is not None and not 0 < learning_rate <= MAX_LEARNING_RATE:
        raise UsageError(
            f"--learning-rate {learning_rate:g}: expected above 0 and at most {MAX_LEARNING_RATE}"
        )


def _format_segment_counts(segments: Any) -> str:
    """Format `results["segments"]` of a model card, with a column for each stage."""
    stages = segments["counts"]
    rows = [["", *map(str.capitalize, stages)]]
    for name in stages["after"]:
        counts = [(stage[name]["detected"], stage[name]["total"]) for stage in stages.values()]
        metric = "Recall, orca clips" if name == "orca" else f"False positives, {name}"
        rows.append([metric, *(f"{k} of {n} ({k / n:.0%})" for k, n in counts)])
    source = "held-out" if segments["held_out"] else "training"
    return "\n".join(
        [
            f"Orca segments in the {source} clips; false positives count five-second chunks.",
            *(f"{row[0]:30}{''.join(f'{cell:22}' for cell in row[1:])}".rstrip() for row in rows),
            'The species decision was fitted to these clips, so "After" is optimistically biased.',
        ]
    )


def _format_label_counts(excerpts: Sequence[Excerpt]) -> str:
    counts = Counter(excerpt.label for excerpt in excerpts)
    return ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
