from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from orca_models.behavior.config import PAPER_RECIPE
from orca_models.behavior.dataset import (
    Example,
    TrainingData,
    iter_bucketed_batches,
    iter_padded_batches,
    split_by_recording,
    split_stratified,
)
from orca_models.behavior.training import BehaviorTrainer
from orca_models.labels.label_sets import PAPER_LABEL_SET_COUNTS, parse_label_set
from orca_monitor.errors import OrcaError

SPECTROGRAM = np.ones((8, 40), np.float32)
PAPER_EXAMPLES = [
    Example(SPECTROGRAM, label_set, f"day {n % 9}")
    for n, label_set in enumerate(Counter(PAPER_LABEL_SET_COUNTS).elements())
]


def test_stratified_split_holds_out_a_fifth_of_each_label_set():
    split = split_stratified(PAPER_EXAMPLES, 0)
    test_counts = Counter(example.candidates for example in split.test)
    assert all(
        abs(test_counts[label_set] - count / 5) < 1
        for label_set, count in PAPER_LABEL_SET_COUNTS.items()
    )
    assert Counter(split.train + split.test) == Counter(PAPER_EXAMPLES)
    assert set(split.test) != set(split_stratified(PAPER_EXAMPLES, 1).test)


def test_recording_folds_test_each_example_once_without_leakage():
    splits = split_by_recording(PAPER_EXAMPLES, 3)
    assert Counter(example for split in splits for example in split.test) == Counter(PAPER_EXAMPLES)
    for split in splits:
        assert not {e.recording for e in split.train} & {e.recording for e in split.test}
    assert split_by_recording(PAPER_EXAMPLES[::9], 3) == []


def test_bucketed_batches_use_each_example_once_without_padding():
    lengths = np.geomspace(22, 3_537, 101).astype(int)
    spectrograms = [torch.ones(length, 2) for length in lengths]
    batches = list(iter_bucketed_batches(np.random.default_rng(0), spectrograms, 10))
    assert sorted(np.concatenate([indices for indices, _ in batches])) == list(range(101))
    assert all(batch.all() and 9 <= len(batch) <= 10 for _, batch in batches)
    assert sum(batch[..., 0].numel() for _, batch in batches) > lengths.sum() / 2


def test_paper_padding_is_constant_and_centered():
    [(_, batch)] = iter_padded_batches(np.random.default_rng(0), [torch.ones(2, 3)], 10, 6)
    assert batch[0, :, 0].tolist() == [0, 0, 1, 1, 0, 0]


def test_paper_recipe_is_resnet_34_with_step_schedule():
    trainer = BehaviorTrainer(
        replace(PAPER_RECIPE, width=4, initial_weights="random"), PAPER_EXAMPLES[:2], 8, 0
    )
    learning_rates = []
    for _ in range(21):
        learning_rates.append(trainer.optimizer.param_groups[0]["lr"])
        trainer.train_epoch()
    assert learning_rates == pytest.approx([2e-4] * 10 + [2e-5] * 10 + [2e-6])
    layers = [name for name, weight in trainer.network.named_parameters() if weight.ndim > 1]
    assert len([name for name in layers if "downsample" not in name]) == 34
    assert trainer.network.spec.input_scale == 255


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["T", "F"] * 5, "found 10 labeled segments"), (["T", "TF"] * 20, "fewer than two behaviors")],
)
def test_insufficient_training_data_is_rejected(labels, message):
    data = TrainingData("log", [Example(SPECTROGRAM, parse_label_set(text), "") for text in labels])
    with pytest.raises(OrcaError, match=message):
        data.validate_labels()
