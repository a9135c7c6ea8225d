"""Run the real capture process on scripted audio and a simulated system clock."""

import os
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from orca_monitor.lifecycle import Watchdog, install_stop_handlers
from orca_monitor.settings.loading import load_settings
from orca_monitor.simulator.ambient_noise import synthesize_mains_hum
from orca_monitor.simulator.synthesis import db_to_gain
from orca_monitor.sources.source import AudioBlock, AudioSource
from orca_monitor.station.capture import run_capture
from tests.support.clocked_capture import SimulatedSystemClock

SETTINGS_NAME, PROGRESS_NAME = "station.toml", "progress"


class ScriptedSecond(NamedTuple):
    """`index` is the true time. `samples` has shape (rate_hz, channels), or is None if lost."""

    index: int
    samples: np.ndarray | None
    clock_error_s: float
    is_synchronized: bool


def create_fault_waveforms(background, rate_hz):
    """Return the mono waveform of each signal fault."""
    return {
        "nan": np.full(rate_hz, np.nan, np.float32),
        "flat": np.zeros(rate_hz, np.float32),
        "hum": synthesize_mains_hum(np.random.default_rng(0), rate_hz, rate_hz) * db_to_gain(-30),
        "clipping": np.clip(background / background.std() * 3, -1, 1),
    }


def slice_second(waveform, second, rate_hz):
    """Return one second of a repeating waveform."""
    start = second % (len(waveform) // rate_hz) * rate_hz
    return waveform[start : start + rate_hz]


def publish_seconds(seconds, boot_id):
    """Publish each `ScriptedSecond`, and write the true time reached to `PROGRESS_NAME`.

    The working directory has the settings. None in `seconds` is a wait for audio.
    """
    settings, clock = load_settings(Path(SETTINGS_NAME)), SimulatedSystemClock(boot_id, Path.cwd())
    progress_fd = os.open(PROGRESS_NAME, os.O_WRONLY | os.O_CREAT)

    def generate_blocks():
        first_index, channels = None, None
        for second in seconds:
            if not second or second.samples is None:
                yield None
                continue
            if channels != second.samples.shape[1]:
                first_index, channels = second.index, second.samples.shape[1]
            clock.true_s, clock.error_s = second.index, second.clock_error_s
            clock.is_synchronized, rate_hz = second.is_synchronized, len(second.samples)
            first_sample = (second.index - first_index) * rate_hz
            os.pwrite(progress_fd, b"%12d" % (second.index + 1), 0)
            yield AudioBlock(first_sample, clock.get_time_ns(), rate_hz, second.samples)

    first = next(filter(None, seconds))
    clock.error_s, clock.is_synchronized = first.clock_error_s, first.is_synchronized
    seconds = chain([first], seconds)
    source = AudioSource(generate_blocks(), simulated=True)
    run_capture(settings, settings.sources[0], install_stop_handlers(), Watchdog(), source)
