import numpy as np
import pytest
import soundfile

from tests.support.command import run_monitor
from tests.support.programs import reserve_port

pytestmark = pytest.mark.slow


def parse_statuses(result):
    return {tuple(line.split()[:2]) for line in result.stdout.splitlines()}


def test_healthy_station_passes_and_test_notification_is_marked_and_not_stored(
    make_station, recording, webhook
):
    public = {"name": "public", "url": f"json://{webhook.address}", "confirmed_only": True}
    station = make_station(
        {"file": recording}, notify=[*webhook.channel, public], records={"clips_gb": 0}
    )
    result = run_monitor("doctor", *station.config, "--send-test")
    assert result.returncode == 0, result.stdout + result.stderr
    subjects = "settings", "models", "provider", "disk", "hydrophone", "test"
    assert {("ok", subject) for subject in subjects} <= parse_statuses(result)
    assert '"public" is not tested' in result.stdout
    assert "clock" in result.stdout
    assert {title.partition("]")[0] for title in webhook.titles} == {"[TEST, simulated sound"}
    assert not station.data_directory.exists()


def test_every_fault_is_reported(make_station, sound_server, tmp_path):
    soundfile.write(tmp_path / "loud.wav", np.random.default_rng(0).normal(0, 2, 96_000), 24_000)
    station = make_station(
        {"name": "absent", "device": "Scarlet"},
        {"name": "mute", "device": "hydro"},
        {"name": "loud", "file": "loud.wav"},
        {"name": "stream", "url": f"http://user:hunter2@127.0.0.1:{reserve_port()}/sea"},
        notify=[{"url": f"json://user:hunter2@127.0.0.1:{reserve_port()}"}],
    )
    result = run_monitor("doctor", *station.config, "--send-test", env=sound_server.env)
    assert (result.returncode, result.stderr, "hunter2" in result.stdout) == (1, "", False)
    failed = {subject for status, subject in parse_statuses(result) if status == "FAIL"}
    assert failed == {"absent", "mute", "loud", "stream", "test"}
    assert all(text in result.stdout for text in ("not found", "flat line", "clipping"))


def test_running_station_is_checked_through_its_capture(start_monitor, make_station):
    station = make_station({"simulator_seed": 0, "speed": 3})
    run = start_monitor("run", *station.config)
    run.wait_for_event("capture_started")
    run.wait_for_event("detect_started")
    result = run_monitor("doctor", *station.config)
    assert (result.returncode, "through its running capture" in result.stdout) == (0, True)
    assert "the database is intact" in result.stdout
