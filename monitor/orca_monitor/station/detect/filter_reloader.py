"""Reload the site filter when the console applies or removes one, without a restart."""

from contextlib import suppress
from pathlib import Path

import structlog

from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.filter_training.state import (
    APPLIED_FILTER_PATH,
    ActiveDetector,
    FilterStatus,
    load_applied_filter,
    read_active_detector,
    write_active_detector,
)
from orca_monitor.notifications.messages import Notification
from orca_monitor.notifications.outbox import Outbox
from orca_monitor.station.detect.metrics import DetectMetrics

log = structlog.get_logger()


class FilterReloader:
    def __init__(self, data_dir: Path, detector: ActiveDetector, metrics: DetectMetrics) -> None:
        self._data_dir, self._detector, self._metrics = data_dir, detector, metrics
        self._path = data_dir / APPLIED_FILTER_PATH
        self._version: tuple[int, int] | None = None
        self._status = FilterStatus("none")
        self.site_filter: SiteFilter | None = None

    def register_detector(self, outbox: Outbox) -> None:
        """Record the active detector for the console, and notify if it disabled the site filter."""
        previous, detector = read_active_detector(self._data_dir), self._detector
        if previous != detector:
            with suppress(OSError):  # A full disk must not prevent detection.
                write_active_detector(self._data_dir, detector)
        self.reload_changed_filter()
        if (message := self._status.notice) and previous and previous.hash != detector.hash:
            notification_id = f"filter-{self._status.id}/{detector.hash}"
            body = f"{message}\nNotice {notification_id}"
            outbox.add_notification(Notification(notification_id, "Site filter set aside", body))

    def reload_changed_filter(self) -> None:
        try:
            file_status = self._path.stat()
            version = file_status.st_ino, file_status.st_mtime_ns
        except OSError:
            version = None
        if version == self._version:
            return
        self._version = version
        self._status, self.site_filter = load_applied_filter(self._data_dir, self._detector.hash)
        self._metrics.set_filter_state(self._status.state)
        if self._status.state == "set_aside":
            log.warning("site_filter_set_aside", id=self._status.id, reason=self._status.notice)
        elif self.site_filter:
            log.info("site_filter_applied", id=self.site_filter.id)
        else:
            log.info("site_filter_removed")
