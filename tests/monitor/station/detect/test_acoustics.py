"""Click trains, bearings, activity and band levels, from one recording to every output."""

import csv
import json
import os
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import soundfile

from orca_monitor import (
    OrcaError,
    find_click_trains,
    read_encounters,
    scan,
    scan_array,
    tabulate_segments,
)
from orca_monitor.notifications.messages import create_notification
from orca_monitor.output.activity import format_activity
from orca_monitor.storage.clip_channels import find_clip_channel, select_clip_channel
from tests.support.arrays import (
    BEARING_DEG,
    CALLS,
    DURATION_S,
    RATE_HZ,
    TRAINS,
    write_array_recording,
)
from tests.support.command import get_metric_value, run_monitor
from tests.support.gated_capture import start_gated_capture
from tests.support.records import invoke_report, read_report_rows
from tests.support.stations import make_replay_source

KINDS = ["fast", "buzz", "slow", "buzz", "fast"]
EXPECTED_ACTIVITY = {
    "calls_per_minute": pytest.approx(len(CALLS) / 26 * 60, rel=0.05),
    "whistles_per_minute": 0,
    "click_train_count": 4,  # The first train precedes the encounter.
    "buzz_count": 2,
}


@pytest.fixture(scope="module")
def stereo_path(tmp_path_factory):
    return write_array_recording(tmp_path_factory.mktemp("stereo") / "site_20240601_120000.wav")


def run_command(*args):
    result = run_monitor(*args)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_csv(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.mark.slow
def test_a_scan_lists_stores_and_reports_the_measurements(
    stereo_path, tone_detector_settings, tmp_path
):
    data_dir, clicks_path = tmp_path / "data", tmp_path / "clicks.csv"
    output = run_command(
        *("scan", stereo_path, "--model", tone_detector_settings["model"], "--format", "csv"),
        *("--clicks", clicks_path, "--hydrophone-spacing-m", 3, "--jobs", 2),
        *("--data-dir", data_dir, "--sensitivity-db", -170),
    )
    bearings_deg = [float(row["bearing_deg"]) for row in read_csv(output)]
    assert bearings_deg == pytest.approx([BEARING_DEG] * len(CALLS), abs=1)
    trains = read_csv(clicks_path.read_text())
    assert [(row["file"], row["kind"]) for row in trains] == [(str(stereo_path), k) for k in KINDS]
    assert [float(row["start_s"]) for row in trains] == pytest.approx(
        [train[0] for train in TRAINS], abs=0.02
    )
    with closing(sqlite3.connect(data_dir / "station.sqlite")) as store:
        (activity,) = store.execute("SELECT activity FROM encounters").fetchone()
        store.executescript(
            "INSERT INTO reviews (id, verdict, reviewed_ns) "
            "SELECT id, 'rejected', 0 FROM segments ORDER BY id LIMIT 1 OFFSET 1"
        )
    assert json.loads(activity) == EXPECTED_ACTIVITY
    calls_per_minute = pytest.approx((len(CALLS) - 1) / 26 * 60, rel=0.05)
    (reviewed,) = read_encounters(data_dir)["activity"]
    assert reviewed == EXPECTED_ACTIVITY | {"calls_per_minute": calls_per_minute}

    rows = read_report_rows(data_dir, "--segments")
    bearings_deg = [float(row["bearing_deg"]) for row in rows if row["id"]]
    row_count = len(CALLS) + 1  # The segments and their encounter.
    assert bearings_deg == pytest.approx([BEARING_DEG] * row_count, abs=1)
    for format_name in "table", "html":
        report = invoke_report(data_dir, "--format", format_name).stdout
        assert "last bearing 60° ± 0." in report
        assert "4 click trains, including 2 buzzes, which accompany prey capture" in report
        assert "dB re 1 µPa at 0.5-10 kHz" in report
    levels = read_csv(run_command("report", "--data-dir", data_dir, "--noise"))
    minutes = [row for row in levels if (row["channel"], row["band_hz"]) == ("2", "1000.0")]
    assert [float(row["seconds"]) for row in minutes] == [60, 60, 10]
    assert float(minutes[1]["level_db_re_1upa"]) == pytest.approx(170 - 67.6, abs=0.3)


@pytest.mark.slow
def test_a_station_counts_each_measurement_once_across_a_crash(
    start_monitor, make_station, stereo_path, tone_detector_settings
):
    source = make_replay_source(stereo_path, hydrophone_spacing_m=3)
    station = make_station(source, detect={"model": tone_detector_settings["model"]})
    _, gate_path = start_gated_capture(start_monitor, station)
    os.truncate(gate_path, 82)
    first = start_monitor("detect", *station.config)
    first.wait_for_event("click_train", 3)
    assert get_metric_value(first.get_metrics_url(), "orca_click_trains_total", kind="buzz") == 1
    assert get_metric_value(first.get_metrics_url(), "orca_pulsed_calls_total") == len(CALLS)
    call_count = get_metric_value(first.get_metrics_url(), "orca_calls_total")
    assert get_metric_value(first.get_metrics_url(), "orca_encounter_calls") == call_count > 0
    first.wait_for_exit(signal.SIGKILL)
    os.truncate(gate_path, 1_000)
    second = start_monitor("detect", *station.config)
    encounter = second.wait_for_event("encounter_ended")
    assert encounter["activity"] == EXPECTED_ACTIVITY
    body = create_notification(encounter, False).body
    assert "4 click trains, including 2 buzzes" in body
    assert "Latest bearing 60° ± 0." in body and "left or right of the array's axis." in body

    events = first.get_events("click_train") + second.get_events("click_train")
    assert [event["kind"] for event in events] == KINDS
    assert [row["kind"] for row in station.get_rows("click_trains")] == KINDS
    assert station.get_total_duration_s("band_levels") == 2 * DURATION_S
    segment = first.get_events("segment")[0]
    assert segment["bearing_deg"] == pytest.approx(BEARING_DEG, abs=1)
    assert station.get_rows("segments")[0]["bearing_deg"] == segment["bearing_deg"]
    clip, _ = soundfile.read(station.data_directory / segment["clip"])
    assert clip.shape[1] == 2
    assert select_clip_channel(clip, segment["channel"]).std() > 1.9 * clip[:, 0].std()


def test_the_api_gives_bearings_and_click_trains(stereo_path, tone_detector_settings, tmp_path):
    audio, path = soundfile.read(stereo_path, 24 * RATE_HZ, dtype="int16")[0], tmp_path / "a.wav"
    soundfile.write(path, audio, RATE_HZ)
    options = tone_detector_settings | {"hydrophone_spacing_m": 3}
    with pytest.warns(UserWarning, match="no start time"):
        segments, trains = scan(path, **options), find_click_trains(path, **options)
    table = tabulate_segments(segments, bearings=True)
    assert table["bearing_deg"] == pytest.approx([BEARING_DEG], abs=1)
    assert [s["bearing_deg"] for s in scan_array(audio, RATE_HZ, **options)] == table["bearing_deg"]
    assert (trains["kind"], trains["start_s"]) == (["fast"], pytest.approx([3], abs=0.02))
    with pytest.raises(OrcaError, match="at least 2 channels"):
        scan_array(audio[:, 0], RATE_HZ, **options)
    with pytest.raises(OrcaError, match=r"hydrophone_spacing_m: expected a number from 0\.05"):
        scan(path, hydrophone_spacing_m="3")


def test_an_older_mono_clip_holds_its_segments_channel(tmp_path):
    soundfile.write(tmp_path / "mono.flac", np.zeros(100), RATE_HZ)
    assert find_clip_channel(tmp_path / "mono.flac", 2) == 1
    assert select_clip_channel(np.array([[0.5]]), 2).tolist() == [0.5]


def test_activity_omits_what_was_not_heard():
    activity = dict.fromkeys(EXPECTED_ACTIVITY, 0)
    assert format_activity(activity) == format_activity(None) == ""
    assert format_activity(activity | {"whistles_per_minute": 1.5}) == "1.5 whistles per minute"
