"""A station on a real PortAudio device."""

import signal
from datetime import UTC, datetime

import pytest

from tests.support.command import ISOLATED_STATION_OPTIONS, get_metric_value, run_monitor, run_scan
from tests.support.pipeline import compute_aligned_iou
from tests.support.programs import full_scale_only, wait_until
from tests.support.prometheus import run_prometheus


@pytest.fixture
def start_station(start_monitor, sound_server):
    return lambda *options: start_monitor(
        "run", *ISOLATED_STATION_OPTIONS, *options, env=sound_server.env
    )


@pytest.fixture(params=["simulated", pytest.param("real", marks=full_scale_only)])
def audio_path(request):
    if request.param == "real":
        return request.getfixturevalue("shared_directory") / "samples/orcasound_lab_20170927.wav"
    return request.getfixturevalue("recording")


@pytest.mark.slow
def test_sound_card_segments_match_scan_and_reach_prometheus(
    start_station, sound_server, audio_path, tmp_path
):
    run = start_station("--input", "hydro")
    urls = [run.wait_for_event(f"{role}_started")["metrics"] for role in ("detect", "capture")]
    with run_prometheus(tmp_path, *urls) as query:
        sound_server.play_file(audio_path)
        quiet_at_s = get_metric_value(urls[1], "orca_capture_audio_seconds_total") + 4
        wait_until(lambda: query(f"orca_audio_seconds_total > {quiet_at_s}"), "a late scrape")
        assert query("orca_segments_total") == [len(run.get_events("segment_started"))]
        assert query("up") == [1, 1]
        assert query("orca_capture_up") == query('orca_model_info{task="detector"}') == [1]
    assert run.wait_for_exit(signal.SIGINT) == (0, "")
    assert compute_aligned_iou(run.get_events("segment"), run_scan(audio_path)) >= 0.8
    assert run.get_process_ids() == []


@pytest.mark.parametrize("fault", ["unplugged", "frozen"])
@pytest.mark.slow
def test_lost_device_is_a_gap_and_recovers(start_station, sound_server, fault):
    run = start_station("--input", "hydro", "--rate-hz", 16_000)
    url = run.wait_for_event("capture_started")["metrics"]
    if fault == "frozen":
        sound_server.process.send_signal(signal.SIGSTOP)
    else:
        sound_server.kill_server()
    lost = run.wait_for_event("device_lost")
    wait_until(lambda: get_metric_value(url, "orca_capture_up") == 0, "capture to be down")
    restored_at = datetime.now(UTC)
    if fault == "frozen":
        sound_server.process.send_signal(signal.SIGCONT)
    else:
        sound_server.start_server()
    run.wait_for_event("device_recovered")
    wait_until(lambda: get_metric_value(url, "orca_capture_up") == 1, "capture to be up")
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")
    gaps = run.get_events("gap")
    outage = restored_at - datetime.fromisoformat(lost["time"])
    assert {gap["cause"] for gap in gaps} == {"lost"}
    assert sum(gap["end_s"] - gap["start_s"] for gap in gaps) > outage.total_seconds()
    assert run.get_process_ids() == []


@pytest.mark.slow
def test_device_is_awaited_and_tracked_by_exact_name_across_index_changes(
    start_monitor, make_station, sound_server, recording
):
    sound_server.set_device_names("aaa")
    station = make_station({"device": "hydro", "rate_hz": 16_000})
    run = start_monitor("run", *station.config, env=sound_server.env)
    url = run.get_metrics_url()
    assert 'device "hydro" not found' in run.wait_for_event("device_lost")["reason"]
    assert get_metric_value(url, "orca_listening") == 0
    sound_server.set_device_names("hydro")
    wait_until(lambda: get_metric_value(url, "orca_listening") == 1, "the late device")

    sound_server.set_device_names("aaa", "hydro2")  # This name also matches the settings.
    sound_server.kill_server()
    sound_server.start_server()
    run.wait_for_event("device_lost", 2)
    wait_until(lambda: get_metric_value(url, "orca_listening") == 0, "loss of input")
    assert len(run.get_events("device_recovered")) == 1
    sound_server.set_device_names("aaa", "bbb", "hydro2", "hydro")
    run.wait_for_event("device_recovered", 2)
    sound_server.play_file(recording)
    assert run.wait_for_event("segment_started")
    assert run.get_events("process_restarted") == []


@pytest.mark.slow
def test_max_sample_rate_is_analyzed_on_every_channel(start_station):
    run = start_station("--input", "HYD", "--rate-hz", 384_000, "--channels", 2)
    url = run.wait_for_event("detect_started")["metrics"]
    wait_until(lambda: get_metric_value(url, "orca_audio_seconds_total") > 1, "audio")
    assert run.wait_for_event("capture_started")["rate_hz"] == 384_000
    assert get_metric_value(url, "orca_level_dbfs", channel="2") < -90


@pytest.mark.slow
def test_missing_device_is_a_one_line_error(start_station):
    run = start_station("--input", "Scarlet")
    expected_error = 'error: device "Scarlet" not found, or in use; run "orca-monitor devices"\n'
    assert run.wait_for_exit() == (1, expected_error)
    assert run.get_process_ids() == []


def test_devices_command_lists_sound_card(sound_server):
    lines = run_monitor("devices", env=sound_server.env).stdout.splitlines()
    assert "hydro" in [line.split()[-1] for line in lines]
