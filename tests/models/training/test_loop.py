import math

import pytest
import torch
from torch import nn

from orca_models.training.loop import (
    LEARNING_RATE,
    PlateauSchedule,
    Trainer,
    create_cosine_scheduler,
    create_weight_average,
    restore_training_state,
)


def create_sgd(learning_rate):
    """Return a network whose only weight is 0, and its optimizer."""
    network = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(network.weight)
    return network, torch.optim.SGD(network.parameters(), learning_rate)


@pytest.mark.parametrize("resume_each_epoch", [False, True])
def test_plateau_halves_the_learning_rate_every_four_epochs_and_stops_after_ten(resume_each_epoch):
    schedule, learning_rates = PlateauSchedule(create_sgd(LEARNING_RATE)[1]), []
    assert schedule.record_score(0.8)
    while not schedule.should_stop:
        if resume_each_epoch:
            schedule = PlateauSchedule(create_sgd(LEARNING_RATE)[1], schedule.get_state())
        assert not schedule.record_score(0.8)
        learning_rates.append(schedule.get_state()["rate"])
    assert learning_rates == [1e-5] * 3 + [5e-6] * 4 + [2.5e-6] * 3


@pytest.mark.parametrize(("step", "factor"), [(4, 0.25), (750, (1 - math.sqrt(0.5)) / 2)])
def test_cosine_schedule_resumes_from_a_checkpoint_without_scheduler_state(step, factor):
    network, optimizer = create_sgd(0.1)
    state = {"step": step, "optimiser": create_sgd(0.003)[1].state_dict()}
    create_cosine_scheduler(optimizer, 1_000, restore_training_state(state, network, optimizer))
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.1 * factor)


def test_micro_batch_gradients_are_accumulated():
    network, optimizer = create_sgd(1)
    trainer = Trainer(network, optimizer, lambda rows: ((network(row) + 1).sum() for row in rows))
    assert trainer.train_batch(torch.tensor([[1.0], [2.0]])) == 2
    assert (trainer.step, network.weight.item()) == (1, -3)


@pytest.mark.parametrize(("step", "span"), [(0, 1), (19, 4), (999, 10)])
def test_weight_average_spans_a_fifth_of_the_steps_up_to_max_span(step, span):
    network = nn.BatchNorm1d(1)
    average = create_weight_average(network, max_span=10, initial_step=step)
    nn.init.ones_(network.bias)
    network.running_mean.fill_(1)
    average.update_parameters(network)
    assert average.module.bias.item() == pytest.approx(1 / span)
    assert average.module.running_mean.item() == pytest.approx(1 / span)
