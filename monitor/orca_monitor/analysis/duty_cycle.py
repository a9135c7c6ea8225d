"""Apply the encounter rule to recordings that have pauses between them.

The rule requires `min_sound_s` within a window. In clock time, a recorder that runs one minute in
ten would fill only half of that window, and miss groups that a station reports. So the window is
measured in recorded audio, which also keeps the false-positive rate per hour of effort unchanged.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from orca_monitor.analysis.encounters import (
    Encounter,
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.timestamps import NS_PER_S

MAX_PAUSE_NS = 3_600 * NS_PER_S
"""A longer pause ends an encounter: the audio on either side of it may be unrelated."""
MIN_PAUSE_NS = NS_PER_S
"""A shorter one is imprecision in the files' times. Each pause is shortened to this, not to 0,
so that the time axis stays invertible."""


class RecordedTimeline:
    """A time axis without the pauses between `intervals_ns`, which are sorted by their start."""

    def __init__(self, intervals_ns: Iterable[tuple[int, int]]) -> None:
        self._clock_starts_ns: list[int] = []
        self._recorded_starts_ns: list[int] = []
        self._session_ends_ns: list[int] = []
        for start_ns, end_ns in intervals_ns:
            self._add_interval(start_ns, end_ns)

    def convert_to_recorded_s(self, time_ns: int) -> float:
        index = max(bisect_right(self._clock_starts_ns, time_ns) - 1, 0)
        return (self._recorded_starts_ns[index] + time_ns - self._clock_starts_ns[index]) / NS_PER_S

    def convert_to_time_ns(self, recorded_s: float) -> int:
        recorded_ns = round(recorded_s * NS_PER_S)
        index = max(bisect_right(self._recorded_starts_ns, recorded_ns + MIN_PAUSE_NS // 2) - 1, 0)
        return self._clock_starts_ns[index] + recorded_ns - self._recorded_starts_ns[index]

    def get_session_end_ns(self, time_ns: int) -> int:
        """Return when the first pause over `MAX_PAUSE_NS` after `time_ns` starts, or the end."""
        return self._session_ends_ns[bisect_right(self._session_ends_ns[:-1], time_ns)]

    def _add_interval(self, start_ns: int, end_ns: int) -> None:
        ends_ns = self._session_ends_ns
        if not ends_ns:
            self._clock_starts_ns, self._recorded_starts_ns = [start_ns], [0]
        if not ends_ns or start_ns - ends_ns[-1] > MAX_PAUSE_NS:
            ends_ns.append(end_ns)
        elif start_ns - ends_ns[-1] > MIN_PAUSE_NS:
            elapsed_ns = ends_ns[-1] + MIN_PAUSE_NS - self._clock_starts_ns[-1]
            self._recorded_starts_ns.append(self._recorded_starts_ns[-1] + elapsed_ns)
            self._clock_starts_ns.append(start_ns)
        ends_ns[-1] = max(ends_ns[-1], end_ns)


def find_encounters(
    segments: Iterable[tuple[SoundEvent, bool]], rule: EncounterRule, timeline: RecordedTimeline
) -> Iterator[Encounter]:
    """Group (segment, whether it is an orca's) pairs, in order. All times are on `timeline`.

    An encounter ends after `quiet_s` of clock time, once `within_s` of audio has had no calling.
    """
    state = EncounterState()
    tracker = EncounterTracker(rule, state)
    for segment, is_orca in segments:
        if not is_orca:
            tracker.add_other_species(segment)
            continue
        events = []
        if state.current and segment.start_s - state.current.end_s >= rule.within_s:
            last_ns, now_ns = map(
                timeline.convert_to_time_ns, (state.current.end_s, segment.start_s)
            )
            events = tracker.end_encounter() if now_ns - last_ns >= rule.quiet_s * NS_PER_S else []
        events += tracker.add_sound_event(segment, finished=True)
        yield from (encounter for name, encounter in events if name == "encounter_ended")
    yield from (encounter for _, encounter in tracker.end_encounter())
