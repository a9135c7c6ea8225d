"""Support for long-running processes: stop signals, backoff, watchdog and heap trimming."""

import atexit
import ctypes
import gc
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

INITIAL_BACKOFF_S = 0.5
HEARTBEAT_INTERVAL_S = 0.5
READY_MESSAGE, HEARTBEAT_MESSAGE = "READY=1", "WATCHDOG=1"
NO_RESTART_MESSAGE, FINISHED_MESSAGE, ERROR_PREFIX = "X_RESTART=0", "FINISHED=1", "ERROR="
MMAP_THRESHOLD_BYTES = 4 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # The parameters of mallopt(3).
_libc = ctypes.CDLL(None)
_malloc_trim = getattr(_libc, "malloc_trim", None)  # Only glibc has or needs it.


class StopFlag:
    """A lock-free flag: a signal handler that acquired a lock could deadlock its own thread."""

    def __init__(self) -> None:
        self.requested = False

    def request(self, *_: object) -> None:
        self.requested = True


def install_stop_handlers() -> StopFlag:
    """Return a flag that SIGINT and SIGTERM set, so that work in progress can finish."""
    stop = StopFlag()
    signal.signal(signal.SIGINT, stop.request)
    signal.signal(signal.SIGTERM, stop.request)
    return stop


def compute_backoff(previous_delay_s: float | None, max_delay_s: float) -> float:
    """Return the next retry delay of an exponential backoff."""
    return min(2 * previous_delay_s, max_delay_s) if previous_delay_s else INITIAL_BACKOFF_S


def notify_systemd(message: str) -> None:
    """Send an sd_notify(3) message. Do nothing outside a systemd unit."""
    if path := os.environ.get("NOTIFY_SOCKET"):
        address = f"\0{path[1:]}" if path.startswith("@") else path
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.sendto(message.encode(), socket.MSG_DONTWAIT, address)


class Watchdog:
    """Sends heartbeats to the supervisor. Call it only from the main loop, so a hang stops them."""

    def __init__(self, notify: Callable[[str], None] = notify_systemd) -> None:
        self._notify = notify
        self._due_s: float | None = None

    def send_heartbeat(self) -> None:
        """Send a rate-limited heartbeat. The first call also signals readiness."""
        now_s = time.monotonic()
        if self._due_s is None:
            self._notify(READY_MESSAGE)
        if self._due_s is None or now_s >= self._due_s:
            self._notify(HEARTBEAT_MESSAGE)
            self._due_s = now_s + HEARTBEAT_INTERVAL_S

    def disable_restart(self) -> None:
        """Ask the supervisor not to replace this process if it dies."""
        self._notify(NO_RESTART_MESSAGE)


def skip_final_collection() -> None:
    """Skip the garbage collection at exit, which costs a fifth as much CPU time as the imports.

    Not for processes that use PyTorch, whose extensions then print a report of leaked objects.
    """
    atexit.register(gc.freeze)


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would repeatedly traverse a large set of acyclic rows."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def configure_allocator() -> None:
    """Share one heap between threads, and use mmap for blocks of `MMAP_THRESHOLD_BYTES` or more.

    With a heap for each thread, one thread cannot reuse what another has freed. Without a fixed
    threshold, glibc raises it to the largest block freed so far. A long segment's buffers would
    then be on the heap, where `free` retains their pages and `realloc` copies them.
    """
    if _malloc_trim:
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD_BYTES)  # The ratio that glibc uses.


def release_memory() -> None:
    """Return free heap pages to the operating system.

    Loading a model, processing a backlog or a long segment briefly allocates tens of megabytes,
    which glibc would otherwise retain for the lifetime of the process.
    """
    if _malloc_trim:
        _malloc_trim(0)
