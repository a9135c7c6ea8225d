import pytest

from tests.support.records import RecordWriter, invoke_report
from tests.support.tone_detector import RATE_HZ, make_tone_audio

DAY_S = 86_400
MARKUP = "<img src=x>"


@pytest.mark.slow
def test_page_is_self_contained_playable_and_printable(tmp_path, browser):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        for day_index in 0, 1, 3:
            writer.add_recording(f"/{day_index}.wav", day_index * DAY_S, (day_index + 1) * DAY_S)
        for start_s in 0, DAY_S:
            segment_id = writer.add_encounter(start_s, call_type=MARKUP)[0]
            writer.add_clip(segment_id, start_s, make_tone_audio(4, [(1, 3)]), RATE_HZ)
        writer.add_review(segment_id, "confirmed")
        writer.add_segment(3 * DAY_S, "humpback")
        writer.add_stratum(0.9, 10, ["confirmed", "rejected"])
    next((tmp_path / "clips/2026-06-01").iterdir()).write_bytes(b"truncated")
    path = tmp_path / "report.html"
    invoke_report(tmp_path, "--format", "html", "--output", path)

    page = browser.new_page()
    urls, console_messages = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.goto(path.as_uri())

    text = " ".join(page.inner_text("body").split())
    for expected in (
        "2 of 3 monitored days had orcas",
        "2026-06-01 unreviewed 5 24 h 00 min 2026-06-02 confirmed 5",
        "Humpback segments per day: 1 in total",
        "0.90 10 2 0 0 50.0%",
        f"{MARKUP} 10",
    ):
        assert expected in text
    diel_plot = page.get_by_label("Presence by local hour and date")
    for style, hour_count in ("confirmed", 1), ("no-effort", 24), ("absent", 70):
        assert diel_plot.locator(f".{style}").get_attribute("d").count("M") == hour_count
    assert page.locator("img").evaluate("image => image.naturalWidth") > 0
    page.locator("audio").evaluate("audio => audio.play()")
    assert page.locator("audio").evaluate("audio => audio.duration") == pytest.approx(4, 0.1)
    assert [url for url in urls if not url.startswith("data:")] == [path.as_uri()]
    assert not console_messages
    page.emulate_media(media="print")
    assert page.locator("audio").is_hidden()
    assert page.pdf().startswith(b"%PDF")
