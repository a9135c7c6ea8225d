from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orca_monitor.analysis.events import Gap, Scores, SegmentStarted
from orca_monitor.analysis.pipeline import SCORE_CONTEXT_S, Pipeline
from orca_monitor.simulator.scene import simulate_bout
from tests.support.pipeline import (
    filter_events,
    get_segment_intervals,
    load_bundled_detector,
    run_pipeline,
    simulate_bouts,
    stack_score_frames,
)

FORMATS = st.sampled_from([(48_000, 1), (44_100, 2), (24_000, 1), (16_000, 1), (22_051, 1)])
FRACTIONS = st.floats(0, 1)
TOLERANCE = 1e-6
limit_examples = settings(max_examples=25)


@cache
def make_faulty_stream(rate_hz, channels):
    """Return simulated bouts with digital silence and sparse NaN samples, and their events."""
    samples = simulate_bouts(4, rate_hz, channels)[0].copy()
    samples[14 * rate_hz : round(24.3 * rate_hz), 0] = 0
    samples[30 * rate_hz : 31 * rate_hz : rate_hz // 30, -1] = np.nan
    return samples, run_pipeline(samples, rate_hz)


def drop_scores(events):
    return [event for event in events if not isinstance(event, Scores)]


def assert_same_records(actual, expected):
    assert drop_scores(actual) == drop_scores(expected)
    for segment, reference in zip(filter_events(actual), filter_events(expected), strict=True):
        np.testing.assert_array_equal(segment.audio, reference.audio)


@pytest.mark.slow
@limit_examples
@given(FORMATS, st.lists(FRACTIONS, max_size=40), FRACTIONS, st.integers(1, 5_000))
def test_results_are_independent_of_block_sizes(
    audio_format, fractions, small_blocks_at, small_block_size
):
    samples, baseline = make_faulty_stream(*audio_format)
    edges = [int(fraction * len(samples)) for fraction in fractions]
    edges += [int(small_blocks_at * len(samples)) + index * small_block_size for index in range(60)]
    actual = run_pipeline(samples, audio_format[0], edges)
    assert len(filter_events(baseline)) >= 2
    assert_same_records(actual, baseline)
    np.testing.assert_allclose(
        stack_score_frames(actual), stack_score_frames(baseline), rtol=0, atol=TOLERANCE
    )


@pytest.mark.slow
@limit_examples
@given(FORMATS, st.floats(0, 0.4))
def test_replay_from_mid_stream_matches_after_warm_up(audio_format, fraction):
    samples, baseline = make_faulty_stream(*audio_format)
    start = int(fraction * len(samples))
    warm_up_end_s = start / audio_format[0] + SCORE_CONTEXT_S
    actual, expected = (
        stack_score_frames(run_pipeline(samples, audio_format[0], start=start)),
        stack_score_frames(baseline),
    )
    actual, expected = (
        actual[actual[:, 0] >= warm_up_end_s],
        expected[expected[:, 0] >= warm_up_end_s],
    )
    assert len(actual) > 20
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCE)


def run_with_resume(samples, rate_hz, stop):
    first = Pipeline(load_bundled_detector(), rate_hz, samples.shape[1])
    events = first.feed(0, samples[:stop])
    point = first.get_resume_point()
    return events + run_pipeline(samples, rate_hz, start=point.replay_from, resume=point)


@pytest.mark.slow
@limit_examples
@given(FORMATS, FRACTIONS)
def test_resuming_at_any_position_gives_the_same_segments(audio_format, fraction):
    samples, baseline = make_faulty_stream(*audio_format)
    actual = run_with_resume(samples, audio_format[0], int(fraction * len(samples)))
    assert_same_records(filter_events(actual), filter_events(baseline))
    assert set(filter_events(actual, Gap)) == set(filter_events(baseline, Gap))


@pytest.mark.slow
@pytest.mark.parametrize("stop_s", [60, 91, 93])
def test_long_bout_is_split_at_90_s_across_a_resume(stop_s):
    rng = np.random.default_rng(0)
    calls = np.pad(
        simulate_bout(rng, 24_000, "socializing", 96).samples, ((48_000, 72_000), (0, 0))
    )
    samples = (0.01 * (2 * calls + rng.standard_normal(calls.shape))).astype(np.float32)
    first, second = filter_events(run_with_resume(samples, 24_000, stop_s * 24_000))
    assert first.end_s - first.start_s == pytest.approx(90)
    assert (second.start_s, first.continues, second.continues) == (first.end_s, False, True)
    assert [first, second] == filter_events(run_pipeline(samples, 24_000))


@pytest.mark.slow
@pytest.mark.parametrize(("rate_hz", "bout_count"), [(16_000, 2), (44_100, 2), (384_000, 1)])
def test_each_bout_is_one_segment_at_any_rate(rate_hz, bout_count):
    samples, true_intervals = simulate_bouts(bout_count, rate_hz)
    events = run_pipeline(samples, rate_hz)
    np.testing.assert_allclose(get_segment_intervals(events), true_intervals, atol=0.4)
    for started, segment in zip(
        filter_events(events, SegmentStarted), filter_events(events), strict=True
    ):
        assert started.first_sample == segment.first_sample == round(segment.start_s * rate_hz)
        length_s = len(segment.audio) / segment.audio_rate_hz
        assert length_s == pytest.approx(segment.end_s - segment.start_s)


def test_lost_audio_closes_segment_without_shifting_later_times():
    samples, true_intervals = simulate_bouts(3)
    gap_start = round((true_intervals[0][0] + 2) * 48_000)
    gap_end = round((true_intervals[0][1] + 0.5) * 48_000)
    pipeline = Pipeline(load_bundled_detector(), 48_000, 1)
    events = pipeline.feed(0, samples[:gap_start])
    events += pipeline.feed(gap_end, samples[gap_end:]) + pipeline.finish()
    assert filter_events(events, Gap) == [Gap(gap_start / 48_000, gap_end / 48_000, "lost")]
    assert get_segment_intervals(events)[0][1] <= gap_start / 48_000 + 1e-4
    np.testing.assert_allclose(get_segment_intervals(events)[1:], true_intervals[1:], atol=0.4)
    assert pipeline.analyzed_s + pipeline.lost_s == pytest.approx(len(samples) / 48_000)


def test_repeated_samples_are_ignored():
    samples, _ = simulate_bouts(1)
    pipeline = Pipeline(load_bundled_detector(), 48_000, 1)
    events = pipeline.feed(0, samples[:200_000]) + pipeline.feed(100, samples[100:50_000])
    events += pipeline.feed(150_000, samples[150_000:]) + pipeline.finish()
    assert_same_records(events, run_pipeline(samples, 48_000))


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 1e30])
def test_non_finite_interval_is_one_gap_and_later_scores_recover(invalid_value):
    clean, _ = simulate_bouts(4)
    samples = clean.copy()
    samples[48_000:96_000:7] = invalid_value
    events = run_pipeline(samples, 48_000)
    (gap,) = filter_events(events, Gap)
    assert (gap.cause, gap.start_s, gap.end_s) == ("not_finite", 1, pytest.approx(2.1, abs=1e-3))
    actual, expected = stack_score_frames(events), stack_score_frames(run_pipeline(clean, 48_000))
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual[-200:], expected[-200:], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("length", [1, 100, 4_000, 48_000, 100_001])
@pytest.mark.parametrize("level", [0, 0.1])
def test_frames_cover_a_clip_of_any_length(length, level):
    samples = level * np.random.default_rng(0).standard_normal(length)
    table = stack_score_frames(run_pipeline(samples, 48_000))
    assert table[0, 0] == 0
    assert table[-1, 1] == pytest.approx(length / 48_000, abs=1e-4)
    np.testing.assert_array_equal(table[1:, 0], table[:-1, 1])
    assert (table[:, 2] < load_bundled_detector().card.grid.threshold).all()


def test_score_latency_is_bounded_with_a_silent_channel():
    samples = np.pad(simulate_bouts(1)[0], ((0, 0), (0, 1)))
    pipeline = Pipeline(load_bundled_detector(), 48_000, 2)
    pipeline.feed(0, samples[:96_000])
    latencies_s = [
        (end + 480) / 48_000 - scores.end_s[0]
        for end in range(96_000, 480_000, 480)
        for scores in filter_events(pipeline.feed(end, samples[end : end + 480]), Scores)
    ]
    assert len(latencies_s) > 50
    assert max(latencies_s) <= 0.75
