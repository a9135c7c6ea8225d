"""The Now, History, notes, site filter and overview pages, in Chromium."""

import re
import signal
from datetime import datetime

import pytest
from playwright.sync_api import expect

from orca_monitor import store_recordings
from orca_monitor.filter_training.state import ActiveDetector, write_active_detector
from tests.support.console import (
    HOUR_MS,
    IDLE_STATUS,
    NOON_MS,
    SOURCE,
    TONE_SOURCE,
    publish_events,
    read_console_url,
    run_console,
)
from tests.support.pages import (
    AUDIO_SPY_SCRIPT,
    FIRST_HOUR_ROUTE,
    MARKUP,
    assert_layout_fits,
    get_button,
    get_selected_row,
    wait_for_drawing,
    wait_for_saves,
)
from tests.support.programs import wait_until
from tests.support.site_filter import write_site_recording

pytestmark = pytest.mark.slow


def test_now_page_draws_and_plays_the_demo_and_reports_disconnection(start_monitor, open_device):
    page = open_device()
    page.add_init_script(AUDIO_SPY_SCRIPT)
    responses = []
    page.on("response", lambda response: responses.append(response))
    demo = start_monitor("demo")
    page.goto(read_console_url(demo))
    expect(page.get_by_text("Simulated data")).to_be_visible()
    get_button(page, "Listen live").click()
    expect(page.locator(".segment-marker").first).to_be_attached()
    wait_for_drawing(page.get_by_role("img", name="Live spectrogram"), 50)
    wait_for_drawing(page.get_by_role("img", name="Orca score"), 3)
    expect(page.locator(".channel")).to_contain_text("dBFS")
    count_script = "playedBuffers.filter((b) => b.wasPlayed && b.peak > 0).length"
    wait_until(lambda: page.evaluate(count_script) > 5, "audible audio")
    # On a loaded machine, frames arrive in bursts, for which the server raises its limit.
    delay_s = page.evaluate("Math.max(...playedBuffers.map((b) => b.delayS))")
    limits_s = [float(response.headers.get("x-max-delay-s", 0)) for response in responses]
    assert delay_s <= max(limits_s) + 0.01
    page.get_by_label("Gain").fill("33")
    expect(page.get_by_text("Gain 33 dB")).to_be_visible()
    assert demo.wait_for_exit(signal.SIGINT) == (0, "")
    expect(page.get_by_role("heading", level=1)).to_have_text("No connection")
    assert demo.get_process_ids() == []


def test_pages_track_a_station_from_a_corrupt_database_until_its_exit(
    tmp_path_factory, open_device
):
    page = open_device()
    data_directory = tmp_path_factory.mktemp("now")
    (data_directory / "station.sqlite").write_text("not a database" * 100)
    headline = page.get_by_role("heading", level=1)
    page.add_init_script(AUDIO_SPY_SCRIPT)
    with run_console(data_directory) as console:
        assert "the store is corrupt" in console.command.process.stderr.readline()
        page.goto(console.url)
        expect(page.locator("#banners")).to_contain_text("the store is corrupt")
        (data_directory / "station.sqlite").unlink()
        for name, expected_text in {
            "history": "Unknown: the station was not listening",
            "review": "Nothing is waiting",
            "notes": "No notes yet",
            "teach": "No site filter",
            "now": "The data directory has no station database",
        }.items():
            page.goto(f"{console.url}#{name}")
            expect(page.get_by_text(expected_text)).to_be_visible()
        expect(headline).to_have_text("Not listening")
        assert list(data_directory.iterdir()) == []
        page.get_by_label("Alarm").check()
        with publish_events(data_directory) as events:
            fix = {"latitude": 48.55833, "longitude": -123.999999, "age_s": 1}
            channels = [{"level_dbfs": -200, "fault": "flat"}, *IDLE_STATUS["channels"]]
            events += [IDLE_STATUS | {"position": fix, "channels": channels}]
            expect(headline).to_have_text("No orcas heard")
            expect(page.locator(".position")).to_contain_text("48° 33.500′ N124° 00.000′ W")  # noqa: RUF001
            expect(page.locator(".channel").first).to_contain_text("Flat line")
            is_ringing_script = "playedBuffers.some(({isLooping}) => isLooping)"
            assert not page.evaluate(is_ringing_script)
            events += [IDLE_STATUS | {"source": "south", "encounter": "e", "recording": True}]
            get_button(page, "south Orcas present").click()
            expect(headline).to_have_text("Orcas present")
            expect(page.get_by_text("replays a recording")).to_be_visible()
            assert page.evaluate(is_ringing_script)
            get_button(page, "Orcas at south").click()
            assert not page.evaluate(is_ringing_script)
        expect(headline).to_have_text("Not listening")


def test_history_page_shows_outages_plays_a_segment_and_downloads_reports(console, page):
    page.goto(f"{console.url}#{FIRST_HOUR_ROUTE}")
    expect(page.locator(".statistics")).to_contain_text(
        f"1encounter{len(console.get_segments())}orca segments"
    )
    page.get_by_text("Not listening: ").click()
    expect(page.get_by_role("listitem").last).to_contain_text("06:00: off or without audio")
    expect(page.get_by_role("heading", name="Behavior (simulated model)")).to_be_visible()
    near_miss = {"x": page.locator(".track .encounter").bounding_box()["width"] + 15, "y": 20}
    page.locator(".encounters .track").click(position=near_miss)
    expect(page.get_by_text("Review the whole encounter")).to_be_visible()
    wait_for_drawing(page.get_by_role("img", name="Spectrogram of the segment"), 50)
    get_button(page, "Play").click()
    wait_until(lambda: page.locator("audio").evaluate("(a) => a.currentTime") > 0, "playback")
    with page.expect_download() as download:
        page.get_by_role("link", name="Raven").click()
    assert download.value.path().read_text().startswith("Selection\tView")
    get_button(page, "Earlier").click()
    expect(page.get_by_text("Unknown: the station was not listening")).to_be_visible()
    get_button(page, "Go to when it last listened").click()
    expect(page.locator(".track .encounter")).to_be_visible()
    get_button(page, "7 days").click()  # The period includes only two minutes of its last bin.
    expect(page.locator(".segments .bar")).to_have_css("width", "3px")


def test_history_period_is_chosen_by_typed_date_and_hour_and_is_never_stale(console, page):
    page.goto(f"{console.url}#{FIRST_HOUR_ROUTE}")
    expect(page.locator(".statistics")).to_contain_text("1encounter")
    with page.route("**/api/history?*", lambda route: route.abort()):
        get_button(page, "Earlier").click()
        expect(page.get_by_role("alert")).to_contain_text("This period is not loaded")
        expect(page.locator(".statistic, .timeline, .encounter-list .row")).to_have_count(0)
    page.get_by_label("Day").click(position={"x": 22, "y": 24})
    page.keyboard.type("11022025", delay=30)  # Daylight saving ended on this day.
    expect(page.locator(".statistic").last).to_have_text("25 h 00 minnot listening")
    expect(page.get_by_label("Day")).to_have_value("2025-11-02")
    page.get_by_label("Hour").select_option(index=3)  # The second 01:00.
    end_ms = datetime.fromisoformat("2025-11-02T02:00-08:00").timestamp() * 1_000
    expect(page).to_have_url(re.compile(rf"length=1\+h&until={end_ms:.0f}"))


def test_history_list_stays_current_and_links_to_the_review_page(console, page):
    segment = console.get_segments()[3]
    page.goto(f"{console.url}#{FIRST_HOUR_ROUTE}")
    page.locator(".listing .row").nth(3).click()
    console.put_review(segment, "unsure")
    expect(get_selected_row(page)).to_contain_text("Unsure")
    page.get_by_role("link", name="Review it").click()
    get_button(page, "Not orca").click()
    wait_for_saves(page)
    assert console.get_reviews() == {segment["id"]: ("rejected", None)}


def test_overview_shows_every_source(console, page):
    page.goto(f"{console.url}#now")
    get_button(page, "All sources").click()
    expect(page.get_by_role("region", name=SOURCE)).to_contain_text("Not listening")
    page.get_by_role("region", name=TONE_SOURCE).get_by_role("link", name="55 segments").click()
    expect(page.locator(".statistics")).to_contain_text("of other species: 3 humpback")


def test_note_edited_on_one_device_is_not_reopened_after_another_ends_it(
    console, page, open_device
):
    phone = open_device()
    for device in page, phone:
        device.goto(f"{console.url}#notes")
    get_button(page, "Foraging Chasing").dblclick()
    expect(get_button(phone, "Foraging Chasing")).to_have_attribute("aria-pressed", "true")
    expect(phone.locator(".note-status")).to_contain_text("a highlighted one to stop it")
    with page.expect_download():
        page.get_by_role("link", name="Observations only").click()
    expect(page.get_by_text("open note is omitted")).to_be_visible()
    console.execute_sql("UPDATE notes SET start_ns = start_ns - 60000000000")
    phone.locator(".row").click()
    phone.get_by_label("Remark").fill(MARKUP)
    get_button(page, "Out of sight").click()
    wait_for_saves(page)
    get_button(phone, "Save").click()
    expect(phone.get_by_role("dialog")).to_contain_text("Another device has changed this note")
    expect(phone.get_by_label("To", exact=True)).not_to_have_value("")
    get_button(phone, "Save").click()
    expect(page.locator(".remark")).to_have_text(MARKUP)
    assert console.execute_sql("SELECT end_ns IS NULL, behaviors FROM notes") == [(0, "foraging")]


def test_earlier_note_is_validated_saved_once_and_deleted(console, open_device):
    page, questions = open_device(), []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.goto(f"{console.url}#notes")
    get_button(page, "Add an earlier note").click()
    page.get_by_label("Milling").check()
    page.get_by_label("From", exact=True).fill("2026-06-01T05:00")
    page.get_by_label("To", exact=True).fill("2090-06-01T06:00")
    get_button(page, "Save").click()
    expect(page.get_by_role("dialog")).to_contain_text("in the future")
    assert "a.m. or p.m." in questions.pop()
    console.post_note(NOON_MS + HOUR_MS, NOON_MS + 2 * HOUR_MS, "foraging")
    page.get_by_label("To", exact=True).fill("2026-06-01T06:30")
    get_button(page, "Save").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("overlaps another note (foraging)")
    console.execute_sql("DELETE FROM notes")
    page.get_by_label("To", exact=True).fill("2026-06-01T06:00")
    get_button(page, "Save").dblclick()
    page.locator(".row", has_text=re.compile("milling", re.IGNORECASE)).click()
    stored = console.execute_sql("SELECT start_ns / 1000000, end_ns / 1000000 FROM notes")
    assert stored == [(NOON_MS, NOON_MS + HOUR_MS)]
    expect(page.locator(".note-coverage")).to_contain_text("All days (1)")
    expect(page.locator(".note-coverage")).to_contain_text("Not yet enough for a held-out test")
    get_button(page, "Delete").click()
    expect(page.get_by_text("No notes yet")).to_be_visible()
    expect(page.locator(".note-coverage table")).to_have_count(0)


def test_site_filter_page_previews_applies_disables_and_removes_a_filter(tmp_path, open_device):
    path, page = write_site_recording(tmp_path / "20260601_120000.wav", "nnnnnncn"), open_device()
    store_recordings(path, tmp_path / "data", source=SOURCE, call_type_model=False)
    headline = page.get_by_role("heading", level=1)
    with run_console(tmp_path / "data") as console:
        page.goto(f"{console.url}#teach")
        get_button(page, "Fit and preview").click()
        expect(page.get_by_text("Fitting needs 3 rejected segments")).to_be_visible()
        _, call, *noise = console.get_segments()
        for segment in call, *noise:
            console.put_review(segment, "confirmed" if segment is call else "rejected")
        get_button(page, "Fit and preview").click()
        expect(page.locator(".statistic b")).to_have_text(["6 of 6", "1 of 1", "0 of 1"])
        wait_for_drawing(page.get_by_role("img", name="Spectrogram of the segment"), 50)
        assert console.get("filter").json()["state"] == "none"
        get_button(page, "Boat").click()  # The unreviewed segment is reviewed in place.
        expect(page.get_by_text("Reviews have changed since this preview")).to_be_visible()
        page.reload()
        other_page = open_device()
        other_page.goto(page.url)
        get_button(page, "Apply").click()
        expect(headline).to_have_text("Site filter is on")
        expect(other_page.get_by_role("heading", level=1)).to_have_text("Site filter is on")
        stale_removal = console.client.request("DELETE", "api/filter", json={"replaces": "old"})
        assert stale_removal.status_code == 409
        write_active_detector(console.data_directory, ActiveDetector(None, "another", 0.5))
        page.goto(f"{console.url}#now")
        page.get_by_role("link", name="The detector has changed").click()
        expect(headline).to_have_text("Site filter is disabled")
        get_button(other_page, "Remove the filter").click()
        expect(headline).to_have_text("No site filter")


def test_pages_fit_a_phone_with_large_text_and_request_no_other_host(console, open_device):
    page, requested_urls = (
        open_device(viewport={"width": 360, "height": 740}, color_scheme="dark"),
        [],
    )
    page.on("request", lambda request: requested_urls.append(request.url))
    for route, selector in {
        "now": ".latest .row",
        FIRST_HOUR_ROUTE: ".listing .time-axis span",
        "review": ".player .time-axis span",
        "notes": ".empty",
        "teach": ".filter-state h1",
        "overview": ".timeline",
    }.items():
        page.goto(f"{console.url}#{route}")
        expect(page.locator(selector).first).to_be_visible()
        assert_layout_fits(page)
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    assert all(url.startswith(console.url) for url in requested_urls)
