"""Reviewing in Chromium, also from two devices and with slow and failing requests."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.console import HOUR_MS, NOON_MS, SOURCE, TONE_SOURCE
from tests.support.pages import (
    MARKUP,
    get_button,
    get_selected_row,
    open_review,
    wait_for_drawing,
    wait_for_saves,
)
from tests.support.programs import wait_until

pytestmark = pytest.mark.slow

TONE_QUERY = f"source={TONE_SOURCE}"
DROP_RESPONSES_SCRIPT = """() => {
    const send = fetch;
    window.fetch = async (url, options) => {
        const response = await send(url, options);
        if (options.method === "PUT") throw new TypeError("connection lost");
        return response;
    };
}"""
"""Until the next reload, each review reaches the server, and its response is lost."""
HOLD_REQUESTS_SCRIPT = """() => {
    const [send, { promise, resolve }] = [fetch, Promise.withResolvers()];
    window.releaseRequests = resolve;
    window.fetch = async (url, options) => {
        if (options.method === "PUT") await promise;
        return send(url, options);
    };
}"""
"""Playwright's own interception hangs in Firefox."""
STALL_ERROR_BODY_SCRIPT = """() => {
    const send = fetch;
    window.fetch = async (url, options) => {
        if (options.method !== "PUT") return send(url, options);
        window.fetch = send;
        const error = new DOMException("signal timed out", "TimeoutError");
        const body = new ReadableStream({ pull: (controller) => controller.error(error) });
        return new Response(body, { status: 409 });
    };
}"""
"""The next review gets an error status, and reading the response's body times out."""


def get_unreviewed_ids(console):
    return [row["id"] for row in console.get_segments(source=TONE_SOURCE, view="unreviewed")]


def test_each_verdict_takes_one_key_and_a_typed_cause_is_a_rejection(console, page):
    ids = get_unreviewed_ids(console)
    open_review(page, console, TONE_QUERY)
    page.keyboard.type("crjrus4")  # The second rejection is undone, and replaced with unsure.
    page.keyboard.type(f"humpback\nt{MARKUP}")
    get_button(page, "Not orca").click()
    expect(page.get_by_role("alert")).to_contain_text("Only an orca has a call type")
    get_button(page, "Save as orca").click()
    expect(page.get_by_text("2 confirmed, 1 unsure and 3 rejected")).to_be_visible()
    with page.expect_download():
        page.get_by_role("link", name="Manifest only").click()
    expect(page.get_by_text("omitted because the verdict is unsure: 1")).to_be_visible()
    assert console.get_reviews() == {
        **{ids[0]: ("confirmed", None), ids[1]: ("rejected", None), ids[3]: ("unsure", None)},
        **{ids[4]: ("rejected", "boat"), ids[5]: ("rejected", "humpback")},
        ids[6]: ("confirmed", None),
    }
    get_button(page, "Confirmed").click()
    expect(page.locator(".row").last).to_contain_text(MARKUP)
    get_button(page, "Rejected").click()
    page.get_by_role("group", name="Cause", exact=True).get_by_text("Boat").click()
    expect(page.locator(".row")).to_have_text([re.compile("Not orca: boat")])


def test_undo_after_changing_the_view_reverts_only_the_last_own_change(console, page):
    ids = get_unreviewed_ids(console)
    console.put_review({"id": ids[9]}, "confirmed")
    open_review(page, console, TONE_QUERY)
    page.keyboard.type("r")
    get_button(page, "Confirmed").click()
    expect(page.locator(".row")).to_have_count(1)
    page.keyboard.type("uu")
    wait_for_saves(page)
    assert console.get_reviews() == {ids[9]: ("confirmed", None)}
    expect(page).to_have_url(re.compile(f"segment={ids[0]}"))
    page.get_by_text("Review history").click()
    expect(page.locator(".review-history li")).to_contain_text(["Cleared (undo)", "Not orca"])


def test_link_opens_its_segment_or_says_that_it_is_unknown(console, page):
    oldest = console.get_segments(source=TONE_SOURCE, start=NOON_MS, end=NOON_MS + 12_000)[0]
    open_review(page, console, f"source={SOURCE}")
    for query in f"{TONE_QUERY}&", f"source={SOURCE}&", "":
        page.goto(f"{console.url}#review?{query}segment={oldest['id']}")
        expect(get_selected_row(page)).to_contain_text("05:00:")
        expect(page).to_have_url(re.compile(TONE_QUERY))
        expect(page.locator(".segment-list .row")).to_have_count(1)
    for route, message in {
        "review?segment=x": "Segment 'x' not found",
        "history?encounter=x": "Encounter 'x' not found",
        "review?source=x": "no source named “x”",
    }.items():
        page.goto(f"{console.url}#{route}")
        expect(page.get_by_text(message)).to_be_visible()
        page.keyboard.type("C")
        expect(page.locator(".player:visible")).to_have_count(0)
    assert console.get_reviews() == {}


def test_conflicting_review_is_refused_and_other_devices_update(console, page, open_device):
    ids, phone = get_unreviewed_ids(console), open_device()
    for device in page, phone:
        open_review(device, console, TONE_QUERY)
    phone.evaluate(HOLD_REQUESTS_SCRIPT)
    get_button(phone, "Boat").click()
    expect(phone.locator(".row").first).to_contain_text("Saving: Not orca: boat")
    get_button(page, "Orca").click()
    wait_for_saves(page)
    phone.evaluate("releaseRequests()")
    expect(phone.get_by_role("alert")).to_contain_text("changed the review to confirmed")
    expect(phone.locator(".row .badge").first).to_have_text("Orca")
    get_button(phone, "Unsure S").click()
    expect(get_selected_row(page)).to_contain_text("Unsure")
    assert console.get_reviews() == {ids[0]: ("confirmed", None), ids[1]: ("unsure", None)}


def test_double_tap_and_lost_response_save_one_review_that_survives_a_reload(console, open_device):
    ids, page = get_unreviewed_ids(console), open_device()
    open_review(page, console, TONE_QUERY)
    page.evaluate(DROP_RESPONSES_SCRIPT)
    get_button(page, "Orca").dblclick()
    page.keyboard.type("r")
    expect(page.locator("#save-status")).to_contain_text("2 changes not saved yet")
    expect(page.locator(".row .badge")).to_have_text(["Saving: Orca", "Saving: Not orca"])
    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    wait_until(lambda: len(console.get_reviews()) == 2, "the queued review")
    changes = console.execute_sql("SELECT segment_id, verdict FROM review_changes")
    assert changes == [(ids[0], "confirmed"), (ids[1], "rejected")]


def test_review_is_retried_if_reading_an_error_body_times_out(console, page):
    ids = get_unreviewed_ids(console)
    open_review(page, console, TONE_QUERY)
    page.evaluate(STALL_ERROR_BODY_SCRIPT)
    page.keyboard.type("c")
    wait_until(console.get_reviews, "the retried review")
    assert console.get_reviews() == {ids[0]: ("confirmed", None)}


def test_missed_orca_is_rescued_and_keys_do_nothing_at_the_end_of_the_list(console, page):
    open_review(page, console, f"{TONE_QUERY}&view=species")
    expect(page.locator(".row .badge")).to_have_text(["Humpback"] * 3)
    expect(page.locator(".player .details")).to_contain_text(re.compile(r"humpback \d+%"))
    page.keyboard.type("11crr")
    expect(page.get_by_role("heading", name="End of the list")).to_be_visible()
    wait_for_saves(page)
    assert sorted(console.get_reviews().values())[:2] == [
        ("confirmed", None),
        ("rejected", "humpback"),
    ]
    assert len(console.execute_sql("SELECT * FROM review_changes")) == 3


def test_encounter_is_downloaded_whole_retracted_and_restored(console, page):
    edge_ms = NOON_MS + 100_000  # The period ends inside the encounter.
    page.goto(f"{console.url}#history?{TONE_QUERY}&length=1+h&until={edge_ms}")
    page.locator(".encounter-list .row").click()
    expect(page.get_by_text("The verdict applies to 55 segments")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert sum(row["kind"] == "segment" for row in rows) == 55
    page.keyboard.press("Shift+Digit4")
    expect(page.locator(".statistics")).to_contain_text("0encounters · 1 retracted0orca segments")
    expect(page.locator(".encounter-list")).to_contain_text("Retracted")
    assert list(console.get_reviews().values()) == [("rejected", "boat")] * 55
    encounter_id = re.search(r"encounter=([^&]+)", page.url)[1]
    page.get_by_role("link", name="Now").click()
    expect(page.locator(".card", has_text="Latest encounter")).to_contain_text("Retracted")
    page.goto(f"{console.url}#history?{TONE_QUERY}&encounter={encounter_id}")
    get_button(page, "Undo").click()
    expect(page.locator(".statistics")).to_contain_text("1encounter55orca segments")
    assert int(re.search(r"until=(\d+)", page.url)[1]) < NOON_MS + HOUR_MS


def test_validation_sample_is_drawn_and_gives_a_precision(console, page):
    page.goto(f"{console.url}#review?{TONE_QUERY}&view=sample")
    page.get_by_role("spinbutton").fill("4")
    get_button(page, "Draw the sample").click()
    expect(page.locator(".row")).to_have_count(4)
    page.keyboard.type("cccr")
    expect(page.get_by_text("4 of 4 reviewed")).to_be_visible()
    expect(page.get_by_role("row").last).to_contain_text("75%")


def test_spectrogram_zooms_and_plays_only_the_selection(console, page):
    open_review(page, console, f"source={SOURCE}")
    canvas, audio = (
        page.get_by_role("img", name="Spectrogram of the segment"),
        page.locator("audio"),
    )
    wait_for_drawing(canvas, 50)
    image = canvas.evaluate("(canvas) => canvas.toDataURL()")
    page.get_by_label("Contrast").fill("4")
    assert canvas.evaluate("(canvas) => canvas.toDataURL()") != image
    ticks = page.locator(".player .time-axis span")
    duration_s, box = float(ticks.last.inner_text().split()[0]), canvas.bounding_box()
    page.mouse.move(box["x"] + 0.4 * box["width"], box["y"] + 0.9 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 0.6 * box["height"])
    page.mouse.up()
    audio.evaluate("(a) => { a.onplaying = () => (a.startS = a.currentTime); }")
    get_button(page, "Play").click()
    wait_until(lambda: audio.evaluate("(a) => a.paused && a.played.length"), "the selection's end")
    played_s = audio.evaluate("(a) => [a.startS, a.currentTime]")
    assert played_s[0] >= 0.39 * duration_s
    assert 0.49 * duration_s <= played_s[1] < duration_s - 0.1
    get_button(page, "Zoom in").click()
    expect(page.locator("option:checked")).to_have_text("1\N{EN DASH}4 kHz")
    assert float(ticks.first.inner_text().split()[0]) == pytest.approx(0.4 * duration_s, abs=0.1)
    get_button(page, "Whole clip").click()
    expect(ticks.first).to_have_text("0.0 s")
