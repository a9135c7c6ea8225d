"""A log that nobody reads never stops the station."""

import fcntl
import json
import os
import signal
import subprocess

import pytest

from orca_monitor.station import telemetry
from orca_monitor.station.telemetry import LogWriter
from tests.support.command import COMMAND, get_metric_value
from tests.support.programs import TIMEOUT_S, run_in_background, wait_until
from tests.support.tone_detector import make_call_intervals, write_tone_audio

PIPE_BYTES = 4096


@pytest.fixture
def pipe():
    read_fd, write_fd = os.pipe()
    fcntl.fcntl(write_fd, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    with os.fdopen(read_fd, "rb", buffering=0) as reader, os.fdopen(write_fd, "wb") as writer:
        yield reader, writer


def test_lines_beyond_the_queue_are_dropped_counted_and_reported(pipe, monkeypatch):
    monkeypatch.setattr(telemetry, "MAX_QUEUED_BYTES", 2000)
    reader, log = pipe[0], LogWriter(pipe[1].fileno())
    os.write(pipe[1].fileno(), b"\n" * PIPE_BYTES)
    for index in range(100):
        log.log_event("info", {"event": "test", "index": index})
    reader.read(PIPE_BYTES)
    log.close()
    events = [json.loads(line) for line in reader.read(PIPE_BYTES).splitlines()]
    indices = [event["index"] for event in events if event["event"] == "test"]
    counts = [event["count"] for event in events if event["event"] == "log_lines_dropped"]
    assert indices == list(range(len(indices))) != []
    assert counts == [log.dropped_count] == [100 - len(indices)]


@pytest.mark.slow
def test_station_outlives_a_stalled_and_then_closed_log(
    pipe, make_station, tone_detector_settings, webhook, tmp_path
):
    audio = write_tone_audio(tmp_path / "calls.wav", 3000, make_call_intervals(1, 3000))
    source = {"file": audio, "speed": 50}
    station = make_station(source, detect=tone_detector_settings, notify=webhook.channel)
    with run_in_background(COMMAND, "run", *station.config, stdout=pipe[1]) as run:
        events = map(json.loads, pipe[0])
        url = next(event["metrics"] for event in events if event["event"] == "detect_started")
        wait_until(lambda: len(station.get_rows("segments")) > 20, "more than the pipe holds")
        wait_until(lambda: webhook.posts, "the notification")
        assert get_metric_value(url, "orca_log_lines_dropped_total") == 0
        pipe[0].close()
        wait_until(lambda: get_metric_value(url, "orca_log_lines_dropped_total"), "dropped lines")
        row_count = len(station.get_rows("segments"))
        wait_until(lambda: len(station.get_rows("segments")) > row_count + 3, "more segments")
        run.send_signal(signal.SIGTERM)
        assert run.wait(TIMEOUT_S) == 0


@pytest.mark.slow
def test_signal_stops_a_process_whose_log_is_stalled(pipe, make_station):
    os.write(pipe[1].fileno(), b"\n" * PIPE_BYTES)
    station = make_station({"simulator_seed": 0, "unpaced": True, "rate_hz": 24_000})
    command = COMMAND, "capture", *station.config
    with run_in_background(*command, stdout=pipe[1], stderr=subprocess.STDOUT) as capture:
        wait_until(lambda: any(station.data_directory.glob("streams/*/*")), "the stream")
        capture.send_signal(signal.SIGTERM)
        assert capture.wait(TIMEOUT_S) == 0
