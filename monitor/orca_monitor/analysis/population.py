"""Decide an encounter's population from the types of all its calls.

The call-type model gives a type to 10 to 75% of a resident population's calls, but also to about 3%
of the calls of any other. So a population needs more typed calls than those errors explain.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Final, Literal, NamedTuple

from orca_monitor.analysis.events import UNKNOWN

Population = Literal["southern_resident", "northern_resident", "unknown"]
UNKNOWN_POPULATION: Final = "unknown"

FALSE_TYPE_RATE = 0.03
MIN_TYPED_COUNT, MIN_STANDARD_DEVIATIONS = 3, 3
MIN_TYPED_FRACTION = 0.07
"""Whales repeat calls, so errors are correlated and do not average out in a long encounter."""
MIN_EVIDENCE_RATIO = 3
REVIEWED_CALL_WEIGHT = 10
_CATALOG_TYPE = re.compile(r"([SN])[0-9]{2}[a-z]*")
_POPULATIONS: dict[str, Population] = {"S": "southern_resident", "N": "northern_resident"}


class PopulationResult(NamedTuple):
    """`call_types` counts stray types as `UNKNOWN`, and has the most frequent type first."""

    population: Population
    call_types: dict[str, int]


def decide_population(
    call_types: Mapping[str, int], reviewed_types: Mapping[str, int]
) -> PopulationResult:
    """Return the population of the calls that `call_types` counts, by label.

    `reviewed_types` counts those of them that a review assigned, which are never strays.
    """
    predicted_types, call_count = Counter(call_types), sum(call_types.values())
    predicted_types -= Counter(reviewed_types)
    predicted, reviewed = map(_count_by_population, (predicted_types, reviewed_types))
    evidence = {
        name: max(predicted[name] - FALSE_TYPE_RATE * call_count, 0)
        + REVIEWED_CALL_WEIGHT * reviewed[name]
        for name in _POPULATIONS.values()
    }
    rival, leader = sorted(evidence, key=evidence.__getitem__)
    min_count = max(_compute_min_typed_count(call_count), predicted[UNKNOWN_POPULATION])
    supported = {name for name in evidence if reviewed[name] or predicted[name] >= min_count}
    population: Population = UNKNOWN_POPULATION
    if leader in supported and evidence[leader] >= MIN_EVIDENCE_RATIO * evidence[rival]:
        population, supported = leader, {leader}
    elif predicted[leader] >= max(call_count / 2, 2) and predicted[rival] < predicted[leader]:
        supported.add(leader)  # Too few calls to decide, but these types are not strays.
    if not predicted[UNKNOWN_POPULATION]:  # Otherwise the model has a catalog of its own.
        for label in list(predicted_types):
            if _get_population(label) not in supported:
                stray_count = predicted_types.pop(label)
                predicted_types[UNKNOWN] += stray_count
    return PopulationResult(population, sum_call_types((predicted_types, reviewed_types)))


def sum_call_types(call_types: Iterable[Mapping[str, int] | None]) -> dict[str, int]:
    """Return the total count of each label, most frequent first."""
    totals = Counter[str]()
    for counts in call_types:
        totals.update(counts)
    return dict(totals.most_common())


def _get_population(label: str) -> Population:
    match = _CATALOG_TYPE.fullmatch(label)
    return _POPULATIONS[match[1]] if match else UNKNOWN_POPULATION


def _count_by_population(call_types: Mapping[str, int]) -> Counter[Population]:
    """Types of any other catalog count under `UNKNOWN_POPULATION`, and untyped calls nowhere."""
    counts = Counter[Population]()
    for label, call_count in call_types.items():
        if label != UNKNOWN:
            counts[_get_population(label)] += call_count
    return counts


def _compute_min_typed_count(call_count: int) -> float:
    false_count = FALSE_TYPE_RATE * call_count
    margin = MIN_STANDARD_DEVIATIONS * math.sqrt(false_count * (1 - FALSE_TYPE_RATE))
    return max(MIN_TYPED_COUNT, MIN_TYPED_FRACTION * call_count, false_count + margin)
