"""A source's recent GPS fixes, which give its events a position and true bearings."""

from collections import deque

from orca_monitor.analysis.bearing import compute_true_bearings
from orca_monitor.output.records import PositionRecord
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.settings.validators import parse_endpoint
from orca_monitor.sources.gpsd import MAX_CYCLE_NS, GpsdClient, GpsFix
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import MIN_CLOCK_STEP_NS, NS_PER_S, HostClock

MIN_FIX_INTERVAL_NS = 5 * NS_PER_S
MAX_CACHED_FIXES = 720
MAX_COURSE_AGE_NS = 10 * NS_PER_S
SETTLING_NS, MAX_COURSE_CHANGE_DEG = 20 * NS_PER_S, 15.0
"""A towed array lags behind a turn, so the course must have been steady for this long."""


class GpsTrack:
    """Fixes are stored, so that audio replayed after a restart gets its position."""

    def __init__(self, source: SourceSettings, store: StoreWriter) -> None:
        assert source.gpsd
        self._source, self._store = source, store
        self._gpsd = GpsdClient(source.name, *parse_endpoint(source.gpsd))
        rows = store.get_latest_fixes(source.name, MAX_CACHED_FIXES)
        self.fixes = deque((GpsFix(*row) for row in rows), MAX_CACHED_FIXES)

    def record_fixes(self) -> None:
        for fix in self._gpsd.drain_fixes():
            previous = self.fixes[-1] if self.fixes else None
            if previous and (age_ns := abs(fix.time_ns - previous.time_ns)) < MIN_FIX_INTERVAL_NS:
                if (
                    previous.course_deg is not None
                    or fix.course_deg is None
                    or age_ns >= MAX_CYCLE_NS
                ):
                    continue
                # The first report after connecting is often partial, and this one completes it.
                self.fixes[-1] = previous._replace(course_deg=fix.course_deg)
            else:
                self.fixes.append(fix)
            row = {"source": self._source.name, **self.fixes[-1]._asdict()}
            self._store.upsert_row("fixes", row)

    def retime_fixes(self, clock: HostClock) -> None:
        """Apply `retime_host_records` to the fixes in memory. Call this first."""
        self.record_fixes()
        for index, fix in enumerate(list(self.fixes)):
            shift_ns = clock.boot_ns - (fix.boot_ns or 0)
            if fix.boot_id == clock.boot_id and abs(shift_ns) >= MIN_CLOCK_STEP_NS:
                self.fixes[index] = fix._replace(
                    time_ns=fix.time_ns + shift_ns, boot_ns=clock.boot_ns
                )

    def get_position(self, time_ns: int) -> PositionRecord | None:
        """Return the fix that is nearest to `time_ns`, if there is any."""
        if not (fix := self._get_nearest_fix(time_ns)):
            return None
        age_s = round(abs(fix.time_ns - time_ns) / NS_PER_S, 1)
        position = PositionRecord(latitude=fix.latitude, longitude=fix.longitude, age_s=age_s)
        if (course_deg := self._get_steady_course(time_ns, time_ns)) is not None:
            position["course_deg"] = course_deg
        return position

    def get_true_bearings(
        self, bearing_deg: float, start_ns: int, end_ns: int
    ) -> list[float] | None:
        """Return both directions that a segment's `bearing_deg` can mean, if there is a course."""
        if (course_deg := self._get_steady_course(start_ns, end_ns)) is None:
            return None
        return compute_true_bearings(bearing_deg, course_deg + self._source.array_angle_deg)

    def _get_nearest_fix(self, time_ns: int) -> GpsFix | None:
        return min(self.fixes, key=lambda fix: abs(fix.time_ns - time_ns), default=None)

    def _get_steady_course(self, start_ns: int, end_ns: int) -> float | None:
        """Return None if the fix is stale, or the boat was turning or too slow."""
        middle_ns = (start_ns + end_ns) // 2
        nearest = self._get_nearest_fix(middle_ns)
        if not nearest or abs(nearest.time_ns - middle_ns) > MAX_COURSE_AGE_NS:
            return None
        if (course_deg := nearest.course_deg) is None:
            return None
        is_steady = all(
            fix.course_deg is not None
            and abs((fix.course_deg - course_deg + 180) % 360 - 180) <= MAX_COURSE_CHANGE_DEG
            for fix in self.fixes
            if start_ns - SETTLING_NS <= fix.time_ns <= end_ns
        )
        return course_deg if is_steady else None
