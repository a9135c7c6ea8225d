"""Late uploads, long playlists, and audio that is not live, from loopback HTTP servers."""

import time
import zlib
from contextlib import closing
from email.utils import formatdate

import pytest

from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.factory import open_source
from orca_monitor.sources.streams import stream
from orca_monitor.sources.streams.connection import LIVE_ONLY_VARIABLE
from orca_monitor.sources.streams.http import HttpClient
from orca_monitor.sources.streams.playlist import PlaylistFetcher
from tests.support.programs import TIMEOUT_S
from tests.support.streams import FakeHlsServer, create_hls_segments, encode_audio
from tests.support.tone_detector import make_tone_audio
from tests.support.web import serve_http

RATE_HZ = 16_000
SAMPLES = make_tone_audio(8, [(1, 5)], RATE_HZ)
FLAC = encode_audio(SAMPLES, RATE_HZ, "flac", "flac")
POLLS_PER_DAY = 86_400 // 5


@pytest.fixture(scope="module")
def segments(tmp_path_factory):
    return create_hls_segments(SAMPLES, RATE_HZ, tmp_path_factory.mktemp("hls"), duration_s=1)


@pytest.fixture
def lost_reasons(monkeypatch):
    reasons = []
    monkeypatch.setattr(
        stream.log, "warning", lambda _, reason: reasons.append(reason), raising=False
    )
    return reasons


def read_blocks(url, is_done=lambda blocks: False, **settings):
    """Return the source's blocks until it ends, or until `is_done(blocks)`."""
    blocks, deadline_s = [], time.monotonic() + TIMEOUT_S
    with closing(open_source(SourceSettings(url=url, speed=1000, **settings)).blocks) as source:
        for block in source:
            blocks += [block] if block else []
            if is_done(blocks):
                break
            assert time.monotonic() < deadline_s
    return blocks


def get_duration_s(blocks):
    return sum(len(block.samples) for block in blocks) / RATE_HZ


def test_late_uploads_are_awaited_while_later_segments_expire(segments):
    server, late_statuses = FakeHlsServer(segments, listed_count=3), [403, 404, 404]

    def delay_upload(request):
        server.listed_count = None if request.path.endswith(".ts") else server.listed_count
        if request.path.endswith("/3.ts") and late_statuses:
            return request.send_error(late_statuses.pop())
        if request.path.endswith("/4.ts") and not late_statuses:
            return request.send_error(404)
        return server(request)

    with serve_http(delay_upload) as address:
        blocks = read_blocks(
            f"http://{address}/latest.txt",
            lambda blocks: blocks and blocks[-1].first_sample > 7.5 * RATE_HZ,
        )
    assert late_statuses == []
    assert get_duration_s(blocks[:-1]) * RATE_HZ == pytest.approx(blocks[-1].first_sample)


@pytest.mark.parametrize("evidence", ["program_date_time", "last_modified", None])
def test_frozen_playlist_yields_only_audio_that_is_added_later(segments, lost_reasons, evidence):
    server, timeout_s = FakeHlsServer(segments[:6]), 10 if evidence else 3

    def serve_frozen(request):
        if not request.path.endswith(".m3u8"):
            return server(request)
        count, text, headers = 6 if lost_reasons else 4, "#EXTM3U\n", {}
        if evidence == "program_date_time":
            text += "#EXT-X-PROGRAM-DATE-TIME:2024-05-01T10:00:00.000+0000\n"
        elif evidence:
            headers["Last_Modified"] = formatdate(time.time() - 86_400 * (count == 4), usegmt=True)
        request.start_response(**headers)
        text += "".join(f"#EXTINF:1,\n{index}.ts\n" for index in range(count))
        return request.wfile.write(text.encode())

    with serve_http(serve_frozen) as address:
        url = f"http://{address}{server.playlist_path}"
        blocks = read_blocks(url, lambda blocks: get_duration_s(blocks) > 1.5, timeout_s=timeout_s)
    assert ("playlist is frozen" if evidence else "no Last-Modified header") in lost_reasons[0]
    assert [path[-4:] for path in server.requested_paths] == ["4.ts", "5.ts"]
    assert abs(blocks[0].time_ns / 1e9 - time.time()) < TIMEOUT_S
    assert not any(block.is_recording for block in blocks)


def test_playlist_without_dates_is_live_once_it_grows(segments):
    server, listed_counts = FakeHlsServer(segments), [4, 4]

    def serve_undated(request):
        if not request.path.endswith(".m3u8"):
            return server(request)
        indices = range(listed_counts.pop() if listed_counts else 5)
        text = "".join(f"#EXTINF:1,\n{index}.ts\n" for index in indices)
        return request.send_body(f"#EXTM3U\n{text}".encode())

    with serve_http(serve_undated) as address:
        url = f"http://{address}{server.playlist_path}"
        read_blocks(url, lambda blocks: get_duration_s(blocks) > 3.5, timeout_s=120)
    assert [path[-4:] for path in server.requested_paths] == ["1.ts", "2.ts", "3.ts", "4.ts"]


@pytest.mark.parametrize("headers", [{"Content_Length": len(FLAC)}, {"ETag": '"1"'}, {}])
def test_finite_response_is_a_recording(headers):
    def send_file(request):
        request.start_response(**headers)
        request.wfile.write(FLAC)

    with serve_http(send_file) as address:
        blocks = read_blocks(f"http://{address}/old.flac")
    assert get_duration_s(blocks) == pytest.approx(8, abs=0.1)
    assert all(block.is_recording for block in blocks)


def test_fallback_file_of_a_live_stream_is_not_played(lost_reasons):
    responses = [encode_audio(SAMPLES, RATE_HZ, "adts", "aac")]

    def fall_back_to_file(request):
        if not responses:
            return request.send_body(FLAC)
        request.start_response()
        return request.wfile.write(responses.pop())

    with serve_http(fall_back_to_file) as address:
        blocks = read_blocks(f"http://{address}/sea", lambda _: len(lost_reasons) == 2)
    assert "found a recording" in lost_reasons[1]
    assert get_duration_s(blocks) == pytest.approx(8, abs=0.2)


def test_service_refuses_a_recording(lost_reasons, monkeypatch):
    monkeypatch.setenv(LIVE_ONLY_VARIABLE, "1")
    with serve_http(lambda request: request.send_body(FLAC)) as address:
        assert read_blocks(f"http://{address}/old.flac", lambda _: lost_reasons) == []
    assert "found a recording" in lost_reasons[0]


class ObjectStore:
    """Serves a playlist as S3 does: with an ETag, ranges and persistent connections."""

    def __init__(self, first_index, end_index):
        self.first_index, self.end_index, self.supports_ranges = first_index, end_index, True
        self.byte_count, self.clients = 0, set()

    def __call__(self, request):
        request.protocol_version, request.close_connection = "HTTP/1.1", False
        self.clients.add(request.client_address)
        self.byte_count += 1_000  # Generous for the headers of both directions.
        if request.path == "/latest.txt":
            return request.send_body(b"1700000000")
        indices = range(self.first_index, self.end_index)
        lines = "".join(f"#EXTINF:10.005333,\nlive{index:03}.ts\n" for index in indices)
        content = f"#EXTM3U\n#EXT-X-MEDIA-SEQUENCE:{self.first_index}\n{lines}".encode()
        status, headers = 200, {"ETag": f'"{zlib.crc32(content)}"'}
        if request.headers["If-None-Match"] == headers["ETag"]:
            status, content = 304, b""
        elif self.supports_ranges and (byte_range := request.headers["Range"]):
            start, size = int(byte_range.removeprefix("bytes=").removesuffix("-")), len(content)
            status, content = 206 if start < size else 416, content[start:]
            headers["Content_Range"] = f"bytes {f'{start}-{size - 1}' if content else '*'}/{size}"
        self.byte_count += len(content)
        request.start_response(status, Content_Length=len(content), **headers)
        return request.wfile.write(content)


@pytest.mark.parametrize("expired_per_update", [0, 1])
def test_day_long_playlist_costs_under_100_mb_a_day(expired_per_update):
    server, poll_count = ObjectStore(0, 8_640), 10
    with serve_http(server) as address:
        url = f"http://{address}/latest.txt"
        fetcher = PlaylistFetcher(HttpClient(url, TIMEOUT_S), url)
        fetcher.fetch_playlist()
        server.byte_count = 0
        for poll_index in range(poll_count):
            server.first_index += poll_index % 2 * expired_per_update
            server.end_index += poll_index % 2
            playlist = fetcher.fetch_playlist()
    names = [(segment.index, segment.url.rpartition("/")[2]) for segment in playlist.segments]
    assert names == [(index, f"live{index:03}.ts") for index in range(8_645)]
    assert server.byte_count / poll_count * POLLS_PER_DAY < 100e6
    assert len(server.clients) == 1  # A TLS handshake for each request would exceed the limit.


@pytest.mark.parametrize(
    ("first_index", "end_index", "supports_ranges"),
    [(0, 5, True), (500, 900, True), (0, 301, False)],
)
def test_replaced_playlist_or_ignored_range_is_read_whole(first_index, end_index, supports_ranges):
    with serve_http(server := ObjectStore(0, 300)) as address:
        url = f"http://{address}/live.m3u8"
        fetcher = PlaylistFetcher(HttpClient(url, TIMEOUT_S), url)
        fetcher.fetch_playlist()
        server.first_index, server.end_index = first_index, end_index
        server.supports_ranges = supports_ranges
        indices = [segment.index for segment in fetcher.fetch_playlist().segments]
    assert indices == list(range(first_index, end_index))
