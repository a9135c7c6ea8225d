"""The pipeline's output records. Times are seconds from sample 0 of the file or stream."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.bearing import Bearing
from orca_monitor.inference.model_card import SpeciesLabel
from orca_monitor.types import Floats

UNKNOWN = "unknown"
"""The label of a classifier that abstains."""
SUPPRESSED_BY_SPECIES = "species"

AbstentionReason = Literal["unfamiliar", "unsure", "unidentifiable", "unvalidated"]


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """Consecutive score frames. `by_channel` has shape (frames, channels) and range 0 to 1.

    `filtered` is true for detected frames that the site filter removed, or None without a filter.
    `probabilities`, from a pipeline, has shape (frames, channels, `ModelCard.scored_classes`).
    """

    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]
    by_channel: Floats
    filtered: NDArray[np.bool_] | None = None
    probabilities: Floats | None = None

    @property
    def max_scores(self) -> Floats:
        """Each frame's maximum score over all channels."""
        return np.asarray(self.by_channel.max(axis=1))


@dataclass(frozen=True, slots=True)
class Species:
    """A species prediction. Field names are JSON keys."""

    label: SpeciesLabel
    probabilities: dict[SpeciesLabel, float]


@dataclass(frozen=True, slots=True)
class SegmentStarted:
    """An orca segment is in progress. `channel` and `score` are the best so far."""

    first_sample: int
    start_s: float
    channel: int
    score: float
    continues: bool


@dataclass(frozen=True, slots=True)
class Segment:
    """A finished segment, with the audio of its highest-scoring `channel` (1-based).

    `first_sample` is an index at the source's rate, and `audio` is at `audio_rate_hz`.
    `continues` is true if the previous segment was split at the maximum duration.
    `context_audio` is `audio` plus up to 1 s on each side, of which `pre_roll_s` precedes it.
    `frames` has scores timed from the segment's start; those at or above `threshold` are detected.

    A site filter sets scores to 0, and `filtered_s` is the duration that this removes.
    `suppressed` is the filter's id if it removed every detected frame, and otherwise
    `SUPPRESSED_BY_SPECIES` if the species is not orca. `embeddings`, if requested, has a row for
    each detected frame of each channel.

    `evidence_s` is the duration weighted by the probability of orca. Like `species`, it is None if
    the detector has no species classifier. `species_features` are that classifier's inputs.
    """

    first_sample: int
    start_s: float
    end_s: float
    channel: int
    score: float
    continues: bool
    audio: Floats = field(compare=False, repr=False)
    audio_rate_hz: int = field(compare=False, repr=False)
    context_audio: Floats = field(compare=False, repr=False)
    pre_roll_s: float = field(compare=False, repr=False)
    frames: Scores = field(compare=False, repr=False)
    threshold: float = field(compare=False, repr=False)
    filtered_s: float = 0.0
    suppressed: str | None = None
    species: Species | None = None
    evidence_s: float | None = None
    bearing: Bearing | None = None
    species_features: list[Floats] = field(default_factory=list, compare=False, repr=False)
    embeddings: Floats | None = field(default=None, compare=False, repr=False)

    def meets_threshold(self, min_score: float) -> bool:
        """`min_score` is an orca score, so segments without orca-like frames are exempt."""
        return self.score >= min_score or self.score < self.threshold


@dataclass(frozen=True, slots=True)
class Gap:
    """An interval of audio that was lost, or that contained NaN or infinity."""

    start_s: float
    end_s: float
    cause: Literal["lost", "not_finite"]


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a segment. `label` is its type or `UNKNOWN`. Field names are JSON keys."""

    start_s: float
    end_s: float
    label: str
    score: float


@dataclass(frozen=True, slots=True)
class Behavior:
    """A behavior prediction. `doubt` is set if `label` is `UNKNOWN`. Field names are JSON keys."""

    label: str
    probabilities: dict[str, float]
    simulated: bool
    doubt: AbstentionReason | None = None


PipelineEvent = Scores | SegmentStarted | Segment | Gap
