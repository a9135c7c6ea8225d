import numpy as np
import pytest

from orca_models.behavior.calibration import fit_temperature
from orca_models.behavior.inputs import add_false_candidates
from orca_models.labels.label_sets import BEHAVIORS
from orca_monitor.inference.model import softmax


@pytest.mark.parametrize("logit_scale", [0.5, 1, 4])
def test_temperature_is_recovered_from_partial_labels(logit_scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (3_000, 4))
    label_sets = [add_false_candidates(rng, rng.choice(BEHAVIORS, p=p)) for p in softmax(logits)]
    assert fit_temperature(logit_scale * logits, label_sets) == pytest.approx(logit_scale, rel=0.1)


def test_small_error_free_test_set_does_not_give_certainty():
    logits = 20 * np.eye(4)[[0, 1, 2, 3] * 2]
    temperature = fit_temperature(logits, [frozenset({name}) for name in BEHAVIORS * 2])
    assert 0.8 < softmax(logits / temperature).max() < 0.95
