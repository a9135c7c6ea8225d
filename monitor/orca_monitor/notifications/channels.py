"""Send one notification to one channel. Apprise parses every URL, and sends all but MQTT."""

import json
import logging
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any

from orca_monitor.errors import UsageError
from orca_monitor.notifications.evidence import Attachment
from orca_monitor.notifications.messages import Notification
from orca_monitor.settings.schema import NotifySettings

CONNECT_TIMEOUT_S, RESPONSE_TIMEOUT_S = 30.0, 60.0
"""Long, because a request that times out may have been accepted, and its retry is a duplicate."""
_WEBHOOK_PLUGINS = {"NotifyJSON", "NotifyForm", "NotifyXML"}


class Channel:
    """Validates the channel's URL without network access. `index` names it in an error."""

    def __init__(self, settings: NotifySettings, index: int = 0) -> None:
        # It logs URLs and responses, with any secrets.
        logging.getLogger("apprise").disabled = True
        self.settings = settings
        service = self._create_service()
        if service is None or not service.enabled or not len(service):
            raise UsageError(
                f"notify[{index}].url: expected an Apprise URL, such as json://HOST/PATH, "
                "mqtt://HOST/TOPIC, ntfys://HOST/TOPIC or mailtos://USER:PASSWORD@HOST"
            )
        if len(service) > 1:  # If one recipient failed, each retry would notify the others again.
            raise UsageError(
                f"notify[{index}].url: expected 1 recipient, found {len(service)}; "
                "add a [[notify]] table for each"
            )
        self._plugin = type(service).__name__
        self.max_attachment_bytes = (
            round(settings.max_attachment_kb * 1000) if service.attachment_support else 0
        )
        # Other services post each file separately, so a retry could repeat some of the posts.
        self.is_multipart = self._plugin in {*_WEBHOOK_PLUGINS, "NotifyEmail"}

    def send_notification(
        self, notification: Notification, attachments: Sequence[Attachment] = ()
    ) -> bool:
        """Return whether the channel accepted `notification`."""
        try:
            # A reused client would retain a failed attempt's TLS state and queued messages.
            service = self._create_service()
            if self._plugin == "NotifyMQTT":
                _publish_mqtt(service, self._format_mqtt_payload(notification))
                return True
            return self._send_with_apprise(service, notification, attachments)
        except Exception:  # A plugin's error must not end the thread or leak into the log.
            return False

    def _create_service(self) -> Any:
        import apprise

        # By default Apprise follows redirects, and makes some services fetch its logo.
        asset = apprise.AppriseAsset(
            app_id="orca-monitor", image_url_mask="", image_url_logo="", http_redirects=False
        )
        service = apprise.Apprise.instantiate(self.settings.url, asset=asset)
        if service is not None:
            query = self.settings.url.partition("?")[2]
            keys = {parameter.partition("=")[0].lower() for parameter in query.split("&")}
            if "cto" not in keys:
                service.socket_connect_timeout = CONNECT_TIMEOUT_S
            if "rto" not in keys:
                service.socket_read_timeout = RESPONSE_TIMEOUT_S
        return service

    def _send_with_apprise(
        self, service: Any, notification: Notification, attachments: Sequence[Attachment]
    ) -> bool:
        import apprise
        from apprise.attachment.memory import AttachMemory

        if self._plugin in _WEBHOOK_PLUGINS:
            service.headers.setdefault("Idempotency-Key", notification.id)
        if self._plugin == "NotifyJSON" and self.settings.structured:
            service.payload_extras = _get_structured_fields(notification) | service.payload_extras
        files = [
            AttachMemory(
                content=attachment.content, name=attachment.name, mimetype=attachment.media_type
            )
            for attachment in attachments
        ]
        result = apprise.Apprise(service, asset=service.asset).notify(
            notification.body,
            notification.title,
            body_format=apprise.NotifyFormat.TEXT,
            attach=files or None,
        )
        return bool(result)

    def _format_mqtt_payload(self, notification: Notification) -> str:
        if not self.settings.structured:
            return f"{notification.title}\r\n{notification.body}"
        text_fields = {"title": notification.title, "message": notification.body}
        return json.dumps(text_fields | _get_structured_fields(notification))


def open_channels(channels: Sequence[NotifySettings]) -> list[Channel]:
    return [Channel(settings, index) for index, settings in enumerate(channels)]


def _get_structured_fields(notification: Notification) -> dict[str, Any]:
    return {"idempotency_key": notification.id, "event": notification.event}


def _publish_mqtt(service: Any, payload: str) -> None:
    """Connect, publish and disconnect, or raise.

    Apprise publishes before the broker has accepted the connection, which loses a QoS 0 message,
    and leaves a thread that reconnects and publishes again.
    """
    from paho.mqtt.client import MQTTv5
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties

    client, options = service.client, dict[str, object]()
    deadline_s = time.monotonic() + service.socket_connect_timeout + service.socket_read_timeout

    def run_until(condition: Callable[[], bool]) -> None:
        while not condition():
            if (client.loop(0.2) or time.monotonic() > deadline_s) and not condition():
                raise ConnectionError("the MQTT broker closed the connection or did not respond")

    if service.user:
        client.username_pw_set(service.user, service.password)
    if service.secure:
        context = ssl.create_default_context()
        if not service.verify_certificate:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif service.ca_certs:
            context.load_verify_locations(service.ca_certs)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It rejects many private CAs.
        client.tls_set_context(context)
    if service.mqtt_protocol == MQTTv5 and service.session:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = 0xFFFFFFFF
        options = {"clean_start": False, "properties": properties}
    client.connect_timeout = service.socket_connect_timeout
    client.connect(service.host, service.port, **options)
    try:
        run_until(client.is_connected)
        message = client.publish(service.topics[0], payload, service.qos, service.retain)
        run_until(message.is_published)
    finally:
        client.disconnect()
