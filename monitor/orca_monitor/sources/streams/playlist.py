"""Fetch an HLS playlist, from its URL or from Orcasound's `latest.txt`.

An Orcasound playlist lists up to a day, so only its new lines are transferred and parsed.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import urljoin, urlsplit

import m3u8
import requests

from orca_monitor.errors import OrcaError
from orca_monitor.sources.streams.http import HttpClient, read_body

MAX_PLAYLIST_BYTES = 16 << 20
MAX_SEGMENT_S = 600
MAX_RETAINED_SEGMENTS = 20_000
RANGE_OVERLAP_BYTES = 2_048
"""A range starts this far before the previous end, since expired lines shift the rest."""
_ANCHOR_BYTES = 256


@dataclass(frozen=True, slots=True)
class MediaSegment:
    """`init_url` is the initialization section that fragmented MP4 requires."""

    index: int
    url: str
    duration_s: float
    init_url: str | None


@dataclass(frozen=True, slots=True)
class Playlist:
    """Media segment indices restart when `url` changes.

    `unmodified_s` is the playlist's age by the server's clock, and `program_age_s` that of its
    newest audio by the encoder's clock. Each is 0 if unknown. `has_date` is true if one is known.
    """

    url: str
    segments: list[MediaSegment]
    has_ended: bool
    unmodified_s: float
    program_age_s: float
    has_date: bool


@dataclass(frozen=True, slots=True)
class _CachedPlaylist:
    """`anchor` is the text that ends with the last media segment's line."""

    playlist: Playlist
    next_index: int
    anchor: bytes
    byte_count: int
    conditions: dict[str, str]


class PlaylistFetcher:
    def __init__(self, client: HttpClient, url: str) -> None:
        self._client, self._url = client, url
        self._cached: _CachedPlaylist | None = None

    def fetch_playlist(self) -> Playlist:
        url = self._url
        if is_orcasound(url):
            timestamp = self._client.fetch_bytes(url, 1 << 20).strip()
            if not timestamp.isdigit():
                raise OrcaError("latest.txt: expected a Unix timestamp")
            url = urljoin(url, f"hls/{timestamp.decode()}/live.m3u8")
        # A variant's URL may change with each request, so it does not identify the playlist.
        return replace(self._fetch_media_playlist(url, is_variant=False), url=url)

    def _fetch_media_playlist(self, url: str, is_variant: bool) -> Playlist:
        cached = self._cached if self._cached and self._cached.playlist.url == url else None
        headers = dict(cached.conditions) if cached else {}
        if cached and cached.byte_count > 2 * RANGE_OVERLAP_BYTES:
            headers["Range"] = f"bytes={cached.byte_count - RANGE_OVERLAP_BYTES}-"
            headers["Accept-Encoding"] = "identity"
        with self._client.open_url(url, headers) as response:
            content = read_body(response, MAX_PLAYLIST_BYTES)
        if cached and response.status_code == HTTPStatus.NOT_MODIFIED:
            return replace(cached.playlist, unmodified_s=_compute_playlist_age_s(response))
        if cached and (response.status_code == HTTPStatus.PARTIAL_CONTENT or not response.ok):
            self._cached = _append_range(cached, response, content)
            if self._cached:
                return self._cached.playlist
            return self._fetch_media_playlist(url, is_variant)
        parsed = _parse_m3u8(content)
        if parsed.is_variant and parsed.playlists and not is_variant:
            return self._fetch_media_playlist(urljoin(response.url, _select_variant(parsed)), True)
        self._cached = _create_cache(url, response, parsed, content, len(content), None)
        return self._cached.playlist


def is_orcasound(url: str) -> bool:
    return urlsplit(url).path.endswith("/latest.txt")


def _select_variant(parsed: m3u8.M3U8) -> str:
    audio_uris = [media.uri for media in parsed.media if media.type == "AUDIO" and media.uri]
    best_variant = max(parsed.playlists, key=lambda variant: variant.stream_info.bandwidth or 0)
    return str(audio_uris[0] if audio_uris else best_variant.uri)


def _append_range(
    cached: _CachedPlaylist, response: requests.Response, content: bytes
) -> _CachedPlaylist | None:
    """Return the extended playlist, or None if `content` does not continue `cached`."""
    content_range = re.fullmatch(r"bytes (\d{1,18})-.*", response.headers.get("content-range", ""))
    if not content_range or content.count(cached.anchor) != 1:
        return None
    parsed = _parse_m3u8(b"#EXTM3U\n" + content.partition(cached.anchor)[2])
    byte_count = int(content_range[1]) + len(content)
    return _create_cache(cached.playlist.url, response, parsed, content, byte_count, cached)


def _create_cache(
    url: str,
    response: requests.Response,
    parsed: m3u8.M3U8,
    content: bytes,
    byte_count: int,
    previous: _CachedPlaylist | None,
) -> _CachedPlaylist:
    """`parsed` is the whole playlist, or what follows `previous`."""
    segments = previous.playlist.segments[-MAX_RETAINED_SEGMENTS:] if previous else []
    first_index = previous.next_index if previous else parsed.media_sequence or 0
    init_url = segments[-1].init_url if segments else None
    entries = [entry for entry in parsed.segments if entry.uri]
    for index, entry in enumerate(entries, first_index):
        if entry.byterange or (entry.key and entry.key.method != "NONE"):
            raise OrcaError("encrypted and byte-range HLS are not supported")
        if entry.init_section:
            init_url = urljoin(response.url, entry.init_section.uri)
        if 0 < (entry.duration or 0) <= MAX_SEGMENT_S:
            segment_url = urljoin(response.url, entry.uri)
            segments.append(MediaSegment(index, segment_url, entry.duration, init_url))
    anchor = previous.anchor if previous else b""
    program_age_s = previous.playlist.program_age_s if previous else 0.0
    if entries:
        uri = entries[-1].uri.encode()
        # The line break excludes a line that was still being written.
        line = re.compile(re.escape(uri) + rb"\r?\n").match(content, max(content.rfind(uri), 0))
        anchor = content[max(line.end() - _ANCHOR_BYTES, 0) : line.end()] if line else b""
        if start := entries[-1].current_program_date_time:
            age = _get_server_time(response) - start.replace(tzinfo=start.tzinfo or UTC)
            program_age_s = age.total_seconds() - (entries[-1].duration or 0)
    has_ended, unmodified_s = bool(parsed.is_endlist), _compute_playlist_age_s(response)
    has_date = bool(program_age_s or _parse_date_header(response, "last-modified"))
    playlist = Playlist(url, segments, has_ended, unmodified_s, program_age_s, has_date)
    conditions = {}
    if etag := response.headers.get("etag"):
        conditions["If-None-Match"] = etag
    elif unmodified_s >= 1:  # Otherwise a change within the same second would be missed.
        conditions["If-Modified-Since"] = response.headers["last-modified"]
    next_index = first_index + len(entries)
    return _CachedPlaylist(playlist, next_index, anchor, byte_count if anchor else 0, conditions)


def _parse_m3u8(content: bytes) -> m3u8.M3U8:
    text = content.decode("utf-8-sig", "replace")
    if not text.lstrip().startswith("#EXTM3U"):
        raise OrcaError("not an HLS playlist: expected #EXTM3U on the first line")
    try:
        return m3u8.loads(text)
    except Exception as error:  # The parser raises arbitrary exception types on a malformed line.
        raise OrcaError("malformed HLS playlist") from error


def _compute_playlist_age_s(response: requests.Response) -> float:
    modified = _parse_date_header(response, "last-modified")
    return (_get_server_time(response) - modified).total_seconds() if modified else 0.0


def _get_server_time(response: requests.Response) -> datetime:
    return _parse_date_header(response, "date") or datetime.now(UTC)


def _parse_date_header(response: requests.Response, name: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        timestamp = parsedate_to_datetime(response.headers.get(name, ""))
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC)
    return None
