"""What a real station attaches to its notifications."""

import base64
import io
import json

import numpy as np
import pytest
import soundfile
from PIL import Image

from orca_monitor.output.spectrogram_image import MAX_FREQUENCY_HZ
from tests.support.hanging import extend_timeouts
from tests.support.stations import make_replay_source
from tests.support.tone_detector import TONES_HZ, write_tone_audio
from tests.support.web import serve_http

SIZE_LIMITS_KB = {"default": 100, "satellite": 12, "tiny": 0.5, "none": 0}


def decode_attachments(post):
    return {item["mimetype"]: base64.b64decode(item["base64"]) for item in post["attachments"]}


@pytest.mark.slow
def test_first_notification_has_the_open_segment_within_each_size_limit(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path
):
    text_posts = []

    def refuse_attachments(request):
        post = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if not post["attachments"]:
            text_posts.append((request.headers["Idempotency-Key"], post["idempotency_key"]))
        request.start_response(413 if post["attachments"] else 200)

    with serve_http(refuse_attachments) as strict_address:
        channels = [
            {"name": name, "url": f"json://{webhook.address}?:to={name}", "max_attachment_kb": size}
            for name, size in SIZE_LIMITS_KB.items()
        ]
        station = make_station(
            make_replay_source(write_tone_audio(tmp_path / "calls.wav", 30, [(1, 25)])),
            detect=tone_detector_settings,
            notify=[*channels, {"name": "strict", "url": f"json://{strict_address}"}],
            time_zone="America/Vancouver",
            console={"public_url": "https://orca.example.org/"},
        )
        run = start_monitor("run", *station.config, env=extend_timeouts(tmp_path))
        assert run.wait_for_exit() == (0, "")

    encounter_id = run.wait_for_event("encounter_started")["id"]
    assert text_posts == [(f"{encounter_id}/{number}",) * 2 for number in (1, 2)]
    omissions = {(e["channel"], e["reason"]) for e in run.get_events("notice_attachment_omitted")}
    assert omissions == {("tiny", "size_limit"), ("strict", "rejected")}
    started = {post["to"]: post for post in webhook.posts if post["event"]["number"] == 1}
    assert len(webhook.posts) == 2 * len(started) == 2 * len(SIZE_LIMITS_KB)
    for name, size_kb in SIZE_LIMITS_KB.items():
        attachments = decode_attachments(started[name])
        assert sum(map(len, attachments.values())) <= size_kb * 1000
        assert len(attachments) == (2 if size_kb > 1 else 0)
    # The best call has not changed, so it is not sent again.
    assert not any(post["attachments"] for post in webhook.posts if post["event"]["number"] == 2)

    post = started["default"]
    link = f"https://orca.example.org/#history?source=hydrophone&encounter={encounter_id}"
    assert post["event"]["console_url"] == link
    assert link in post["message"]
    assert "First heard 2026-06-01 05:00:01 PDT" in post["message"]
    attachments = decode_attachments(post)
    samples, rate_hz = soundfile.read(io.BytesIO(attachments["audio/mpeg"]))
    peak_hz = np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples)
    assert (len(samples) / rate_hz, peak_hz) == pytest.approx((6, TONES_HZ["orca"]), abs=1)
    brightness = np.median(Image.open(io.BytesIO(attachments["image/jpeg"])).convert("L"), axis=1)
    brightest_hz = (1 - brightness.argmax() / len(brightness)) * MAX_FREQUENCY_HZ
    assert brightest_hz == pytest.approx(TONES_HZ["orca"], abs=150)
