"""Simulate a duty-cycled recorder's card, with real whale sounds on known local days.

Files are hard links to a small pool of minutes, so a month of 25 GB takes under 1 GB of disk.
"""

import os
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import cycle
from zoneinfo import ZoneInfo

import numpy as np
import soundfile

from benchmarks.site_filter.corpus import iter_sounds
from benchmarks.site_filter.noise_sources import RATE_HZ as SOUND_RATE_HZ
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator.ambient_noise import synthesize_sea_noise
from orca_monitor.simulator.synthesis import apply_fade

RATE_HZ, FILE_S, PERIOD_S = 48_000, 60, 600
TIME_ZONE = ZoneInfo("America/Vancouver")
FIRST_DAY = date(2024, 11, 2)
"""Daylight saving time ends on the next day, which has 25 hours."""
DEAD_DAY_INDEX = 2
POOL_SIZE = 12
NOISE_RMS, SOUND_GAIN = 0.003, 2.0
ORCA_HOURS = 23, 0, 17, 9
"""The local hour of successive visits: next to midnight, and on the next UTC date."""
HUMPBACK_HOURS = range(6, 10)


@dataclass(frozen=True)
class ExpectedDay:
    day: date
    kind: str
    effort_s: int

    @property
    def orca_present(self):
        return self.kind == "orca" if self.effort_s else None


def write_deployment(directory, day_count, orca_labels, humpback_labels):
    """Write `directory/card`, with SoundTrap names in UTC, and return each `ExpectedDay`."""
    pools = _write_pools(directory / "pool", orca_labels, humpback_labels)
    (directory / "card").mkdir()
    expected_days = []
    for index in range(day_count):
        day, kind = FIRST_DAY + timedelta(days=index), _get_day_kind(index)
        hours = {
            "orca": [ORCA_HOURS[index // 5 % 4]],
            "humpback": HUMPBACK_HOURS,
            "dead": range(24),
        }
        starts = list(_iter_file_starts(day))
        for start in starts:
            is_active = start.astimezone(TIME_ZONE).hour in hours.get(kind, ())
            name = f"67416073.{start:%y%m%d%H%M%S}.wav"
            os.link(next(pools[kind if is_active else "quiet"]), directory / "card" / name)
        expected_days.append(ExpectedDay(day, kind, 0 if kind == "dead" else FILE_S * len(starts)))
    return expected_days


def _get_day_kind(index):
    if index == DEAD_DAY_INDEX:
        return "dead"
    return {0: "orca", 1: "humpback"}.get(index % 5, "quiet")


def _iter_file_starts(day):
    midnights = (datetime.combine(day + timedelta(days), time(), TIME_ZONE) for days in (0, 1))
    start_s, end_s = (round(midnight.timestamp()) for midnight in midnights)
    return (datetime.fromtimestamp(time_s, UTC) for time_s in range(start_s, end_s, PERIOD_S))


def _write_pools(directory, orca_labels, humpback_labels):
    """Return an endless iterator of paths for each kind of minute."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    calls = cycle(_load_sounds(orca_labels, "orca_call", "val"))
    songs = cycle(_load_sounds(humpback_labels, "humpback", "train"))
    pools = {kind: [] for kind in ("quiet", "orca", "humpback", "dead")}
    for kind, paths in pools.items():
        for index in range(1 if kind == "dead" else POOL_SIZE):
            samples = synthesize_sea_noise(rng, RATE_HZ, FILE_S * RATE_HZ)
            if kind == "orca":  # Often too little for an encounter within any one file.
                _add_sounds(samples, calls, gap_s=20)
            elif kind == "humpback":
                _add_sounds(samples, songs, gap_s=1)
            paths.append(directory / f"{kind}-{index}.wav")
            soundfile.write(paths[-1], samples * NOISE_RMS * (kind != "dead"), RATE_HZ, "PCM_16")
    return {kind: cycle(paths) for kind, paths in pools.items()}


def _load_sounds(labels, label, split):
    return [
        resample_audio(samples.astype(np.float32), SOUND_RATE_HZ, RATE_HZ)
        for _, samples, _ in iter_sounds(labels, label, split)
    ]


def _add_sounds(samples, sounds, gap_s):
    start = 5 * RATE_HZ
    while start < len(samples) - RATE_HZ:
        sound = apply_fade(next(sounds)[: len(samples) - start], 960, 960)
        samples[start : start + len(sound)] += SOUND_GAIN * sound
        start += len(sound) + gap_s * RATE_HZ
