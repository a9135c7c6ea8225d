"""Cache augmented spectrograms of a catalog's examples, and weight them for sampling."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from rich.progress import track

from orca_models.augmentation.waveform import add_recorder_artifacts, add_reverb, change_speed
from orca_models.call_types.catalog import normalize_population
from orca_models.call_types.extraction import CatalogExample
from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.labels.annotations import Label
from orca_models.progress import console
from orca_monitor.analysis.call_types import compute_call_levels
from orca_monitor.analysis.segmentation import TimeInterval
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.simulator.ambient_noise import synthesize_sea_noise, synthesize_ship_noise
from orca_monitor.simulator.orcas import synthesize_pulsed_call
from orca_monitor.simulator.synthesis import db_to_gain, mix_waveform
from orca_monitor.types import Floats

FRONT_END = FrontEnd(
    rate_hz=TRAINING_RATE_HZ,
    fft_size=1_024,
    hop=540,
    low_hz=300,
    high_hz=10_000,
    bands=128,
    spacing="mel",
    reference="floor",
    min_db=-3,
    max_db=33,
)
FRAME_COUNT = 96
"""The network's input length: 2.16 s."""
PRE_ROLL_FRAMES, CACHED_FRAMES, LONG_CLIP_FRAMES = 16, 152, 122
MIN_LEVEL_DB, LEVEL_STEP_DB = -14, 0.25
"""Levels are quantized to one byte, in which 0 means no audio."""
MAX_VIEWS_PER_CALL, TARGET_VIEW_COUNT = 10, 8_000
SIMULATED_CALL_COUNT, SIMULATED_NOISE_COUNT = 600, 40
SPEED_STD_OCTAVES = 0.05
SIMULATED_CALL_INDEX, SIMULATED_NOISE_INDEX = -1, -2

AudioView = tuple[int, Floats, TimeInterval]
"""An example's index, a version of its audio, and the sound's interval in that audio."""


class Role(Enum):
    SELECTED_TYPE = auto()
    OTHER_CALL = auto()
    SIMULATED_CALL = auto()
    OTHER_SOUND = auto()
    NOISE = auto()


ROLE_PROBABILITIES = {
    Role.SELECTED_TYPE: 0.62,
    Role.OTHER_CALL: 0.21,
    Role.SIMULATED_CALL: 0.04,
    Role.OTHER_SOUND: 0.11,
    Role.NOISE: 0.02,
}


@dataclass(frozen=True, slots=True)
class SpectrogramCache:
    """`levels` is (rows, frames, bands). Each row's sound starts at `PRE_ROLL_FRAMES`.

    `lengths` are in frames. `example_indices` index the examples, and are negative if simulated.
    """

    levels: NDArray[np.uint8]
    lengths: NDArray[np.int64]
    example_indices: NDArray[np.int64]


class MixtureInputs[T](NamedTuple):
    """The labeled sound, a second call, the tail of a long clip, and background noise."""

    call: T
    other: T
    clutter: T
    noise: T


@dataclass(frozen=True, slots=True)
class SamplingWeights:
    """Each cached row's weights and targets. The last class is `unknown`.

    Rows with equal `identities` are of one call type or, if they have none, of one sound.
    """

    weights: MixtureInputs[NDArray[np.float64]]
    classes: NDArray[np.int64]
    identities: NDArray[np.int64]


def build_spectrogram_cache(examples: Sequence[CatalogExample], seed: int) -> SpectrogramCache:
    rows, lengths, indices = [], [], []
    views = chain(_iter_augmented_views(examples, seed), _iter_simulated_views(seed))
    for index, samples, interval in views:
        levels_db, frames = compute_call_levels(FRONT_END, samples, TRAINING_RATE_HZ, interval)
        quantized = np.nan_to_num(((levels_db - MIN_LEVEL_DB) / LEVEL_STEP_DB).clip(1, 255)).round()
        padded = np.pad(quantized.astype(np.uint8), ((PRE_ROLL_FRAMES, CACHED_FRAMES), (0, 0)))
        rows.append(padded[frames.start :][:CACHED_FRAMES].copy())
        lengths.append(min(frames.stop - frames.start, CACHED_FRAMES - PRE_ROLL_FRAMES))
        indices.append(index)
    return SpectrogramCache(np.stack(rows), np.array(lengths), np.array(indices))


def _iter_augmented_views(examples: Sequence[CatalogExample], seed: int) -> Iterator[AudioView]:
    """Yield each call unchanged and then augmented, and each other sound once."""
    call_count = sum(example.excerpt.label.is_orca for example in examples)
    view_count = int(np.clip(TARGET_VIEW_COUNT // max(call_count, 1), 1, MAX_VIEWS_PER_CALL))
    for index, example in enumerate(track(examples, "Preparing", console=console)):
        rng = np.random.default_rng([seed, index])
        samples, interval = example.read_with_context()
        if not example.excerpt.label.is_orca:
            yield index, add_recorder_artifacts(rng, samples), interval
            continue
        yield index, samples, interval
        for _ in range(view_count - 1):
            yield index, *_augment_call(rng, samples, *interval)


def _iter_simulated_views(seed: int) -> Iterator[AudioView]:
    """Yield calls of no real type, and noise for a catalog that has none."""
    rng, rate_hz = np.random.default_rng(seed), TRAINING_RATE_HZ
    for _ in range(SIMULATED_CALL_COUNT):
        call = synthesize_pulsed_call(rng, rate_hz)
        samples = rng.standard_normal(len(call) + rate_hz, np.float32)
        mix_waveform(samples, call * db_to_gain(rng.uniform(0, 15)), rate_hz // 2)
        yield SIMULATED_CALL_INDEX, *_augment_call(rng, samples, 0.4, 0.6 + len(call) / rate_hz)
    for index in range(SIMULATED_NOISE_COUNT):
        synthesize_noise = synthesize_ship_noise if index % 2 else synthesize_sea_noise
        noise = synthesize_noise(rng, rate_hz, round(3.5 * rate_hz))
        yield SIMULATED_NOISE_INDEX, noise, (0.4, 3.4)


def _augment_call(
    rng: Generator, samples: Floats, start_s: float, end_s: float
) -> tuple[Floats, TimeInterval]:
    augmented = change_speed(samples, 2 ** rng.normal(0, SPEED_STD_OCTAVES))
    stretch = len(augmented) / len(samples)
    if rng.random() < 0.6:
        augmented = add_reverb(rng, augmented)[: len(augmented)]
    return add_recorder_artifacts(rng, augmented), (start_s * stretch, end_s * stretch)


def compute_sampling_weights(
    cache: SpectrogramCache,
    examples: Sequence[CatalogExample],
    types: Sequence[str],
    held_out: Collection[int] = (),
) -> SamplingWeights:
    """Weight each subclass, and each recording within it, by about the square root of its size."""
    groups = [_get_sampling_group(examples, index, types) for index in cache.example_indices]
    is_training = ~np.isin(cache.example_indices, list(held_out))
    group_sizes = Counter(compress(groups, is_training))
    weights = is_training / np.sqrt([group_sizes[group] or 1 for group in groups])
    roles = np.array([role for role, _, _ in groups])
    names, subclasses = np.unique([name for _, name, _ in groups], return_inverse=True)
    weights /= np.bincount(subclasses, weights)[subclasses].clip(1e-9) ** 0.6
    probabilities = np.zeros(len(groups))
    for role, probability in ROLE_PROBABILITIES.items():
        has_role = roles == role
        probabilities += probability * weights * has_role / (weights[has_role].sum() or 1)
    classes = [types.index(name) if name in types else len(types) for name in names]
    calls = is_training * ((roles == Role.SELECTED_TYPE) | (roles == Role.OTHER_CALL)).astype(float)
    noises = weights * (roles == Role.NOISE)
    tails = calls * (cache.lengths > LONG_CLIP_FRAMES)
    input_weights = MixtureInputs(probabilities, calls, tails if tails.any() else noises, noises)
    has_type = np.array([not name.startswith(" ") for name in names])[subclasses]
    sounds = np.where(cache.example_indices < 0, -1 - np.arange(len(groups)), cache.example_indices)
    identities = np.where(has_type, subclasses, len(names) + sounds - sounds.min())
    return SamplingWeights(input_weights, np.array(classes)[subclasses], identities)


def _get_sampling_group(
    examples: Sequence[CatalogExample], index: int, types: Sequence[str]
) -> tuple[Role, str, str]:
    """Return the role, subclass and recording. A leading space marks a non-type subclass."""
    if index < 0:
        role = Role.SIMULATED_CALL if index == SIMULATED_CALL_INDEX else Role.NOISE
        return role, f" {role.name}", ""
    excerpt = examples[index].excerpt
    if excerpt.label.is_orca:
        role = Role.SELECTED_TYPE if excerpt.call_type in types else Role.OTHER_CALL
        return (
            role,
            excerpt.call_type or f" {normalize_population(excerpt.population)}",
            excerpt.group,
        )
    role = Role.NOISE if excerpt.label == Label.BACKGROUND else Role.OTHER_SOUND
    return role, f" {role.name}", excerpt.group
