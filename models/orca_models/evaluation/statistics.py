"""Ranking metrics, and 95% confidence intervals from a bootstrap over recording groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

RESAMPLE_COUNT = 1_000
MIN_GROUP_COUNT = 5
"""With fewer groups, the bootstrap underestimates the variance."""
INTERVAL_QUANTILES = (0.025, 0.975)

Doubles = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A value and its confidence interval, which is None if there are too few groups."""

    value: float
    low: float | None = None
    high: float | None = None

    def widen_interval(self, low: float, high: float) -> Estimate:
        if self.low is not None and self.high is not None:
            low, high = min(low, self.low), max(high, self.high)
        return Estimate(self.value, float(low), float(high))


@dataclass(frozen=True, slots=True)
class Ratio:
    """A proportion or rate, `count` / `total`, and its confidence interval."""

    count: int
    total: float
    value: float
    low: float | None
    high: float | None


class GroupBootstrap:
    """Resamples whole groups, because audio within a group is correlated.

    Sampling is stratified by `has_orca`, which preserves the class balance.
    """

    def __init__(self, has_orca: Sequence[bool]) -> None:
        self.group_count = len(has_orca)
        self.unit_weights = np.ones(self.group_count)
        self._strata = [np.flatnonzero(np.equal(has_orca, value)) for value in (True, False)]

    def sum_by_group(self, group_indices: ArrayLike, values: ArrayLike = 1.0) -> Doubles:
        """Return each group's sum of `values`, which are scalars or rows."""
        sums = np.zeros((self.group_count, *np.shape(values)[1:]))
        np.add.at(sums, np.asarray(group_indices, int), values)
        return sums

    def estimate_metric(
        self, metric: Callable[[Doubles], float], *groups_by_class: NDArray[np.integer]
    ) -> Estimate:
        """Estimate `metric`, a function of group weights. Each class needs `MIN_GROUP_COUNT`."""
        if any(len(np.unique(groups)) < MIN_GROUP_COUNT for groups in groups_by_class):
            return Estimate(metric(self.unit_weights))
        low, high = self._compute_quantiles(metric)
        return Estimate(metric(self.unit_weights), float(low), float(high))

    def estimate_proportion(self, counts: Doubles, totals: Doubles) -> Ratio | None:
        """Return a proportion whose interval contains the exact binomial interval.

        The bootstrap alone has zero width for a result such as 26 of 26.
        """
        if not totals.any():
            return None
        count, total = round(counts.sum()), round(totals.sum())
        estimate = self.estimate_metric(
            lambda weights: float((weights @ counts) / (weights @ totals)), np.flatnonzero(totals)
        ).widen_interval(*compute_binomial_interval(count, total))
        return Ratio(count, total, count / total, estimate.low, estimate.high)

    def estimate_rates(self, counts: Doubles, hours: Doubles) -> list[Ratio]:
        """Return a rate per column of `counts`, whose interval contains the exact Poisson one."""
        totals, total_hours = counts.sum(axis=0), float(hours.sum())
        lows = np.nan_to_num(stats.gamma.ppf(INTERVAL_QUANTILES[0], totals)) / total_hours
        highs = stats.gamma.ppf(INTERVAL_QUANTILES[1], totals + 1) / total_hours
        if np.count_nonzero(hours) >= MIN_GROUP_COUNT:
            bounds = self._compute_quantiles(lambda weights: (weights @ counts) / (weights @ hours))
            lows, highs = np.minimum(lows, bounds[0]), np.maximum(highs, bounds[1])
        return [
            Ratio(round(count), total_hours, float(count / total_hours), float(low), float(high))
            for count, low, high in zip(totals, lows, highs, strict=True)
        ]

    def _compute_quantiles(self, metric: Callable[[Doubles], ArrayLike]) -> Doubles:
        rng, values = np.random.default_rng(0), []
        with np.errstate(invalid="ignore"):  # A resample may have no example of a rare label.
            for _ in range(RESAMPLE_COUNT):
                sample = np.concatenate([rng.choice(s, len(s)) for s in self._strata])
                values.append(metric(np.bincount(sample, minlength=self.group_count).astype(float)))
        return np.asarray(np.nanquantile(np.array(values), INTERVAL_QUANTILES, axis=0))


def compute_binomial_interval(count: int, total: int) -> tuple[float, float]:
    confidence = INTERVAL_QUANTILES[1] - INTERVAL_QUANTILES[0]
    low, high = stats.binomtest(count, total).proportion_ci(confidence)
    return low, high


class Ranking:
    """Threshold-free metrics as functions of group weights; sorted once, for the bootstrap.

    `scores` holds the distinct scores, ascending. `groups` holds the group indices of the
    positive examples and those of the negative examples.
    """

    def __init__(self, scores: ArrayLike, is_orca: ArrayLike, groups: ArrayLike) -> None:
        self.scores, ranks = np.unique(np.asarray(scores, float), return_inverse=True)
        is_positive, group_indices = np.asarray(is_orca, bool), np.asarray(groups, int)
        self._ranks = ranks[is_positive], ranks[~is_positive]
        self.groups = group_indices[is_positive], group_indices[~is_positive]

    @property
    def has_both_classes(self) -> bool:
        return all(map(len, self.groups))

    def count_examples_at_or_above(self, weights: Doubles) -> tuple[Doubles, Doubles]:
        """Return the weighted positive and negative counts at each of `scores`, then a final 0."""
        positives, negatives = (
            np.bincount(ranks, weights[groups], len(self.scores) + 1)[::-1].cumsum()[::-1]
            for ranks, groups in zip(self._ranks, self.groups, strict=True)
        )
        return positives.astype(np.float64), negatives.astype(np.float64)

    def compute_average_precision(self, weights: Doubles) -> float:
        """Return the stepwise area under the precision-recall curve; interpolation is biased."""
        positives, negatives = self.count_examples_at_or_above(weights)
        precision = positives / np.maximum(positives + negatives, 1)
        return float(-np.diff(positives) @ precision[:-1] / positives[0])

    def compute_auroc(self, weights: Doubles, chunk_counts: ArrayLike = 1) -> float:
        """Return the probability that a positive outscores `chunk_counts` random negatives.

        This corrects for duration: the maximum score of a long recording is high by chance.
        """
        negatives = self.count_examples_at_or_above(weights)[1]
        fraction_below = 1 - (negatives[:-1] + negatives[1:]) / 2 / negatives[0]
        probabilities = fraction_below[self._ranks[0]] ** np.asarray(chunk_counts)
        positive_weights = weights[self.groups[0]]
        return float(positive_weights @ probabilities / positive_weights.sum())

    def compute_recall_at_fpr(self, weights: Doubles, false_positive_rate: float) -> float:
        """Return the recall at the lowest threshold with at most `false_positive_rate`."""
        positives, negatives = self.count_examples_at_or_above(weights)
        index = np.argmax(negatives <= false_positive_rate * negatives[0])
        return float(positives[index] / positives[0])
