"""Simulated recordings, label directories and models for the benchmarks, cached on disk."""

import os
import tempfile
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from orca_monitor.simulator import ambient_noise, confusers, orcas
from orca_monitor.simulator.scene import (
    BACKGROUND_DBFS,
    BEHAVIOR_PROFILES,
    simulate_bout,
    simulate_scenes,
)
from orca_monitor.simulator.synthesis import db_to_gain, mix_waveform, synthesize_colored_noise
from tests.support.clicks import make_click

SEED, SNAPS_PER_S = 6, 100
LOOP_S, LONG_S = 120, 85
CALL_EVERY_S = 4.53
"""Each call is a segment, at a different phase of the feature and score grids."""


@cache
def make_loop(content, rate_hz):
    """Return 2 min of `background`, `bouts` (50% segments), single `calls`, `shrimp` or `ship`.

    `long` has one long bout, and `late` has 5 min of background before that.
    """
    rng = np.random.default_rng(SEED)
    if content == "bouts":
        scenes = islice(simulate_scenes(SEED, rate_hz), 9)
        return np.concatenate([scene.samples[:, 0] for scene in scenes])
    if content == "late":
        background = make_loop("background", rate_hz)
        return np.concatenate([np.resize(background, 300 * rate_hz), make_loop("long", rate_hz)])
    length = LOOP_S * rate_hz
    samples = synthesize_colored_noise(rng, length, -3)
    ship_gain = 10 if content == "ship" else 0.2
    samples = samples + ship_gain * ambient_noise.synthesize_ship_noise(rng, rate_hz, length)
    for start_s in np.arange(2, LOOP_S - 3, CALL_EVERY_S) if content == "calls" else []:
        call = orcas.synthesize_pulsed_call(rng, rate_hz, BEHAVIOR_PROFILES["traveling"].style)
        mix_waveform(samples, 2 * call, round(start_s * rate_hz))
    for start in rng.integers(length, size=SNAPS_PER_S * LOOP_S) if content == "shrimp" else []:
        mix_waveform(samples, np.float32(rng.lognormal(2, 1)) * make_click(rng, rate_hz), start)
    if content == "long":
        bout = simulate_bout(rng, rate_hz, "socializing", LONG_S)
        mix_waveform(samples, 2 * bout.samples[:, 0], 7 * rate_hz)
    return samples * db_to_gain(BACKGROUND_DBFS)


def write_recording(path, content, seconds, rate_hz=48_000, channels=1, offset_s=0, subtype=None):
    samples = np.roll(make_loop(content, rate_hz), -round(offset_s * rate_hz))[: seconds * rate_hz]
    samples = np.stack([samples / (1 + index) for index in range(channels)], axis=1)
    with soundfile.SoundFile(path, "w", rate_hz, channels, subtype) as file:
        for position in range(0, seconds * rate_hz, len(samples)):
            file.write(samples[: seconds * rate_hz - position])


class Inputs:
    def __init__(self, directory):
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def get_recording(self, content, seconds, rate_hz=48_000, channels=1, suffix="wav", **options):
        name = "-".join(map(str, [content, seconds, rate_hz, channels, *options.values()]))
        return self._get_or_create(
            f"{name}.{suffix}",
            lambda path: write_recording(path, content, seconds, rate_hz, channels, **options),
        )

    def get_archive(self, content, file_count, seconds, period_s=None):
        """Return a directory of recordings. With `period_s`, filenames have start times."""

        def create(directory):
            directory.mkdir()
            for index in range(file_count):
                start = datetime(2024, 6, 1) + timedelta(seconds=index * (period_s or 0))
                name = f"{start:%Y%m%d_%H%M%S}" if period_s else f"clip-{index}"
                write_recording(
                    directory / f"{name}.wav", content, seconds, offset_s=index * seconds
                )

        return self._get_or_create(f"{content}-{file_count}x{seconds}-{period_s}", create)

    def get_labeled_clips(self, clip_count):
        """Return a directory with `clip_count` clips in one subdirectory per class."""
        return self._get_clip_directories(
            f"labeled-{clip_count}",
            clip_count,
            orca_call=orcas.synthesize_pulsed_call,
            humpback=confusers.synthesize_humpback_moan,
            background=lambda rng, rate_hz: (
                ambient_noise.synthesize_ship_noise(rng, rate_hz, 4 * rate_hz) / 3
            ),
        )

    def get_catalog(self, clip_count):
        """Return a directory with `clip_count` clips in one subdirectory per call type."""
        synthesizers = {
            f"S0{index}": partial(orcas.synthesize_pulsed_call, style=profile.style)
            for index, profile in enumerate(BEHAVIOR_PROFILES.values(), 1)
        }
        return self._get_clip_directories(f"catalog-{clip_count}", clip_count, **synthesizers)

    def _get_clip_directories(self, name, count, **synthesizers):
        def create(directory):
            rng, rate_hz = np.random.default_rng(SEED), 24_000
            for label, synthesize in synthesizers.items():
                (directory / label).mkdir(parents=True)
                for index in range(count):
                    samples = np.pad(3 * synthesize(rng, rate_hz), 4_000)
                    samples += ambient_noise.synthesize_sea_noise(rng, rate_hz, len(samples))
                    soundfile.write(
                        directory / label / f"{label}{index}.wav", samples / 100, rate_hz
                    )

        return self._get_or_create(name, create)

    def _get_or_create(self, name, create):
        if not (path := self._directory / name).exists():
            with tempfile.TemporaryDirectory(dir=self._directory) as staging:
                create(Path(staging, name))
                Path(staging, name).rename(path)
            os.sync()  # Otherwise the write-back would use CPU during a measurement.
        return path
