from itertools import islice, pairwise

import numpy as np
import pytest
from scipy import signal

from orca_monitor.analysis.segmentation import SEGMENT_GAP_S
from orca_monitor.simulator import confusers
from orca_monitor.simulator.scene import BEHAVIOR_PROFILES, simulate_scenes


def test_output_is_determined_by_the_seed():
    first, again, other = (next(simulate_scenes(seed, 16_000)).samples for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[:1_000], other[:1_000])


def test_scenes_cover_every_behavior_and_match_their_ground_truth():
    scenes = list(islice(simulate_scenes(0, 24_000, channels=2), len(BEHAVIOR_PROFILES)))
    assert {scene.behavior for scene in scenes} == set(BEHAVIOR_PROFILES)
    for scene in scenes:
        assert scene.samples.shape[1] == 2
        assert np.abs(scene.samples).max() < 1
        assert all(
            0 < after[0] - before[1] < SEGMENT_GAP_S for before, after in pairwise(scene.calls)
        )
        noise_std = scene.samples[:48_000, 0].std()
        for start_s, end_s in scene.calls:
            assert (
                scene.samples[int(start_s * 24_000) : int(end_s * 24_000), 0].std()
                > 1.1 * noise_std
            )


@pytest.mark.parametrize("rate_hz", [24_000, 48_000])
@pytest.mark.parametrize(
    ("synthesize", "low_hz", "high_hz"),
    [
        (confusers.synthesize_humpback_cry, 90, 2_500),
        (confusers.synthesize_warble, 1_500, 8_000),
        (confusers.synthesize_sonar, 800, 9_000),
        (confusers.synthesize_clang, 500, 9_000),
        (confusers.synthesize_singing_propeller, 400, 9_000),
    ],
)
def test_confuser_has_unit_rms_and_expected_frequency_range(synthesize, low_hz, high_hz, rate_hz):
    rng, peaks_hz = np.random.default_rng(0), []
    for _ in range(20):
        waveform = synthesize(rng, rate_hz)
        assert waveform.dtype == np.float32
        assert np.sqrt(np.mean(waveform**2)) == pytest.approx(1, abs=0.01)
        frequencies_hz, power = signal.welch(waveform, rate_hz, nperseg=1_024)
        peaks_hz.append(frequencies_hz[power.argmax()])
    assert low_hz < np.quantile(peaks_hz, 0.1) < np.quantile(peaks_hz, 0.9) < high_hz
