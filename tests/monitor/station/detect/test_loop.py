"""`capture` and `detect` as separate commands."""

import signal
from contextlib import closing

import numpy as np
import pytest
import zmq

from orca_monitor.transport.frame import MAX_FRAME_BYTES, Frame, encode_frame
from orca_monitor.transport.sockets import (
    EVENTS_ADDRESS,
    EventSubscriber,
    bind_socket,
    get_capture_address,
    open_socket,
)
from tests.support.command import get_metric_value, run_scan
from tests.support.pipeline import summarize_segments
from tests.support.programs import TIMEOUT_S, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def write_settings(tmp_path):
    def write_settings(source):
        text = f'data_dir = "."\n[metrics]\nport = 0\n[[sources]]\n{source}'
        (tmp_path / "station.toml").write_text(text)
        return "--config", "station.toml"

    return write_settings


def test_late_detect_process_replays_all_audio(start_monitor, write_settings, recording):
    config = write_settings(f'file = "{recording}"\nspeed = 1000')
    capture = start_monitor("capture", *config)
    url = capture.wait_for_event("capture_started")["metrics"]
    wait_until(
        lambda: get_metric_value(url, "orca_capture_ring_seconds") > 15, "a full ring buffer"
    )
    detect = start_monitor("detect", *config)
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")
    assert summarize_segments(detect.get_events("segment")) == summarize_segments(
        run_scan(recording)
    )


def test_capture_restart_is_a_gap_and_ids_keep_increasing(start_monitor, write_settings):
    config = write_settings("simulator_seed = 0\nspeed = 2\n[detect]\nthreshold = 1e-30")
    detect = start_monitor("detect", *config)
    for run_count in (1, 2):
        capture = start_monitor("capture", *config)
        detect.wait_for_event("segment_started", run_count)
        capture.wait_for_exit(signal.SIGKILL)
    detect.wait_for_event("segment", 2)  # The stall closes it.
    assert detect.wait_for_exit(signal.SIGINT) == (0, "")
    first, second = detect.get_events("segment")
    assert first["id"] < second["id"]
    assert detect.get_events("source_silent")
    assert [(gap["cause"], gap["stream"]) for gap in detect.get_events("gap")] == [
        ("restart", first["stream"])
    ]


def test_malformed_and_oversized_frames_are_counted_and_skipped(
    start_monitor, write_settings, recording, tmp_path, monkeypatch
):
    config = write_settings(f'file = "{recording}"\nunpaced = true')
    detect = start_monitor("detect", *config)
    url = detect.get_metrics_url()
    monkeypatch.chdir(tmp_path)
    valid = encode_frame(Frame("hydrophone", 1, 0, 0, 48_000, np.zeros((10, 1), np.float32)))
    wrong_source = valid.replace(b"hydrophone", b"microphone")
    with bind_socket(open_socket(zmq.XPUB, 10), get_capture_address("hydrophone").frames) as socket:
        assert socket.poll(TIMEOUT_S * 1000)  # Detect has subscribed.
        for message in (b"", valid[:-1], wrong_source, valid + bytes(MAX_FRAME_BYTES)):
            socket.send(message)
        wait_until(lambda: get_metric_value(url, "orca_bad_frames_total") == 4, "the count")
    assert (
        start_monitor("capture", *config).wait_for_exit()
        == detect.wait_for_exit(signal.SIGTERM)
        == (0, "")
    )
    assert summarize_segments(detect.get_events("segment")) == summarize_segments(
        run_scan(recording)
    )


def test_event_socket_publishes_scores_and_segments(
    start_monitor, write_settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    start_monitor("run", *write_settings("simulator_seed = 0\nspeed = 10"))
    latest = {}
    with closing(EventSubscriber(EVENTS_ADDRESS)) as subscriber:

        def has_both_events():
            latest.update((event["event"], event) for event in subscriber.receive_events())
            return {"scores", "segment"} <= latest.keys()

        wait_until(has_both_events, "scores and a segment")
    assert len(latest["scores"]["scores"]) == len(latest["scores"]["start_s"]) > 0
    assert latest["segment"]["simulated"] is True
