"""Simulated bouts of calls in background noise, with ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from orca_monitor.simulator import ambient_noise, orcas
from orca_monitor.simulator.orcas import CallStyle
from orca_monitor.simulator.synthesis import (
    db_to_gain,
    mix_waveform,
    normalize_rms,
    synthesize_colored_noise,
)
from orca_monitor.types import Floats

BACKGROUND_DBFS = -40
MARGIN_S = (3.0, 4.0)


@dataclass(frozen=True, slots=True)
class BehaviorProfile:
    """The call parameters of one simulated behavior. They are not based on real whales."""

    style: CallStyle
    pause_s: tuple[float, float]
    whistle_probability: float = 0.0
    has_clicks: bool = False


BEHAVIOR_PROFILES = {
    "traveling": BehaviorProfile(
        CallStyle((1.0, 1.7), (950, 1_400), (2, 2), (-0.1, 0.2)), (0.6, 1.3)
    ),
    "foraging": BehaviorProfile(
        CallStyle((0.65, 0.9), (1_100, 1_900), (1, 1), (-0.8, -0.4)), (0.3, 1.0), has_clicks=True
    ),
    "socializing": BehaviorProfile(
        CallStyle((0.7, 1.3), (1_700, 2_600), (2, 3), bend=(0.15, 0.3), vibrato_probability=0.8),
        (0.1, 0.5),
        whistle_probability=0.25,
    ),
    "milling": BehaviorProfile(CallStyle((0.9, 1.5), (680, 900), (1, 1), (0.3, 0.6)), (1.0, 1.4)),
}


@dataclass(frozen=True, slots=True, eq=False)
class Scene:
    """(samples, channels) of simulated audio, and each call's start and end in seconds."""

    samples: Floats
    calls: list[tuple[float, float]]
    behavior: str


def simulate_bout(rng: Generator, rate_hz: int, behavior: str, length_s: float) -> Scene:
    """Return noise-free mono calls that form one segment, from time 0 to at least `length_s`."""
    profile = BEHAVIOR_PROFILES[behavior]
    waveforms: list[Floats] = []
    calls: list[tuple[float, float]] = []
    while not calls or calls[-1][1] < length_s:
        start_s = calls[-1][1] + rng.uniform(*profile.pause_s) if calls else 0.0
        if calls and rng.random() < profile.whistle_probability:
            waveforms.append(orcas.synthesize_whistle(rng, rate_hz))
        else:
            waveforms.append(orcas.synthesize_pulsed_call(rng, rate_hz, profile.style))
        calls.append((start_s, start_s + len(waveforms[-1]) / rate_hz))
    track = np.zeros(round(calls[-1][1] * rate_hz), np.float32)
    for waveform, (start_s, _) in zip(waveforms, calls, strict=True):
        mix_waveform(track, waveform * db_to_gain(rng.uniform(-3, 3)), round(start_s * rate_hz))
    if profile.has_clicks:
        track += 0.4 * orcas.synthesize_click_train(rng, rate_hz, len(track) / rate_hz)
    return Scene(track[:, None], calls, behavior)


def simulate_scenes(seed: int, rate_hz: int = 48_000, channels: int = 1) -> Iterator[Scene]:
    """Yield one-bout scenes indefinitely. The first channel is nearest to the whales."""
    rng = np.random.default_rng(seed)
    while True:
        for behavior in rng.permutation(list(BEHAVIOR_PROFILES)):
            yield simulate_scene(rng, rate_hz, str(behavior), channels)


def simulate_scene(rng: Generator, rate_hz: int, behavior: str, channels: int = 1) -> Scene:
    """Return one bout in background noise, with a margin before and after it."""
    bout = simulate_bout(rng, rate_hz, behavior, rng.uniform(3, 8))
    leading_samples, trailing_samples = (round(rng.uniform(*MARGIN_S) * rate_hz) for _ in range(2))
    signal = np.pad(bout.samples[:, 0], (leading_samples, trailing_samples)) * db_to_gain(
        rng.uniform(0, 8)
    )
    tracks = [
        _synthesize_background(rng, rate_hz, len(signal)) + signal / (1 + index)
        for index in range(channels)
    ]
    calls = [
        (start + leading_samples / rate_hz, end + leading_samples / rate_hz)
        for start, end in bout.calls
    ]
    return Scene(np.stack(tracks, axis=1) * db_to_gain(BACKGROUND_DBFS), calls, bout.behavior)


def _synthesize_background(rng: Generator, rate_hz: int, length: int) -> Floats:
    """Return pink noise with faint ship noise and hum, which vary between scenes."""
    pink_noise = synthesize_colored_noise(rng, length, -3)
    ship = ambient_noise.synthesize_ship_noise(rng, rate_hz, length)
    hum = ambient_noise.synthesize_mains_hum(rng, rate_hz, length)
    return normalize_rms(pink_noise + 0.2 * ship + 0.05 * hum)
