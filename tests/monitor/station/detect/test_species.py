"""Species decisions in a running station."""

import json
import os
import signal

import numpy as np
import pytest

from orca_monitor.analysis.events import Segment, SegmentStarted
from orca_monitor.inference.model_set import load_models
from orca_monitor.station.detect.stream_analyzer import LONG_BATCH_S, SHORT_BATCH_S, StreamAnalyzer
from orca_monitor.transport.frame import Frame
from tests.support.command import get_metric_value, run_scan
from tests.support.gated_capture import start_gated_capture
from tests.support.programs import wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import (
    RATE_HZ,
    make_call_intervals,
    make_tone_audio,
    write_tone_audio,
    write_tone_detector,
)


@pytest.fixture
def model_path(tmp_path):
    return write_tone_detector(tmp_path / "species.onnx", with_species=True)


@pytest.mark.slow
def test_other_species_are_stored_and_counted_and_orcas_survive_a_crash(
    start_monitor, make_station, model_path, webhook, tmp_path
):
    song = [(*interval, "humpback") for interval in make_call_intervals(5, 100)]
    audio = write_tone_audio(tmp_path / "audio.wav", 170, [*song, (110, 150)])
    station = make_station(
        make_replay_source(audio),
        detect={"model": model_path, "call_type_model": False},
        notify=webhook.channel,
    )
    capture, gate_path = start_gated_capture(start_monitor, station)
    os.truncate(gate_path, 106)
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("segment_suppressed", len(song))
    url = detect.get_metrics_url()
    assert get_metric_value(url, "orca_species_segments_total", species="humpback") == len(song)
    assert get_metric_value(url, "orca_species_seconds_total") == pytest.approx(2 * len(song))
    for name in ("segments", "suppressed_segments", "suppressed_seconds", "encounters"):
        assert get_metric_value(url, f"orca_{name}_total") == 0
    assert detect.get_events("segment_started") == webhook.posts == []
    clips = [event["clip"] for event in detect.get_events("segment_suppressed")]
    assert all((station.data_directory / clip).is_file() for clip in clips)

    os.truncate(gate_path, 130)
    detect.wait_for_event("notice_sent")
    wait_until(lambda: station.get_rows("outbox", "id") == [], "the delivery to be stored")
    detect.wait_for_exit(signal.SIGKILL)
    unfinished = station.get_rows("segments")[-1]
    assert (unfinished["start_s"], unfinished["behavior_reason"]) == (110, "unfinished")
    assert json.loads(unfinished["species"])["label"] == "orca"
    assert 6 < unfinished["evidence_s"] <= unfinished["end_s"] - 110
    gate_path.unlink()
    detect = start_monitor("detect", *station.config)
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")

    expected = run_scan(audio, "--model", model_path, "--call-type-model", "none", "--suppressed")
    (segment,) = detect.get_events("segment")
    keys = "start_s", "end_s", "score", "species"
    assert [segment[key] for key in keys] == [expected[-1][key] for key in keys]
    assert len(station.get_rows("segments")) == len(station.get_rows("clips")) == len(expected)
    assert [(row["segments"], row["sound_s"]) for row in station.get_rows("encounters")] == [
        (1, 40)
    ]
    assert sum("Orcas heard" in title for title in webhook.titles) == 1


def get_event_times_s(models, samples, use_batches):
    """Return how much audio had arrived at each start and end of an orca segment."""
    frame, times_s, start = Frame("a", 1, 0, 0, RATE_HZ, samples), [], 0
    analyzer = StreamAnalyzer(frame, models, None, save_clips=False)
    while start < len(samples):
        end = start + round((analyzer.batch_s if use_batches else 0.1) * RATE_HZ)
        frame = Frame("a", 1, start, 0, RATE_HZ, samples[start:end])
        for event in analyzer.analyze_audio(frame, frame.samples, None).events:
            if isinstance(event, SegmentStarted | Segment) and not getattr(event, "suppressed", 0):
                times_s.append(end / RATE_HZ)
        start = end
    return np.array(times_s)


def test_batching_delays_no_announcement_by_more_than_a_short_batch(model_path):
    calls = [(10.1 * index, 10.1 * index + (0.8, 3)[index % 2]) for index in range(1, 15)]
    song = [(start_s - 2.5, start_s - 1.5, "humpback") for start_s, _ in calls[::3]]
    samples = make_tone_audio(150, calls + song)[:, None]
    models = load_models(model_path, None, None, False, "cpu")
    delays_s = get_event_times_s(models, samples, True) - get_event_times_s(models, samples, False)
    assert len(delays_s) == 2 * len(calls)
    assert delays_s[::2].max() <= SHORT_BATCH_S + 1e-6
    assert delays_s[1::2].max() < LONG_BATCH_S
