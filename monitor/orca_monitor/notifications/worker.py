"""Deliver one channel's notifications in order, with unlimited retries, in its own thread."""

import queue
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

import structlog

from orca_monitor.lifecycle import INITIAL_BACKOFF_S, compute_backoff
from orca_monitor.notifications.channels import Channel
from orca_monitor.notifications.evidence import (
    Attachment,
    SegmentAudio,
    encode_attachments,
    find_best_call,
)
from orca_monitor.notifications.messages import RETRACTED, UNCONFIRMED, Notification

MAX_RETRY_DELAY_S = 60.0
MAX_QUEUED_EXCERPTS = 4
"""In a longer queue, an open segment ends and has a stored clip before it is dequeued."""
log = structlog.get_logger()

OmissionReason = Literal["size_limit", "rejected", "encoding_failed"]


class NotificationWorker:
    def __init__(self, channel: Channel, data_dir: Path) -> None:
        self.settings, self._channel, self._data_dir = channel.settings, channel, data_dir
        self._queued = queue.SimpleQueue[tuple[Notification, SegmentAudio | None]]()
        self._delivered = queue.SimpleQueue[Notification]()
        self._closing, self._retry_deadline_s = threading.Event(), float("inf")
        self._attached_segment_id: str | None = None
        self.pending_count = self.omitted_count = 0
        self._thread = threading.Thread(target=self._process_notification_queue, daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return bool(self.pending_count) and self._thread.is_alive()

    def queue_notification(
        self, notification: Notification, open_segment: SegmentAudio | None = None
    ) -> None:
        self.pending_count += 1
        is_retained = self.pending_count <= MAX_QUEUED_EXCERPTS
        self._queued.put((notification, open_segment if is_retained else None))

    def drain_delivered_notifications(self) -> list[Notification]:
        """Return the notifications delivered since the last call."""
        notifications = [self._delivered.get() for _ in range(self._delivered.qsize())]
        self.pending_count -= len(notifications)
        return notifications

    def request_stop(self, deadline_s: float) -> None:
        """Retry without backoff until `deadline_s`, and start no attempt after it."""
        self._retry_deadline_s = deadline_s
        self._closing.set()

    def _process_notification_queue(self) -> None:
        while True:
            notification, open_segment = self._queued.get()
            attachments = self._create_attachments(notification, open_segment)
            if not self._deliver_notification(notification, attachments):
                return
            self._delivered.put(notification)

    def _deliver_notification(
        self, notification: Notification, attachments: list[Attachment]
    ) -> bool:
        """Retry until the channel accepts `notification`, or until the shutdown's deadline."""
        send, delay_s = self._channel.send_notification, None
        inline_attachments = attachments if self._channel.is_multipart else attachments[:1]
        while time.monotonic() < self._retry_deadline_s:
            if send(notification, inline_attachments):
                for attachment in attachments[len(inline_attachments) :]:
                    if not send(replace(notification, title="", body=""), [attachment]):
                        self._report_omission(notification, "rejected")
                return True
            # A server that rejects files, or a link too slow for them, must not block the text.
            if inline_attachments and delay_s and send(notification):
                self._report_omission(notification, "rejected")
                return True
            if not delay_s:
                log.warning("notice_delayed", channel=self.settings.name, id=notification.id)
            delay_s = compute_backoff(delay_s, MAX_RETRY_DELAY_S)
            if self._closing.wait(delay_s):
                time.sleep(INITIAL_BACKOFF_S)
        return False

    def _create_attachments(
        self, notification: Notification, open_segment: SegmentAudio | None
    ) -> list[Attachment]:
        """Return the best call, unless the channel's previous notification had the same one."""
        event, max_bytes = notification.event, self._channel.max_attachment_bytes
        if not event or not max_bytes or event["event"] in (RETRACTED, UNCONFIRMED):
            return []
        try:
            audio = find_best_call(self._data_dir, event, open_segment)
            if not audio or audio.id == self._attached_segment_id:
                return []
            attachments = encode_attachments(audio, max_bytes)
        except Exception:  # The text must be delivered in any case.
            self._report_omission(notification, "encoding_failed")
            return []
        self._attached_segment_id = audio.id
        if len(attachments) < 2:
            self._report_omission(notification, "size_limit")
        return attachments

    def _report_omission(self, notification: Notification, reason: OmissionReason) -> None:
        self.omitted_count += 1
        if reason == "rejected":
            self._attached_segment_id = None
        channel = self.settings.name
        log.warning("notice_attachment_omitted", channel=channel, id=notification.id, reason=reason)
