"""Reviews retract, reinstate and confirm the encounters of a real station."""

import signal

import pytest

from tests.support.command import get_metric_value
from tests.support.programs import wait_until
from tests.support.stations import make_replay_source
from tests.support.stores import set_reviews
from tests.support.tone_detector import make_call_intervals, write_tone_audio


@pytest.mark.slow
def test_encounter_follows_reviews_while_open_and_after_downtime(
    make_station, start_monitor, start_gated_capture, tone_detector_settings, webhook, tmp_path
):
    calls = make_call_intervals(5, 30) + make_call_intervals(45, 70)
    write_tone_audio(tmp_path / "audio.wav", 100, calls)
    station = make_station(
        make_replay_source("audio.wav"), detect=tone_detector_settings, notify=webhook.channel
    )
    play_until = start_gated_capture(station)
    detect = start_monitor("detect", *station.config)
    url = detect.get_metrics_url()
    play_until(40)
    detect.wait_for_event("segment", 5)
    rejected_ids = [event["id"] for event in detect.get_events("segment")]
    set_reviews(station.data_directory, rejected_ids, "rejected")
    retracted = detect.wait_for_event("encounter_retracted")
    assert retracted["id"] == detect.wait_for_event("encounter_started")["id"]
    assert (retracted["segments"], retracted["end_reason"]) == (0, None)
    wait_until(lambda: get_metric_value(url, "orca_encounter_active") == 0, "the retraction")

    play_until(80)
    assert detect.wait_for_event("encounter_reinstated")["segments"] >= 3
    wait_until(lambda: get_metric_value(url, "orca_encounter_active") == 1, "the new calls")
    play_until(200)
    ended = detect.wait_for_event("encounter_ended")
    assert (ended["segments"], ended["start_time"]) == (5, "2026-06-01T12:00:45.000Z")
    assert ended["sound_s"] == pytest.approx(10)
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")

    set_reviews(station.data_directory, rejected_ids[:1], "confirmed")
    detect = start_monitor("detect", *station.config)
    confirmed = detect.wait_for_event("encounter_confirmed")
    assert (confirmed["segments"], confirmed["number"]) == (6, 3)
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")
    assert len(webhook.posts) == 4  # Started, retracted, reinstated and ended.
