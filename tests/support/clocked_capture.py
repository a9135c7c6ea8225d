"""The real capture process, with a simulated sound card and system clock.

python -m tests.support.clocked_capture SETTINGS SCRIPT_JSON

SCRIPT_JSON has the fields of `ClockScript`.
"""

import json
import os
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

from orca_monitor import timestamps
from orca_monitor.lifecycle import Watchdog, install_stop_handlers
from orca_monitor.settings.loading import load_settings
from orca_monitor.sources.source import AudioBlock, AudioSource, SampleClock
from orca_monitor.station import system_clock
from orca_monitor.station.capture import run_capture
from tests.support.stations import REPOSITORY_ROOT
from tests.support.tone_detector import RATE_HZ, make_tone_audio

BEGIN_S = 1_793_491_200  # 2026-11-01T00:00Z, nine hours before summer time ends in Seattle
PERIOD_S = 1000


class SimulatedSystemClock:
    """Replaces the kernel's clock state, in this process only. `true_s` counts from `BEGIN_S`."""

    def __init__(self, boot_id, directory):
        self.true_s, self.error_s, self.is_synchronized = 0.0, 0.0, True
        timestamps.BOOT_ID_PATH = Path(directory) / "boot_id"
        timestamps.BOOT_ID_PATH.write_text(boot_id)
        system_clock.time = SimpleNamespace(time_ns=self.get_time_ns)
        system_clock.get_boot_time_ns = lambda: round((BEGIN_S + self.error_s) * 1e9)
        system_clock.is_clock_synchronized = lambda: self.is_synchronized

    def get_time_ns(self):
        return round((BEGIN_S + self.true_s + self.error_s) * 1e9)


@dataclass
class ClockScript:
    """Times are true seconds from `BEGIN_S`, except `calls`: those repeat every `PERIOD_S`.

    From each (time, error) of `errors_s` on, the system clock is wrong by that error.
    """

    length_s: int
    calls: list
    errors_s: list = ((0, 0),)
    start_s: int = 0
    synchronized_s: float = 0
    boot_id: str = "first"
    ppm: float = 0
    block_s: int = 1

    def start_capture(self, start_monitor, station):
        script = "-m", __name__, station.config[1], json.dumps(asdict(self))
        env = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
        return start_monitor(*script, env=env, program=sys.executable)

    def set_clock(self, clock, audio_s):
        clock.true_s = true_s = self.start_s + audio_s / (1 + self.ppm / 1e6)
        clock.error_s = [error_s for since_s, error_s in self.errors_s if since_s <= true_s][-1]
        clock.is_synchronized = true_s >= self.synchronized_s

    def generate_blocks(self, clock):
        samples, sample_clock = make_tone_audio(PERIOD_S, self.calls)[:, None], SampleClock(RATE_HZ)
        for second in range(0, self.length_s, self.block_s):
            self.set_clock(clock, second + self.block_s)
            first_sample, count = second * RATE_HZ, self.block_s * RATE_HZ
            time_ns = sample_clock.get_timestamp_ns(first_sample, count, clock.get_time_ns())
            block = samples[first_sample % len(samples) :][:count]
            yield AudioBlock(first_sample, time_ns, RATE_HZ, block)


def main():
    settings, script = load_settings(Path(sys.argv[1])), ClockScript(**json.loads(sys.argv[2]))
    with tempfile.TemporaryDirectory() as directory:
        clock = SimulatedSystemClock(script.boot_id, directory)
        script.set_clock(clock, 0)
        source = AudioSource(script.generate_blocks(clock))
        run_capture(settings, settings.sources[0], install_stop_handlers(), Watchdog(), source)


if __name__ == "__main__":
    main()
