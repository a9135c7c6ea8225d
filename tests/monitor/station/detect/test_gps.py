"""A station with a real gpsd, and no network."""

import json
import signal
import time
from contextlib import closing
from dataclasses import replace
from functools import reduce
from operator import xor
from types import SimpleNamespace

import pytest

from orca_monitor import timestamps
from orca_monitor.output.formats import format_bearing
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.gpsd import parse_fix
from orca_monitor.station.detect import gps
from orca_monitor.storage.notes import Note, get_notes, save_note
from orca_monitor.storage.queries import open_transaction
from orca_monitor.storage.repairs import retime_host_records
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import NS_PER_S
from tests.support.command import get_metric_value, run_monitor
from tests.support.programs import (
    is_port_open,
    require_programs,
    reserve_port,
    run_in_background,
    wait_until,
)
from tests.support.tone_detector import make_call_intervals, write_tone_audio


def generate_nmea_sentences(second):
    for body in (
        f"GPRMC,1200{second:02},A,4833.000,N,12310.200,W,5.0,90.0,010626,,",
        f"GPGGA,1200{second:02},4833.000,N,12310.200,W,1,08,0.9,2.0,M,0.0,M,,",
    ):
        yield f"${body}*{reduce(xor, body.encode()):02X}\r\n"


@pytest.mark.slow
def test_segment_has_gps_position_and_fix_age(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    require_programs("gpsfake", "gpsd")
    (tmp_path / "track.nmea").write_text(
        "".join(s for n in range(60) for s in generate_nmea_sentences(n))
    )
    write_tone_audio(
        tmp_path / "audio.wav", 600, make_call_intervals(1, 590, period_s=4, length_s=1.5)
    )
    port = reserve_port()
    unreachable = [{"url": f"json://127.0.0.1:{reserve_port()}"}]
    station = make_station(
        {"file": "audio.wav", "gpsd": f"127.0.0.1:{port}"},
        detect=tone_detector_settings,
        notify=unreachable,
    )
    run = start_monitor("run", *station.config)
    run.wait_for_event("gps_lost")
    assert run.wait_for_event("segment_started")["position"] is None

    def get_latest_fix_age_s():
        positions = [event["position"] for event in run.get_events("segment") if event["position"]]
        return positions[-1]["age_s"] + 1e-9 if positions else 0

    with run_in_background(
        "gpsfake", "-q", "-c", 0.1, "-P", port, tmp_path / "track.nmea"
    ) as gpsfake:
        wait_until(
            lambda: is_port_open(port) and 0 < get_latest_fix_age_s() < 6, "a fresh position"
        )
        gpsfake.terminate()  # On SIGTERM it also stops gpsd.
        gpsfake.wait()
    wait_until(lambda: get_latest_fix_age_s() > 6, "the fix to age")
    assert get_metric_value(run.get_metrics_url(), "orca_gps_fix_age_seconds") > 6
    run.wait_for_event("notice_delayed")
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")
    position = run.get_events("segment")[-1]["position"]
    assert (position["latitude"], position["longitude"]) == pytest.approx((48.55, -123.17))
    assert "course_deg" not in position or position["age_s"] <= 10
    report = run_monitor("report", *station.config, "--segments", "--format", "csv").stdout
    assert "48.55,-123.17," in report.splitlines()[-1]


@pytest.mark.parametrize(
    "line",
    [
        b'{"class":"TPV","mode":1,"lat":48.5,"lon":-123.1}',
        b'{"class":"TPV","mode":3}',
        b'{"class":"TPV","mode":3,"lat":NaN,"lon":0}',
        b'{"class":"TPV","mode":3,"lat":"48","lon":0}',
        b"[]",
        b"\xff",
    ],
)
def test_gpsd_report_without_valid_fix_is_ignored(line):
    assert parse_fix(line, 0) is None


@pytest.fixture
def open_track(tmp_path, monkeypatch):
    """Return a function that opens a track, and adds (time_s, course_deg, speed_m_s) reports."""

    def open_with_reports(reports=(), **settings):
        fixes = []
        for time_s, course_deg, speed_m_s in reports:
            report = {"class": "TPV", "mode": 3, "lat": 48.5, "lon": -123.1}
            line = json.dumps(report | {"track": course_deg, "speed": speed_m_s}).encode()
            fixes.append(parse_fix(line, time_s * NS_PER_S))
        client = SimpleNamespace(drain_fixes=lambda: [fixes.pop(0) for _ in range(len(fixes))])
        monkeypatch.setattr(gps, "GpsdClient", lambda *_: client)
        settings |= {"simulator_seed": 0, "gpsd": "127.0.0.1:1", "hydrophone_spacing_m": 3.0}
        track = gps.GpsTrack(SourceSettings(name="boat", **settings), store)
        track.record_fixes()
        assert store.commit()
        return track

    with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
        yield open_with_reports


@pytest.mark.parametrize(
    ("reports", "array_angle_deg", "expected"),
    [
        ([(90, 98, 2), (100, 100, 2)], 0.0, [70, 130]),
        ([(100, 100, 2)], -90.0, [340, 40]),
        ([(90, 355, 2), (100, 0, 2)], 0.0, [330, 30]),
        ([(70, 10, 2), (100, 100, 2)], 0.0, [70, 130]),
        ([(90, None, None), (91, 100, 2), (100, 100, 2)], 0.0, [70, 130]),
        ([(90, 60, 2), (100, 100, 2)], 0.0, None),
        ([(100, 100, 0.5)], 0.0, None),
        ([(85, 100, 2)], 0.0, None),
        ([(100, "east", 2)], 0.0, None),
    ],
    ids=[
        "towed",
        "athwart",
        "north",
        "settled",
        "partial",
        "turning",
        "drifting",
        "stale",
        "invalid",
    ],
)
def test_true_bearings_need_a_steady_course(open_track, reports, array_angle_deg, expected):
    live_track = open_track(reports, array_angle_deg=array_angle_deg)
    for track in (live_track, open_track(array_angle_deg=array_angle_deg)):  # After a restart.
        assert track.get_true_bearings(30, 100 * NS_PER_S, 102 * NS_PER_S) == expected


def test_partial_report_keeps_the_course_of_the_previous_one():
    partial = b'{"class":"TPV","mode":3,"lat":48.5,"lon":-123.1}'
    fixes = [parse_fix(partial[:-1] + b',"track":90.0,"speed":2.5}', 0)]
    for time_s in (1, 2):
        fixes.append(parse_fix(partial, time_s * NS_PER_S, fixes[0]))
    assert [fix.course_deg for fix in fixes] == [90, 90, None]


def test_text_gives_both_true_bearings():
    segment = {"bearing_deg": 30, "bearing_error_deg": 1.5, "true_bearings_deg": [359.8, 59.8]}
    expected = "bearing 30° ± 1.5° left or right of the array's axis (000° or 060° true)"
    assert format_bearing(segment) == expected


def test_clock_correction_retimes_only_what_was_timed_on_the_wrong_clock(
    open_track, monkeypatch, tmp_path
):
    now_s, step_s = int(time.time()), 600

    def set_boot_time(age_s):
        monkeypatch.setattr(timestamps, "get_boot_time_ns", lambda: (now_s - age_s) * NS_PER_S)

    def convert_to_ages_s(*times_ns):
        return tuple(now_s - time_ns // NS_PER_S for time_ns in times_ns)

    set_boot_time(1000)
    open_track([(now_s - 900, 0, 2)])
    with open_transaction(tmp_path) as store:
        earlier_boot_ns = (now_s - 2000) * NS_PER_S, (now_s - 1900) * NS_PER_S
        save_note(store, Note(None, "boat", *earlier_boot_ns, ("milling",)))
        save_note(store, Note(None, "boat", (now_s - 900) * NS_PER_S, None, ("foraging",)))
    set_boot_time(1000 - step_s)
    track = open_track([(now_s - 10, 0, 2)])
    with open_transaction(tmp_path) as store:
        save_note(store, replace(get_notes(store, "boat")[0], end_ns=(now_s - 10) * NS_PER_S))

    for _ in range(2):  # A replay may repeat the correction.
        track.retime_fixes(clock := timestamps.read_host_clock())
        with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
            retime_host_records(store, "boat", clock)

    for fixes in (track.fixes, open_track().fixes):
        assert convert_to_ages_s(*(fix.time_ns for fix in fixes)) == (900 - step_s, 10)
    with open_transaction(tmp_path) as store:
        ages_s = [convert_to_ages_s(n.start_ns, n.end_ns) for n in get_notes(store, "boat")]
    assert ages_s == [(900 - step_s, 10), (2000, 1900)]
