import os
import sys

import pytest

from tests.support.stations import REPOSITORY_ROOT


@pytest.fixture
def start_gated_capture(start_monitor, tmp_path):
    """Return a function that starts a paused capture process, and returns one to advance it."""

    def start_capture(station):
        gate_path = tmp_path / "gate"
        gate_path.touch()
        arguments = "-m", "tests.support.gated_capture", station.config[1], gate_path
        env = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
        start_monitor(*arguments, program=sys.executable, env=env)
        return lambda position_s: os.truncate(gate_path, position_s)

    return start_capture
