"""A process's JSON log and Prometheus endpoint.

The libraries are imported on use, so that the supervisor, which needs neither, stays small.
"""

import atexit
import json
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address
from typing import TYPE_CHECKING, NoReturn

from orca_monitor.errors import OrcaError
from orca_monitor.timestamps import format_iso_time

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry

MAX_QUEUED_BYTES = 4 << 20
FLUSH_TIMEOUT_S = 2.0


class LogWriter:
    """Writes JSON lines from its own thread, so that a stalled or closed output blocks nothing.

    A line is dropped if the queue is full or its write fails. `dropped_count` counts those, and a
    `log_lines_dropped` event reports them once the output accepts lines again.
    """

    def __init__(self, output_fd: int | None = None, **context: str) -> None:
        # If standard output was closed at startup, its descriptor now belongs to another file.
        self._fd = output_fd or (sys.__stdout__.fileno() if sys.__stdout__ else -1)
        self._context = context
        self._lines: deque[bytes] = deque()
        self._condition = threading.Condition()
        self._queued_bytes = self._reported_count = self.dropped_count = 0
        self._is_closed = self._has_partial_line = False
        threading.Thread(target=self._write_queued_lines, daemon=True).start()

    def log_event(self, level: str, fields: Mapping[str, object]) -> None:
        line = self._format_line(level, fields)
        with self._condition:
            if self._queued_bytes + len(line) > MAX_QUEUED_BYTES:
                self.dropped_count += 1
                return
            self._lines.append(line)
            self._queued_bytes += len(line)
            self._condition.notify_all()

    def close(self) -> None:
        """Write the queued lines, unless the output accepts none for `FLUSH_TIMEOUT_S`."""
        with self._condition:
            while self._lines and self._condition.wait(FLUSH_TIMEOUT_S):
                pass
            self._is_closed = True
            self._condition.notify_all()

    def _format_line(self, level: str, fields: Mapping[str, object]) -> bytes:
        header = {"event": fields["event"], "time": format_iso_time(time.time_ns()), "level": level}
        return f"{json.dumps({**header, **self._context, **fields})}\n".encode()

    def _write_queued_lines(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._lines or self._is_closed)
                if self._is_closed:
                    return
            is_written = self._write_line(self._lines[0])
            if is_written and (count := self.dropped_count - self._reported_count):
                report = {"event": "log_lines_dropped", "count": count}
                if self._write_line(self._format_line("warning", report)):
                    self._reported_count += count
            with self._condition:
                self.dropped_count += not is_written
                self._queued_bytes -= len(self._lines.popleft())
                self._condition.notify_all()

    def _write_line(self, line: bytes) -> bool:
        """Use one write if possible, so that processes that share the output do not interleave."""
        remainder = b"\n" * self._has_partial_line + line
        while remainder:
            try:
                remainder = remainder[os.write(self._fd, remainder) :]
            except BlockingIOError:
                select.select([], [self._fd], [])
            except OSError:  # The reader has exited, or the disk is full.
                return False
            else:
                self._has_partial_line = bool(remainder)
        return True


def configure_logging(registry: CollectorRegistry, **context: str) -> None:
    """Route structlog to standard output, adding `context` to every line."""
    import structlog
    from prometheus_client.core import CounterMetricFamily
    from prometheus_client.registry import Collector

    writer = LogWriter(None, **context)
    atexit.register(writer.close)

    def write_event(_: object, level: str, fields: Mapping[str, object]) -> NoReturn:
        writer.log_event(level, fields)
        raise structlog.DropEvent

    class LogMetrics(Collector):
        def collect(self) -> list[CounterMetricFamily]:
            description = "Log lines that the output did not accept."
            return [
                CounterMetricFamily("orca_log_lines_dropped", description, writer.dropped_count)
            ]

    structlog.configure(processors=[write_event])
    registry.register(LogMetrics())


def serve_metrics(registry: CollectorRegistry, host: IPv4Address | IPv6Address, port: int) -> str:
    """Serve `registry` until the process exits, and return the URL. Port 0 selects a free port."""
    import prometheus_client

    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.ProcessCollector(namespace="orca", registry=registry)
    try:
        server, _ = prometheus_client.start_http_server(port, str(host), registry)
    except OSError as error:
        raise OrcaError(
            f"metrics port {port} on {host}: {error.strerror}; "
            "choose another with --metrics-port or in [metrics]"
        ) from error
    url_host = f"[{host}]" if host.version == 6 else host
    return f"http://{url_host}:{server.server_port}/metrics"
