"""The options that the API's functions share, and their validation."""

import os
import warnings
from collections.abc import Iterable
from numbers import Real
from typing import Literal, TypedDict, get_args

import numpy as np

from orca_monitor.errors import UsageError
from orca_monitor.inference.model_set import AnyPath, ModelConfig
from orca_monitor.types import MAX_HYDROPHONE_SPACING_M, MIN_HYDROPHONE_SPACING_M, Device


class ModelOptions(TypedDict, total=False):
    """The model options of `orca-monitor scan`. `call_type_model=False` disables call types."""

    threshold: float | None
    model: AnyPath | None
    behavior_model: AnyPath | None
    call_type_model: AnyPath | Literal[False] | None
    device: Device


class FileOptions(ModelOptions, total=False):
    """The options of `orca-monitor scan` that apply to any result."""

    jobs: int
    time_pattern: str | None
    time_zone: str | None
    flat_dbfs: float
    hydrophone_spacing_m: float | None


def create_model_config(
    threshold: float | None = None,
    model: AnyPath | None = None,
    behavior_model: AnyPath | None = None,
    call_type_model: AnyPath | Literal[False] | None = None,
    device: Device = "auto",
) -> ModelConfig:
    if threshold is not None and not 0 < threshold <= 1:
        raise UsageError(f"threshold: expected a value above 0 and at most 1, found {threshold}")
    if device not in get_args(Device):
        raise UsageError(f"device: expected {' or '.join(get_args(Device))}, found {device!r}")
    return ModelConfig.from_options(model, threshold, behavior_model, call_type_model, device)


def validate_range(parameter: str, value: float | None, low: float, high: float) -> float | None:
    if value is not None and not (isinstance(value, Real) and low <= value <= high):
        raise UsageError(
            f"{parameter}: expected a number from {low:g} to {high:g}, found {value!r}"
        )
    return None if value is None else float(value)


def validate_spacing(spacing_m: float | None) -> float | None:
    limits_m = MIN_HYDROPHONE_SPACING_M, MAX_HYDROPHONE_SPACING_M
    return validate_range("hydrophone_spacing_m", spacing_m, *limits_m)


def list_paths(paths: AnyPath | Iterable[AnyPath], parameter: str) -> list[str]:
    if isinstance(paths, np.ndarray):
        raise UsageError(
            f"{parameter}: expected paths, found an array; call scan_array(samples, rate_hz)"
        )
    if not (arguments := [paths] if isinstance(paths, str | os.PathLike) else list(paths)):
        raise UsageError(f"{parameter}: empty; expected at least one path")
    return [os.fspath(path) for path in arguments]


def emit_warning(message: str) -> None:
    warnings.warn(message, stacklevel=2)
