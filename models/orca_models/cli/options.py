"""Options and argument validation that the subcommands share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from orca_models.labels.annotations import Excerpt
from orca_models.labels.options import UnannotatedPolicy
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import escape_unprintable, print_error

if TYPE_CHECKING:
    from orca_models.discovery.extraction import ExtractionResult

ONE_CALL_UNDER_S = 4.5
"""The duration of a station's shortest clip, which has margins and may contain several calls."""
_TRAIN_MODULES = (
    "torch", "onnx", "onnxscript", "scipy", "sklearn", "matplotlib", "huggingface_hub",
    "safetensors", "bs4", "python_calamine",
)  # fmt: skip
_create_label_option = partial(Option, rich_help_panel="Labels")

# The arguments of `read_labels`.
LabelPaths = Annotated[
    list[Path],
    Argument(
        metavar="LABELS...",
        help="Directories by class or of ORCA-SPOT clips; manifests; Raven, Audacity, Pod.Cast or "
        "DCLDE files.",
        show_default=False,
    ),
]
AudioOption = Annotated[
    Path | None,
    _create_label_option(
        "--audio", help="The recording or directory of recordings. Default: the labels' directory."
    ),
]
SplitOption = Annotated[
    str,
    _create_label_option(
        "--split", help='The split to use, or "all". Labels without splits are always used.'
    ),
]
LabelOption = Annotated[
    list[str] | None,
    _create_label_option(
        "--label",
        metavar="LABEL=CLASS",
        help="Map a raw label to orca, background, humpback, dolphin, bird, other or ignore. "
        "Repeatable.",
    ),
]
UnmarkedOption = Annotated[
    UnannotatedPolicy | None,
    _create_label_option(
        "--unmarked",
        help='How to treat unannotated audio: "background" if every call is annotated, which is '
        "the default only for Pod.Cast.",
    ),
]
SkipMissingOption = Annotated[
    bool, _create_label_option("--skip-missing", help="Skip labels whose recording is missing.")
]

# The inputs of `autoencoder` and `discover`.
AudioPaths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...",
        help="Recordings, clips, directories of either, a station data directory, or label files.",
        show_default=False,
    ),
]
OneCallUnderOption = Annotated[
    float,
    Option(
        "--one-call-under",
        metavar="SECONDS",
        min=0,
        max=60,
        help="Treat a shorter file as a single call. With 0, the detector scans every file.",
    ),
]
LabeledOption = Annotated[
    bool,
    _create_label_option(
        "--labelled", help="The directories contain label files, or one subdirectory per call type."
    ),
]

# The options of commands that write a checkpoint.
CheckpointOption = Annotated[
    Path, Option(help="The checkpoint to write. Repeat the command to resume an unfinished one.")
]
StepsOption = Annotated[int | None, Option(min=1, help="Number of training steps.")]
ValidationFractionOption = Annotated[
    float, Option(min=0, max=0.5, help="Fraction of the data to hold out, split by recording.")
]
SeedOption = Annotated[int, Option(min=0, max=2**31, help="Random seed for data and training.")]
WorkersOption = Annotated[
    int | None, Option(min=0, help="Data loader processes. Default: up to 8 with CUDA, else 0.")
]
DataDescriptionOption = Annotated[
    str | None, Option(help="Description of the training data, for the model metadata.")
]
LicenseOption = Annotated[str, Option(help="License of the weights, for the model metadata.")]


@dataclass(frozen=True, slots=True)
class LabelReader:
    """Applies the label options. `row_errors` collects the invalid rows that were skipped."""

    audio: Path | None
    labels: Sequence[str] | None
    unmarked: UnannotatedPolicy | None
    skip_missing: bool
    is_catalog: bool = False
    row_errors: list[OrcaError] = field(default_factory=list)

    def read_excerpts(self, paths: Sequence[Path], split: str) -> list[Excerpt]:
        from orca_models.labels.reader import read_labels

        return read_labels(
            paths,
            audio=self.audio,
            split=split,
            labels=self.labels,
            unmarked=self.unmarked,
            skip_missing=self.skip_missing,
            is_catalog=self.is_catalog,
            row_errors=self.row_errors,
        )


@dataclass(frozen=True, slots=True)
class CallSourceOptions:
    """The options that select the calls for `autoencoder` and `discover`."""

    paths: Sequence[Path]
    one_call_under_s: float
    detector: Path | None
    threshold: float | None
    audio: Path | None
    split: str
    labels: Sequence[str] | None
    skip_missing: bool
    labeled: bool = False

    def extract_calls(self, cache_directory: Path) -> ExtractionResult:
        from orca_models.discovery.extraction import CallExtractor
        from orca_models.discovery.inputs import find_input_files
        from orca_monitor.inference.model_set import load_models

        failures: list[str] = []

        def report_error(error: OrcaError) -> None:
            failures.append(str(error))
            print_error(f"error: {error}")

        models = load_models(self.detector, self.threshold, None, False)
        reader = LabelReader(self.audio, self.labels, None, self.skip_missing, is_catalog=True)
        read_excerpts = partial(reader.read_excerpts, split=self.split)
        files = find_input_files(self.paths, self.labeled, read_excerpts, report_error)
        result = CallExtractor(models, self.one_call_under_s, cache_directory).extract_calls(files)
        result.failures[:0] = [*map(str, reader.row_errors), *failures]
        print_error(f"Files read: {len(files)}; calls found: {len(result.calls)}")
        return result


def require_train_extra() -> None:
    """Raise `UsageError` on a station's installation, which lacks the training dependencies."""
    if missing := [name for name in _TRAIN_MODULES if not find_spec(name)]:
        raise UsageError(
            f'{missing[0]} is not installed; in the project directory, run: pip install ".[train]"'
        )


def validate_default_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise UsageError(f"--threshold {threshold:g}: expected a score above 0 and below 1")


def validate_initial_weights(start: str | None) -> None:
    is_named = start is None or start in ("shipped", "random")
    if not is_named and not is_file_of_type(Path(str(start)), ".onnx", ".pt", ".safetensors"):
        raise UsageError(
            f'--start {start}: expected "shipped", "random", '
            "or an existing .onnx, .pt or .safetensors file"
        )


def is_file_of_type(path: Path, *suffixes: str) -> bool:
    return path.suffix in suffixes and path.is_file()


def validate_checkpoint_name(output: Path) -> None:
    if output.suffix.lower() != ".pt":
        raise UsageError(f"--output {output}: expected a file name that ends in .pt")


@contextmanager
def convert_os_errors(output: Path) -> Iterator[None]:
    """Convert `OSError` to `OrcaError`, naming `output` if the error has no file name."""
    try:
        yield
    except OSError as error:
        raise OrcaError(f"{error.filename or output}: {error.strerror}") from error


def format_export_hint(output: Path) -> str:
    model_path = output.with_suffix(".onnx")
    return escape_unprintable(f"Next: orca-export {output} --int8 --output {model_path}")
