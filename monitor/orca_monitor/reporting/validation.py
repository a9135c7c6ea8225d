"""Estimate precision by threshold from a reviewed sample that is stratified by score."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from orca_monitor.reporting.scope import Deployment
from orca_monitor.storage.reports import Stratum, get_sample_strata

CONFIDENCE_LEVEL = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)


@dataclass(frozen=True, slots=True)
class PrecisionEstimate:
    """The fraction of orcas among the `population_count` segments that score `threshold` or more.

    `reviewed_count` counts confirmed and rejected segments of the sample. If a stratum has none,
    `precision` is None, and the interval allows any precision for that stratum.
    """

    threshold: float
    population_count: int
    reviewed_count: int
    unsure_count: int
    unreviewed_count: int
    precision: float | None
    lower: float
    upper: float


def estimate_source_precision(deployments: Iterable[Deployment]) -> list[PrecisionEstimate]:
    """Combine the deployments' samples, each of which covers all its records when it was drawn."""
    return estimate_precision(
        [
            stratum
            for deployment in deployments
            for stratum in get_sample_strata(deployment.store, deployment.source)
        ]
    )


def estimate_precision(strata: Sequence[Stratum]) -> list[PrecisionEstimate]:
    """Return an estimate at the lower edge of each stratum, in ascending order."""
    return [
        _estimate_pooled_precision(threshold, [s for s in strata if s.min_score >= threshold])
        for threshold in sorted({stratum.min_score for stratum in strata})
    ]


def _estimate_pooled_precision(threshold: float, strata: list[Stratum]) -> PrecisionEstimate:
    population_count = sum(stratum.population_count for stratum in strata)
    reviewed = [stratum for stratum in strata if _count_reviews(stratum)]
    coverage = sum(stratum.population_count for stratum in reviewed) / population_count
    precision, lower, upper = _estimate_proportion(reviewed) if reviewed else (0.0, 0.0, 1.0)
    return PrecisionEstimate(
        threshold,
        population_count,
        reviewed_count=sum(map(_count_reviews, strata)),
        unsure_count=sum(stratum.unsure_count for stratum in strata),
        unreviewed_count=sum(stratum.unreviewed_count for stratum in strata),
        precision=precision if coverage == 1 else None,
        lower=coverage * lower,
        upper=coverage * upper + (1 - coverage),
    )


def _estimate_proportion(strata: list[Stratum]) -> tuple[float, float, float]:
    """Return the population-weighted proportion and the bounds of its Wilson interval.

    The interval uses the smaller of two effective sample sizes. One follows from the stratified
    variance. The other, Kish's, depends only on the weights, and so remains finite when every
    verdict in a stratum is the same.
    """
    population_count = sum(stratum.population_count for stratum in strata)
    proportion = variance = inverse_size = 0.0
    for stratum in strata:
        review_count, weight = _count_reviews(stratum), stratum.population_count / population_count
        confirmed_fraction = stratum.confirmed_count / review_count
        unsampled_fraction = 1 - review_count / stratum.population_count
        variance_factor = weight**2 * unsampled_fraction / review_count
        proportion += weight * confirmed_fraction
        variance += variance_factor * confirmed_fraction * (1 - confirmed_fraction)
        inverse_size += variance_factor
    proportion = min(proportion, 1.0)
    if variance:
        inverse_size = max(inverse_size, variance / (proportion * (1 - proportion)))
    correction = _Z**2 * inverse_size
    center = (proportion + correction / 2) / (1 + correction)
    radius = math.sqrt(correction * (proportion * (1 - proportion) + correction / 4))
    radius /= 1 + correction
    return proportion, max(center - radius, 0.0), min(center + radius, 1.0)


def _count_reviews(stratum: Stratum) -> int:
    return stratum.confirmed_count + stratum.rejected_count
