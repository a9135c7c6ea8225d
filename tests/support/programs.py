"""Run external programs, reserve ports for them, and wait for conditions."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest

TIMEOUT_S = 180
IS_FULL_SCALE = bool(os.environ.get("ORCA_FULL_SCALE"))
"""Whether the longest station tests run at their full size, which takes several more minutes."""
full_scale_only = pytest.mark.skipif(not IS_FULL_SCALE, reason="needs ORCA_FULL_SCALE=1")


def require_programs(*programs):
    """Fail the test in CI, and skip it elsewhere, if a program is missing."""
    if missing := [program for program in programs if not shutil.which(program)]:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"requires {', '.join(missing)}; .ci/run lists the Debian packages")


def wait_until(condition, description, timeout_s=TIMEOUT_S):
    """Poll `condition`, and return its first truthy value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"timed out after {timeout_s} s: {description}"
        time.sleep(0.05)
    return value


@contextmanager
def run_in_background(*command, **options):
    """Start a program, and kill its process group on exit."""
    require_programs(command[0])
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_port_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def reserve_port(port=0):
    """Return a loopback port that the kernel will not assign again while this process runs.

    The port is bound but not listening, so it refuses connections until a server binds it with
    SO_REUSEADDR. That option is set after the bind, so that two reservations cannot share a port.
    """
    reservation = socket.socket()
    atexit.register(reservation.close)
    reservation.bind(("127.0.0.1", port))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation.getsockname()[1]


def reserve_port_pair():
    """Return the first of two consecutive reserved ports."""
    while True:
        port = reserve_port()
        with suppress(OSError):
            reserve_port(port + 1)
            return port
