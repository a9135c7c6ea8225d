from itertools import accumulate, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_monitor.analysis.events import Scores
from orca_monitor.analysis.segmentation import (
    MAX_CALL_S,
    DetectedInterval,
    SegmentClosed,
    Segmenter,
    SegmentOpened,
    find_call_intervals,
)
from tests.support.pipeline import filter_events, run_pipeline, simulate_bouts

RATE_HZ = 10


def run_segmenter(detections, advance=False):
    segmenter, changes = Segmenter(RATE_HZ), []
    for start, end, score in detections:
        if advance:
            changes += segmenter.advance_watermark(start)
        changes += segmenter.add_detection(
            DetectedInterval(start, end, score, channel=round(score * 100))
        )
    return changes + segmenter.close_segment()


def find_segments(intervals):
    changes = run_segmenter(
        [(round(start * RATE_HZ), round(end * RATE_HZ), 1.0) for start, end in intervals]
    )
    return [
        (change.interval.start / RATE_HZ, change.interval.end / RATE_HZ)
        for change in changes
        if isinstance(change, SegmentClosed)
    ]


def segment_by_brute_force(detections):
    """Apply the gap rule to each sample independently."""
    score_at = {sample: score for start, end, score in detections for sample in range(start, end)}

    def is_inside(sample):
        before = [index for index in range(sample - 20, sample + 1) if index in score_at]
        after = [index for index in range(sample, sample + 21) if index in score_at]
        return bool(before and after) and min(after) - (max(before) + 1) < 2 * RATE_HZ

    inside = {sample for sample in range(max(score_at, default=0) + 1) if is_inside(sample)}
    starts = sorted(sample for sample in inside if sample - 1 not in inside)
    ends = sorted(sample + 1 for sample in inside if sample + 1 not in inside)
    segments = []
    for start, end in zip(starts, ends, strict=True):
        for split in range(start, end, 90 * RATE_HZ) if end - start > RATE_HZ / 2 else ():
            stop = min(split + 90 * RATE_HZ, end)
            score = max(score_at.get(sample, 0) for sample in range(split, stop))
            segments.append(
                DetectedInterval(split, stop, score, round(score * 100), split != start)
            )
    return segments


@st.composite
def draw_detections(draw):
    pause = st.one_of(st.integers(0, 30), st.sampled_from([19, 20, 21]))
    length = st.one_of(st.integers(1, 7), st.sampled_from([440, 880, 899, 900, 901, 1_900]))
    steps = draw(st.lists(st.tuples(pause, length, st.integers(1, 100)), max_size=10))
    ends = accumulate(pause + length for pause, length, _ in steps)
    return [
        (end - size, end, score / 100) for end, (_, size, score) in zip(ends, steps, strict=True)
    ]


@given(draw_detections(), st.booleans())
def test_segmenter_matches_brute_force_reference(detections, advance):
    changes = run_segmenter(detections, advance)
    assert [
        change.interval for change in changes if isinstance(change, SegmentClosed)
    ] == segment_by_brute_force(detections)


@given(draw_detections())
def test_each_segment_is_opened_once_before_it_is_closed(detections):
    changes = run_segmenter(detections)
    assert [type(change) for change in changes] == [SegmentOpened, SegmentClosed] * (
        len(changes) // 2
    )
    assert [change.interval.start for change in changes[::2]] == [
        change.interval.start for change in changes[1::2]
    ]


def test_calls_exactly_two_seconds_apart_are_separate_segments():
    assert find_segments([(0, 1), (3, 4)]) == [(0, 1), (3, 4)]
    assert find_segments([(0, 1), (2.9, 4)]) == [(0, 4)]


def test_segment_must_exceed_half_a_second():
    assert find_segments([(0, 0.5)]) == []
    assert find_segments([(0, 0.1), (0.5, 0.6)]) == [(0, 0.6)]


def test_remainder_after_max_duration_has_no_minimum():
    assert find_segments([(0, 90.1)]) == [(0, 90), (90, 90.1)]


def test_segment_closes_after_two_seconds_without_detection():
    segmenter = Segmenter(RATE_HZ)
    assert segmenter.add_detection(DetectedInterval(0, 10)) == [
        SegmentOpened(DetectedInterval(0, 10))
    ]
    assert segmenter.advance_watermark(29) == []
    assert segmenter.advance_watermark(30) == [SegmentClosed(DetectedInterval(0, 10))]


def find_calls(*runs):
    """Return the call intervals for runs of (score, number of 0.1 s frames)."""
    scores = np.repeat(*zip(*runs, strict=True)).astype(np.float32)
    edges = np.arange(len(scores) + 1) / 10
    frames = Scores(edges[:-1], edges[1:], scores[:, None])
    return find_call_intervals(SimpleNamespace(frames=frames, threshold=0.7))


def test_pause_separates_calls():
    assert find_calls((0.9, 8), (0.1, 1), (0.9, 6), (0.6, 5), (0.9, 5)) == [
        (0, 0.8),
        (0.9, 1.5),
        (2, 2.5),
    ]


def test_short_shallow_dip_does_not_split_a_call():
    assert find_calls((0.9, 4), (0.5, 2), (0.9, 6)) == [(0, 1.2)]


def test_consecutive_calls_are_split_at_minimum_score():
    assert find_calls((0.71, 1), (0.99, 14), (0.8, 1), (0.99, 24)) == [(0, 1.5), (1.5, 4)]


def test_continuous_detection_is_split_within_duration_limits():
    intervals = find_calls((1, 900))
    assert [end for _, end in intervals] == [start for start, _ in intervals[1:]] + [90]
    assert all(MAX_CALL_S / 4 <= end - start <= MAX_CALL_S for start, end in intervals)


def test_short_fragment_is_a_call_only_without_longer_ones():
    assert find_calls((0.9, 1), (0, 9), (0.9, 8)) == [(1, 1.8)]
    assert find_calls((0.9, 1), (0, 9), (0.9, 1)) == [(0, 0.1), (1, 1.1)]


def test_calls_and_context_audio_are_independent_of_block_size():
    samples, _ = simulate_bouts(2)
    single_block = filter_events(run_pipeline(samples, 48_000))
    many_blocks = filter_events(run_pipeline(samples, 48_000, range(0, len(samples), 9_973)))
    assert len(single_block) >= 2
    for expected, actual in zip(single_block, many_blocks, strict=True):
        intervals = find_call_intervals(expected)
        assert intervals == find_call_intervals(actual)
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(intervals))
        assert (expected.frames.start_s[0], expected.frames.end_s[-1]) == (
            0,
            pytest.approx(expected.end_s - expected.start_s),
        )
        np.testing.assert_array_equal(expected.context_audio, actual.context_audio)
        assert expected.pre_roll_s == 1
