import numpy as np
import pytest

from orca_monitor.analysis.hum import HumAttenuator
from orca_monitor.analysis.scoring import ScoreFrames
from orca_monitor.audio.decoding import read_audio
from orca_monitor.simulator.ambient_noise import synthesize_mains_hum
from orca_monitor.simulator.synthesis import db_to_gain
from tests.support.pipeline import (
    compute_intersection_s,
    filter_events,
    get_segment_intervals,
    run_pipeline,
    simulate_bouts,
)

RATE_HZ, FRAME_SAMPLES = 4_000, 400


def attenuate_constant_score(samples, score, block_frames, first_frame=0):
    attenuator, scores = HumAttenuator(RATE_HZ, 2, first_frame * FRAME_SAMPLES, 0.5), []
    for start in range(first_frame, len(samples) // FRAME_SAMPLES, block_frames):
        edges = np.arange(start, start + block_frames + 1) * FRAME_SAMPLES
        frames = ScoreFrames(edges, np.full((block_frames, 2, 1), score, np.float32))
        attenuator.attenuate_scores(samples[edges[0] : edges[-1]], frames)
        scores.append(frames.scores)
    return np.concatenate(scores)


def test_only_detected_frames_after_two_seconds_of_hum_on_their_channel_are_lowered():
    samples = np.random.default_rng(0).standard_normal((10 * RATE_HZ, 2), np.float32) * 0.003
    samples[3 * RATE_HZ : 7 * RATE_HZ, 1] += 0.1 * np.sin(np.arange(4 * RATE_HZ) * 0.03 * np.pi)
    expected = np.full((100, 2), 0.9)
    expected[50:80, 1] = 0.09 / 0.19
    for block_frames, first_frame in ((1, 0), (100, 0), (5, 15)):
        actual = attenuate_constant_score(samples, 0.9, block_frames, first_frame)
        np.testing.assert_allclose(actual, expected[first_frame:], atol=1e-6)
    np.testing.assert_allclose(attenuate_constant_score(samples, 0.4, 100), 0.4)


@pytest.mark.slow
def test_each_bout_over_strong_hum_is_detected():
    calls, intervals = simulate_bouts(2, 24_000)
    hum = synthesize_mains_hum(np.random.default_rng(1), 24_000, len(calls)) * db_to_gain(-25)
    events = run_pipeline(calls[:, 0] + hum, 24_000)
    detected = get_segment_intervals(events)
    assert all(compute_intersection_s([interval], detected) > 2 for interval in intervals)


@pytest.mark.slow
@pytest.mark.parametrize("block_size", [7_001, 10**7])
def test_real_fluctuating_hum_gives_no_segment(shared_directory, block_size):
    samples, rate_hz = read_audio(shared_directory / "samples/hls_faulty/live4869.ts")
    samples = np.tile(samples, (4, 1))
    assert filter_events(run_pipeline(samples, rate_hz, range(0, len(samples), block_size))) == []
