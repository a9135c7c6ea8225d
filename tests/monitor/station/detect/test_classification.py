"""Behavior and call-type classification in the detect process."""

import json
import threading

import pytest

from orca_monitor.inference.model import (
    BUNDLED_CALL_TYPE_MODEL,
    SIMULATED_BEHAVIOR_MODEL,
    load_model,
)
from orca_monitor.station.detect.classifier_queue import ClassifierQueue
from tests.support.command import ISOLATED_STATION_OPTIONS, get_metric_value, run_monitor, run_scan
from tests.support.programs import TIMEOUT_S, wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import make_call_intervals, write_tone_audio


@pytest.mark.slow
def test_call_types_match_scan_and_are_stored_and_counted(start_monitor, make_station, recording):
    station = make_station(make_replay_source(recording))
    detect = start_monitor("detect", *station.config)
    url, expected = detect.get_metrics_url(), [segment["calls"] for segment in run_scan(recording)]
    assert start_monitor("capture", *station.config).wait_for_exit() == (0, "")
    detect.wait_for_event("segment", len(expected))
    segments = detect.get_events("segment")
    assert [segment["calls"] for segment in segments] == expected
    assert [json.loads(row["calls"]) for row in station.get_rows("segments")] == expected
    for segment in segments:
        assert segment["calls_model"] == load_model(BUNDLED_CALL_TYPE_MODEL).hash
        assert all(
            segment["start_s"] <= c["start_s"] < c["end_s"] <= segment["end_s"]
            for c in segment["calls"]
        )
    count = sum(map(len, expected))
    assert count > len(expected)
    wait_until(lambda: get_metric_value(url, "orca_calls_total") == count, "the count")
    assert sum(detect.wait_for_event("encounter_ended")["call_types"].values()) == count
    assert get_metric_value(url, "orca_encounter_calls") == 0


@pytest.mark.parametrize("disabled_value", [False, "none"])
@pytest.mark.slow
def test_calls_are_null_with_reason_without_model(
    start_monitor, make_station, recording, disabled_value
):
    run = start_monitor(
        "run",
        *make_station(
            make_replay_source(recording), detect={"call_type_model": disabled_value}
        ).config,
    )
    assert run.wait_for_exit() == (0, "")
    assert {(e["calls"], e["calls_reason"]) for e in run.get_events("segment")} == {
        (None, "no_model")
    }


@pytest.mark.slow
def test_model_for_another_task_is_rejected(recording, tone_detector_settings, tmp_path):
    options = "--input", recording, "--call-type-model", tone_detector_settings["model"]
    result = run_monitor("run", *ISOLATED_STATION_OPTIONS, *options, cwd=tmp_path)
    assert (result.returncode, "found a detector model" in result.stderr) == (2, True)


@pytest.mark.slow
def test_out_of_distribution_audio_has_unknown_behavior_in_every_output(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path
):
    write_tone_audio(tmp_path / "tones.wav", 30, make_call_intervals(5, 25))
    detect_settings = tone_detector_settings | {"behavior_model": SIMULATED_BEHAVIOR_MODEL}
    station = make_station(
        make_replay_source("tones.wav"), detect=detect_settings, notify=webhook.channel
    )
    detect = start_monitor("detect", *station.config)
    start_monitor("capture", *station.config)
    detect.wait_for_event("notice_sent", 2)

    behaviors = [event["behavior"] for event in detect.get_events("segment")]
    assert [(behavior["label"], behavior["doubt"]) for behavior in behaviors] == [
        ("unknown", "unfamiliar")
    ] * 4
    assert [json.loads(row["behavior"]) for row in station.get_rows("segments")] == behaviors
    url, labels = detect.get_metrics_url(), {"simulated": "true"}
    assert get_metric_value(url, "orca_behavior_seconds_total", label="unknown", **labels) == 8
    assert get_metric_value(url, "orca_behavior_unknown_total", doubt="unfamiliar", **labels) == 4
    report = run_monitor("report", *station.config, "--segments").stdout
    assert "unknown, unfamiliar (simulated)" in report
    for text in (report, webhook.posts[-1]["message"]):
        assert "unknown 100% (simulated model)" in text


def test_queue_preserves_order_and_isolates_failures():
    queue = ClassifierQueue({"behavior": lambda size: {"behavior": 1 / size}}, 60)
    for size in (1, 0, 2):
        queue.submit_segment({"id": size}, size)
    first, failed, last = queue.shut_down()
    assert first == {"id": 1, "behavior": 1, "calls": None, "calls_reason": "no_model"}
    assert (failed["behavior"], failed["behavior_reason"]) == (None, "failed")
    assert last["behavior"] == 0.5


def test_hung_classifier_times_out_without_affecting_the_other():
    released = threading.Event()
    slow_classifier, fast_classifier = lambda _: released.wait(TIMEOUT_S), lambda _: {"calls": []}
    queue = ClassifierQueue({"behavior": slow_classifier, "calls": fast_classifier}, timeout_s=1)
    queue.submit_segment({"id": 1}, None)
    records = wait_until(queue.pop_ready_segments, "the segment")
    released.set()
    assert records == [{"id": 1, "behavior": None, "behavior_reason": "timeout", "calls": []}]
    assert queue.shut_down() == []
