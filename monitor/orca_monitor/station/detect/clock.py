"""Follow the clock that timestamps a source, and find the steps that correct earlier records."""

from dataclasses import replace
from typing import NamedTuple

from orca_monitor.station.detect.checkpoint import Checkpoint, ProvisionalPeriod, StreamClock
from orca_monitor.timestamps import MIN_CLOCK_STEP_NS, MIN_VALID_TIME_NS
from orca_monitor.transport.frame import Frame


class ClockStep(NamedTuple):
    """If the clock was unsynchronized, the step also applies to the records of `period`."""

    shift_ns: int
    period: ProvisionalPeriod | None


class ClockTracker:
    """Keeps its state in the checkpoint, so that a replay never applies a step twice."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def get_zero_ns(self, frame: Frame) -> int:
        """Return the time of sample 0. A frame replayed from before a step gets the new clock."""
        clock = self._checkpoint.clock
        return clock.zero_ns if clock and _precedes_step(frame, clock) else frame.zero_ns

    def add_frame(self, frame: Frame) -> ClockStep | None:
        """Return the step since the previous frame of the same stream, if there is one."""
        state, previous = self._checkpoint, self._checkpoint.clock
        if previous and _precedes_step(frame, previous):
            return None
        step, clock = None, StreamClock(frame.stream, frame.zero_ns, frame.step_parity)
        if previous and previous.stream == frame.stream:
            clock = replace(clock, step_sample=previous.step_sample)
            if abs(shift_ns := frame.zero_ns - previous.zero_ns) >= MIN_CLOCK_STEP_NS:
                was_set = previous.zero_ns < MIN_VALID_TIME_NS <= frame.zero_ns
                is_correction = was_set or frame.step_parity != previous.step_parity
                step = ClockStep(shift_ns, state.provisional if is_correction else None)
                clock = replace(clock, step_sample=frame.first_sample)
        elif frame.after_reboot:  # The error of the previous boot's clock remains unknown.
            state.provisional = None
        state.clock = clock
        if not (frame.provisional or frame.zero_ns < MIN_VALID_TIME_NS):
            state.provisional = None
        elif not state.provisional:
            state.provisional = ProvisionalPeriod(frame.stream)
        return step


def _precedes_step(frame: Frame, clock: StreamClock) -> bool:
    return frame.stream == clock.stream and frame.first_sample < clock.step_sample
