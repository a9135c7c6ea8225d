"""Checkpoint files, and the job hash that identifies the run that may resume one.

A checkpoint is a dictionary of `weights`, `progress` and metadata that describes the network.
`progress` is the training state, and is empty once training has finished. All keys, including
those of `progress`, are part of the file format.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from orca_models.networks.network import Network, NetworkSpec
from orca_models.progress import console
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.filesystem import replace_atomically
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats

TrainingState = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """An exportable network. `calibration` holds (frames, bands) features for quantization."""

    network: Network
    card: ModelCard
    calibration: list[Floats]
    progress: TrainingState = field(default_factory=dict)

    def save(self, path: Path) -> None:
        metadata = {
            "spec": self.network.spec.model_dump_json(),
            "card": self.card.model_dump_json(),
            "calibration": [torch.from_numpy(features).half() for features in self.calibration],
        }
        write_checkpoint(path, self.network, metadata, self.progress)


def load_checkpoint(path: Path) -> Checkpoint:
    with open_checkpoint(path, "orca-train") as contents:
        if "autoencoder" in contents:
            raise OrcaError(
                f"{path}: holds an autoencoder, which cannot be exported and is used only by "
                '"orca-train discover --features"; specify another checkpoint'
            )
        if "encoderOpts" in contents:
            raise OrcaError(
                f"{path}: holds an ORCA-SPOT or ANIMAL-SPOT model; import it with orca-export's "
                "--scaling and --window-s"
            )
        network = Network(NetworkSpec.model_validate_json(contents["spec"]))
        network.load_state_dict(contents["weights"])
        card = ModelCard.model_validate_json(contents["card"])
        calibration = [np.asarray(features.float()) for features in contents["calibration"]]
        return Checkpoint(network.eval(), card, calibration, contents["progress"])


def write_checkpoint(
    path: Path, network: nn.Module, metadata: Mapping[str, Any], progress: TrainingState
) -> None:
    contents = {**metadata, "weights": network.state_dict(), "progress": dict(progress)}
    try:
        with replace_atomically(path) as temporary_path:
            torch.save(contents, temporary_path)
    except (OSError, RuntimeError) as error:  # PyTorch raises RuntimeError when the disk is full.
        raise OrcaError(f"{path}: cannot write the checkpoint; check free disk space") from error


@contextmanager
def open_checkpoint(
    path: Path, command: str, error_type: type[OrcaError] = OrcaError
) -> Iterator[dict[str, Any]]:
    """Yield the contents of a checkpoint written by `command`, without running code from it.

    Errors from reading the file, or from parsing it in the `with` block, become `error_type`.
    """
    try:
        yield torch.load(path, map_location="cpu", weights_only=True)
    except OrcaError:
        raise
    except FileNotFoundError as error:
        raise error_type(f"{path}: no such checkpoint") from error
    except (IsADirectoryError, PermissionError) as error:
        raise error_type(f"{path}: cannot read the checkpoint: {error.strerror}") from error
    except Exception as error:  # A corrupt archive can raise almost any exception type.
        raise error_type(
            f'{path}: invalid or truncated checkpoint; expected a file written by "{command}"'
        ) from error


def compute_job_hash(settings: str, data: bytes = b"") -> str:
    """Hash the inputs that determine the trained weights.

    Unfinished checkpoints store the result, so callers must keep the format of `settings` stable.
    """
    return hashlib.sha256(settings.encode() + data).hexdigest()


def reject_finished_checkpoint(output: Path, progress: TrainingState) -> None:
    if not progress:
        raise UsageError(f"{output}: holds a finished checkpoint; move it, or change --output")


def validate_resume(output: Path, progress: TrainingState, job_hash: str) -> None:
    """Raise `UsageError` unless `progress` belongs to the job, and log the step it resumes at."""
    reject_finished_checkpoint(output, progress)
    if progress.get("job") != job_hash:
        raise UsageError(
            f"{output}: holds another run's checkpoint, with different data or options; "
            "move it, or change --output"
        )
    console.print(f"Resuming {output} at step {progress['step']}")
