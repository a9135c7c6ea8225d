"""Bearings, activity, population and noise in the console, from a station with two hydrophones."""

import io
import re

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests.support.arrays import BEARING_DEG, CALLS, write_array_recording
from tests.support.command import run_monitor
from tests.support.console import IDLE_STATUS, NOON_MS, publish_events, run_console
from tests.support.pages import (
    FIRST_HOUR_ROUTE,
    assert_layout_fits,
    get_button,
    open_review,
    wait_for_drawing,
)
from tests.support.stations import Station, make_replay_source
from tests.support.tone_detector import write_tone_detector

pytestmark = pytest.mark.slow

PHONE_VIEWPORT = {"width": 360, "height": 740}
GET_ROTATIONS_SCRIPT = "(parts) => parts.map((part) => parseFloat(getComputedStyle(part).rotate))"


@pytest.fixture(scope="module")
def array_console(tmp_path_factory):
    directory = tmp_path_factory.mktemp("array")
    path = write_array_recording(directory / "array.wav")
    source = make_replay_source(path, hydrophone_spacing_m=3, sensitivity_db=-170)
    detect = {"model": write_tone_detector(directory / "tone.onnx"), "call_type_model": False}
    station = Station(directory, "data", source, detect=detect)
    assert run_monitor("run", *station.config).returncode == 0
    with run_console(station.data_directory) as console:
        yield console


def test_clip_plays_its_own_channel_and_so_does_an_older_mono_clip(array_console):
    segment = array_console.get_segments()[0]
    (path,) = array_console.data_directory.glob(f"clips/*/{segment['id']}.flac")
    clip, rate_hz = soundfile.read(path)
    assert (segment["channel"], clip.shape[1]) == (2, 2)
    for samples in clip[:, 1], clip:
        soundfile.write(path, samples, rate_hz)
        response = array_console.get(f"segments/{segment['id']}/sound")
        played, _ = soundfile.read(io.BytesIO(response.content))
        assert np.corrcoef(played, clip[:, 1])[0, 1] > 0.99
        assert array_console.get(f"segments/{segment['id']}/spectrogram").json()["levels"]


def test_bearing_shows_its_error_and_both_sides_and_is_true_with_a_course(array_console, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    readout, parts = page.locator(".bearing .readout"), page.locator(".beam, .array-axis")
    open_review(page, array_console)
    expect(page.locator(".player .details")).to_contain_text("1 pulsed call")
    expect(page.locator(".bearing")).to_contain_text(re.compile(r"60° ± [\d.]+°left or right"))
    rotations_deg = parts.evaluate_all(GET_ROTATIONS_SCRIPT)
    assert rotations_deg == pytest.approx([-BEARING_DEG, BEARING_DEG, 0], abs=1)
    assert_layout_fits(page)
    array_console.execute_sql("UPDATE segments SET true_bearings_deg = '[310, 70]'")
    page.goto(f"{array_console.url}#now")
    expect(readout).to_have_text("310° or 70° true")
    expect(page.locator(".bearing")).to_contain_text("Old bearing")
    assert parts.evaluate_all(GET_ROTATIONS_SCRIPT) == pytest.approx([310, 70, 370], abs=1)
    with publish_events(array_console.data_directory) as events:
        events.append(IDLE_STATUS)
        expect(page.locator(".latest-noise")).to_contain_text("dB re 1 µPa")
        assert_layout_fits(page)
    page.goto(f"{array_console.url}#overview")
    expect(readout).to_have_text("310° or 70° true")


def test_encounter_shows_activity_over_time_and_follows_reviews(array_console, page):
    page.set_viewport_size(PHONE_VIEWPORT)
    segments = array_console.get_segments()
    page.goto(f"{array_console.url}#{FIRST_HOUR_ROUTE}")
    row, card = page.locator(".encounter-list .row"), page.locator(".encounter-review")
    expect(row).to_contain_text("4 click trains, including 2 buzzes, which accompany prey capture")
    expect(page.locator(".statistics")).to_contain_text("dBre 1 µPa, median noise")
    wait_for_drawing(page.get_by_role("img", name="Decidecade band levels"), 20)
    row.click()
    expect(card.locator(".sounds .scale-label")).to_have_text(f"{len(CALLS)} per minute")
    expect(card.locator(".bearings .point").first).to_be_visible()
    assert_layout_fits(page)
    encounter_id = re.search(r"encounter=([^&]+)", page.url)[1]
    timeline = array_console.get(f"encounters/{encounter_id}").json()["timeline"]
    assert [(row["start"] - NOON_MS, row["click_trains"]) for row in timeline["bins"]] == [
        (0, {"buzz": 1}),  # This omits the train that precedes the encounter.
        (60_000, {"slow": 1, "buzz": 1}),
        (120_000, {"fast": 1}),
    ]
    array_console.put_review(segments[1], "rejected")
    array_console.put_review(segments[2], "confirmed", "N04")
    expect(card.locator(".sounds .scale-label")).to_have_text(f"{len(CALLS) - 1} per minute")
    expect(row).to_contain_text("Northern Residents")


def test_encounter_list_is_extended_on_request(array_console, page):
    for index in range(1, 13):
        array_console.execute_sql(
            "INSERT INTO encounters (id, source, stream, start_ns, end_ns, segments, sound_s, "
            "score, simulated) VALUES (?1, 'other', 1, ?2, ?2 + 1, ?1, 9, 1, 0)",
            *(index, (NOON_MS + index * 60_000) * 10**6),
        )
    array_console.execute_sql("INSERT INTO checkpoints VALUES ('other', '{}')")
    page.goto(f"{array_console.url}#{FIRST_HOUR_ROUTE}&source=other")
    expect(page.locator(".encounter-list .row")).to_have_count(10)
    get_button(page, "Show earlier").click()
    expect(page.locator(".encounter-list .row").last).to_contain_text("1 segment ")
    expect(get_button(page, "Show earlier")).to_have_count(0)
