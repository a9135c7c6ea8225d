"""`run`, with its real processes."""

import os
import signal
import socket
import time
from datetime import UTC, datetime

import pytest
import soundfile

from orca_monitor.inference.model import BUNDLED_DETECTOR, SIMULATED_BEHAVIOR_MODEL
from orca_monitor.station.data_directory import allocate_stream_id
from tests.support.command import ISOLATED_STATION_OPTIONS, get_metric_value, run_scan
from tests.support.pipeline import summarize_segments
from tests.support.programs import wait_until

# At this threshold every frame is detected, so a segment is open from the first second on.
DETECT_EVERYTHING = ("--threshold", "1e-30")


@pytest.fixture
def start_unpaced(start_monitor, tmp_path):
    def start_unpaced(file, *options):
        (tmp_path / "quick.toml").write_text('[[sources]]\nfile = "-"\nunpaced = true')
        return start_monitor(
            "run", "--config", "quick.toml", "--input", file, *ISOLATED_STATION_OPTIONS, *options
        )

    return start_unpaced


def assert_identical_to_scan(start_unpaced, file):
    behavior = "--behavior-model", SIMULATED_BEHAVIOR_MODEL
    run, expected = start_unpaced(file, *behavior), run_scan(file, *behavior)
    assert run.wait_for_exit() == (0, "")
    segments = run.get_events("segment")
    assert summarize_segments(segments) == summarize_segments(expected) != []
    for live, offline in zip(segments, expected, strict=True):
        assert live["behavior"] == offline["behavior"] or live["behavior_reason"] == "timeout"
    assert [e["id"] for e in run.get_events("segment_started")] == [e["id"] for e in segments]
    assert run.get_events("gap") == run.get_process_ids() == []


@pytest.mark.slow
def test_simulated_file_gives_the_same_segments_as_scan(start_unpaced, recording):
    assert_identical_to_scan(start_unpaced, recording)


@pytest.mark.slow
def test_real_orcas_give_the_same_segments_as_scan(start_unpaced, shared_directory):
    assert_identical_to_scan(start_unpaced, shared_directory / "samples/orcasound_lab_20170927.wav")


@pytest.mark.slow
def test_truncated_file_is_analyzed_before_the_error(start_unpaced, recording, tmp_path):
    (tmp_path / "cut.wav").write_bytes(recording.read_bytes()[:-1000])
    run = start_unpaced("cut.wav")
    code, errors = run.wait_for_exit()
    assert (code, errors.count("\n")) == (1, 1)
    assert "cut.wav: the file is truncated" in errors
    assert len(run.get_events("segment")) == len(run_scan(recording))


@pytest.mark.slow
def test_nan_in_a_file_is_a_gap(start_unpaced, recording, tmp_path):
    samples, rate_hz = soundfile.read(recording, frames=240_000)
    samples[rate_hz : 2 * rate_hz] = float("nan")
    soundfile.write(tmp_path / "nan.wav", samples, rate_hz, "FLOAT")
    run = start_unpaced("nan.wav")
    assert run.wait_for_exit() == (0, "")
    assert [(gap["start_s"], gap["cause"]) for gap in run.get_events("gap")] == [(1, "not_finite")]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_signal_closes_open_segment_and_stops_all_processes(
    start_monitor, recording, signal_number
):
    started_at = datetime.now(UTC)
    run = start_monitor("run", "--input", recording, *ISOLATED_STATION_OPTIONS, *DETECT_EVERYTHING)
    opened = run.wait_for_event("segment_started")
    assert run.wait_for_exit(signal_number) == (0, "")
    (segment,) = run.get_events("segment")
    assert (segment["id"], segment["behavior"]) == (opened["id"], None)
    assert started_at < datetime.fromisoformat(segment["start_time"]) < datetime.now(UTC)
    assert all("time" in event for event in run.get_events())
    assert len(run.get_events("behavior_off")) == 1
    assert run.get_process_ids() == []


@pytest.mark.slow
def test_children_exit_when_supervisor_is_killed(start_monitor, recording):
    run = start_monitor("run", "--input", recording, *ISOLATED_STATION_OPTIONS, *DETECT_EVERYTHING)
    run.wait_for_event("segment_started")
    run.wait_for_exit(signal.SIGKILL)
    wait_until(lambda: not run.get_process_ids(), "the children to stop")
    assert len(run.get_events("segment")) == 1


@pytest.mark.slow
def test_file_capture_is_not_restarted(start_monitor, recording):
    run = start_monitor("run", "--input", recording, *ISOLATED_STATION_OPTIONS)
    run.wait_for_event("capture_started")
    os.kill(*run.get_process_ids("capture"), signal.SIGKILL)
    code, errors = run.wait_for_exit()
    assert (code, run.get_process_ids()) == (1, [])
    assert "the capture hydrophone process was killed by signal 9" in errors


@pytest.mark.slow
def test_one_detect_process_serves_several_sources(start_monitor, tmp_path):
    source = "[[sources]]\nsimulator_seed = 0\nspeed = 10\n"
    (tmp_path / "two.toml").write_text(
        f'{source}name = "a"\nrate_hz = 16000\n{source}name = "b"\nrate_hz = 96000\nchannels = 2'
    )
    long_path = tmp_path / ("directory-longer-than-a-socket-path-" * 5)
    run = start_monitor("run", "--config", "two.toml", "--data-dir", long_path, "--metrics-port", 0)
    url = run.wait_for_event("detect_started")["metrics"]
    for name in "ab":
        wait_until(
            lambda name=name: get_metric_value(url, "orca_segments_total", source=name), "a segment"
        )
    assert -100 < get_metric_value(url, "orca_level_dbfs", source="b", channel="2") < 0
    assert get_metric_value(url, "orca_source_simulated") == 2
    assert get_metric_value(url, "orca_lost_seconds_total") == 0


@pytest.mark.parametrize(
    ("options", "code", "expected_error"),
    [
        (["--input", "absent.wav"], 1, "absent.wav: no such file"),
        (["--input", "./notes.txt"], 1, "notes.txt: not an audio file"),
        (["--config", "absent.toml"], 2, "absent.toml"),
        (["--config", "notes.txt"], 2, "not valid TOML"),
        (["--model", SIMULATED_BEHAVIOR_MODEL], 2, "found a behavior model"),
        (["--behavior-model", BUNDLED_DETECTOR], 2, "found a detector model"),
        (["--data-dir", "notes.txt"], 1, "cannot write to data_dir"),
    ],
)
@pytest.mark.slow
def test_startup_failure_is_a_one_line_error(
    start_monitor, recording, tmp_path, options, code, expected_error
):
    (tmp_path / "notes.txt").write_text("field notes")
    defaults = () if "--data-dir" in options else ISOLATED_STATION_OPTIONS
    assert_rejected(
        start_monitor("run", "--input", recording, *defaults, *options),
        code,
        expected_error,
    )


@pytest.mark.parametrize("command", ["run", "capture", "detect", "doctor"])
@pytest.mark.parametrize("key", ["min_sound", "min_sound_s"])
def test_misspelled_or_unsatisfiable_setting_is_rejected_by_name(
    start_monitor, make_station, command, key
):
    station = make_station({"simulator_seed": 0}, encounters={key: 600})
    assert_rejected(start_monitor(command, *station.config), 2, key)


@pytest.mark.slow
def test_port_in_use_is_a_one_line_error(start_monitor, recording):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        run = start_monitor(
            "run", "--input", recording, *ISOLATED_STATION_OPTIONS, "--metrics-port", port
        )
        assert_rejected(run, 1, f"metrics port {port}")


@pytest.mark.slow
def test_second_station_cannot_lock_the_same_data_directory(start_monitor, make_station):
    station = make_station({"simulator_seed": 0})
    first = start_monitor("run", *station.config)
    first.wait_for_event("detect_started")
    first.wait_for_event("capture_started")
    assert_rejected(start_monitor("run", *station.config), 1, "already running here")
    assert first.wait_for_exit(signal.SIGTERM) == (0, "")


def assert_rejected(run, code, expected_error):
    actual_code, errors = run.wait_for_exit()
    assert (actual_code, errors.count("\n"), run.get_process_ids()) == (code, 1, []), errors
    assert expected_error in errors


def test_stream_ids_increase_when_clock_steps_back(tmp_path, monkeypatch):
    stream_ids = [allocate_stream_id(tmp_path), allocate_stream_id(tmp_path)]
    monkeypatch.setattr(time, "time", lambda: 0.0)
    stream_ids.append(allocate_stream_id(tmp_path))
    assert stream_ids[0] < stream_ids[1] < stream_ids[2]
    assert len(list(tmp_path.iterdir())) == 1
