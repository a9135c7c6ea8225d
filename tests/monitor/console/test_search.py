"""Find similar: its endpoints, bulk reviews, and its page."""

import io
import zipfile

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from orca_models.labels.reader import read_labels
from orca_monitor import store_recordings
from orca_monitor.console.context import ConsoleContext
from orca_monitor.console.exports import iter_manifest_lines
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.segments import get_latest_segments
from tests.support.console import TONE_SOURCE
from tests.support.pages import (
    MARKUP,
    assert_layout_fits,
    get_button,
    open_review,
    wait_for_drawing,
    wait_for_saves,
)
from tests.support.stores import set_reviews
from tests.support.tone_detector import RATE_HZ, make_tone_audio

pytestmark = pytest.mark.slow


def search_segment(console, segment_id, **query):
    while console.client.post("api/search/index", json={}).json()["remaining_count"]:
        pass
    return console.get(f"segments/{segment_id}/similar", **{"limit": 10} | query).json()


def review_calls(console, calls, version=1 << 40, **fields):
    references = [{"id": c["id"], "call_index": c["call_index"], "version": version} for c in calls]
    body = {"verdict": "confirmed", "calls": references} | fields
    return console.client.put("api/search/results/review", json=body)


def get_multi_call_segment(console):
    return max(console.get_segments(), key=lambda segment: len(segment["calls"]))


def test_bulk_labels_keep_other_types_and_reach_training(console, tmp_path):
    segment = get_multi_call_segment(console)
    console.put_review(segment, "confirmed", "S01").raise_for_status()
    page = search_segment(console, segment["id"], call=2, limit=500)
    others = [call for call in page["results"] if call["id"] != segment["id"]]
    # The tone source was recorded without a call-type model, so its segments have no calls.
    calls = [*page["query"], others[0], next(c for c in others[1:] if TONE_SOURCE in c["id"])]

    review_calls(console, calls, call_type="new type").raise_for_status()

    types = console.get(f"segments/{segment['id']}").json()["review"]["types"]
    assert types[:3] == ["S01", "new type", None]
    zipfile.ZipFile(io.BytesIO(console.get("reviews.zip").content)).extractall(tmp_path)
    excerpts = read_labels([tmp_path / "manifest.csv"], is_catalog=True)
    durations_s = [e.end_s - e.start_s for e in excerpts if e.call_type == "new type"]
    expected_durations_s = [call["end_s"] - call["start_s"] for call in calls]
    assert sorted(durations_s) == pytest.approx(sorted(expected_durations_s), abs=0.002)


def test_manifest_names_the_segment_channel_of_a_clip(tone_detector_settings, tmp_path):
    path, data_dir = tmp_path / "20260601_120000.wav", tmp_path / "data"
    soundfile.write(path, np.c_[make_tone_audio(12, []), make_tone_audio(12, [(4, 6)])], RATE_HZ)
    store_recordings(path, data_dir, source="a", **tone_detector_settings)
    with open_snapshot(data_dir) as store:
        set_reviews(data_dir, [get_latest_segments(store, "a", 1)[0]["id"]], "confirmed")
    manifest_path = data_dir / "manifest.csv"
    manifest_path.write_text("".join(iter_manifest_lines(ConsoleContext(data_dir, []), [])))
    assert [excerpt.channel for excerpt in read_labels([manifest_path])] == [2]


def test_bulk_review_is_atomic_idempotent_and_undoable(console):
    page = search_segment(console, console.get_segments(source=TONE_SOURCE)[-1]["id"], limit=3)
    calls, version = page["results"], page["version"]
    console.put_review(calls[-1], "unsure").raise_for_status()
    previous_reviews = console.get_reviews()
    rejection = {"verdict": "rejected", "cause": "boat"}
    assert review_calls(console, calls, version, **rejection).status_code == 409
    assert review_calls(console, calls, call_type="humpback").status_code == 422
    assert review_calls(console, calls, call_type="S01", **rejection).status_code == 422
    assert review_calls(console, [calls[0] | {"call_index": 99}]).status_code == 409
    assert console.get_reviews() == previous_reviews

    responses = [review_calls(console, calls, request_id="bulk", **rejection) for _ in range(2)]

    assert responses[0].json() == responses[1].json()
    assert console.get_reviews() == {call["id"]: ("rejected", "boat") for call in calls}
    results = search_segment(console, page["query"][0]["id"])["results"]
    assert not {call["id"] for call in results} & {call["id"] for call in calls}
    console.client.post("api/requests/bulk/undo", json={}).raise_for_status()
    assert console.get_reviews() == previous_reviews


def test_bulk_undo_skips_only_the_segments_that_were_changed_later(console):
    example_id = console.get_segments(source=TONE_SOURCE)[-1]["id"]
    first, second, third = search_segment(console, example_id, limit=3)["results"]
    review_calls(console, [first], verdict="unsure", request_id="single")
    review_calls(console, [first, second, third], request_id="partial")
    console.put_review(first, "rejected", cause="boat")

    response = console.client.post("api/requests/partial/undo", json={})

    assert response.json()["retained_count"] == 1
    assert console.get_reviews() == {first["id"]: ("rejected", "boat")}
    assert console.client.post("api/requests/single/undo", json={}).status_code == 409


def test_sound_can_be_an_excerpt(console):
    path = f"segments/{console.get_segments()[0]['id']}/sound"
    assert soundfile.info(io.BytesIO(console.get(path, start_s=1, end_s=2).content)).duration == 1
    assert console.client.get(f"api/{path}", params={"start_s": 999}).status_code == 422


def test_page_finds_plays_labels_and_undoes(console, page):
    segment = get_multi_call_segment(console)
    search_segment(console, segment["id"])
    open_review(page, console, f"source={segment['source']}&view=all&segment={segment['id']}")
    page.get_by_role("link", name="Find similar to call 2").click()
    cards = page.locator(".results .call-card")
    expect(cards).to_have_count(24)
    expect(page.locator(".example .call-card")).to_have_count(1)
    wait_for_drawing(cards.first.locator("canvas"), 20)
    cards.first.get_by_role("button", name="Play").click()
    page.wait_for_function("() => document.querySelector('.similar audio').currentTime > 0")

    cards.nth(0).get_by_role("checkbox").click()
    cards.nth(2).get_by_role("checkbox").click(modifiers=["Shift"])
    page.get_by_label("Call type", exact=True).fill(MARKUP)
    page.set_viewport_size({"width": 360, "height": 740})
    assert_layout_fits(page)
    get_button(page, "Label").click()
    expect(page.locator("b.call-type")).to_have_text([MARKUP] * 3)
    wait_for_saves(page)

    expect(page.locator("option[value=S01]")).to_be_attached()
    cards.nth(0).get_by_role("checkbox").click()
    page.keyboard.type("ts01\n")  # This replaces the previous text, and matches a known type.
    expect(page.locator("b.call-type")).to_have_text(["S01", MARKUP, MARKUP])
    page.keyboard.press("u")
    expect(page.locator("b.call-type")).to_have_text([MARKUP] * 3)
    wait_for_saves(page)

    get_button(page, "Show more").click()
    expect(cards).to_have_count(48)
    page.reload()
    expect(cards).to_have_count(48)
    expect(page.locator("b.call-type")).to_have_count(3)
    page.keyboard.press("u")
    expect(page.locator("b.call-type")).to_have_count(0)
    assert console.get_reviews() == {}
