"""The streaming recipe's initial, base and teacher networks."""

import math
from pathlib import Path

import torch

from orca_models.detector.job import DetectorJob
from orca_models.detector.streaming.config import CLASSES, FRONT_END, Target
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.pretrained import RESNET18, load_imagenet_weights
from orca_models.networks.resnet import ResNetShape
from orca_models.training.base_models import is_model_file, load_card
from orca_monitor.errors import UsageError
from orca_monitor.inference.model_card import ModelCard

DEFAULT_WIDTH = 64
CLASSES_WITHOUT_DOLPHIN = CLASSES[: Target.DOLPHIN]
"""The classes of detectors up to release 0.3.0, whose "other" includes dolphins."""


def load_base_card(job: DetectorJob) -> ModelCard | None:
    """Return the model card of the detector that `job` fine-tunes, or None."""
    if not job.start or not is_model_file(job.start):
        return None
    card = _load_streaming_card(Path(job.start), "--start")
    if job.width:
        raise UsageError(f"--width {job.width}: the --start detector determines the width; omit it")
    return card


def load_teacher_card(path: Path) -> ModelCard:
    card = _load_streaming_card(path, "--teacher")
    if card.classes != CLASSES:
        raise UsageError(
            f'--teacher {path}: has no "dolphin" class; fine-tune it with --start, '
            "and pass the resulting checkpoint as --teacher"
        )
    return card


def _load_streaming_card(path: Path, option: str) -> ModelCard:
    card = load_card(path)
    has_classes = card.classes in (CLASSES, CLASSES_WITHOUT_DOLPHIN)
    if (card.task, card.front_end) != ("detector", FRONT_END) or not has_classes:
        raise UsageError(f"{option} {path}: expected a detector from the streaming recipe")
    return card


def create_initial_network(job: DetectorJob) -> Network:
    """Return a network with random or ImageNet weights."""
    shape = ResNetShape(width=job.width or DEFAULT_WIDTH, streaming=True)
    network = Network(NetworkSpec(trunk=shape, classes=len(CLASSES)))
    if job.start != "random":
        load_imagenet_weights(network.trunk, job.start or RESNET18)
    return network


def copy_network_with_all_classes(base: Network) -> Network:
    """Return a copy of `base` that has `CLASSES`, and the same probability of orca.

    A missing dolphin class starts with half of the probability of "other".
    """
    weights = base.state_dict()
    if base.spec.classes < len(CLASSES):
        rows = torch.tensor([*range(base.spec.classes), Target.OTHER])
        bias = weights["head.bias"][rows] - math.log(2) * (rows == Target.OTHER)
        weights |= {"head.weight": weights["head.weight"][rows], "head.bias": bias}
    network = Network(base.spec.model_copy(update={"classes": len(CLASSES)}))
    network.load_state_dict(weights)
    return network
