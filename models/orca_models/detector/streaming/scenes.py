"""Scenes: seconds of mixed or recorded training audio, with a target for each score frame."""

import math
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from orca_models.augmentation.stft import whiten_audio
from orca_models.augmentation.waveform import add_recorder_artifacts, change_speed
from orca_models.data.clips import TRAINING_RATE_HZ, Clip
from orca_models.detector.streaming.config import (
    SCORE_FRAME_SAMPLES,
    Target,
    Targets,
    count_score_frames,
)
from orca_models.detector.streaming.events import (
    TARGET_BY_LABEL,
    LabeledAudio,
    compute_clip_snr,
    sample_confuser_event,
    sample_label,
    sample_orca_event,
)
from orca_models.detector.streaming.pools import ClipPools
from orca_models.labels.annotations import Label
from orca_monitor.simulator import orcas
from orca_monitor.simulator.ambient_noise import (
    synthesize_engine_noise,
    synthesize_mains_hum,
    synthesize_sea_noise,
    synthesize_ship_noise,
)
from orca_monitor.simulator.synthesis import db_to_gain, mix_waveform, normalize_rms
from orca_monitor.types import Floats

UNMIXED_PROBABILITY = 0.3
UNMIXED_LABEL_PROBABILITIES = {
    Label.ORCA_CALL: 0.42,
    Label.BACKGROUND: 0.11,
    Label.HUMPBACK: 0.12,
    Label.OTHER: 0.15,
    Label.DOLPHIN: 0.13,
    Label.BIRD: 0.07,
}
SHORT_SCENE_PROBABILITY = 0.35
ORCA_PROBABILITY = 0.45
_PRECEDENCE = np.array([0, 5, 1, 2, 3, 4])
"""Indexed by target. Where events overlap, ORCA takes precedence, then IGNORE (index -1)."""
_MACHINE_NOISES = (synthesize_engine_noise, synthesize_mains_hum, synthesize_ship_noise)


def sample_scene(rng: Generator, pools: ClipPools) -> LabeledAudio:
    duration_range_s = (0.7, 2.5) if rng.random() < SHORT_SCENE_PROBABILITY else (4, 10)
    frame_count = count_score_frames(round(rng.uniform(*duration_range_s) * TRAINING_RATE_HZ))
    length = frame_count * SCORE_FRAME_SAMPLES
    is_unmixed = rng.random() < UNMIXED_PROBABILITY
    scene = _sample_unmixed_scene(rng, pools, length) if is_unmixed else None
    scene = scene or _sample_mixed_scene(rng, pools, length)
    samples = add_recorder_artifacts(rng, scene.samples)
    if rng.random() < 0.03:  # A dropout.
        start, stop = np.sort(rng.integers(len(scene.targets) + 1, size=2))
        samples[start * SCORE_FRAME_SAMPLES : stop * SCORE_FRAME_SAMPLES] = 0
        scene.targets[start:stop] = Target.NOISE
    return LabeledAudio(samples, scene.targets)


def _sample_mixed_scene(rng: Generator, pools: ClipPools, length: int) -> LabeledAudio:
    samples = _sample_background(rng, pools, length)
    targets = np.full(length // SCORE_FRAME_SAMPLES, Target.NOISE)
    if rng.random() < 0.03:
        return LabeledAudio(samples, targets)
    # The probability varies by scene, because calls occur in bouts and confusers repeat.
    orca_probability = rng.choice([0.1, ORCA_PROBABILITY, 0.85])
    frame: int | None = None
    while frame is None or frame < len(targets) - 4:
        is_orca = rng.random() < orca_probability
        event = (sample_orca_event if is_orca else sample_confuser_event)(rng, pools)
        if frame is None:  # The first event may begin before the scene.
            active_frames = np.flatnonzero(event.targets > 0)
            frame = int(rng.integers(min(len(targets), 16)))
            frame -= int(rng.choice(active_frames)) if len(active_frames) else 0
        mix_waveform(samples, event.samples, frame * SCORE_FRAME_SAMPLES)
        _merge_targets(targets, event.targets, frame)
        frame += max(len(event.targets) + int(rng.integers(-10, 3)), 4)
    return LabeledAudio(samples, targets)


def _merge_targets(targets: Targets, event_targets: Targets, offset: int) -> None:
    frames = np.arange(max(offset, 0), min(offset + len(event_targets), len(targets)))
    frames = frames[_PRECEDENCE[event_targets[frames - offset]] > _PRECEDENCE[targets[frames]]]
    targets[frames] = event_targets[frames - offset]


def _sample_background(rng: Generator, pools: ClipPools, length: int) -> Floats:
    """Return noise of about unit variance that is white except for its tonal components."""
    samples = rng.standard_normal(length, np.float32)
    if pools.backgrounds and rng.random() < 0.8:
        recorded = _whiten_background(pools.backgrounds.sample_clip(rng))
        edge_length = SCORE_FRAME_SAMPLES // 4
        recorded = _perturb_background(rng, recorded[edge_length:-edge_length])
        padding = max(length - len(recorded), 0) + SCORE_FRAME_SAMPLES
        recorded = np.pad(recorded, (0, padding), mode="reflect")
        start = rng.integers(len(recorded) - length)
        samples = samples * db_to_gain(rng.uniform(-25, -8)) + recorded[start : start + length]
    if rng.random() < 0.25:
        synthesize = (synthesize_engine_noise, *_MACHINE_NOISES)[rng.integers(4)]
        samples += synthesize(rng, TRAINING_RATE_HZ, length) * db_to_gain(rng.uniform(-18, 4))
    if rng.random() < 0.12:
        clicks = orcas.synthesize_click_train(rng, TRAINING_RATE_HZ, length / TRAINING_RATE_HZ)
        samples += clicks * db_to_gain(rng.uniform(-12, 4))
    return samples


@lru_cache(maxsize=100)
def _whiten_background(clip: Clip) -> Floats:
    return whiten_audio(clip.read_samples())


def _perturb_background(rng: Generator, samples: Floats) -> Floats:
    """Change the speed at constant level. High speeds move low ship tones into the passband."""
    speed = 2 ** (rng.uniform(0.3, 1.5) if rng.random() < 0.3 else rng.uniform(-0.3, 0.3))
    return change_speed(samples[::-1] if rng.random() < 0.2 else samples, speed) * math.sqrt(speed)


def _sample_unmixed_scene(rng: Generator, pools: ClipPools, length: int) -> LabeledAudio | None:
    """Return stationary noise or part of one recording, or None if the sampled pool is empty."""
    if rng.random() < 0.08:
        synthesize = (*_MACHINE_NOISES, synthesize_sea_noise)[rng.integers(4)]
        sea_noise = synthesize_sea_noise(rng, TRAINING_RATE_HZ, length)
        sea_noise = sea_noise * db_to_gain(rng.uniform(-60, 0))
        samples = normalize_rms(synthesize(rng, TRAINING_RATE_HZ, length) + sea_noise)
        return LabeledAudio(samples, np.full(length // SCORE_FRAME_SAMPLES, Target.NOISE))
    label = sample_label(rng, UNMIXED_LABEL_PROBABILITIES)
    sampler = pools.calls if label.is_orca else pools.confusers[label]
    if not sampler:
        return None
    clip, speed = sampler.sample_clip(rng), 2 ** rng.normal(0, 0.15)
    read_length = min(round(length * speed), clip.track.sample_count)
    center = int(rng.triangular(clip.start, (clip.start + clip.end) / 2, clip.end))
    max_start = clip.track.sample_count - read_length
    start = int(np.clip(center - rng.uniform(0.3, 0.7) * read_length, 0, max_start))
    end = start + read_length
    samples = change_speed(clip.track.read_samples(start, end), speed)
    targets = np.full(count_score_frames(len(samples)), Target.IGNORE)
    frame_centers = start + (np.arange(len(targets)) + 0.5) * SCORE_FRAME_SAMPLES * speed
    nearby_clips = [c for c in pools.clips_by_track[clip.track] if c.start < end and c.end > start]
    for annotated_clip in sorted(nearby_clips, key=lambda clip: clip.label.is_orca):
        is_inside = (annotated_clip.start <= frame_centers) & (frame_centers < annotated_clip.end)
        targets[is_inside] = TARGET_BY_LABEL[annotated_clip.label]
        if annotated_clip.label == Label.ORCA_CALL:
            frames = (frame_centers[is_inside] - annotated_clip.start).astype(
                int
            ) // SCORE_FRAME_SAMPLES
            is_call = (
                compute_clip_snr(annotated_clip).compute_call_targets(1)[frames] == Target.ORCA
            )
            targets[is_inside] = np.where(is_call, Target.ORCA, Target.IGNORE)
    return LabeledAudio(samples, targets)
