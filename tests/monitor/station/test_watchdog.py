"""Detection and restart of hung or dead processes."""

import os
import signal
import socket
import uuid
from contextlib import suppress

import pytest

from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from tests.support.command import get_metric_value
from tests.support.hanging import inject_hang
from tests.support.programs import TIMEOUT_S, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("component", "process"),
    [("detector", "detect"), ("classifier", "detect"), ("read", "capture")],
)
def test_supervisor_restarts_hung_process(
    start_monitor, make_station, tmp_path, component, process
):
    env, hang_flag = inject_hang(tmp_path, component)
    source = {"simulator_seed": 0, "rate_hz": 24_000, "speed": 8}
    station = make_station(
        source, watchdog_s=3, detect={"behavior_model": SIMULATED_BEHAVIOR_MODEL}
    )
    run = start_monitor("run", *station.config, env=env)
    run.wait_for_event("segment")
    hang_flag.touch()

    def get_restart_events():
        return [e for e in run.get_events("process_restarted") if e["process"].startswith(process)]

    assert "made no progress" in wait_until(get_restart_events, "the restart")[0]["reason"]
    hang_flag.unlink()
    started = run.wait_for_event(f"{process}_started", 2)
    wait_until(
        lambda: run.get_events("segment_started")[-1]["time"] > started["time"], "a detection"
    )
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")
    assert run.get_process_ids() == []


def test_supervisor_restarts_killed_and_terminated_processes(start_monitor, make_station):
    run = start_monitor("run", *make_station({"simulator_seed": 0, "speed": 4}).config)
    run.wait_for_event("segment")  # Emitted after the stream is stored.
    os.kill(*run.get_process_ids("detect"), signal.SIGKILL)
    os.kill(*run.get_process_ids("capture"), signal.SIGTERM)
    assert run.wait_for_event("gap")["cause"] == "restart"
    assert len(run.get_events("process_restarted")) == 2
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")


@pytest.mark.parametrize(("role", "component"), [("detect", "detector"), ("capture", "read")])
def test_systemd_heartbeats_stop_during_a_hang(
    start_monitor, make_station, tmp_path, role, component
):
    env, hang_flag = inject_hang(tmp_path, component)
    name = uuid.uuid4().hex
    station = make_station({"simulator_seed": 0, "rate_hz": 24_000, "speed": 8})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{name}")
        systemd.settimeout(TIMEOUT_S)
        command = start_monitor(role, *station.config, env=env | {"NOTIFY_SOCKET": f"@{name}"})
        start_monitor("capture" if role == "detect" else "detect", *station.config)
        assert [systemd.recv(99) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]
        hang_flag.touch()
        systemd.settimeout(3)

        def has_heartbeat_stopped():
            with suppress(TimeoutError):
                return not systemd.recv(99)
            return True

        wait_until(has_heartbeat_stopped, "the last heartbeat")
    url = command.get_metrics_url(role)
    assert get_metric_value(url, "orca_process_open_fds") > 0  # It is still alive.
    if role == "detect":
        wait_until(lambda: get_metric_value(url, "orca_listening") == 0, "the hang to show")
        assert get_metric_value(url, "orca_receiving") == 1
        assert get_metric_value(url, "orca_gap_seconds") > 5
