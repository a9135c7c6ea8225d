from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from orca_models.evaluation.matching import ScoreFrames, compute_file_statistics
from orca_models.evaluation.metrics import Evaluation
from orca_models.evaluation.statistics import GroupBootstrap, Ranking
from orca_models.evaluation.summary import format_metric_rows, format_notes
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.errors import OrcaError
from orca_monitor.inference.model_card import ScoreGrid


def make_frames(duration_s, *intervals):
    """Return 0.25 s frames that score 0, except in each (start_s, end_s, score)."""
    edges = np.arange(duration_s * 4 + 1) / 4
    scores = np.zeros(duration_s * 4)
    for start_s, end_s, score in intervals:
        scores[round(start_s * 4) : round(end_s * 4)] = score
    return ScoreFrames(edges[:-1], edges[1:], scores, np.ones(len(scores), int), 1_000)


def make_excerpt(label, start_s=0, end_s=None, label_name="", group="g"):
    return Excerpt(Path("a.wav"), Label(label), group, start_s, end_s, label_name=label_name)


def compute_results(*files, target_rate=1):
    statistics = [compute_file_statistics(*file, 0.5) for file in files]
    return Evaluation(statistics, 0.5).compute_results(target_rate)


def test_auroc_and_average_precision_match_sklearn_with_ties_and_weights():
    rng = np.random.default_rng(0)
    is_orca, groups = rng.random(300) < 0.3, rng.integers(10, size=300)
    scores, weights = (
        (rng.random(300) + is_orca / 3).round(1),
        rng.integers(3, size=10).astype(float),
    )
    ranking, weighted = Ranking(scores, is_orca, groups), {"sample_weight": weights[groups]}
    assert ranking.compute_auroc(weights) == pytest.approx(
        roc_auc_score(is_orca, scores, **weighted)
    )
    expected = average_precision_score(is_orca, scores, **weighted)
    assert ranking.compute_average_precision(weights) == pytest.approx(expected)


def test_random_scores_on_long_recordings_have_chance_auroc():
    rng = np.random.default_rng(0)
    scores = [*rng.random((500, 12)).max(axis=1), *rng.random(2_000)]
    ranking = Ranking(scores, np.arange(2_500) < 500, np.zeros(2_500))
    assert ranking.compute_auroc(np.ones(1), chunk_counts=12) == pytest.approx(0.5, abs=0.06)


def test_recall_at_two_percent_allows_two_of_100_negatives():
    ranking = Ranking([96.5, 97, 97.5, 99.5, *range(100)], np.arange(104) < 4, np.zeros(104))
    assert ranking.compute_recall_at_fpr(np.ones(1), 0.02) == 0.5


def test_hits_misses_and_false_alarms_count_segments():
    frames = make_frames(60, (10, 12, 0.9), (30, 31, 0.8), (32, 33, 0.8), (50, 50.25, 0.9))
    labels = [
        make_excerpt("orca_call", 10, 12),
        make_excerpt("orca_call", 20, 21),
        make_excerpt("background", 24),
    ]
    results = compute_results((frames, labels))
    assert (results.recall.count, results.recall.total) == (1, 2)
    assert (results.precision.count, results.precision.total) == (1, 2)
    assert results.false_alarms_per_hour.value == pytest.approx(100)
    assert (results.bins.orca, results.bins.other) == (3, 36)
    assert (results.bins.precision.value, results.bins.recall.value) == (2 / 5, 2 / 3)


def test_threshold_above_the_default_selects_whole_segments():
    frames = make_frames(20, (1, 3, 0.6), (2, 2.25, 0.95), (10, 12, 0.8))
    frames = replace(frames, grid=ScoreGrid(context_frames=1, hop_frames=1, threshold=0.5))
    assert frames.detect_segments(0.9).tolist() == [[1, 3]]


def test_detection_in_unlabeled_audio_is_ignored():
    labels = [make_excerpt("orca_call", 1, 2), make_excerpt("background", 5, 10)]
    results = compute_results((make_frames(30, (1, 2, 0.9), (20, 25, 0.9)), labels))
    assert (results.precision.value, results.false_alarms_per_hour.count) == (1, 0)


def test_continuous_detection_is_a_false_alarm_in_negative_audio():
    labels = [make_excerpt("orca_call", 0, 2), make_excerpt("background", 3)]
    results = compute_results((make_frames(60, (0, 60, 0.9)), labels))
    assert results.false_alarms_per_hour.count == 1
    assert results.bins.precision.value < 0.05


def test_weak_label_counts_once_and_has_no_bins():
    results = compute_results(
        (make_frames(60, (5, 6, 0.9)), [make_excerpt("orca_recording")]),
        (make_frames(9), [make_excerpt("background")]),
    )
    assert (results.recall.count, results.recall.total, results.bins) == (1, 1, None)


def test_per_label_metrics_count_each_frame_once():
    labels = [
        make_excerpt("other", 10, 20, "dolphin"),
        make_excerpt("background", label_name="ship"),
    ]
    results = compute_results((make_frames(40, (11, 13, 0.9)), labels))
    chunk_counts = {m.kind: (m.detected.count, m.detected.total) for m in results.kinds}
    assert chunk_counts == {"dolphin": (1, 2), "ship": (0, 6)}
    assert results.false_alarms_per_hour.total == pytest.approx(40 / 3600)


def test_annotation_after_the_end_is_an_error():
    with pytest.raises(OrcaError, match="starts at 70 s, after the end of the audio at 60 s"):
        compute_file_statistics(make_frames(60), [make_excerpt("orca_call", 70, 71)], 0.5)


def test_zero_false_alarms_have_a_positive_upper_limit():
    (rate,) = GroupBootstrap([False]).estimate_rates(np.zeros((1, 1)), np.array([2.0]))
    assert (rate.value, rate.low, rate.high) == pytest.approx((0, 0, 3.689 / 2), abs=1e-3)


def test_clustered_false_alarms_widen_the_interval():
    groups, hours = GroupBootstrap([False] * 10), np.ones(10)
    uniform, clustered = groups.estimate_rates(np.array([[10, 100]] + [[10, 0]] * 9, float), hours)
    assert uniform.value == clustered.value
    assert clustered.high > 2 * uniform.high


def test_perfect_proportion_has_a_binomial_interval():
    proportion = GroupBootstrap([True] * 26).estimate_proportion(np.ones(26), np.ones(26))
    assert (proportion.value, proportion.low) == pytest.approx((1, 0.868), abs=1e-3)


def test_auroc_has_no_interval_with_too_few_groups():
    def estimate_auroc(count):
        files = [
            (make_frames(5, (1, 2, score + n / 20)), [make_excerpt(label, group=f"{label}{n}")])
            for label, score in (("orca_call", 0.5), ("background", 0.4))
            for n in range(count)
        ]
        return compute_results(*files).auroc

    assert estimate_auroc(4).low is None
    assert estimate_auroc(8).low < estimate_auroc(8).value < estimate_auroc(8).high


def test_selected_threshold_is_just_above_the_false_alarm_scores():
    noise = make_frames(3_600, *((start_s, start_s + 1, 0.7) for start_s in range(0, 3_600, 60)))
    calls = make_frames(20, (1, 2, 0.9), (11, 12, 0.6))
    labels = [make_excerpt("orca_call", 1, 2), make_excerpt("orca_call", 11, 12)]
    point = compute_results(
        (noise, [make_excerpt("background")]), (calls, labels), target_rate=4
    ).budget.supported
    assert (point.threshold, point.recall) == (0.71, 0.5)


def test_short_negative_audio_supports_no_threshold():
    results = compute_results((make_frames(600), [make_excerpt("background")]))
    assert results.budget.supported is None
    assert "cannot be confirmed: it requires at least 3.7 h" in format_notes(results)[0]


def test_segment_across_several_labels_is_one_false_alarm():
    labels = [
        make_excerpt("other", 10, 12, "dolphin"),
        make_excerpt("background", label_name="ship"),
    ]
    results = compute_results((make_frames(40, (8, 14, 0.9)), labels), target_rate=10_000)
    assert results.false_alarms_per_hour.count == 1
    assert results.budget.observed.false_alarms_per_hour.count == 1
    assert results.kinds[0].false_alarms_per_hour.count == 1


@pytest.mark.parametrize(("end_s", "false_alarm_count"), [(11.75, 0), (14, 1)])
def test_detection_within_the_annotation_margin_is_not_a_false_alarm(end_s, false_alarm_count):
    labels = [
        make_excerpt("background", 0, 10),
        make_excerpt("orca_call", 10, 11),
        make_excerpt("background", 11),
    ]
    results = compute_results((make_frames(30, (9.25, end_s, 0.9)), labels))
    assert (results.false_alarms_per_hour.count, results.precision.total) == (
        false_alarm_count,
        1 + false_alarm_count,
    )


def test_call_annotated_on_two_channels_counts_once():
    labels = [replace(make_excerpt("orca_call", 1, 2), channel=channel) for channel in (1, 2)]
    assert compute_results((make_frames(9), labels)).recall.total == 1


def test_low_false_alarm_rate_is_formatted_with_three_decimals():
    results = compute_results((make_frames(9), [make_excerpt("background")]))
    assert format_metric_rows(results)[0][3] == "0 in 9.0 s"
    (rate,) = GroupBootstrap([False]).estimate_rates(np.ones((1, 1)), np.array([24.0]))
    row = format_metric_rows(replace(results, false_alarms_per_hour=rate))[0]
    assert row[1:3] == ("0.042", "0.001 to 0.232")
