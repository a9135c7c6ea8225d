"""Receive GPS fixes from gpsd."""

import json
import queue
import socket
import threading
import time
from typing import NamedTuple

import structlog

from orca_monitor.lifecycle import compute_backoff
from orca_monitor.timestamps import NS_PER_S, read_host_clock

READ_TIMEOUT_S = 30.0
MAX_RETRY_DELAY_S = 15.0
MIN_COURSE_SPEED_M_S = 1.0
"""About 2 knots. Below it, the course over ground is noise and drift, not the boat's heading."""
MAX_CYCLE_NS = 2 * NS_PER_S
"""Reports this close together describe the same motion."""
_WATCH_COMMAND = b'?WATCH={"enable":true,"json":true}\n'
_MAX_LINE_BYTES = 1 << 16
log = structlog.get_logger()


class GpsFix(NamedTuple):
    """`time_ns` is the arrival time, on the `HostClock` in the last two fields."""

    time_ns: int
    latitude: float
    longitude: float
    course_deg: float | None
    boot_id: str | None
    boot_ns: int | None


def parse_fix(line: bytes, time_ns: int, previous: GpsFix | None = None) -> GpsFix | None:
    """Return the fix in a gpsd report. Outside modes 2 and 3, a position may be stale.

    gpsd may report part of a receiver's cycle, without the speed. Then `previous` has the course.
    """
    try:
        report = json.loads(line)
        has_fix = report["class"] == "TPV" and report["mode"] in (2, 3)
        if has_fix and abs(report["lat"]) <= 90 and abs(report["lon"]) <= 180:
            position = float(report["lat"]), float(report["lon"])
            course_deg = _parse_course(report)
            if "speed" not in report and previous and time_ns - previous.time_ns < MAX_CYCLE_NS:
                course_deg = previous.course_deg
            return GpsFix(time_ns, *position, course_deg, *read_host_clock())
    except ValueError, KeyError, TypeError, RecursionError:
        pass
    return None


def _parse_course(report: dict[str, object]) -> float | None:
    match report:
        case {"track": int() | float() as course_deg, "speed": int() | float() as speed_m_s}:
            if speed_m_s >= MIN_COURSE_SPEED_M_S and 0 <= course_deg <= 360:
                return round(float(course_deg), 1) % 360
    return None


class GpsdClient:
    """Reads fixes in a background thread, and reconnects with backoff."""

    def __init__(self, source: str, host: str, port: int) -> None:
        self._source, self._address = source, (host, port)
        self._fixes: queue.SimpleQueue[GpsFix] = queue.SimpleQueue()
        self._retry_delay_s: float | None = None
        threading.Thread(target=self._run_reconnect_loop, daemon=True).start()

    def drain_fixes(self) -> list[GpsFix]:
        """Return the fixes received since the last call."""
        return [self._fixes.get() for _ in range(self._fixes.qsize())]

    def _run_reconnect_loop(self) -> None:
        while True:
            try:
                self._read_fixes()
                reason = "connection closed"
            except OSError as error:
                reason = error.strerror or f"no data received for {READ_TIMEOUT_S:g} s"
            if self._retry_delay_s is None:
                log.warning("gps_lost", source=self._source, reason=f"gpsd: {reason}")
            self._retry_delay_s = compute_backoff(self._retry_delay_s, MAX_RETRY_DELAY_S)
            time.sleep(self._retry_delay_s)

    def _read_fixes(self) -> None:
        with (
            socket.create_connection(self._address, READ_TIMEOUT_S) as connection,
            connection.makefile("rb") as reader,
        ):
            connection.sendall(_WATCH_COMMAND)
            complete_fix = None
            while line := reader.readline(_MAX_LINE_BYTES):
                if fix := parse_fix(line, time.time_ns(), complete_fix):
                    complete_fix = fix if b'"speed"' in line else complete_fix
                    if self._retry_delay_s is not None:
                        log.info("gps_recovered", source=self._source)
                    self._retry_delay_s = None
                    self._fixes.put(fix)
