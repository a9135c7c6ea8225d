"""Results by labeled species: detections, predicted species and encounters.

The dataclass field names are keys of `orca-train evaluate --json`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orca_models.evaluation.matching import EvaluationExample
from orca_models.evaluation.replay import TrackedSegment
from orca_models.labels.annotations import Excerpt, Label
from orca_models.labels.vocabulary import BLACKFISH_PATTERNS, find_blackfish_name
from orca_monitor.analysis.encounters import (
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.inference.model_card import SPECIES, SpeciesLabel

SPECIES_NAMES = ("orca", "humpback", *BLACKFISH_PATTERNS, "dolphin", "bird", "other", "background")
"""In order of precedence where labels overlap."""


@dataclass(frozen=True, slots=True)
class Count:
    count: int
    total: int


@dataclass(frozen=True, slots=True)
class SpeciesMetrics:
    """The results on the audio labeled as `species`.

    `detected` counts the examples with an orca segment. `predicted` counts the segments of each
    predicted species, and is None for a detector without a species classifier.
    """

    species: str
    detected: Count
    predicted: dict[SpeciesLabel, int] | None
    recordings_with_encounter: Count
    groups_with_encounter: Count


@dataclass(frozen=True, slots=True)
class LabeledRecording:
    """`labeled_species` has an entry for each of `segments`, which is None in unlabeled audio."""

    group: str
    duration_s: float
    species_names: set[str]
    segments: list[TrackedSegment]
    labeled_species: list[str | None]


def get_species_name(example: Excerpt | EvaluationExample) -> str:
    if example.label is Label.DOLPHIN:
        return find_blackfish_name(example.label_name) or "dolphin"
    return "orca" if example.label.is_orca else example.label.value


def label_segments(
    segments: list[TrackedSegment], excerpts: Sequence[Excerpt], duration_s: float
) -> LabeledRecording:
    """Give each segment the species of an excerpt that it overlaps. `excerpts` share one file."""
    starts_s, ends_s = np.reshape([(s.start_s, s.end_s) for s in segments], (-1, 2)).T
    ranks = np.full(len(segments), len(SPECIES_NAMES))
    names = list(map(get_species_name, excerpts))
    for excerpt, name in zip(excerpts, names, strict=True):
        first_index = ends_s.searchsorted(excerpt.start_s, "right")
        overlapping = slice(first_index, starts_s.searchsorted(excerpt.end_s or math.inf))
        ranks[overlapping] = np.minimum(ranks[overlapping], SPECIES_NAMES.index(name))
    labeled_species = [(*SPECIES_NAMES, None)[rank] for rank in ranks.tolist()]
    return LabeledRecording(excerpts[0].group, duration_s, set(names), segments, labeled_species)


def compute_species_metrics(
    recordings: Sequence[LabeledRecording],
    examples: Sequence[EvaluationExample],
    has_classifier: bool,
) -> list[SpeciesMetrics]:
    hits_by_name = defaultdict(list)
    for example in examples:
        hits_by_name[get_species_name(example)].append(example.detected)
    metrics = []
    for name in filter(hits_by_name.__contains__, SPECIES_NAMES):
        species_recordings = [
            recording for recording in recordings if name in recording.species_names
        ]
        groups, predictions = defaultdict(list), Counter[SpeciesLabel]()
        for recording in species_recordings:
            groups[recording.group].append(recording)
            pairs = zip(recording.segments, recording.labeled_species, strict=True)
            predictions.update(
                segment.species for segment, true_species in pairs if true_species == name
            )
        metrics.append(
            SpeciesMetrics(
                name,
                _count_true_values(hits_by_name[name]),
                {label: predictions[label] for label in SPECIES} if has_classifier else None,
                _count_true_values(
                    [_starts_encounter([recording], name) for recording in species_recordings]
                ),
                _count_true_values([_starts_encounter(group, name) for group in groups.values()]),
            )
        )
    return metrics


def _count_true_values(values: Sequence[bool]) -> Count:
    return Count(sum(values), len(values))


def _starts_encounter(recordings: Sequence[LabeledRecording], species_name: str) -> bool:
    """Apply the default encounter rule to `recordings`, joined end to end.

    Only the orca segments in audio labeled as `species_name` are evidence.
    """
    tracker, offset_s = EncounterTracker(EncounterRule(), EncounterState()), 0.0
    for recording in recordings:
        for segment, true_species in zip(
            recording.segments, recording.labeled_species, strict=True
        ):
            sound = SoundEvent(segment.start_s + offset_s, segment.end_s + offset_s, score=0)
            if segment.species != "orca":
                tracker.add_other_species(sound)
            elif true_species == species_name:
                tracker.add_sound_event(replace(sound, evidence_s=segment.evidence_s), True)
                if tracker.current:
                    return True
        offset_s += recording.duration_s
    return False
