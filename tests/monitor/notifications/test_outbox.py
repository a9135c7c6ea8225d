"""Notification delivery to real servers on loopback."""

import email.policy
import subprocess
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from orca_monitor.errors import UsageError
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from orca_monitor.notifications.channels import open_channels
from orca_monitor.notifications.messages import Notification
from orca_monitor.settings.schema import NotifySettings
from tests.support.command import run_monitor
from tests.support.programs import (
    TIMEOUT_S,
    is_port_open,
    require_programs,
    reserve_port,
    run_in_background,
    wait_until,
)
from tests.support.web import serve_http


@pytest.fixture
def mailbox():
    async def save_message(_server, _session, envelope):
        box.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    box = SimpleNamespace(handle_DATA=save_message, messages=[], port=reserve_port())
    server = Controller(box, "127.0.0.1", box.port, ready_timeout=TIMEOUT_S)
    server.start()
    yield box
    server.stop()


@pytest.fixture
def ntfy():
    def save_request(request):
        request.rfile.read(int(request.headers["Content-Length"]))
        server.requests.append(f"{request.path}\n{request.headers}")
        request.send_body(b"{}")

    server = SimpleNamespace(requests=[])
    with serve_http(save_request) as server.address:
        yield server


@pytest.fixture
def broker_port():
    require_programs("mosquitto", "mosquitto_sub")
    port = reserve_port()
    with run_in_background("mosquitto", "-p", port):
        wait_until(lambda: is_port_open(port), "Mosquitto")
        yield port


@pytest.mark.slow
def test_notifications_reach_webhook_mqtt_ntfy_and_smtp_despite_unreachable_channel(
    start_monitor, make_station, webhook, ntfy, mailbox, broker_port
):
    urls = {
        "dead": f"json://127.0.0.1:{reserve_port()}",
        "hook": f"json://{webhook.address}",
        "mqtt": f"mqtt://127.0.0.1:{broker_port}/orcas?retain=yes&qos=1",
        "ntfy": f"ntfy://{ntfy.address}/orcas?mode=private",
        "mail": f"mailto://127.0.0.1:{mailbox.port}?from=orca@example.org&to=me@example.org",
    }
    source = {"simulator_seed": 0, "unpaced": True, "duration_s": 60}
    settings = {
        "notify": [{"name": name, "url": url} for name, url in urls.items()],
        "detect": {"behavior_model": SIMULATED_BEHAVIOR_MODEL},
    }
    station = make_station(source, **settings)
    run = start_monitor("run", *station.config)
    assert run.wait_for_exit() == (0, "")

    end_title = "[TEST, simulated sound] Encounter ended at hydrophone"
    assert webhook.titles.count(end_title) == 1
    assert "://" not in webhook.posts[0]["message"] + str(ntfy.requests)  # No external resource.
    assert (".jpg" in ntfy.requests[0], ".mp3" in ntfy.requests[1]) == (True, True)
    assert sum("Orcas heard" in request for request in ntfy.requests) == 1
    assert mailbox.messages[-1]["Subject"] == end_title
    media_types = [part.get_content_type() for part in mailbox.messages[0].iter_attachments()]
    assert media_types == ["image/jpeg", "audio/mpeg"]
    subscribe = "mosquitto_sub", "-h", "127.0.0.1", "-p", str(broker_port), "-t", "orcas", "-C", "1"
    retained = subprocess.run(subscribe, capture_output=True, text=True, timeout=TIMEOUT_S).stdout
    assert end_title in retained
    assert {row["channel"] for row in station.get_rows("outbox", "id")} == {"dead"}

    budget = run.wait_for_event("encounter_ended")["behavior"]
    labels = {event["behavior"]["label"] for event in run.get_events("segment")}
    assert (budget["shares"].keys(), budget["simulated"]) == (labels, True)
    for text in (retained, run_monitor("report", *station.config).stdout):
        assert all(word in text for word in (*labels, "(simulated model)"))


def test_redirect_is_not_followed_and_does_not_count_as_delivery(webhook):
    with serve_http(
        lambda request: request.start_response(307, Location=f"http://{webhook.address}")
    ) as redirect_address:
        (channel,) = open_channels([NotifySettings(url=f"json://{redirect_address}")])
        assert not channel.send_notification(Notification("1", "title", "body"))
    assert webhook.posts == []


@pytest.mark.slow
def test_invalid_url_is_rejected_without_leaking_it(start_monitor, make_station):
    station = make_station(
        {"simulator_seed": 0}, notify=[{"url": "pigeon://user:hunter2@127.0.0.1"}]
    )
    code, errors = start_monitor("run", *station.config).wait_for_exit()
    assert (code, errors.count("\n"), "hunter2" in errors) == (2, 1, False)
    assert "notify[0].url" in errors


def test_channel_with_several_recipients_is_rejected():
    with pytest.raises(UsageError, match=r"notify\[0\].url: expected 1 recipient, found 2"):
        open_channels([NotifySettings(name="two", url="ntfy://127.0.0.1/a/b?mode=private")])
