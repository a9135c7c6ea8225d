"""Run a station: one detect process, and one capture process for each source."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn, Self

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.lifecycle import (
    ERROR_PREFIX,
    FINISHED_MESSAGE,
    NO_RESTART_MESSAGE,
    READY_MESSAGE,
    StopFlag,
    Watchdog,
    compute_backoff,
    install_stop_handlers,
)
from orca_monitor.station.telemetry import LogWriter
from orca_monitor.text import print_error

if TYPE_CHECKING:
    from orca_monitor.settings.schema import Settings

STARTUP_TIMEOUT_S, SHUTDOWN_TIMEOUT_S = 120.0, 30.0
MAX_RETRY_DELAY_S = 30.0
BACKOFF_RESET_UPTIME_S = 10.0
_POLL_INTERVAL_S = 0.25
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class StationPlan(NamedTuple):
    """What the supervisor needs of the settings. Each child receives `settings_json`."""

    settings_json: str
    local_source_names: list[str]
    has_remote_source: bool
    watchdog_s: float

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        settings_json = json.dumps(settings.model_dump(exclude_unset=True), default=str)
        names = [source.name for source in settings.local_sources]
        return cls(settings_json, names, len(names) < len(settings.sources), settings.watchdog_s)


class ChildProcess:
    """One instance of `station.child`. `stalled_s` is the time since its last message."""

    def __init__(self, plan: StationPlan, output: int | None, role: tuple[str, ...]) -> None:
        self.name = " ".join(role)
        self._socket, child_socket = socket.socketpair()
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "orca_monitor.station.child", *role],
                stdin=child_socket.fileno(),
                stdout=output,
                start_new_session=True,  # Only the supervisor gets Ctrl-C, and orders the shutdown.
            )
        with suppress(OSError):  # It has already exited, which `poll` will report.
            self._socket.sendall(f"{plan.settings_json}\n".encode())
        self._socket.setblocking(False)
        self.is_ready = self.is_finished = False
        self.may_restart = True
        self.stalled_s = 0.0
        self._error_message: str | None = None

    def poll(self, elapsed_s: float) -> bool:
        """Read the child's messages, and return whether it is alive."""
        is_alive = self._process.poll() is None
        self.stalled_s += elapsed_s
        with suppress(OSError):
            for line in self._socket.recv(1 << 20).decode().splitlines():
                self.stalled_s = 0.0
                self.is_ready |= line == READY_MESSAGE
                self.is_finished |= line == FINISHED_MESSAGE
                self.may_restart &= line != NO_RESTART_MESSAGE
                if line.startswith(ERROR_PREFIX):
                    self._error_message = json.loads(line.removeprefix(ERROR_PREFIX))
        return is_alive

    def request_stop(self) -> None:
        with suppress(OSError):  # It may have exited already.
            self._socket.shutdown(socket.SHUT_WR)

    def wait_or_kill(self, deadline_s: float = 0.0) -> OrcaError | None:
        """Wait for the exit until `deadline_s`, then kill the child. Return its error, if any."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline_s - time.monotonic(), 0))
        self._process.kill()
        code = self._process.wait()
        with self._socket:
            self.poll(0)
        if code == 0:
            return None
        outcome = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
        error_type = UsageError if code == UsageError.exit_code else OrcaError
        return error_type(self._error_message or f"the {self.name} process {outcome}")


class SupervisedProcess:
    """Restarts one role's process. Time is counted in polls, since the supervisor may stall too."""

    def __init__(self, plan: StationPlan, output: int | None, log: LogWriter, *role: str) -> None:
        self._plan, self._output, self._log, self._role = plan, output, log, role
        self.process: ChildProcess | None = ChildProcess(plan, output, role)
        self.was_ready = self.is_finished = False
        self._backoff_s: float | None = None
        self._restart_in_s = self._uptime_s = 0.0

    def poll(self) -> None:
        """Restart a dead or hung process. Raise if it was never ready or must not be restarted."""
        if not (process := self.process):
            self._restart_in_s -= _POLL_INTERVAL_S
            if self._restart_in_s <= 0 and not self.is_finished:
                self.process = ChildProcess(self._plan, self._output, self._role)
            return
        is_alive = process.poll(_POLL_INTERVAL_S)
        self.was_ready |= process.is_ready
        self._uptime_s += _POLL_INTERVAL_S * process.is_ready
        timeout_s = self._plan.watchdog_s if process.is_ready else STARTUP_TIMEOUT_S
        if is_alive and process.stalled_s <= timeout_s:
            return
        self.process, error = None, process.wait_or_kill()
        subject = f"the {process.name} process"
        if is_alive:
            error = OrcaError(f"{subject} made no progress for {process.stalled_s:.0f} s")
        self.is_finished = process.is_finished
        if not self.is_finished:
            self._schedule_restart(process, error or OrcaError(f"{subject} was stopped"))
        elif error and not is_alive:
            raise error

    def _schedule_restart(self, process: ChildProcess, error: OrcaError) -> None:
        if not (process.may_restart and self.was_ready):
            raise error
        previous_s = None if self._uptime_s >= BACKOFF_RESET_UPTIME_S else self._backoff_s
        self._restart_in_s = self._backoff_s = compute_backoff(previous_s, MAX_RETRY_DELAY_S)
        self._uptime_s = 0.0
        event = {"event": "process_restarted", "process": process.name, "reason": str(error)}
        self._log.log_event("error", event)


def run_station(settings: Settings, stop: StopFlag, output: int | None = None) -> None:
    """Run until the sources end or `stop` is requested, restarting dead or hung processes.

    The log goes to the file descriptor `output`, or to standard output.
    """
    with closing(LogWriter(output)) as log:
        _supervise_processes(StationPlan.from_settings(settings), stop, output, log)


def exec_station(settings: Settings) -> NoReturn:
    """Replace this process with a supervisor, which frees 15 MB of libraries that it never needs.

    The plan has credentials, so it is passed through a pipe. The original arguments are
    appended only to identify the process.
    """
    content = json.dumps(StationPlan.from_settings(settings)).encode()
    read_fd, write_fd = os.pipe()
    fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, len(content))  # So that the write cannot block.
    os.write(write_fd, content)
    # Only this duplicate is inherited, and it cannot take the number of a closed standard stream.
    descriptor = fcntl.fcntl(read_fd, fcntl.F_DUPFD, 3)
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    os.execv(sys.executable, [sys.executable, "-P", "-m", __name__, str(descriptor), *sys.argv])


def main() -> None:
    stop = install_stop_handlers()
    with os.fdopen(int(sys.argv[1])) as file:
        plan = StationPlan(*json.load(file))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    with suppress(OSError):  # On Linux, `ps` and `killall` use this name.
        Path("/proc/self/comm").write_text("orca-monitor")
    try:
        with closing(LogWriter()) as log:
            _supervise_processes(plan, stop, None, log)
    except OrcaError as error:
        if sys.stderr:
            print_error(f"error: {error}")
        sys.exit(error.exit_code)


def _supervise_processes(
    plan: StationPlan, stop: StopFlag, output: int | None, log: LogWriter
) -> None:
    detect, watchdog = SupervisedProcess(plan, output, log, "detect"), Watchdog()
    captures: list[SupervisedProcess] = []
    errors: list[OrcaError] = []
    try:
        for name in plan.local_source_names:
            captures.append(SupervisedProcess(plan, output, log, "capture", name))
        while not (stop.requested or detect.is_finished):
            if not plan.has_remote_source and all(capture.is_finished for capture in captures):
                break
            time.sleep(_POLL_INTERVAL_S)
            for process in (detect, *captures):
                process.poll()
            if all(process.was_ready for process in (detect, *captures)):
                watchdog.send_heartbeat()
    except OrcaError as error:
        errors.append(error)
    finally:
        # Captures stop first, so that detect receives all their audio.
        errors += _stop_processes(captures) + _stop_processes([detect])
    if errors:
        raise errors[0]


def _stop_processes(supervised: list[SupervisedProcess]) -> list[OrcaError]:
    processes = [wrapper.process for wrapper in supervised if wrapper.process]
    for process in processes:
        process.request_stop()
    deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
    return [error for process in processes if (error := process.wait_or_kill(deadline_s))]


if __name__ == "__main__":
    main()
