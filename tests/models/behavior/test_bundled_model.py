from itertools import islice

import numpy as np
import pytest

from orca_monitor.analysis.behavior import (
    classify_behavior,
    compute_behavior_features,
    compute_ood_features,
)
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL, load_model
from orca_monitor.simulator.scene import simulate_scenes


@pytest.mark.slow
def test_bundled_model_classifies_simulated_bouts_and_is_marked_simulated():
    model = load_model(SIMULATED_BEHAVIOR_MODEL, "behavior")
    rng, correct_count = np.random.default_rng(0), 0
    for scene in islice(simulate_scenes(seed=1234), 24):
        edges_s = np.array([scene.calls[0][0], scene.calls[-1][1]]) + rng.uniform(-0.3, 0.3, 2)
        start, end = (edges_s * 48_000).astype(int)
        behavior = classify_behavior(model, scene.samples[start:end, 0], 48_000)
        assert behavior.simulated
        correct_count += behavior.label == scene.behavior
    assert correct_count >= 22


def test_out_of_distribution_audio_is_unknown():
    sweep = np.sin(np.linspace(0, 200, 96_000, dtype=np.float32) ** 2)
    behavior = classify_behavior(load_model(SIMULATED_BEHAVIOR_MODEL), sweep, 48_000)
    assert (behavior.label, behavior.doubt) == ("unknown", "unfamiliar")


def test_bout_in_out_of_distribution_background_is_unknown():
    scene = next(simulate_scenes(seed=1234))
    bout = scene.samples[round(scene.calls[0][0] * 48_000) : round(scene.calls[-1][1] * 48_000), 0]
    model = load_model(SIMULATED_BEHAVIOR_MODEL)
    rules, front_end = model.card.behavior, model.card.front_end

    def is_outlier(audio):
        spectrogram = compute_behavior_features(front_end, audio, 48_000)
        background = compute_ood_features(spectrogram, np.ones(1))["water"]
        return rules.ood_models["water"].compute_distance(background) > rules.max_distances["water"]

    bout_with_hum = bout + 0.005 * np.sin(np.arange(len(bout), dtype=np.float32) * 0.5)
    assert not is_outlier(bout)
    assert is_outlier(bout_with_hum)
    assert classify_behavior(model, bout_with_hum, 48_000).doubt == "unfamiliar"
