"""The partial-label loss, and label propagation to weight its candidates.

The loss weights candidates by the network's own prediction, so an early error reinforces itself.
The labels of similar segments are evidence that the network cannot memorize.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from orca_models.networks.resnet import ResNet

RIDGE_PENALTY = 0.3
INVERSE_TEMPERATURE = 8
PROPAGATION_ITERATIONS = 20

LossFunction = Callable[[Tensor, Tensor], Tensor]


def compute_risk_consistent_loss(logits: Tensor, candidates: Tensor) -> Tensor:
    """Return the loss of Feng et al. (2020), which is Sandholm's equations 1 to 4.

    Each candidate's cross-entropy is weighted by its fraction of the candidates' probability,
    and the weights are constants in the gradient. Both arguments are (segments, behaviors).
    `candidates` is 0 outside the label set. Inside, it is 1 for the paper's loss, or grows with
    the likelihood of the label set under that behavior.
    """
    weights = (logits.detach() + candidates.log()).softmax(dim=1)
    return -(weights * logits.log_softmax(dim=1)).sum(dim=1).mean()


@torch.no_grad()
def extract_texture_features(backbone: ResNet, spectrograms: Sequence[Tensor]) -> Tensor:
    """Return (segments, features): the standard deviation over time of early feature maps.

    Stationary background noise does not vary, so the features reflect the calls.
    """
    stem = backbone.conv1, backbone.bn1, torch.nn.ReLU(), backbone.pool
    early_layers = torch.nn.Sequential(*stem, backbone.layer1, backbone.layer2).eval()
    outputs = (early_layers(spectrogram[None, None]) for spectrogram in spectrograms)
    return torch.stack([output.std(dim=2, correction=0).flatten() for output in outputs])


def propagate_labels(features: Tensor, candidates: Tensor) -> Tensor:
    """Return (segments, behaviors) probabilities from iterated leave-one-out ridge regression.

    `candidates` is true inside each label set.
    """
    points = normalize(features - features.mean(dim=0)).double()
    ridge = RIDGE_PENALTY * torch.eye(points.shape[1], device=points.device)
    projection = torch.linalg.solve(points.T @ points + ridge, points.T)
    leverage = (points * projection.T).sum(dim=1, keepdim=True)
    labels = normalize(candidates.double(), p=1)
    for _ in range(PROPAGATION_ITERATIONS):
        targets = labels - labels.mean(dim=0)
        predictions = (points @ (projection @ targets) - leverage * targets) / (1 - leverage)
        probabilities: Tensor = (INVERSE_TEMPERATURE * predictions).softmax(dim=1)
        labels = (labels + normalize(candidates * probabilities, p=1)) / 2
    return probabilities.float()
