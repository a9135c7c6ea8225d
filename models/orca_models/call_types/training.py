"""Training of a call-type classifier by the station recipe."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from rich.progress import track
from torch import Tensor
from torch.nn.functional import cross_entropy

from orca_models.augmentation.spectrogram import BatchRandom
from orca_models.call_types.dataset import (
    FRAME_COUNT,
    MixtureInputs,
    SamplingWeights,
    SpectrogramCache,
)
from orca_models.call_types.mixing import Mixer, dequantize_power
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.pretrained import load_imagenet_weights
from orca_models.networks.resnet import ResNet, ResNetShape
from orca_models.progress import console
from orca_models.training.base_models import is_model_file, load_network
from orca_models.training.device import (
    get_training_device,
    move_to_training_device,
    use_mixed_precision,
)
from orca_models.training.loop import Trainer, compute_contrastive_loss, create_cosine_scheduler

SHAPE = ResNetShape(blocks=(2, 2, 2, 0))
"""ResNet-18 without its last stage, which holds three quarters of the weights."""
EMBEDDING_SIZE = 128
DEFAULT_STEPS, BATCH_SIZE = 2_000, 96
PEAK_LEARNING_RATE, WEIGHT_DECAY, LABEL_SMOOTHING = 1e-3, 0.05, 0.05
CONTRASTIVE_LOSS_WEIGHT = 0.5
"""This loss keeps the types and sounds within `unknown` apart, which search depends on."""
REVERSAL_PROBABILITY, SHIFT_PROBABILITY, CONTOUR_PROBABILITY = 0.03, 0.03, 0.06
"""Calls that are reversed, far transposed or given another contour imitate unknown dialects."""
GPU_BATCHES_PER_MIX = 5
REPLAY_COUNT = 4
"""With a frozen backbone, the mean number of steps that use each example's pooled features."""


class Batch(NamedTuple):
    """Rows `2 * i` and `2 * i + 1` have the same identity, as `SamplingWeights` defines it."""

    inputs: Tensor
    classes: Tensor
    identities: Tensor


def create_initial_network(class_count: int, initial_weights: str, features: Tensor) -> Network:
    """Return a network with a new head. `features` is a representative training batch."""
    base = load_network(Path(initial_weights), features) if is_model_file(initial_weights) else None
    shape = base.spec.trunk if base else SHAPE
    network = Network(
        NetworkSpec(
            trunk=shape, classes=class_count, pooling="bands", embedding_size=EMBEDDING_SIZE
        )
    )
    if base:
        network.trunk = base.trunk.requires_grad_(False)
    elif initial_weights != "random":
        pretrained = ResNet(ResNetShape())
        load_imagenet_weights(pretrained, initial_weights)
        network.trunk.load_state_dict(pretrained.state_dict(), strict=False)
        # A few hundred calls barely improve these layers, and freezing saves a third of the time.
        for layer in (network.trunk.conv1, network.trunk.bn1, network.trunk.layer1):
            layer.requires_grad_(False)
    return network


def generate_batches(
    cache: SpectrogramCache, sampling: SamplingWeights, batch_size: int
) -> Iterator[Batch]:
    """Yield batches of augmented spectrograms indefinitely. `batch_size` must be even."""
    device = get_training_device()
    levels, lengths, classes, identities = (
        torch.as_tensor(values, device=device)
        for values in (cache.levels, cache.lengths, sampling.classes, sampling.identities)
    )
    call_weights, *other_weights = (torch.as_tensor(w, device=device) for w in sampling.weights)
    unknown_class = int(sampling.classes.max())
    mixer = Mixer(batch_size, device)
    while True:
        anchors = torch.multinomial(call_weights, batch_size // 2, True)[:, None]
        partners = torch.multinomial(call_weights * (identities == identities[anchors]), 1)
        calls = torch.cat([anchors, partners], dim=1).flatten()
        others = [torch.multinomial(weights, batch_size, True) for weights in other_weights]
        with device:
            octaves, is_reversed, outlier_identities = (
                values.repeat_interleave(2, dim=0) for values in _sample_outliers(batch_size // 2)
            )
        is_outlier = is_reversed | octaves.flatten(1).any(dim=1)
        inputs = MixtureInputs(*(dequantize_power(levels[rows]) for rows in (calls, *others)))
        yield Batch(
            mixer.mix_batch(inputs, lengths[calls], octaves, is_reversed),
            classes[calls].masked_fill(is_outlier, unknown_class),
            outlier_identities.where(is_outlier, identities[calls]),
        )


def _sample_outliers(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return each call's pitch shift by frame, whether to reverse it, and an unused identity."""
    random = BatchRandom(count, FRAME_COUNT, 1)
    direction = random.sample_normal().sign()
    shift = direction * random.sample_uniform(0.5, 0.9) * random.sample_bernoulli(SHIFT_PROBABILITY)
    contour = random.sample_field(7, 1)
    # The call is centered, so normalizing the middle frames ensures that its contour changes.
    std, mean = torch.std_mean(contour[:, FRAME_COUNT * 3 // 10 : -FRAME_COUNT * 3 // 10], dim=1)
    contour = ((contour - mean[:, None]) / std[:, None]).clamp(-2.5, 2.5)
    contour = contour * random.sample_uniform(0.2, 0.35) + random.sample_normal(0.2)
    octaves = shift + contour * random.sample_bernoulli(CONTOUR_PROBABILITY)
    is_reversed = random.sample_bernoulli(REVERSAL_PROBABILITY).flatten()
    return octaves, is_reversed, torch.randint(-(1 << 62), 0, (count,))


def train_network(
    network: Network, cache: SpectrogramCache, sampling: SamplingWeights, steps: int
) -> Network:
    move_to_training_device(network)
    device = get_training_device()
    is_frozen = not any(parameter.requires_grad for parameter in network.trunk.parameters())

    def compute_loss(batch: Batch) -> Tensor:
        with use_mixed_precision(device):
            logits, embeddings = (network.apply_head if is_frozen else network)(batch.inputs)
        loss = cross_entropy(logits, batch.classes, label_smoothing=LABEL_SMOOTHING)
        contrastive_loss = compute_contrastive_loss(embeddings, batch.identities)
        return loss + CONTRASTIVE_LOSS_WEIGHT * contrastive_loss

    optimizer = torch.optim.AdamW(
        network.parameters(), PEAK_LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )
    batches_per_mix = GPU_BATCHES_PER_MIX if device.type == "cuda" else 1
    batches: Iterator[Batch] = (
        Batch(*tensors)
        for mix in generate_batches(cache, sampling, BATCH_SIZE * batches_per_mix)
        for tensors in zip(*(torch.split(tensor, BATCH_SIZE) for tensor in mix), strict=True)
    )
    if is_frozen:
        batches = _replay_pairs(_pool_batches(network, batches, -(-steps // REPLAY_COUNT)))
    trainer = Trainer(network, optimizer, compute_loss, create_cosine_scheduler(optimizer, steps))
    trainer.train_batches(islice(batches, steps), steps, report_interval=batches_per_mix)
    return network.eval()


@torch.no_grad()
def _pool_batches(network: Network, batches: Iterator[Batch], batch_count: int) -> Batch:
    """Return the first `batch_count` batches as one, with pooled features as its inputs."""
    network.eval()
    pooled_batches = [
        batch._replace(inputs=network.compute_pooled_features(batch.inputs))
        for batch in track(islice(batches, batch_count), "Embedding", batch_count, console=console)
    ]
    return Batch(*map(torch.cat, zip(*pooled_batches, strict=True)))


def _replay_pairs(examples: Batch) -> Iterator[Batch]:
    """Yield batches of random pairs of `examples` indefinitely."""
    while True:
        rows = 2 * torch.randint(len(examples.inputs) // 2, (BATCH_SIZE // 2, 1)) + torch.arange(2)
        yield Batch(*(tensor[rows.flatten()] for tensor in examples))
