"""NaN or infinity in one channel of several."""

import numpy as np
import pytest

from orca_monitor.analysis.events import Gap
from tests.support.pipeline import filter_events, run_pipeline, simulate_bouts, stack_score_frames

RATE_HZ = 16_000


def summarize_events(events):
    segments = [(s.start_s, s.end_s, s.score, s.species) for s in filter_events(events)]
    return segments, filter_events(events, Gap)


@pytest.fixture(scope="module")
def good_channel():
    """Return simulated calls with one gap of their own, and their events."""
    samples = simulate_bouts(1, RATE_HZ)[0][:, 0].copy()
    samples[RATE_HZ : RATE_HZ + 100] = np.nan
    events = run_pipeline(samples, RATE_HZ)
    assert all(summarize_events(events))
    return samples, events


@pytest.mark.parametrize("step", [1, RATE_HZ // 20])
@pytest.mark.parametrize("block_size", [9_973, 10**7])
def test_good_channel_gives_the_same_results_as_alone(good_channel, step, block_size):
    samples, expected = good_channel
    invalid = samples[::-1].copy()
    invalid[::step] = np.inf
    edges = range(0, len(samples), block_size)
    actual = run_pipeline(np.stack([invalid, samples], axis=1), RATE_HZ, edges)
    assert summarize_events(actual) == summarize_events(expected)
    assert {segment.channel for segment in filter_events(actual)} == {2}
    scores = stack_score_frames(actual)
    assert not scores[:, 2].any()
    np.testing.assert_allclose(scores[:, [0, 1, 3]], stack_score_frames(expected), atol=1e-6)


def test_gap_is_only_where_every_channel_is_invalid(good_channel):
    samples = np.stack([np.nan_to_num(good_channel[0])[: 6 * RATE_HZ]] * 2, axis=1)
    samples[RATE_HZ : 3 * RATE_HZ, 0] = samples[2 * RATE_HZ : 4 * RATE_HZ, 1] = np.nan
    (gap,) = filter_events(run_pipeline(samples, RATE_HZ, range(0, len(samples), 5_000)), Gap)
    assert (gap.start_s, gap.end_s) == (2, pytest.approx(3.1, abs=1e-3))
