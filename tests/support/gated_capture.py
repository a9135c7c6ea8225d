"""The real capture process, paused at a position that the test controls.

python -m tests.support.gated_capture SETTINGS GATE_FILE

It publishes as many seconds of audio as GATE_FILE has bytes, or all of it once the file is deleted.
"""

import math
import os
import sys
import time
from contextlib import closing
from pathlib import Path

from orca_monitor.lifecycle import Watchdog, install_stop_handlers
from orca_monitor.settings.loading import load_settings
from orca_monitor.sources.factory import open_source
from orca_monitor.sources.source import AudioSource
from orca_monitor.station.capture import run_capture
from tests.support.stations import REPOSITORY_ROOT


def start_gated_capture(start_monitor, station):
    """Return the capture process, and its gate file, which is empty."""
    (gate_path := station.config[1].with_suffix(".gate")).touch()
    script = "-m", __name__, station.config[1], gate_path
    env = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
    return start_monitor(*script, env=env, program=sys.executable), gate_path


def read_limit_s(gate_path):
    try:
        return gate_path.stat().st_size
    except FileNotFoundError:
        return math.inf


def gate_blocks(blocks, gate_path):
    with closing(blocks):
        for block in blocks:
            while block and block.first_sample / block.rate_hz >= read_limit_s(gate_path):
                time.sleep(0.01)
                yield None
            yield block


if __name__ == "__main__":
    settings_path, gate_path = (Path(argument).absolute() for argument in sys.argv[1:])
    settings = load_settings(settings_path)
    source = AudioSource(gate_blocks(open_source(settings.sources[0]).blocks, gate_path))
    run_capture(settings, settings.sources[0], install_stop_handlers(), Watchdog(), source)
