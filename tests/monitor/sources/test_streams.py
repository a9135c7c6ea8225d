"""Run a station against loopback stream servers that inject realistic failures."""

import signal
import threading
from email.utils import formatdate
from itertools import pairwise

import numpy as np
import pytest

from orca_monitor.lifecycle import compute_backoff
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.streams import stream
from tests.support.command import ISOLATED_STATION_OPTIONS, get_metric_value
from tests.support.programs import wait_until
from tests.support.streams import FakeHlsServer, create_hls_segments, encode_audio, serve_rtsp
from tests.support.tone_detector import make_tone_audio
from tests.support.web import serve_http

RATE_HZ = 16_000
SAMPLES = make_tone_audio(20, [(1, 5), (13, 16)], RATE_HZ)


@pytest.fixture
def start_station(start_monitor, make_station, tone_detector_settings):
    def start_with_url(url, **options):
        url = url.replace("://", "://user:hunter2@")
        station = make_station(
            {"url": url, "timeout_s": 2} | options, detect=tone_detector_settings
        )
        runs.append(start_monitor("run", *station.config))
        return runs[-1]

    runs = []
    yield start_with_url
    for run in runs:
        assert "hunter2" not in str(run.get_events())
        assert run.get_events("process_restarted") == []


def get_intervals(events):
    return np.array([(event["start_s"], event["end_s"]) for event in events])


def join_error_reasons(run):
    return " ".join(event["reason"] for event in run.get_events("stream_lost"))


@pytest.mark.slow
def test_missing_hls_segment_is_a_gap_and_stalled_playlist_recovers(start_station, tmp_path):
    segments = create_hls_segments(SAMPLES, RATE_HZ, tmp_path)
    segments[4] = segments[4][0], None
    server = FakeHlsServer(segments, listed_count=3)
    with serve_http(server) as address:
        run = start_station(f"http://{address}{server.playlist_path}")
        assert "playlist stalled" in run.wait_for_event("stream_lost")["reason"]
        server.listed_count = None
        run.wait_for_event("segment", 2)
    assert run.wait_for_exit(signal.SIGTERM) == (0, "")
    assert get_intervals(run.get_events("segment")) == pytest.approx(
        np.array([(1, 5), (13, 16)]), abs=0.25
    )
    assert get_intervals(run.get_events("gap")) == pytest.approx(np.array([(8, 10)]), abs=0.1)


@pytest.mark.slow
def test_orcasound_latest_txt_is_followed_across_node_restart(start_station, tmp_path):
    server = FakeHlsServer(
        create_hls_segments(SAMPLES[: 8 * RATE_HZ], RATE_HZ, tmp_path, duration_s=3)
    )
    with serve_http(server) as address:
        run = start_station(f"http://{address}/latest.txt")
        run.wait_for_event("segment")
        server.latest_time += 60  # latest.txt refers to the playlist before it exists.
        wait_until(lambda: "HTTP 404" in join_error_reasons(run), "HTTP 404 for the new playlist")
        server.start_time += 60
        run.wait_for_event("segment", 2)
    assert [gap["cause"] for gap in run.get_events("gap")] == ["lost"]


@pytest.mark.slow
def test_ended_orcasound_playlist_is_not_treated_as_live(start_station, tmp_path):
    with serve_http(
        server := FakeHlsServer(create_hls_segments(SAMPLES, RATE_HZ, tmp_path), ended=True)
    ) as address:
        start_station(f"http://{address}/latest.txt").wait_for_event("stream_lost")
    assert [path for path in server.requested_paths if path.endswith(".ts")] == []


@pytest.mark.slow
def test_real_orcasound_segments_are_analyzed_across_channel_changes(
    start_station, shared_directory
):
    segments = [
        (10.0, path.read_bytes())
        for path in sorted(shared_directory.glob("samples/hls_working/*.ts"))
    ]
    with serve_http(server := FakeHlsServer(segments, listed_count=3)) as address:
        run = start_station(f"http://{address}/latest.txt")
        url = run.get_metrics_url()
        run.wait_for_event("capture_started")
        server.listed_count = None
        wait_until(lambda: get_metric_value(url, "orca_audio_seconds_total") > 98, "all ten files")
    assert [event["channels"] for event in run.get_events("capture_started")] == [1, 2, 1, 2, 1]
    assert run.get_events("signal_fault") == run.get_events("channel_fault") == []


@pytest.mark.parametrize("protocol", ["hls", "file"])
@pytest.mark.slow
def test_remote_recording_is_played_once_and_marked(
    start_monitor, make_station, tone_detector_settings, webhook, tmp_path, protocol
):
    server = FakeHlsServer(create_hls_segments(SAMPLES, RATE_HZ, tmp_path), ended=True)
    flac = encode_audio(SAMPLES, RATE_HZ, "flac", "flac")
    with serve_http(
        server if protocol == "hls" else lambda request: request.send_body(flac)
    ) as address:
        url = f"http://{address}{server.playlist_path if protocol == 'hls' else '/a.flac'}"
        station = make_station(
            {"url": url, "speed": 20}, detect=tone_detector_settings, notify=webhook.channel
        )
        run = start_monitor("run", *station.config)
        assert run.wait_for_exit() == (0, "")
    assert [title.split()[0] for title in webhook.titles] == ["[Recording]"] * 2
    assert [row["recording"] for row in station.get_rows("encounters")] == [1]
    assert get_intervals(run.get_events("segment")) == pytest.approx(
        np.array([(1, 5), (13, 16)]), abs=0.25
    )


@pytest.mark.slow
def test_truncated_recording_is_an_error_and_is_not_replayed(start_station):
    flac = encode_audio(SAMPLES, RATE_HZ, "flac", "flac")

    def send_truncated(request):
        request.start_response(Content_Length=len(flac))
        request.wfile.write(flac[: len(flac) // 2])

    with serve_http(send_truncated) as address:
        exit_code, stderr = start_station(f"http://{address}/a.flac", speed=20).wait_for_exit()
    assert (exit_code, stderr.count("\n"), "hunter2" in stderr) == (1, 1, False)


@pytest.mark.parametrize(("container", "codec"), [("mp3", "mp3"), ("ogg", "libopus")])
@pytest.mark.slow
def test_icecast_stream_recovers_from_empty_and_stalled_responses(start_station, container, codec):
    content, done, authorizations = (
        encode_audio(SAMPLES, RATE_HZ, container, codec),
        threading.Event(),
        [],
    )

    def serve_icecast(request):
        authorizations.append(request.headers["Authorization"])
        request.start_response(icy_name="sea")
        request.wfile.write(content if len(authorizations) > 1 else b"")
        done.wait()

    with serve_http(serve_icecast) as address:
        run = start_station(f"http://{address}/sea")
        run.wait_for_event("segment", 4)
        done.set()
    assert "no data received for 2 s" in join_error_reasons(run)
    assert run.get_events("gap")[0]["cause"] == "lost"
    assert authorizations[0] == "Basic dXNlcjpodW50ZXIy"


@pytest.mark.slow
def test_rtsp_reports_packet_loss_and_reconnects_after_stall(start_station):
    with serve_rtsp(SAMPLES, RATE_HZ, dropped_packets=range(160, 200)) as address:
        run = start_station(f"rtsp://{address}/sea")
        run.wait_for_event("segment", 4)
    assert get_intervals(run.get_events("segment"))[:2] == pytest.approx(
        np.array([(1, 5), (13, 16)]), abs=0.15
    )
    assert get_intervals(run.get_events("gap"))[0] == pytest.approx((8, 10))
    assert join_error_reasons(run)


@pytest.mark.slow
def test_initial_failures_are_retried_and_logged_once(start_station):
    content, attempts = encode_audio(SAMPLES, RATE_HZ, "adts", "aac"), []

    def succeed_on_fourth_attempt(request):
        attempts.append(request.path)
        request.start_response(503 if len(attempts) < 4 else 200)
        request.wfile.write(content if len(attempts) == 4 else b"")

    with serve_http(succeed_on_fourth_attempt) as address:
        run = start_station(f"http://{address}/sea")
        run.wait_for_event("segment")
    assert join_error_reasons(run).count("HTTP 503") == 1


def test_backoff_limits_long_outage_to_two_attempts_per_minute(monkeypatch):
    delays_s, log_calls = [], []
    monkeypatch.setattr(
        stream, "iter_sleep_intervals", lambda seconds: delays_s.append(seconds) or [None]
    )
    monkeypatch.setattr(stream.log, "warning", lambda *a, **_: log_calls.append(a), raising=False)
    with serve_http(lambda request: request.start_response(500)) as address:
        url = f"http://{address}/sea"
        blocks = stream.read_stream_blocks(url, SourceSettings(url=url))
        while sum(delays_s) < 2 * 3600:
            assert next(blocks) is None
    assert all(later == compute_backoff(earlier, 30) for earlier, later in pairwise(delays_s))
    assert (len(log_calls), len(delays_s)) == (1, 245)


@pytest.mark.parametrize("method", ["redirect", "playlist"])
def test_server_cannot_direct_station_to_another_host(start_station, method):
    requests = []
    with serve_http(requests.append) as other_address:
        other_url = f"http://{other_address.replace('127.0.0.1', 'localhost')}/0.ts"

        def refer_to_other_host(request):
            if method == "redirect":
                request.start_response(302, Location=other_url)
            else:
                request.start_response(Last_Modified=formatdate(usegmt=True))
                request.wfile.write(f"#EXTM3U\n#EXTINF:2,\n{other_url}\n".encode())

        with serve_http(refer_to_other_host) as address:
            event = start_station(f"http://{address}/live.m3u8").wait_for_event("stream_lost")
    assert ("another host, localhost" in event["reason"], requests) == (True, [])


def test_unsupported_url_is_rejected_without_leaking_credentials(start_monitor):
    exit_code, stderr = start_monitor(
        "run", *ISOLATED_STATION_OPTIONS, "--input", "ftp://user:hunter2@127.0.0.1/a"
    ).wait_for_exit()
    assert (exit_code, "sources[0].url" in stderr, "hunter2" in stderr) == (2, True, False)


@pytest.mark.slow
def test_failing_hls_segment_does_not_block_later_segments(start_station, tmp_path):
    server = FakeHlsServer(create_hls_segments(SAMPLES, RATE_HZ, tmp_path), listed_count=3)

    def fail_one_segment(request):
        if request.path.endswith("/2.ts"):
            server.listed_count = None
        return request.send_error(500) if request.path.endswith("/4.ts") else server(request)

    with serve_http(fail_one_segment) as address:
        run = start_station(f"http://{address}{server.playlist_path}")
        run.wait_for_event("segment", 2)
    assert get_intervals(run.get_events("gap")) == pytest.approx(np.array([(8, 10)]), abs=0.1)
