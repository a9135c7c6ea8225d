import math

import numpy as np
import pytest

from orca_models.behavior.activity import count_trains_in_span
from orca_models.behavior.dataset import Example, TrainingData, split_by_recording
from orca_models.behavior.extraction import ObservationInterval, ObservedFile
from orca_models.behavior.metrics import TrainingRun, compute_results
from orca_models.behavior.report import format_report
from orca_models.labels.label_sets import parse_label_set
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL, load_model
from tests.models.behavior.fakes import write_recording


@pytest.mark.parametrize(("is_confounded", "accuracy"), [(False, "100.0%"), (True, "0.0%")])
def test_activity_baseline_is_tested_on_held_out_recordings(is_confounded, accuracy):
    examples = []
    for index, name in enumerate("TF" * 20):
        day = name if is_confounded else str(index // 20)
        rates = 10, 0, 5, 5 * (name == "F")
        examples.append(Example(np.zeros((1, 1)), parse_label_set(name), day, activity=rates))
    logits = np.zeros((20, 4))
    runs = [TrainingRun(s, logits, logits, [], {}, {}) for s in split_by_recording(examples, 2)]
    results = compute_results(examples, runs, runs, [], temperature=1)
    report = format_report(load_model(SIMULATED_BEHAVIOR_MODEL).card, results)
    assert "On held-out recordings, the network scores 50.0%" in report
    assert f"buzzes alone score {accuracy}" in report


def test_trains_count_in_the_segment_in_which_they_end():
    trains = [ClickTrain(0, end_s, 9, 0.01, "buzz", 1) for end_s in (1, 3, 9)]
    assert count_trains_in_span([*trains, ClickTrain(2, 4, 9, 0.2, "slow", 1)], (2, 5)) == (2, 1)


def test_detected_segments_have_activity_rates(tmp_path, extractor):
    intervals = [ObservationInterval((0, math.inf), parse_label_set("T"))]
    file = ObservedFile(write_recording(tmp_path / "a.wav", 10, [3]), "one", intervals)
    extractor.extract_examples([file], data := TrainingData(""))
    [segment] = data.segments
    call_rate, whistle_rate, _, buzz_rate = segment.activity
    assert call_rate + whistle_rate > 0
    assert buzz_rate == 0
