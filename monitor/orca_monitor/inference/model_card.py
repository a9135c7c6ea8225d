"""The metadata embedded in a model file: everything that a station needs to run the model."""

from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.types import Floats

METADATA_KEY = "orca_monitor"
FORMAT_VERSION = 1
Task = Literal["detector", "behavior", "call_types", "similarity"]
SpeciesLabel = Literal["orca", "humpback", "dolphin", "other"]
SPECIES: tuple[SpeciesLabel, ...] = get_args(SpeciesLabel)
SPECIES_CONTEXT_S = 30
"""The duration of the score frames from which a species is classified."""


class _CardSection(BaseModel):
    """A nested part of the model card. Aliases are the keys used in model files."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class ScoreGrid(_CardSection):
    """A detector outputs one score for `context_frames`, and one more per `hop_frames`.

    `threshold` is the default minimum score of a segment. Frames form segments from
    `frame_threshold` up, if that is lower.
    """

    context_frames: int = Field(ge=1)
    hop_frames: int = Field(ge=1)
    threshold: float = Field(gt=0, lt=1)
    frame_threshold: float = Field(default=1, gt=0, le=1)

    def get_frame_threshold(self, threshold: float) -> float:
        """Return the score at which frames form segments, given the minimum score of a segment.

        It never exceeds the default. Otherwise a higher `threshold` would shorten segments below
        the minimum duration, and remove some whose score had reached it.
        """
        return min(threshold, self.threshold, self.frame_threshold)

    def get_input_frames(self, first_score: int, score_count: int) -> range:
        """Return the feature frames needed for `score_count` scores from index `first_score`."""
        start = first_score * self.hop_frames - (self.context_frames - self.hop_frames) // 2
        return range(start, start + (score_count - 1) * self.hop_frames + self.context_frames)


class SpeciesClassifier(_CardSection):
    """A multinomial logistic regression on `analysis.species` features, with a row per species."""

    weights: list[list[float]]
    biases: list[float]

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        shapes = np.shape(self.weights), np.shape(self.biases)
        expected = (len(SPECIES), 2 * len(SPECIES)), (len(SPECIES),)
        if shapes != expected:
            raise ValueError(f"weights and biases: expected shapes {expected}, found {shapes}")
        return self


class CallRules(_CardSection):
    """A call is cropped or padded to `frames`. Below `min_probability` its type is unknown."""

    frames: int = Field(ge=1, le=10_000)
    min_probability: float = Field(ge=0, le=1)


class PpcaModel(_CardSection):
    """A probabilistic PCA model of training features: a Gaussian, isotropic outside `axes`."""

    center: Annotated[list[float], Field(alias="centre")]
    axes: list[list[float]]
    axis_stds: Annotated[list[float], Field(alias="spreads")]
    residual_std: Annotated[float, Field(alias="rest", gt=0)]

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        expected_shape = len(self.axis_stds), len(self.center)
        if np.shape(self.axes) != expected_shape:
            raise ValueError(f"axes: expected shape {expected_shape}, found {np.shape(self.axes)}")
        return self

    def compute_distance(self, point: Floats) -> float:
        """Return the Mahalanobis distance of `point`."""
        offset, axes = point - np.array(self.center), np.array(self.axes)
        projection = axes @ offset
        residual = offset - projection @ axes
        standardized = np.r_[projection / self.axis_stds, residual / self.residual_std]
        return float(np.linalg.norm(standardized))


class BehaviorRules(_CardSection):
    """Input padding and abstention rules of a behavior model.

    The out-of-distribution (OOD) models and their distance limits have the keys of
    `analysis.behavior.compute_ood_features`.
    """

    pad_frames: int = Field(default=0, ge=0, le=100_000)
    min_probability: float = Field(default=0, ge=0, le=1)
    unidentifiable: tuple[str, ...] = ()
    ood_models: Annotated[dict[str, PpcaModel], Field(alias="clouds")] = {}
    max_distances: Annotated[dict[str, float], Field(alias="limits")] = {}

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        expected, actual = sorted(self.ood_models), sorted(self.max_distances)
        if actual != expected:
            raise ValueError(f"limits: expected the keys of clouds, {expected}, found {actual}")
        return self


class ModelCard(BaseModel):
    """Stored as JSON in the ONNX metadata, under `METADATA_KEY`."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    task: Task
    classes: tuple[str, ...] = Field(min_length=2)
    front_end: FrontEnd
    grid: ScoreGrid | None = None
    species: SpeciesClassifier | None = None
    behavior: BehaviorRules = BehaviorRules()
    calls: CallRules | None = None
    simulated: bool = False
    recipe: str
    int8: bool = False
    training_data: str
    licence: str
    results: dict[str, JsonValue] = {}

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        if self.task == "call_types":
            self.require_call_rules()
        if self.task == "detector":
            grid = self.require_grid()
            for name in self.scored_classes:
                if name not in self.classes:
                    raise ValueError(
                        f'classes: a detector needs class "{name}", found {self.classes}'
                    )
            if self.front_end.reference == "peak":
                raise ValueError('front_end.reference: a streaming detector cannot use "peak"')
            if grid.context_frames < grid.hop_frames:
                raise ValueError(
                    f"grid.context_frames: expected at least hop_frames ({grid.hop_frames}), "
                    f"found {grid.context_frames}"
                )
        return self

    @property
    def scored_classes(self) -> tuple[SpeciesLabel, ...]:
        """The classes whose probabilities a detector's segments depend on. "orca" is first."""
        return SPECIES if self.species else ("orca",)

    def require_grid(self) -> ScoreGrid:
        if self.grid is None:
            raise ValueError(f"grid: this {self.task} model has no score grid")
        return self.grid

    def require_call_rules(self) -> CallRules:
        if self.calls is None:
            raise ValueError(f"calls: this {self.task} model has no call rules")
        return self.calls
