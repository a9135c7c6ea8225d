"""Aggregate per-file statistics into detector metrics.

The dataclass field names are the keys of `orca-train evaluate --json`. A metric is None if the
labels do not define it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from orca_models.evaluation.matching import THRESHOLDS, EvaluationExample, FileStatistics
from orca_models.evaluation.statistics import (
    INTERVAL_QUANTILES,
    Doubles,
    Estimate,
    GroupBootstrap,
    Ranking,
    Ratio,
    compute_binomial_interval,
)

TARGET_FALSE_POSITIVE_RATE = 0.02
_ZERO_COUNT_UPPER_BOUND = -math.log(INTERVAL_QUANTILES[0])
"""The upper confidence limit of a Poisson mean when no event is observed."""

type GroupedExamples = list[tuple[int, EvaluationExample]]


@dataclass(frozen=True, slots=True)
class BinMetrics:
    """Metrics on one-second bins, of which `orca` are positive and `other` negative."""

    orca: int
    other: int
    auprc: Estimate
    precision: Ratio | None
    recall: Ratio | None


@dataclass(frozen=True, slots=True)
class LabelMetrics:
    """Metrics of the examples with label name `kind`. `auroc` is against the opposite class."""

    kind: str
    is_orca: bool
    detected: Ratio | None
    auroc: Estimate | None
    false_alarms_per_hour: Ratio | None


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    threshold: float
    false_alarms_per_hour: Ratio
    recall: float | None


@dataclass(frozen=True, slots=True)
class ThresholdSelection:
    """The lowest thresholds that meet the target `false_alarms_per_hour`.

    At `supported` the upper confidence limit meets it, and at `observed` the point estimate.
    With less than `hours_needed` of negative audio, no threshold can be supported.
    """

    false_alarms_per_hour: float
    hours_needed: float
    supported: OperatingPoint | None
    observed: OperatingPoint | None


@dataclass(frozen=True, slots=True)
class EvaluationResults:
    threshold: float
    files: int
    groups: int
    recall: Ratio | None
    precision: Ratio | None
    false_alarms_per_hour: Ratio | None
    auroc: Estimate | None
    recall_at_2pct: Estimate | None
    bins: BinMetrics | None
    kinds: list[LabelMetrics]
    budget: ThresholdSelection | None


class Evaluation:
    """Pools the statistics of all files, which must have been computed at `threshold`."""

    def __init__(self, files: Sequence[FileStatistics], threshold: float) -> None:
        self._files, self.threshold = files, threshold
        names, self._file_groups = np.unique([file.group for file in files], return_inverse=True)
        grouped_files = zip(self._file_groups, files, strict=True)
        self._examples = [(group, e) for group, file in grouped_files for e in file.examples]
        self._positives = [(group, e) for group, e in self._examples if e.label.is_orca]
        orca_groups = {group for group, _ in self._positives}
        self.bootstrap = GroupBootstrap([group in orca_groups for group in range(len(names))])
        self.examples = [example for _, example in self._examples]
        self.example_ranking = _rank_examples(self._examples)
        self.bin_ranking = Ranking(
            np.concatenate([file.bin_scores for file in files]),
            np.concatenate([file.bin_is_orca for file in files]),
            np.repeat(self._file_groups, [len(file.bin_scores) for file in files]),
        )
        self.operating_points = self._compute_operating_points()

    def compute_results(self, target_rate_per_hour: float) -> EvaluationResults:
        labels = sorted({(not e.label.is_orca, e.label_name) for e in self.examples})
        points = self.operating_points
        return EvaluationResults(
            threshold=self.threshold,
            files=len(self._files),
            groups=self.bootstrap.group_count,
            recall=self._estimate_detection_rate(self._positives),
            precision=self._estimate_precision(),
            false_alarms_per_hour=self._estimate_false_alarm_rate(None),
            auroc=self._estimate_auroc(self._examples),
            recall_at_2pct=self._estimate_recall_at_target(),
            bins=self._compute_bin_metrics(),
            kinds=[self._compute_label_metrics(name, not is_other) for is_other, name in labels],
            budget=select_thresholds(points, target_rate_per_hour) if points else None,
        )

    def _estimate_detection_rate(self, examples: GroupedExamples) -> Ratio | None:
        counts = self.bootstrap.sum_by_group([group for group, e in examples if e.detected])
        totals = self.bootstrap.sum_by_group([group for group, _ in examples])
        return self.bootstrap.estimate_proportion(counts, totals)

    def _estimate_precision(self) -> Ratio | None:
        if not self.example_ranking.has_both_classes:
            return None
        true_counts = self.bootstrap.sum_by_group(
            self._file_groups, [file.true_segment_count for file in self._files]
        )
        false_counts, _ = self._sum_negative_intervals(None)
        return self.bootstrap.estimate_proportion(true_counts, true_counts + false_counts)

    def _estimate_false_alarm_rate(self, label_name: str | None) -> Ratio | None:
        counts, hours = self._sum_negative_intervals(label_name)
        return self.bootstrap.estimate_rates(counts[:, None], hours)[0] if hours.any() else None

    def _sum_negative_intervals(self, label_name: str | None) -> tuple[Doubles, Doubles]:
        """Return each group's false-alarm count and hours of audio with `label_name`."""
        counts, durations_s = np.zeros((2, self.bootstrap.group_count))
        for group, file in zip(self._file_groups, self._files, strict=True):
            for interval in file.negative_intervals:
                if interval.label_name == label_name:
                    counts[group] += interval.false_alarm_count
                    durations_s[group] += interval.duration_s
        return counts, durations_s / 3600

    def _estimate_auroc(self, examples: GroupedExamples) -> Estimate | None:
        if not (ranking := _rank_examples(examples)).has_both_classes:
            return None
        chunk_counts = np.array([e.chunk_count for _, e in examples if e.label.is_orca])
        return self.bootstrap.estimate_metric(
            lambda weights: ranking.compute_auroc(weights, chunk_counts), *ranking.groups
        )

    def _estimate_recall_at_target(self) -> Estimate | None:
        ranking, rate = self.example_ranking, TARGET_FALSE_POSITIVE_RATE
        positive_count, negative_count = map(len, ranking.groups)
        if not positive_count or negative_count * rate < 1:
            return None
        recall = self.bootstrap.estimate_metric(
            lambda weights: ranking.compute_recall_at_fpr(weights, rate), *ranking.groups
        )
        interval = compute_binomial_interval(round(recall.value * positive_count), positive_count)
        return recall if recall.low is None else recall.widen_interval(*interval)

    def _compute_bin_metrics(self) -> BinMetrics | None:
        ranking, bootstrap = self.bin_ranking, self.bootstrap
        if not ranking.has_both_classes:
            return None
        counts = []
        for file in self._files:
            is_detected, is_orca = file.bin_is_detected, file.bin_is_orca
            counts.append([np.sum(is_detected & is_orca), is_detected.sum(), is_orca.sum()])
        true_positives, detections, positives = bootstrap.sum_by_group(self._file_groups, counts).T
        return BinMetrics(
            orca=len(ranking.groups[0]),
            other=len(ranking.groups[1]),
            auprc=bootstrap.estimate_metric(ranking.compute_average_precision, *ranking.groups),
            precision=bootstrap.estimate_proportion(true_positives, detections),
            recall=bootstrap.estimate_proportion(true_positives, positives),
        )

    def _compute_label_metrics(self, name: str, is_orca: bool) -> LabelMetrics:
        opposite_class = [(group, e) for group, e in self._examples if e.label.is_orca != is_orca]
        examples = [
            (group, e)
            for group, e in self._examples
            if e.label_name == name and e.label.is_orca == is_orca
        ]
        return LabelMetrics(
            kind=name,
            is_orca=is_orca,
            detected=self._estimate_detection_rate(examples),
            auroc=self._estimate_auroc(examples + opposite_class),
            false_alarms_per_hour=None if is_orca else self._estimate_false_alarm_rate(name),
        )

    def _compute_operating_points(self) -> list[OperatingPoint]:
        _, hours = self._sum_negative_intervals(None)
        if not hours.any():
            return []
        alarm_counts = self.bootstrap.sum_by_group(
            self._file_groups, [file.false_alarms_by_threshold for file in self._files]
        )
        rates = self.bootstrap.estimate_rates(alarm_counts, hours)
        detections = np.sum([file.detections_by_threshold for file in self._files], axis=0)
        total = len(self._positives)
        recalls = [float(count / total) if total else None for count in detections]
        return list(map(OperatingPoint, THRESHOLDS, rates, recalls, strict=True))


def select_thresholds(
    points: Sequence[OperatingPoint], target_rate_per_hour: float
) -> ThresholdSelection:
    """Lower the threshold until the target is first exceeded.

    The false-alarm rate is not monotonic: at low thresholds, segments merge and it falls again.
    """
    target, descending = target_rate_per_hour, sorted(points, key=lambda point: -point.threshold)
    supported = takewhile(lambda p: (p.false_alarms_per_hour.high or 0) <= target, descending)
    observed = takewhile(lambda p: p.false_alarms_per_hour.value <= target, descending)
    return ThresholdSelection(
        target, _ZERO_COUNT_UPPER_BOUND / target, [None, *supported][-1], [None, *observed][-1]
    )


def _rank_examples(examples: GroupedExamples) -> Ranking:
    return Ranking(
        [example.score for _, example in examples],
        [example.label.is_orca for _, example in examples],
        [group for group, _ in examples],
    )
