"""Select each notification's channels, and keep it in the store until they have accepted it."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple

import structlog
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from orca_monitor.notifications.channels import Channel
from orca_monitor.notifications.evidence import SegmentAudio
from orca_monitor.notifications.messages import (
    CONFIRMED,
    REINSTATED,
    RETRACTED,
    UNCONFIRMED,
    Notification,
    create_notification,
)
from orca_monitor.notifications.worker import NotificationWorker
from orca_monitor.output.events import EncounterRecord
from orca_monitor.settings.schema import Settings
from orca_monitor.storage.writer import StoreWriter

SHUTDOWN_TIMEOUT_S = 8.0
SHUTDOWN_GRACE_S = 6.0
"""For an attempt in progress at the timeout. If it is abandoned, the next start may repeat it."""
STRANDED_HINT = "add the name to a channel's previous_names to send them, or to removed_channels"
log = structlog.get_logger()


class Delivery(NamedTuple):
    channel: str
    notification: Notification
    open_segment: SegmentAudio | None


class _Recipients(NamedTuple):
    """The channels that were notified of an encounter, and those that existed while it was open."""

    notified: frozenset[str]
    eligible: frozenset[str]


class Outbox:
    """Never waits for a channel, except in `close`."""

    def __init__(
        self,
        store: StoreWriter,
        commit: Callable[[], object],
        channels: Sequence[Channel],
        settings: Settings,
    ) -> None:
        self._store, self._commit, self._settings = store, commit, settings
        self.workers = {
            channel.settings.name: NotificationWorker(channel, settings.data_dir)
            for channel in channels
        }
        self._default_channels = frozenset(
            name for name, worker in self.workers.items() if not worker.settings.confirmed_only
        )
        self._current_names = {
            name: channel.name for channel in settings.notify for name in channel.previous_names
        }
        self._stored_names: dict[tuple[str, str], str] = {}  # By current name and notification id.
        self._undispatched: list[Delivery] = []
        self._stranded_counts, self._discarded_counts = Counter[str](), Counter[str]()
        self._recipients: dict[str, _Recipients] = {}
        self._restore_recipients()
        self._restore_notifications()

    def add_notification(self, notification: Notification) -> None:
        """Add a notification about the station itself to the next commit."""
        self._store_notification(notification, self._default_channels)

    def add_encounter_event(
        self,
        record: EncounterRecord,
        is_recording: bool = False,
        open_segment: SegmentAudio | None = None,
    ) -> None:
        """Add the event's notification, and its recipient channels, to the next commit."""
        all_channels = frozenset(self.workers)
        notified, eligible = self._recipients.get(record["id"]) or (frozenset(), all_channels)
        if not record["end_reason"] or record["event"] == "encounter_ended":
            eligible |= all_channels
        channels = eligible & {
            CONFIRMED: all_channels - notified,
            UNCONFIRMED: notified - self._default_channels,
            RETRACTED: notified,
            REINSTATED: self._default_channels - notified,
        }.get(record["event"], notified | self._default_channels)
        is_withdrawal = record["event"] in (RETRACTED, UNCONFIRMED)
        notified = notified - channels if is_withdrawal else notified | channels
        self._store_recipients(record["id"], _Recipients(notified, eligible))
        zone, public_url = self._settings.zone, self._settings.console.public_url
        notification = create_notification(record, is_recording, zone, public_url)
        self._store_notification(notification, channels, open_segment)

    def pop_pending_deliveries(self) -> list[Delivery]:
        """Return what the next commit stores. Dispatch it after that commit, even a failed one."""
        deliveries, self._undispatched = self._undispatched, []
        return deliveries

    def dispatch(self, deliveries: Iterable[Delivery]) -> None:
        for channel, notification, open_segment in deliveries:
            self.workers[channel].queue_notification(notification, open_segment)

    def poll(self) -> None:
        self.dispatch(self.pop_pending_deliveries())
        self.delete_delivered_notifications()

    def delete_delivered_notifications(self) -> None:
        for channel, worker in self.workers.items():
            for delivered in worker.drain_delivered_notifications():
                stored_name = self._stored_names.pop((channel, delivered.id), channel)
                self._store.delete_row("outbox", stored_name, delivered.id)
                self._commit()
                log.info("notice_sent", channel=channel, id=delivered.id, title=delivered.title)

    def close(self) -> None:
        """Retry until `SHUTDOWN_TIMEOUT_S`. The rest is delivered after the next start."""
        deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
        self.poll()
        for worker in self.workers.values():
            worker.request_stop(deadline_s)
        while time.monotonic() < deadline_s + SHUTDOWN_GRACE_S and any(
            worker.is_busy for worker in self.workers.values()
        ):
            time.sleep(0.05)
            self.poll()
        self.poll()
        for channel, worker in self.workers.items():
            if worker.pending_count:
                log.warning("notices_deferred", channel=channel, count=worker.pending_count)

    def collect_metrics(self) -> Iterator[Metric]:
        """Yield the Prometheus metrics. Any thread may call this."""
        gauge, counter, workers = GaugeMetricFamily, CounterMetricFamily, self.workers.items()
        stranded = dict(self._stranded_counts)
        pending = stranded | {name: worker.pending_count for name, worker in workers}
        omitted = {name: worker.omitted_count for name, worker in workers}
        for family, name, description, counts in (
            (gauge, "notices_pending", "Undelivered notifications.", pending),
            (gauge, "notices_stranded", "Pending for a channel that is not set.", stranded),
            (counter, "notices_discarded", "For removed_channels.", dict(self._discarded_counts)),
            (counter, "notice_attachments_omitted", "Sent without an attachment.", omitted),
        ):
            metric = family(f"orca_{name}", description, labels=["channel"])
            for channel, count in counts.items():
                metric.add_metric([channel], count)
            yield metric

    def _restore_recipients(self) -> None:
        for encounter_id, notified, eligible in self._store.get_recipient_rows():
            if eligible is not None:
                self._recipients[encounter_id] = _Recipients(
                    self._parse_channels(notified), self._parse_channels(eligible)
                )
            else:  # Releases up to 0.3.0 notified every channel, so assume the current ones.
                recipients = _Recipients(self._default_channels, self._default_channels)
                self._store_recipients(encounter_id, recipients)

    def _parse_channels(self, names: str) -> frozenset[str]:
        return frozenset(self._current_names.get(name, name) for name in json.loads(names))

    def _store_recipients(self, encounter_id: str, recipients: _Recipients) -> None:
        self._recipients[encounter_id] = recipients
        row = {"id": encounter_id, "channels": sorted(recipients.notified)}
        self._store.upsert_row(
            "recipients", row | {"eligible_channels": sorted(recipients.eligible)}
        )

    def _store_notification(
        self,
        notification: Notification,
        channels: Iterable[str],
        open_segment: SegmentAudio | None = None,
    ) -> None:
        for channel in channels:
            if channel in self.workers:
                self._store.upsert_row("outbox", {"channel": channel, **asdict(notification)})
                self._undispatched.append(Delivery(channel, notification, open_segment))

    def _restore_notifications(self) -> None:
        for channel, notification_id, title, body, event in self._store.get_outbox_rows():
            notification = Notification(notification_id, title, body, event and json.loads(event))
            current_name = self._current_names.get(channel, channel)
            if current_name in self.workers:
                self._stored_names[current_name, notification_id] = channel
                self.workers[current_name].queue_notification(notification)
            elif channel in self._settings.removed_channels:
                self._store.delete_row("outbox", channel, notification_id)
                self._discarded_counts[channel] += 1
            else:
                self._stranded_counts[channel] += 1
        for channel, count in self._discarded_counts.items():
            log.warning("notices_discarded", channel=channel, count=count)
        for channel, count in self._stranded_counts.items():
            log.warning("notices_stranded", channel=channel, count=count, hint=STRANDED_HINT)
