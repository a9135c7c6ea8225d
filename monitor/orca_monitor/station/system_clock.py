"""Mark the frames that were timestamped before the system clock was synchronized.

A host without a battery-backed clock boots at its last saved time, which looks valid. Until the
kernel reports synchronization, each step of that clock corrects every timestamp since boot.
"""

import ctypes
import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from orca_monitor.timestamps import MIN_CLOCK_STEP_NS, NS_PER_S, get_boot_time_ns, read_host_clock
from orca_monitor.transport.frame import Frame

STATE_NAME = "clock.json"
MAX_SOURCE_DELAY_NS = 120 * NS_PER_S
"""A source whose timestamps differ from the system clock by more has its own clock."""
_UNSYNCHRONIZED_ERROR_US = 16_000_000
_libc = ctypes.CDLL(None)


class _Timex(ctypes.Structure):
    """The start of `struct timex`, with space for the rest. `modes` of 0 only reads."""

    _fields_ = (
        ("modes", ctypes.c_uint),
        ("offset", ctypes.c_long),
        ("freq", ctypes.c_long),
        ("maxerror", ctypes.c_long),
        ("remainder", ctypes.c_byte * 256),
    )


def is_clock_synchronized() -> bool | None:
    """Apply the criterion of timedatectl(1). Return None if a sandbox forbids adjtimex(2)."""
    timex = _Timex()
    if _libc.adjtimex(ctypes.byref(timex)) < 0:
        return None
    return bool(timex.maxerror < _UNSYNCHRONIZED_ERROR_US)


@dataclass(slots=True)
class _BootState:
    """`boot_ns` is the boot time on the clock of the latest frame."""

    boot_id: str
    boot_ns: int
    is_provisional: bool


class ClockMonitor:
    """Sets the clock flags of a capture's frames. A file in `directory` spans its restarts."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / STATE_NAME
        boot_id, saved_state = read_host_clock().boot_id, None
        with suppress(OSError, ValueError, TypeError):
            saved_state = _BootState(**json.loads(self._path.read_text()))
        self._has_rebooted = bool(saved_state and saved_state.boot_id != boot_id)
        self._state = _BootState(boot_id, get_boot_time_ns(), is_clock_synchronized() is False)
        if saved_state and not self._has_rebooted:
            self._state = saved_state

    def mark_frame(self, frame: Frame, previous: Frame | None) -> Frame:
        """Return `frame` with its clock flags. `previous` is None at the start of a stream."""
        if not previous:
            return self._mark_first_frame(frame)
        if not previous.provisional:
            return frame
        is_synchronized, state = is_clock_synchronized(), self._state  # Read before the step.
        step_ns, parity = get_boot_time_ns() - state.boot_ns, previous.step_parity
        if abs(step_ns) < MIN_CLOCK_STEP_NS:
            if is_synchronized:
                state.is_provisional = False
                self._save_state()
        elif abs(frame.zero_ns - previous.zero_ns) >= MIN_CLOCK_STEP_NS:  # The source follows late.
            state.boot_ns, parity = state.boot_ns + step_ns, not parity
            self._save_state()
        return replace(
            frame,
            provisional=state.is_provisional,
            after_reboot=previous.after_reboot,
            step_parity=parity,
        )

    def _mark_first_frame(self, frame: Frame) -> Frame:
        after_reboot, self._has_rebooted = self._has_rebooted, False
        self._save_state()
        has_own_clock = abs(time.time_ns() - frame.time_ns) > MAX_SOURCE_DELAY_NS
        if has_own_clock or not self._state.is_provisional:
            return frame
        # A step between two streams is deferred by one frame, so detect can measure it.
        if abs(step_ns := get_boot_time_ns() - self._state.boot_ns) >= MIN_CLOCK_STEP_NS:
            frame = replace(frame, time_ns=frame.time_ns - step_ns)
        return replace(frame, provisional=True, after_reboot=after_reboot)

    def _save_state(self) -> None:
        temporary_path = self._path.with_suffix(".tmp")
        with suppress(OSError):  # A full disk must not stop the capture.
            temporary_path.write_text(json.dumps(asdict(self._state)))
            temporary_path.replace(self._path)
