"""Entry point of the supervisor's capture and detect subprocesses.

Standard input is a socket to the supervisor. The settings arrive on it as one line, and EOF
requests a stop (also when the supervisor is killed). The child replies with watchdog messages,
`FINISHED_MESSAGE` if it must not be restarted, and `ERROR_PREFIX` with a JSON-encoded error.
"""

import json
import os
import socket
import sys
import threading
from contextlib import suppress

from orca_monitor.errors import NonRetryableError, OrcaError
from orca_monitor.lifecycle import (
    ERROR_PREFIX,
    FINISHED_MESSAGE,
    StopFlag,
    Watchdog,
    install_stop_handlers,
    skip_final_collection,
)
from orca_monitor.settings.loading import get_source
from orca_monitor.settings.schema import Settings


def _stop_on_eof(connection: socket.socket, stop: StopFlag) -> None:
    with suppress(OSError):
        connection.recv(1)
    stop.request()


def _run_role(
    settings: Settings,
    stop: StopFlag,
    watchdog: Watchdog,
    role: str,
    source_name: str | None = None,
) -> None:
    # Each role imports only its own libraries, to minimize memory use.
    if role == "detect":
        from orca_monitor.station.detect.loop import run_detect

        run_detect(settings, stop, watchdog)
    else:
        from orca_monitor.station.capture import run_capture

        run_capture(settings, get_source(settings, source_name), stop, watchdog)


def main() -> None:
    stop = install_stop_handlers()
    skip_final_collection()
    # structlog would load Rich, 3 MB in each process, for a console that is never used.
    sys.modules["rich"] = None  # type: ignore[assignment]
    connection = socket.socket(fileno=os.dup(sys.stdin.fileno()))

    def send_message(message: str) -> None:
        with suppress(OSError):  # The supervisor has exited, or is not reading.
            connection.send(f"{message}\n".encode(), socket.MSG_DONTWAIT)

    settings = Settings.model_validate(json.loads(connection.makefile().readline()))
    threading.Thread(target=_stop_on_eof, args=(connection, stop), daemon=True).start()
    try:
        _run_role(settings, stop, Watchdog(send_message), *sys.argv[1:])
    except OrcaError as error:
        send_message(ERROR_PREFIX + json.dumps(str(error)))
        if isinstance(error, NonRetryableError):
            send_message(FINISHED_MESSAGE)
        sys.exit(error.exit_code)
    if not stop.requested:
        send_message(FINISHED_MESSAGE)


if __name__ == "__main__":
    main()
