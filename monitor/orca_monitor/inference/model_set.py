"""Load the detector and classifiers together, in this process or in a worker."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from orca_monitor.errors import OrcaError
from orca_monitor.inference.model import (
    BUNDLED_CALL_TYPE_MODEL,
    BUNDLED_DETECTOR,
    Model,
    load_model,
)
from orca_monitor.text import is_disabled_value
from orca_monitor.types import CPU_PROVIDER, Device

AnyPath = str | os.PathLike[str]

NO_BEHAVIOR_HINT = (
    'behavior is not scored; train a model on your own labels with "orca-train behavior", '
    "and specify it with --behavior-model or detect.behavior_model"
)
_loaded_models: dict[ModelSetHandle, ModelSet] = {}


@dataclass(frozen=True, slots=True)
class ModelSet:
    """Loaded models. `threshold` is the configured value, or else the detector's default."""

    detector: Model
    threshold: float
    behavior: Model | None
    call_types: Model | None = None

    @property
    def frame_threshold(self) -> float:
        return self.detector.card.require_grid().get_frame_threshold(self.threshold)

    @property
    def hashes(self) -> tuple[str | None, ...]:
        models = self.detector, self.behavior, self.call_types
        return tuple(model.hash if model else None for model in models)


def load_models(
    detector: Path | None,
    threshold: float | None,
    behavior: Path | None,
    call_types: Path | Literal[False] | None = None,
    device: Device = "cpu",
) -> ModelSet:
    """Load each model from its path. `device` applies to the detector only.

    None selects the bundled detector or call-type model, and `call_types=False` disables the
    latter. `behavior` has no default, because the bundled model was trained on simulated audio.
    """
    model = load_model(detector or BUNDLED_DETECTOR, "detector", device)
    call_type_path = BUNDLED_CALL_TYPE_MODEL if call_types is None else call_types
    return ModelSet(
        model,
        model.card.require_grid().threshold if threshold is None else threshold,
        load_model(behavior, "behavior") if behavior else None,
        load_model(call_type_path, "call_types") if call_type_path else None,
    )


@dataclass(frozen=True, slots=True)
class ModelConfig:
    """The arguments of `load_models`."""

    detector: Path | None
    threshold: float | None
    behavior: Path | None
    call_types: Path | Literal[False] | None
    device: Device

    @classmethod
    def from_options(
        cls,
        detector: AnyPath | None,
        threshold: float | None,
        behavior: AnyPath | None,
        call_types: AnyPath | Literal[False] | None,
        device: Device,
    ) -> Self:
        """Make the paths absolute, because a worker may have another working directory."""
        leading_fields = _get_absolute_path(detector), threshold, _get_absolute_path(behavior)
        if call_types is False or is_disabled_value(call_types):
            return cls(*leading_fields, False, device)
        return cls(*leading_fields, _get_absolute_path(call_types), device)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.detector, self.behavior, self.call_types) if path]

    def load_models(self) -> ModelSet:
        classifiers = self.behavior, self.call_types
        return load_models(self.detector, self.threshold, *classifiers, device=self.device)


@dataclass(frozen=True, slots=True)
class ModelSetHandle:
    """A small picklable reference to a `ModelSet`. Each process loads the files once."""

    config: ModelConfig
    hashes: tuple[str | None, ...]

    @classmethod
    def from_config(cls, config: ModelConfig) -> Self:
        models = config.load_models()
        handle = cls(config, models.hashes)
        handle._cache_models(models)
        return handle

    @property
    def on_gpu(self) -> bool:
        return self.get_models().detector.provider != CPU_PROVIDER

    def get_models(self) -> ModelSet:
        if models := _loaded_models.get(self):
            return models
        models = self.config.load_models()
        if models.hashes != self.hashes:
            raise OrcaError(
                f"a worker's model hashes are {models.hashes}, expected {self.hashes}; "
                "install the same release on each host"
            )
        self._cache_models(models)
        return models

    def _cache_models(self, models: ModelSet) -> None:
        _loaded_models.clear()
        _loaded_models[self] = models


def _get_absolute_path(path: AnyPath | None) -> Path | None:
    return Path(path).absolute() if path else None
