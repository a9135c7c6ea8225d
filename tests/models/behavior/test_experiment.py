"""Complete experiments on synthetic spectrograms whose label is in the call or the noise."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from orca_models.behavior.dataset import Example, Split, TrainingData
from orca_models.behavior.experiment import Experiment
from orca_models.behavior.metrics import EpochMetrics, TrainingRun, compute_results
from orca_models.behavior.report import format_report
from orca_models.labels.label_sets import parse_label_set
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.analysis.behavior import decide_behavior
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL, load_model
from tests.models.behavior.fakes import TINY_RECIPE

LABEL_SETS = [parse_label_set(text) for text in ("T", "F", "S", "TFM")]


def make_background(rng, hum_band):
    spectrogram = rng.uniform(0.2, 0.3, (16, 40)).astype(np.float32)
    spectrogram[:, hum_band : hum_band + 4] += 0.4
    return spectrogram


def run_experiment(directory, label_in_call):
    """Train on four recordings that differ in either the call or the hum."""
    rng, data = np.random.default_rng(0), TrainingData("synthetic", simulated=True)
    for index in np.arange(120) % 4:
        hum, call = (0, 8 + 8 * index) if label_in_call else (8 + 8 * index, 0)
        spectrogram = make_background(rng, hum)
        spectrogram[4:12, call : call + 4] = 1
        data.segments.append(Example(spectrogram, LABEL_SETS[index], f"day {index}"))
        data.backgrounds.append(
            Example(make_background(rng, hum), LABEL_SETS[index], f"day {index}")
        )
    experiment = Experiment(
        replace(TINY_RECIPE, epochs=10, learning_rate=1e-2, folds=0 if label_in_call else 2),
        data,
        0,
    )
    [network] = experiment.run_trainings(log=print)
    return (
        data,
        experiment.save_outputs(network, directory),
        load_checkpoint(directory / "behavior.pt"),
    )


def predict_label(checkpoint, spectrogram):
    with torch.no_grad():
        logits, embedding = checkpoint.network(torch.from_numpy(spectrogram[None]))
    behavior = decide_behavior(
        checkpoint.card, spectrogram, logits[0].numpy(), embedding[0].numpy()
    )
    return behavior.doubt or behavior.label


@pytest.mark.slow
def test_report_warns_when_only_background_predicts_labels(tmp_path):
    data, report, checkpoint = run_experiment(tmp_path, label_in_call=False)
    assert checkpoint.card.results["candidate_accuracy"]["mean"] > 0.9
    assert "no evidence that the calls carry behavior" in report
    assert "On held-out recordings, the model does not measurably beat" in report
    assert {predict_label(checkpoint, example.spectrogram) for example in data.segments[:12]} == {
        "unvalidated"
    }
    assert 'reports "unknown" for every segment' in report


@pytest.mark.slow
def test_model_classifies_identifiable_behaviors_from_calls(tmp_path):
    data, report, checkpoint = run_experiment(tmp_path, label_in_call=True)
    assert "The background alone does not measurably beat guessing" in report
    assert "cannot identify milling: it never occurs without foraging and traveling" in report
    assert "SIMULATED" in report
    assert "for every segment" not in report
    predictions = [predict_label(checkpoint, example.spectrogram) for example in data.segments[:40]]
    modes = [max(predictions[index::4], key=predictions.count) for index in range(4)]
    assert modes == ["traveling", "foraging", "socializing", "unidentifiable"]
    assert predict_label(checkpoint, 1 - data.segments[0].spectrogram) == "unfamiliar"
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_report_does_not_deny_a_behavior_that_only_the_test_split_has():
    examples = [Example(np.zeros((1, 1)), parse_label_set(text), "") for text in "TFTM"]
    split, logits = Split(examples[:2], examples[2:]), np.eye(4)[:2]
    run = TrainingRun(split, logits, logits, [EpochMetrics(1, 1, 0.5)], {}, {})
    results = compute_results(examples, [run], [], [], temperature=1)
    report = format_report(load_model(SIMULATED_BEHAVIOR_MODEL).card, results)
    assert "{M} 1" in report
    assert "cannot identify milling: it has so few segments" in report
    assert "cannot identify socializing: it never occurs." in report
