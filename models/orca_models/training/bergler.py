"""Features, augmentation and clip classification of Bergler et al. (Interspeech 2019)."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from orca_models.data.clips import Clip, subsample_clips
from orca_models.networks.network import Network
from orca_models.training.device import use_mixed_precision
from orca_models.training.loop import BATCH_SIZE
from orca_monitor.dsp.spectrogram import SILENT_POWER, FrontEnd
from orca_monitor.types import Floats

FRONT_END = FrontEnd(
    rate_hz=44_100,
    fft_size=4_096,
    hop=441,
    low_hz=500,
    high_hz=10_000,
    bands=256,
    spacing="nearest",
    reference="full_scale",
    # The paper's "-100 to +20 dB" is a minimum of -100 dB under a reference level of +20 dB.
    min_db=-80,
    max_db=20,
    pre_emphasis=0.98,
)
CLIP_FRAMES = 128
GAIN_RANGE_DB = (-6.0, 3.0)
PITCH_FACTOR_RANGE = (0.5, 1.5)
TIME_FACTOR_RANGE = (0.5, 2.0)
SNR_RANGE_DB = (-3.0, 12.0)
_FULL_BAND_FRONT_END = FRONT_END.model_copy(update={"low_hz": 0, "high_hz": FRONT_END.rate_hz / 2})


def compute_band_power(samples: Floats, pitch_factor: float = 1, time_factor: float = 1) -> Floats:
    """Return (frames, 256) power, pitch-shifted and time-stretched by nearest neighbor."""
    padded = np.pad(samples, (1, max(FRONT_END.fft_size - len(samples), 0)))
    power = _FULL_BAND_FRONT_END.compute_bin_power(padded)
    frames = (np.arange(max(int(len(power) * time_factor), 1)) / time_factor).astype(int)
    bins = (FRONT_END.nearest_bins / pitch_factor).astype(int)
    return np.asarray(power[np.ix_(frames, bins)])


def compute_augmented_power(rng: Generator, samples: Floats, noise: Floats | None) -> Floats:
    """Apply the paper's augmentations in the order of its section 6."""

    def compute_warped_power(waveform: Floats) -> Floats:
        pitch_factor = rng.uniform(*PITCH_FACTOR_RANGE)
        return compute_band_power(waveform, pitch_factor, rng.uniform(*TIME_FACTOR_RANGE))

    power = compute_warped_power(samples)
    power *= 10 ** (rng.uniform(*GAIN_RANGE_DB) / 10)
    if noise is not None:
        noise_power = compute_warped_power(noise)
        frames = rng.integers(len(noise_power)) + np.arange(len(power))
        noise_power = noise_power[frames % len(noise_power)]
        snr = 10 ** (rng.uniform(*SNR_RANGE_DB) / 10)
        power += noise_power * (power.mean() / snr / np.maximum(noise_power.mean(), SILENT_POWER))
    return power


def compute_cropped_features(power: Floats, crop_position: float) -> Floats:
    """Scale `power` to features, then crop or zero-pad to 1.28 s at `crop_position` (0 to 1)."""
    features = FRONT_END.scale_levels(10 * np.log10(np.maximum(power, SILENT_POWER)))
    max_offset = abs(len(features) - CLIP_FRAMES)
    offset = round(crop_position * max_offset)
    if len(features) < CLIP_FRAMES:
        return np.pad(features, ((offset, max_offset - offset), (0, 0)))
    return features[offset : offset + CLIP_FRAMES]


class ClipDataset(Dataset[tuple[Tensor, int]]):
    """Features and class index of each clip: augmented with a `seed`, otherwise center-cropped.

    Without `classes`, the index is 1 for orca and 0 for any other label.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        noises: Sequence[Clip] = (),
        seed: Sequence[int] = (),
        classes: Sequence[int] = (),
    ) -> None:
        self._clips, self._noises, self._seed = clips, noises, seed
        self._classes = classes or [int(clip.label.is_orca) for clip in clips]

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        samples, noises = self._clips[index].read_samples(), self._noises
        if self._seed:
            rng = np.random.default_rng([*self._seed, index])
            noise = noises[int(rng.integers(len(noises)))].read_samples() if noises else None
            features = compute_cropped_features(
                compute_augmented_power(rng, samples, noise), rng.random()
            )
        else:
            features = compute_cropped_features(compute_band_power(samples), 0.5)
        return torch.from_numpy(features), self._classes[index]


def compute_calibration_features(clips: Sequence[Clip], max_count: int) -> list[Floats]:
    dataset = ClipDataset(subsample_clips(clips, max_count))
    return [dataset[index][0].numpy() for index in range(len(dataset))]


def compute_classification_loss(network: Network, batch: Sequence[Tensor]) -> Tensor:
    features, classes = batch
    logits = _compute_logits(network, features)
    return cross_entropy(logits, classes.to(logits.device))


def compute_accuracy(network: Network, dataset: ClipDataset) -> float:
    correct_count = 0
    for features, classes in DataLoader(dataset, BATCH_SIZE):
        predictions = _compute_logits(network, features).argmax(dim=1).cpu()
        correct_count += int((predictions == classes).sum())
    return correct_count / len(dataset)


def _compute_logits(network: Network, features: Tensor) -> Tensor:
    """Return (clips, classes) logits. A detector has exactly one window per clip."""
    device = network.head.weight.device
    with use_mixed_precision(device):
        logits: Tensor = network(features.to(device))[0]
    return logits.flatten(1)
