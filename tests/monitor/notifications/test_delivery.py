"""Slow, failing and renamed channels, through a real outbox and servers on loopback."""

import json
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

from orca_monitor.notifications.channels import open_channels
from orca_monitor.notifications.messages import Notification, create_notification
from orca_monitor.notifications.outbox import Outbox
from orca_monitor.settings.loading import load_settings
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from tests.support.command import get_metric_value
from tests.support.programs import (
    is_port_open,
    require_programs,
    reserve_port,
    run_in_background,
    wait_until,
)
from tests.support.stations import NOON, make_replay_source
from tests.support.tone_detector import write_tone_audio
from tests.support.web import serve_http

ENCOUNTER = {
    **{"id": "e1", "source": "north", "stream": 1, "simulated": False, "number": 1},
    **{"segments": 3, "sound_s": 6.0, "score": 0.9, "start_time": NOON, "end_time": NOON},
    **dict.fromkeys(("behavior", "call_types", "activity", "bearing", "position", "end_reason")),
    "population": "unknown",
}


@pytest.fixture
def open_outbox(tmp_path):
    @contextmanager
    def open_with_settings(**options):
        settings = load_settings(None, "USB", data_dir=tmp_path, **options)
        with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
            channels = open_channels(settings.notify)
            with closing(Outbox(store, store.commit, channels, settings)) as outbox:
                yield outbox

    return open_with_settings


@pytest.mark.slow
def test_slow_webhook_and_late_mqtts_broker_each_receive_one_copy(open_outbox, webhook, tmp_path):
    require_programs("openssl", "mosquitto", "mosquitto_sub")
    key, certificate, config = (tmp_path / name for name in ("key", "certificate", "config"))
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=broker".split()  # noqa: SIM905
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls_port, plain_port, log_path = reserve_port(), reserve_port(), tmp_path / "broker.log"
    config.write_text(
        f"user root\nallow_anonymous true\nlistener {plain_port} 127.0.0.1\n"
        f"listener {tls_port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n"
    )

    def respond_slowly(request):
        time.sleep(5)
        webhook(request)

    with serve_http(respond_slowly) as address, log_path.open("w") as log_file:
        channels = [
            {"name": "slow", "url": f"json://{address}"},
            {"name": "tls", "url": f"mqtts://127.0.0.1:{tls_port}/orcas?qos=1&verify=no&retain=1"},
        ]
        with open_outbox(notify=channels) as outbox:
            outbox.add_encounter_event(ENCOUNTER | {"event": "encounter_started"})
            outbox.poll()
            time.sleep(1)  # The broker is down for the first two attempts.
            with run_in_background("mosquitto", "-v", "-c", config, stderr=log_file):
                wait_until(lambda: is_port_open(plain_port), "Mosquitto")
                workers = outbox.workers.values()
                wait_until(lambda: outbox.poll() or not any(w.is_busy for w in workers), "delivery")
                subscribe = f"mosquitto_sub -h 127.0.0.1 -p {plain_port} -t orcas -C 1 -W 60"
                message = json.loads(subprocess.check_output(subscribe.split()))
    assert log_path.read_text().count("Received PUBLISH") == len(webhook.posts) == 1
    for payload in (message, webhook.posts[0]):
        assert (payload["idempotency_key"], payload["event"]["segments"]) == ("e1/1", 3)
        assert payload["title"] == "Orcas heard at north"


@pytest.mark.slow
def test_failing_channel_is_retried_during_shutdown(open_outbox, webhook):
    def fail_five_times(request):  # With backoff alone, the sixth attempt would be too late.
        webhook.is_available = webhook.rejected_count == 5
        webhook(request)

    with (
        serve_http(fail_five_times) as address,
        open_outbox(notify=[{"url": f"json://{address}"}]) as outbox,
    ):
        outbox.add_notification(Notification("1", "title", "body"))
    assert webhook.titles == ["title"]


@pytest.mark.parametrize(
    ("population", "call_types", "expected_lines"),
    [
        ("unknown", None, []),
        ("unknown", {"unknown": 9}, ["Population: unknown."]),
        (
            "northern_resident",
            {"unknown": 9, "N04": 5},
            [
                "Population: Northern Residents, by their call types.",
                "Call types: N04 x 5, unknown x 9.",
            ],
        ),
    ],
)
def test_notification_names_the_population(population, call_types, expected_lines):
    fields = {"event": "encounter_started", "population": population, "call_types": call_types}
    assert create_notification(ENCOUNTER | fields, False).body.splitlines()[2:-1] == expected_lines


def test_review_events_reach_only_the_channels_that_they_concern(open_outbox, webhook):
    def send_events(*kinds, names=("crew", "public"), **fields):
        channels = [
            {"name": name, "url": f"json://{webhook.address}?:to={name}"}
            | {"confirmed_only": name == "public"}
            for name in names
        ]
        webhook.posts.clear()
        with open_outbox(notify=channels) as outbox:  # Each call is a restart.
            for number, kind in enumerate(kinds, 1):
                event = {"event": f"encounter_{kind}", "number": number}
                outbox.add_encounter_event(ENCOUNTER | event | fields)
        return {
            name: [post["event"]["event"][10:] for post in webhook.posts if post["to"] == name]
            for name in names
        }

    assert send_events("started") == {"crew": ["started"], "public": []}
    retracted = send_events("retracted", names=("crew", "public", "new"))
    assert retracted == {"crew": ["retracted"], "public": [], "new": []}
    assert send_events("reinstated", "confirmed", "updated", "unconfirmed", "ended") == {
        "crew": ["reinstated", "updated", "ended"],
        "public": ["confirmed", "updated", "unconfirmed"],
    }
    assert send_events("confirmed", "retracted") == {
        "crew": ["retracted"],
        "public": ["confirmed", "retracted"],
    }
    late_reviews = "reinstated", "confirmed"
    assert send_events(*late_reviews, names=("crew", "public", "later"), end_reason="quiet") == {
        "crew": ["reinstated"],
        "public": ["confirmed"],
        "later": [],
    }


@pytest.mark.slow
def test_stranded_notifications_are_counted_then_sent_or_discarded(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path
):
    source = make_replay_source(write_tone_audio(tmp_path / "calls.wav", 12, [(1, 9)]))

    def start_with_channels(command, notify, **settings):
        station = make_station(source, detect=tone_detector_settings, notify=notify, **settings)
        return start_monitor(command, *station.config)

    url, webhook.is_available = f"json://{webhook.address}", False
    with start_with_channels("run", [{"name": name, "url": url} for name in ("a", "b")]) as run:
        run.wait_for_event("encounter_ended")
    webhook.is_available = True

    with start_with_channels("detect", [{"name": "c", "url": url, "previous_names": ["a"]}]) as run:
        run.wait_for_event("notice_sent", 2)
        stranded, metrics_url = run.wait_for_event("notices_stranded"), run.get_metrics_url()
        assert (stranded["channel"], stranded["count"]) == ("b", 2)
        for name in ("orca_notices_pending", "orca_notices_stranded"):
            assert get_metric_value(metrics_url, name) == 2
    assert [post["event"]["number"] for post in webhook.posts] == [1, 2]

    run = start_with_channels("detect", [], removed_channels=["b"])
    assert run.wait_for_event("notices_discarded")["count"] == 2
    assert get_metric_value(run.get_metrics_url(), "orca_notices_discarded_total") == 2
