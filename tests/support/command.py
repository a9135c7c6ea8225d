"""Run `orca-monitor` as a subprocess."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import TIMEOUT_S, wait_until

COMMAND = Path(sys.executable).with_name("orca-monitor")
ISOLATED_STATION_OPTIONS = ("--data-dir", "data", "--metrics-port", 0)
"""Options that give a station its own data directory and metrics port."""


def run_monitor(*args, **options):
    """Run a command to completion."""
    command = [COMMAND, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S, **options)


def run_scan(*args):
    result = run_monitor("scan", *args, "--format", "jsonl")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_in_terminal(*args, stream, env=None, **options):
    """Run a command with `stream` on a pseudo-terminal. Return its result and that output."""
    controller_fd, terminal_fd = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"} | (env or {})
    command, chunks = [COMMAND, *map(str, args)], []

    def read_terminal():
        with suppress(OSError), os.fdopen(controller_fd, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):  # Raises EIO once the terminal is closed.
                chunks.append(chunk)

    reader = threading.Thread(target=read_terminal, daemon=True)
    reader.start()
    try:
        result = subprocess.run(
            command, env=env, timeout=TIMEOUT_S, **{stream: terminal_fd}, **options
        )
    finally:
        os.close(terminal_fd)
    reader.join(TIMEOUT_S)
    return result, b"".join(chunks).decode()


def http_get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=TIMEOUT_S) as response:
        return response.read().decode()


def get_metric_value(url, name, **labels):
    """Return the sum of the series called `name` that have `labels`."""
    families = text_string_to_metric_families(http_get(url))
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    assert values, f"no series {name} {labels}"
    return sum(values)


class BackgroundCommand:
    """A background process, and the JSON lines from its standard output."""

    def __init__(self, args, directory, env=None, program=COMMAND):
        self._run_id = uuid.uuid4().hex
        self.process = subprocess.Popen(
            [program, *map(str, args)],
            cwd=directory,
            env={**(env or os.environ), "TEST_RUN_ID": self._run_id},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._lines, self._events = [], []
        # SIGKILL may truncate the last line.
        lines = (line for line in self.process.stdout if line.endswith("\n"))
        self._reader = threading.Thread(target=self._lines.extend, args=(lines,))
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_processes()
        self.process.__exit__(None, None, None)

    def kill_processes(self):
        """Kill the command and its children, as a power loss would."""
        self.process.send_signal(signal.SIGSTOP)  # A supervisor must not replace its children.
        for pid in self.get_process_ids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self._reader.join()

    def get_events(self, name=None):
        self._events += map(json.loads, self._lines[len(self._events) :])
        return [event for event in self._events if name in (None, event["event"])]

    def get_metrics_url(self, role="detect"):
        name = "detect_started" if role == "detect" else "capture_ready"
        return self.wait_for_event(name)["metrics"]

    def wait_for_event(self, name, count=1):
        def get_matching_events():
            has_exited = not self._reader.is_alive()
            events = self.get_events(name)[count - 1 :]
            assert events or not has_exited, f"exited before {name}: {self.process.stderr.read()}"
            return events

        return wait_until(get_matching_events, name)[0]

    def wait_for_exit(self, signal_number=None, timeout_s=TIMEOUT_S):
        """Signal the process group, as a terminal does. Return the exit code and stderr."""
        if signal_number:
            os.killpg(self.process.pid, signal_number)
        self.process.wait(timeout_s)
        self._reader.join(TIMEOUT_S)
        return self.process.returncode, self.process.stderr.read()

    def get_process_ids(self, argument=None):
        """Return the ids of this command's running processes, including orphans."""
        process_ids = []
        for directory in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._run_id.encode() in (directory / "environ").read_bytes():
                    arguments = (directory / "cmdline").read_text().split("\0")
                    process_ids += [int(directory.name)] if argument in (None, *arguments) else []
        return process_ids
