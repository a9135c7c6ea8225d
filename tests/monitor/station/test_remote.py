"""Captures that reach detect over TCP, with CURVE."""

import signal
import stat
from contextlib import closing

import pytest
import zmq

from orca_monitor.transport.curve import generate_key_files
from orca_monitor.transport.frame import decode_frame
from orca_monitor.transport.sockets import (
    EventSubscriber,
    open_socket,
    receive_pending_messages,
    subscribe_socket,
)
from tests.support.command import get_metric_value, run_monitor
from tests.support.programs import reserve_port_pair, wait_until
from tests.support.tone_detector import write_tone_audio


@pytest.fixture(scope="module")
def key_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    for name in ("hub", "north", "stranger"):
        assert run_monitor("keys", directory / name).returncode == 0
    return directory


def test_secret_key_is_private_and_never_overwritten(key_directory):
    before = (key_directory / "hub.secret").read_bytes()
    assert stat.S_IMODE((key_directory / "hub.secret").stat().st_mode) == 0o600
    assert run_monitor("keys", key_directory / "hub").returncode == 2
    assert (key_directory / "hub.secret").read_bytes() == before


@pytest.mark.slow
def test_only_allowed_key_receives_audio(
    start_monitor, make_station, tone_detector_settings, key_directory, tmp_path
):
    write_tone_audio(tmp_path / "audio.wav", 12, [(3, 6)])
    address = f"127.0.0.1:{reserve_port_pair()}"
    listen_settings = {"listen": address, "allowed_keys": [key_directory / "hub.key"]}
    source = {"name": "north", "file": "audio.wav", "speed": 10} | listen_settings
    capture = start_monitor(
        "capture", *make_station(source, name="n", secret_key=key_directory / "north.secret").config
    )
    capture.wait_for_event("capture_started")

    def start_with_key(name):
        remote = {"name": "north", "remote": address, "remote_key": key_directory / "north.key"}
        local = {"name": "local", "file": "audio.wav", "speed": 5}
        station = make_station(
            remote,
            local,
            name=name,
            secret_key=key_directory / f"{name}.secret",
            detect=tone_detector_settings,
        )
        return start_monitor("run", *station.config)

    unauthorized = start_with_key("stranger")
    url = unauthorized.get_metrics_url()
    wait_until(
        lambda: get_metric_value(url, "orca_audio_seconds_total", source="local") > 11, "its own"
    )
    assert get_metric_value(url, "orca_audio_seconds_total", source="north") == 0
    hub = start_with_key("hub")
    hub.wait_for_event("segment", 2)
    assert capture.wait_for_exit() == hub.wait_for_exit(signal.SIGTERM) == (0, "")
    assert {(e["source"], e["start_s"]) for e in hub.get_events("segment")} == {
        ("north", 3),
        ("local", 3),
    }


def test_secret_key_is_rejected_as_public_key(make_station, key_directory):
    remote = {"remote": "127.0.0.1:1", "remote_key": key_directory / "north.secret"}
    result = run_monitor(
        "detect", *make_station(remote, secret_key=key_directory / "hub.secret").config
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "north.secret: not a public key" in result.stderr


@pytest.mark.slow
def test_remote_source_has_status_events_and_relayed_audio(
    start_monitor, make_station, tone_detector_settings, tmp_path, monkeypatch
):
    (hub, hub_secret), (north, north_secret) = (
        generate_key_files(tmp_path / n) for n in ("hub", "north")
    )
    address = f"127.0.0.1:{reserve_port_pair()}"
    station = make_station(
        {"remote": address, "remote_key": north},
        secret_key=hub_secret,
        detect=tone_detector_settings,
    )
    start_monitor("detect", *station.config).wait_for_event("detect_started")
    monkeypatch.chdir(station.data_directory)
    with (
        closing(EventSubscriber("ipc://sockets/events")) as events,
        subscribe_socket(open_socket(zmq.SUB, 10), "ipc://sockets/hydrophone.frames") as frames,
    ):

        def receive_status(key):
            return next(
                (e for e in events.receive_events() if e["event"] == "status" and e[key]), None
            )

        idle_status = wait_until(lambda: receive_status("source"), "a status")
        assert (idle_status["listening"], idle_status["lag_s"], idle_status["channels"]) == (
            False,
            None,
            [],
        )
        listen_settings = {"simulator_seed": 0, "listen": address, "allowed_keys": [hub]}
        start_monitor(
            "capture", *make_station(listen_settings, name="north", secret_key=north_secret).config
        )
        active_status = wait_until(lambda: receive_status("listening"), "analyzed audio")
        assert (active_status["simulated"], len(active_status["channels"])) == (True, 1)
        ((message,),) = wait_until(lambda: receive_pending_messages(frames, 1), "a frame")
        assert decode_frame(message).source == "hydrophone"
