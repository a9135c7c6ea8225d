"""Sound events to mix into a whitened background, with their frame-level targets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from orca_models.augmentation.stft import stretch_time, whiten_audio
from orca_models.augmentation.waveform import (
    add_reverb,
    apply_random_eq,
    change_speed,
    shift_pitch_and_tempo,
)
from orca_models.data.clips import TRAINING_RATE_HZ, Clip
from orca_models.detector.streaming.config import (
    SCORE_FRAME_SAMPLES,
    Target,
    Targets,
    count_score_frames,
)
from orca_models.detector.streaming.pools import ClipPools
from orca_models.detector.streaming.targets import MARGIN_SCORE_FRAMES, FrameSnr, compute_frame_snr
from orca_models.labels.annotations import Label
from orca_monitor.simulator import ambient_noise, confusers, orcas
from orca_monitor.simulator.synthesis import apply_fade, sample_log_uniform
from orca_monitor.types import Floats

TARGET_BY_LABEL = {
    Label.ORCA_CALL: Target.ORCA,
    Label.BACKGROUND: Target.NOISE,
    Label.HUMPBACK: Target.HUMPBACK,
    Label.DOLPHIN: Target.DOLPHIN,
    Label.BIRD: Target.OTHER,
    Label.OTHER: Target.OTHER,
}
PEAK_SNR_DB = (5, 11, 42)
"""Minimum, mode and maximum of the SNR of an event's strongest bands."""
MAX_POWER_GAIN = 2.5
"""A recorded clip contains its own noise, which must not far exceed the background's."""
SIMULATED_CALL_PROBABILITY = 0.1
SIMULATED_CONFUSER_PROBABILITY = 0.25
CONFUSER_PROBABILITIES = {
    Label.OTHER: 0.27,
    Label.HUMPBACK: 0.26,
    Label.BACKGROUND: 0.12,
    Label.DOLPHIN: 0.22,
    Label.BIRD: 0.13,
}
MAX_RADIUS_SCORE_FRAMES = 14
CLIP_CACHE_SIZE = 1_000
"""Chunks last about 3 s, so memory use stops growing after an hour of labeled audio."""
SPEED_STD_OCTAVES = 0.12
PITCH_SHIFTS = {
    Label.ORCA_CALL: ((0.76, -0.2, 0.35), (0.1, 0.45, 0.9), (0.14, -0.6, -0.25)),
    Label.HUMPBACK: ((0.7, -0.35, 0.35), (0.3, 0.4, 1.1)),
    Label.OTHER: ((0.75, -0.35, 0.35), (0.125, 0.5, 1.3), (0.125, -1.3, -0.5)),
    Label.DOLPHIN: ((1.0, -0.3, 0.2),),
    Label.BIRD: ((0.6, -0.4, 0.4), (0.25, -1.2, -0.4), (0.15, 0.4, 1.0)),
    Label.BACKGROUND: ((0.6, -0.35, 0.35), (0.3, 0.4, 1.3), (0.1, -1.0, -0.4)),
}
"""(probability, min octaves, max octaves). Large shifts imitate sources missing from the data."""


@dataclass(frozen=True, slots=True)
class LabeledAudio:
    samples: Floats
    targets: Targets


@lru_cache(maxsize=CLIP_CACHE_SIZE)
def whiten_clip(clip: Clip) -> Floats:
    return whiten_audio(clip.read_samples())


@lru_cache(maxsize=CLIP_CACHE_SIZE)
def compute_clip_snr(clip: Clip) -> FrameSnr:
    return compute_frame_snr(whiten_clip(clip))


def sample_label(rng: Generator, probabilities: dict[Label, float]) -> Label:
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def sample_orca_event(rng: Generator, pools: ClipPools) -> LabeledAudio:
    if pools.calls and rng.random() >= SIMULATED_CALL_PROBABILITY:
        return _create_recorded_event(rng, pools.calls.sample_clip(rng))
    synthesize = orcas.synthesize_whistle if rng.random() < 0.08 else orcas.synthesize_pulsed_call
    return _create_simulated_event(rng, synthesize(rng, TRAINING_RATE_HZ), Target.ORCA)


def sample_confuser_event(rng: Generator, pools: ClipPools) -> LabeledAudio:
    label = sample_label(rng, CONFUSER_PROBABILITIES)
    if pools.confusers[label] and rng.random() >= SIMULATED_CONFUSER_PROBABILITY:
        return _create_recorded_event(rng, pools.confusers[label].sample_clip(rng))
    synthesize, target = _SIMULATED_CONFUSERS[rng.integers(len(_SIMULATED_CONFUSERS))]
    return _create_simulated_event(rng, synthesize(rng, TRAINING_RATE_HZ), target)


def _synthesize_squeaks(rng: Generator, rate_hz: int) -> Floats:
    pitch_hz = sample_log_uniform(rng, 2_500, 7_000)
    squeak = confusers.synthesize_squeak(rng, rate_hz, (0.9 * pitch_hz, 1.1 * pitch_hz))
    return confusers.repeat_waveform(rng, squeak, 2 * rate_hz, (0.5 * rate_hz, 2 * rate_hz))


def _synthesize_clicks(rng: Generator, rate_hz: int) -> Floats:
    return orcas.synthesize_click_train(rng, rate_hz, rng.uniform(0.6, 2.5))


def _synthesize_whine(rng: Generator, rate_hz: int) -> Floats:
    """Return engine noise that fades in and out."""
    whine = ambient_noise.synthesize_engine_noise(
        rng, rate_hz, round(rng.uniform(1.5, 3) * rate_hz)
    )
    fade_lengths = (round(sample_log_uniform(rng, 0.02, 0.6) * rate_hz) for _ in range(2))
    return apply_fade(whine, *fade_lengths)


_SIMULATED_CONFUSERS: list[tuple[Callable[[Generator, int], Floats], Target]] = [
    (_synthesize_squeaks, Target.OTHER),
    (_synthesize_clicks, Target.NOISE),
    (_synthesize_whine, Target.NOISE),
    (confusers.synthesize_birdsong, Target.OTHER),
    *[(confusers.synthesize_bird_calls, Target.OTHER)] * 3,
    *[(confusers.synthesize_bird_whistles, Target.OTHER)] * 2,
    (confusers.synthesize_warble, Target.OTHER),
    (confusers.synthesize_warble, Target.OTHER),
    (confusers.synthesize_dolphin_whistle, Target.DOLPHIN),
    (confusers.synthesize_ping, Target.OTHER),
    (confusers.synthesize_humpback_moan, Target.HUMPBACK),
    (confusers.synthesize_humpback_moan, Target.HUMPBACK),
    *[(confusers.synthesize_humpback_cry, Target.HUMPBACK)] * 5,
    (confusers.synthesize_sonar, Target.OTHER),
    (confusers.synthesize_clang, Target.OTHER),
    (confusers.synthesize_singing_propeller, Target.OTHER),
]


def _create_simulated_event(rng: Generator, samples: Floats, target: Target) -> LabeledAudio:
    # `compute_frame_snr` subtracts unit-variance noise, which the gain of 30 makes negligible.
    return _apply_propagation(rng, 30 * samples, target, np.inf)


def _create_recorded_event(rng: Generator, clip: Clip) -> LabeledAudio:
    shifts = np.array(PITCH_SHIFTS[clip.label])
    octaves = rng.uniform(*rng.choice(shifts, p=shifts[:, 0])[1:])
    samples = change_speed(_sample_active_interval(rng, clip), 2**octaves)
    if abs(octaves) > 0.4 and len(samples) > TRAINING_RATE_HZ // 4 and rng.random() < 0.6:
        samples = stretch_time(samples, 2 ** (octaves * rng.uniform(0.5, 1)))
    samples = shift_pitch_and_tempo(rng, samples, SPEED_STD_OCTAVES)
    samples = apply_fade(samples, TRAINING_RATE_HZ // 25, TRAINING_RATE_HZ // 12)
    return _apply_propagation(rng, samples, TARGET_BY_LABEL[clip.label], MAX_POWER_GAIN)


def _sample_active_interval(rng: Generator, clip: Clip) -> Floats:
    """Return the whitened samples of one active interval of `clip`, favoring high SNR."""
    snr = compute_clip_snr(clip)
    power = snr.tonal if clip.label.is_orca else snr.tonal + snr.broadband / 4
    weights = power.astype(float) ** 0.7 + 1e-9
    center = rng.choice(len(weights), p=weights / weights.sum())
    runs, _ = ndimage.label(ndimage.maximum_filter1d(power >= power[center] / 20, 5))
    frames = np.flatnonzero(runs == runs[center]).tolist()
    start = max(frames[0] - 1, center - MAX_RADIUS_SCORE_FRAMES, 0)
    stop = min(frames[-1] + 1, center + MAX_RADIUS_SCORE_FRAMES) + 1
    return whiten_clip(clip)[start * SCORE_FRAME_SAMPLES : stop * SCORE_FRAME_SAMPLES]


def _apply_propagation(
    rng: Generator, samples: Floats, target: Target, max_power_gain: float
) -> LabeledAudio:
    """Apply random equalization, gain and reverberation, and label the audible frames."""
    samples = np.pad(samples, MARGIN_SCORE_FRAMES * SCORE_FRAME_SAMPLES)
    if rng.random() < 0.7:
        samples = apply_random_eq(rng, samples)
    snr = compute_frame_snr(samples)
    peak = snr.compute_peak(tonal=target == Target.ORCA)
    power_gain = min(10 ** (rng.triangular(*PEAK_SNR_DB) / 10) / peak, max_power_gain)
    targets = np.where(snr.broadband * power_gain > 2, target, Target.NOISE)
    if target == Target.ORCA:
        targets = snr.compute_call_targets(power_gain)
        if peak * power_gain < 2:
            targets[targets == Target.ORCA] = Target.IGNORE
    if rng.random() < 0.5:
        samples = add_reverb(rng, samples)
        tail_frames = count_score_frames(len(samples)) - len(targets)
        targets = np.pad(targets, (0, tail_frames), constant_values=Target.NOISE)
        if target == Target.ORCA:
            reverb = np.convolve(targets == Target.ORCA, np.ones(1 + tail_frames // 2))
            targets[(reverb[: len(targets)] > 0) & (targets == Target.NOISE)] = Target.IGNORE
    return LabeledAudio(samples * np.float32(power_gain**0.5), targets)
