import math

import pytest
import torch

from orca_models.behavior.loss import (
    compute_risk_consistent_loss,
    extract_texture_features,
    propagate_labels,
)
from orca_models.networks.resnet import ResNet, ResNetShape

# Logits whose softmax is 0.1, 0.2, 0.3 and 0.4.
LOGITS = [[math.log(n) for n in (1, 2, 3, 4)]]
TRUE_LABELS = torch.arange(120) % 4


def compute_loss_and_gradient(logits, candidates):
    logits = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    loss = compute_risk_consistent_loss(logits, torch.tensor(candidates, dtype=torch.float64))
    loss.backward()
    return loss.item(), logits.grad.flatten().tolist()


def test_loss_and_gradient_match_worked_example():
    # Candidates 0.1 and 0.3 weigh 1/4 and 3/4. The loss is -(ln 0.1 + 3 ln 0.3) / 4, and with
    # constant weights its gradient is the softmax minus the weights.
    loss, gradient = compute_loss_and_gradient(LOGITS, [[1, 0, 1, 0]])
    assert loss == pytest.approx(1.478626, abs=1e-6)
    assert gradient == pytest.approx([0.1 - 0.25, 0.2, 0.3 - 0.75, 0.4])


def test_set_likelihood_shifts_candidate_weights():
    # 0.1 * 0.6 and 0.3 * 0.2 are equal.
    _, gradient = compute_loss_and_gradient(LOGITS, [[0.6, 0, 0.2, 0]])
    assert gradient == pytest.approx([0.1 - 0.5, 0.2, 0.3 - 0.5, 0.4])


def test_single_labels_give_cross_entropy():
    logits = torch.randn(7, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    labels = torch.arange(7) % 4
    loss, gradient = compute_loss_and_gradient(logits.tolist(), torch.eye(4)[labels].tolist())
    expected = torch.nn.functional.cross_entropy(logits.requires_grad_(), labels)
    expected.backward()
    assert loss == pytest.approx(expected.item())
    assert gradient == pytest.approx(logits.grad.flatten().tolist())


def test_full_label_set_has_zero_gradient():
    assert compute_loss_and_gradient(LOGITS, [[1, 1, 1, 1]])[1] == pytest.approx([0, 0, 0, 0])


def test_confident_error_has_finite_loss_and_gradient():
    loss, gradient = compute_loss_and_gradient([[2000, 0, 0, -2000]], [[0, 1, 1, 0]])
    assert loss == pytest.approx(2000)
    assert gradient == pytest.approx([1, -0.5, -0.5, 0])


def make_clusters_with_false_candidates():
    rng = torch.Generator().manual_seed(0)
    features = torch.eye(4, 30)[TRUE_LABELS] + 0.15 * torch.randn(120, 30, generator=rng)
    return features, torch.eye(4).bool()[TRUE_LABELS] | (torch.rand(120, 4, generator=rng) < 0.5)


def test_propagation_recovers_label_shared_by_cluster():
    probabilities = propagate_labels(*make_clusters_with_false_candidates())
    assert probabilities.argmax(dim=1).tolist() == TRUE_LABELS.tolist()


def test_propagation_leaves_out_own_label():
    features, candidates = make_clusters_with_false_candidates()
    candidates[0] = torch.tensor([False, False, True, False])
    probabilities = propagate_labels(features, candidates)[0]
    assert probabilities.argmax() == TRUE_LABELS[0]
    assert probabilities.min() > 0


def test_single_frame_segments_get_uniform_probabilities():
    backbone = ResNet(ResNetShape(width=4))
    features = extract_texture_features(backbone, list(torch.rand(5, 1, 40)))
    assert propagate_labels(features, torch.eye(5, 4).bool() | True).unique().tolist() == [0.25]
