"""The records of labeled audio: annotations as read, and the excerpts that they resolve to."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from orca_models.labels.vocabulary import LabelClass, Vocabulary, find_blackfish_name
from orca_monitor.errors import OrcaError

if TYPE_CHECKING:  # "--help" imports this module, and must not load NumPy.
    from orca_monitor.inference.model_card import SpeciesLabel

MARGIN_S = 1.0
"""Unannotated audio this close to an annotation is not background, since boundaries are
imprecise and calls reverberate."""

Span = tuple[float, float]
"""The start and end of an interval, in seconds from the start of a recording."""


class Label(StrEnum):
    ORCA_CALL = "orca_call"
    """About one call, with tight boundaries."""
    ORCA_RECORDING = "orca_recording"
    """A weak label: the audio contains calls at unknown times."""
    BACKGROUND = "background"
    HUMPBACK = "humpback"
    DOLPHIN = "dolphin"
    """Includes belugas, pilot whales and false killer whales."""
    BIRD = "bird"
    """The detector's class is "other", but training samples birds from a pool of their own."""
    OTHER = "other"
    """Any other sound that is not orca: seals, fish, speech."""

    @property
    def is_orca(self) -> bool:
        return self in (Label.ORCA_CALL, Label.ORCA_RECORDING)

    @property
    def species(self) -> SpeciesLabel:
        """The correct species decision for a segment with this label."""
        if self.is_orca:
            return "orca"
        return (
            "humpback"
            if self is Label.HUMPBACK
            else "dolphin"
            if self is Label.DOLPHIN
            else "other"
        )


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A labeled interval of a file. Audio outside every excerpt is unlabeled and is not used.

    `group` identifies the recording or deployment, optionally as "source:recording". Excerpts
    that share a `path`, `group` or `sound_id` always go into the same split. `end_s` None is the
    end of the file. `channel` is 1-based; None selects the channel of highest level variance.
    `label_name` is the normalized raw label, such as "dolphin". `call_type` and `population` are
    empty if unknown.
    """

    path: Path
    label: Label
    group: str
    start_s: float = 0.0
    end_s: float | None = None
    channel: int | None = None
    sound_id: str = ""
    label_name: str = ""
    call_type: str = ""
    population: str = ""
    simulated: bool = False

    @property
    def source(self) -> str:
        return self.group.split(":")[0]


@dataclass(frozen=True, slots=True)
class Annotation:
    """One row of a label file. With `fills_gaps`, it covers only otherwise unannotated audio."""

    path: Path
    label_class: LabelClass
    label_name: str
    group: str
    start_s: float = 0.0
    end_s: float = math.inf
    channel: int | None = None
    sound_id: str = ""
    fills_gaps: bool = False
    call_type: str = ""
    population: str = ""
    simulated: bool = False

    def with_species(self, species: str, vocabulary: Vocabulary) -> Annotation:
        """Return a copy whose class and name are refined by a manifest's `species` column."""
        label_class = vocabulary.refine_class(self.label_name, self.label_class, species)
        blackfish_name = find_blackfish_name(species) if label_class is LabelClass.DOLPHIN else None
        return replace(self, label_class=label_class, label_name=blackfish_name or self.label_name)

    def with_interval(self, start_s: float, end_s: float, location: object) -> Annotation:
        """Return a copy with these times. A point label is extended by `MARGIN_S` on each side."""
        if end_s < start_s:
            raise OrcaError(
                f"{location}: end time {end_s:g} s is before start time {start_s:g} s; "
                "check the column order"
            )
        if end_s > start_s:
            return replace(self, start_s=start_s, end_s=end_s)
        extended = replace(self, start_s=max(start_s - MARGIN_S, 0), end_s=end_s + MARGIN_S)
        if self.label_class in (LabelClass.ORCA, LabelClass.ORCA_CALL):
            return replace(extended, label_class=LabelClass.ORCA_RECORDING)
        return extended


def create_background_fill(path: Path, group: str) -> Annotation:
    """Return an annotation that labels all unannotated audio of `path` as background."""
    return Annotation(path, LabelClass.BACKGROUND, "background", group, fills_gaps=True)
