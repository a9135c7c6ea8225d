"""Run a console in a subprocess that exits with its parent, even if the parent is killed."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from orca_monitor.console.context import ConsoleContext
from orca_monitor.console.server import get_listener_url, open_listener, serve_console
from orca_monitor.lifecycle import Watchdog, install_stop_handlers


@contextmanager
def run_console_subprocess(data_dir: Path, port: int, source: str) -> Iterator[str]:
    """Yield the console's loopback URL. Connections are queued until the server has started."""
    with open_listener(IPv4Address("127.0.0.1"), port) as listener:
        url, descriptor = get_listener_url(listener), listener.fileno()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(descriptor), data_dir, source],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[descriptor],
            start_new_session=True,
        )
    with process:
        try:
            yield url
        finally:
            process.kill()


def _exit_with_parent() -> None:
    """The parent never writes to stdin, so the read returns only when the parent exits."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(descriptor: str, data_dir: str, source: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    listener = socket.socket(fileno=int(descriptor))
    context = ConsoleContext(Path(data_dir), [source])
    serve_console(listener, context, None, install_stop_handlers(), Watchdog(lambda _: None))


if __name__ == "__main__":
    main(*sys.argv[1:])
