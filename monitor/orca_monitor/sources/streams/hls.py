"""Read the media segments of an HLS stream.

FFmpeg's HLS demuxer is not used: it hides missing media segments, and ends at a stalled playlist.
"""

import io
import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import av

from orca_monitor.errors import OrcaError
from orca_monitor.sources.streams.decoding import (
    NO_PROTOCOLS,
    AudioChunk,
    decode_chunks,
    get_audio_stream,
)
from orca_monitor.sources.streams.http import HttpClient, NotFoundError
from orca_monitor.sources.streams.playlist import (
    MediaSegment,
    Playlist,
    PlaylistFetcher,
    is_orcasound,
)
from orca_monitor.text import format_duration

LIVE_EDGE_SEGMENTS = 3
"""A live playlist is joined this many media segments from its end, as RFC 8216 recommends."""
STALL_TIMEOUT_SEGMENTS = 3
MAX_FETCH_ATTEMPTS = 3
MAX_SEGMENT_BYTES = 256 << 20
MAX_PREFETCH_SEGMENTS, MAX_PREFETCH_BYTES = 16, 16 << 20
MIN_UPLOAD_TIMEOUT_S = 15.0
"""A media segment may be listed before its upload is complete."""
MAX_LIVE_AGE_S = 120.0
"""An older playlist is frozen, unless its media segments are unusually long."""
_UNDATED_DETAIL = (
    ", and those listed were skipped, since no Last-Modified header or PROGRAM-DATE-TIME tag "
    "shows that they are live (a recording must end with #EXT-X-ENDLIST)"
)


@dataclass(slots=True)
class _PendingSegment:
    """`listed_s` is the monotonic time at which a playlist first named the segment."""

    segment: MediaSegment
    listed_s: float
    content: bytes | None = None


class HlsReader:
    """Keeps its position across errors, so that an outage loses only expired media segments."""

    def __init__(self, client: HttpClient, url: str, timeout_s: float, expects_live: bool) -> None:
        self._client, self._timeout_s = client, timeout_s
        self._expects_live = expects_live or is_orcasound(url)
        self._fetcher = PlaylistFetcher(client, url)
        self._playlist_url: str | None = None
        self._pending: dict[int, _PendingSegment] = {}
        self._next_index = self._failure_count = 0
        self._lost_s: float | None = None
        self._is_recording = False
        self._undated_index: int | None = None  # The last of a playlist not yet seen to grow.
        self._codec: av.AudioCodecContext | None = None
        self._codec_format: object = None

    def read_chunks(self) -> Iterator[AudioChunk]:
        """Yield audio until a recording ends. A live stream ends only with an exception."""
        last_progress_s = time.monotonic()
        if self._undated_index is not None:  # The playlist may be frozen: skip what it listed.
            self._next_index, self._undated_index = self._undated_index + 1, None
            self._pending.clear()
        for poll_index in itertools.count():
            playlist = self._fetcher.fetch_playlist()
            pending = self._update_pending_segments(playlist)
            backlog_s = sum(pending_segment.segment.duration_s for pending_segment in pending)
            if not (poll_index or self._is_recording) and playlist.unmodified_s > MAX_LIVE_AGE_S:
                backlog_s += playlist.unmodified_s  # It froze while the station was disconnected.
            for index, pending_segment in enumerate(pending):
                is_newest = pending_segment is pending[-1] and not playlist.has_ended
                if not self._fetch_content(pending_segment, is_newest):
                    self._prefetch_segments(pending[index + 1 :][:MAX_PREFETCH_SEGMENTS])
                    last_progress_s = last_progress_s if is_newest else time.monotonic()
                    break
                del self._pending[pending_segment.segment.index]
                yield from self._read_segment(
                    pending_segment.segment, pending_segment.content or b"", backlog_s
                )
                pending_segment.content, last_progress_s = None, time.monotonic()
                backlog_s -= pending_segment.segment.duration_s
            if self._is_recording:
                return
            duration_s = playlist.segments[-1].duration_s if playlist.segments else 1.0
            stall_timeout_s = max(STALL_TIMEOUT_SEGMENTS * duration_s, self._timeout_s)
            if time.monotonic() - last_progress_s > stall_timeout_s:
                detail = "" if self._undated_index is None else _UNDATED_DETAIL
                raise OrcaError(f"playlist stalled: no new media segments{detail}")
            time.sleep(min(max(duration_s / 2, 0.25), 2 if self._pending else 10))

    def _update_pending_segments(self, playlist: Playlist) -> list[_PendingSegment]:
        """Return the unread media segments, including those that have left the playlist."""
        if not (segments := playlist.segments):
            return []
        # A cache may serve a slightly stale playlist. Much lower indices indicate a restart.
        has_restarted = segments[-1].index + LIVE_EDGE_SEGMENTS < self._next_index - 1
        if playlist.url != self._playlist_url or has_restarted:
            self._join_playlist(playlist)
        now_s = time.monotonic()
        for segment in segments:
            if segment.index >= self._next_index:
                pending_segment = self._pending.setdefault(
                    segment.index, _PendingSegment(segment, now_s)
                )
                pending_segment.segment = segment  # A signed URL can change.
        if self._undated_index is not None and segments[-1].index <= self._undated_index:
            return []
        self._undated_index = None
        return [self._pending[index] for index in sorted(self._pending)]

    def _join_playlist(self, playlist: Playlist) -> None:
        segments = playlist.segments
        self._is_recording = playlist.has_ended and not self._expects_live
        self._expects_live = not self._is_recording
        self._playlist_url, self._lost_s, self._codec, self._pending = playlist.url, None, None, {}
        self._undated_index = None
        age_s = max(playlist.unmodified_s, playlist.program_age_s)
        is_frozen = age_s > max(MAX_LIVE_AGE_S, STALL_TIMEOUT_SEGMENTS * segments[-1].duration_s)
        if self._is_recording:
            self._next_index = segments[0].index
        elif playlist.has_ended or is_frozen:
            # Only audio that is added later is live, regardless of the encoder's clock.
            self._next_index = segments[-1].index + 1
            if is_frozen:
                raise OrcaError(f"playlist is frozen: its audio is {format_duration(age_s)} old")
        else:
            self._next_index = segments[-LIVE_EDGE_SEGMENTS:][0].index
            if not playlist.has_date:  # Only a further media segment shows that these are live.
                self._undated_index = segments[-1].index

    def _fetch_content(self, pending_segment: _PendingSegment, is_newest: bool) -> bool:
        """Return False to retry later. The newest media segment is never abandoned."""
        try:
            pending_segment.content = pending_segment.content or self._download_segment(
                pending_segment.segment
            )
        except NotFoundError:
            upload_timeout_s = max(MIN_UPLOAD_TIMEOUT_S, 2 * self._timeout_s)
            is_overdue = time.monotonic() - pending_segment.listed_s > upload_timeout_s
            return self._is_recording or (is_overdue and not is_newest)
        except OrcaError:
            # The playlist was fetched, so one failing segment must not block the later ones.
            self._failure_count += 1
            if is_newest or self._failure_count < MAX_FETCH_ATTEMPTS:
                raise
        return True

    def _prefetch_segments(self, pending_segments: list[_PendingSegment]) -> None:
        """Download `pending_segments`, which could expire while an earlier one is pending."""
        for pending_segment in pending_segments:
            if pending_segment.content is None:
                with suppress(OrcaError):
                    pending_segment.content = self._download_segment(
                        pending_segment.segment, MAX_PREFETCH_BYTES
                    )

    def _download_segment(self, segment: MediaSegment, max_bytes: int = MAX_SEGMENT_BYTES) -> bytes:
        urls = filter(None, [segment.init_url, segment.url])
        return b"".join(self._client.fetch_bytes(url, max_bytes) for url in urls)

    def _read_segment(
        self, segment: MediaSegment, content: bytes, backlog_s: float
    ) -> Iterator[AudioChunk]:
        self._add_loss((segment.index - self._next_index) * segment.duration_s)
        self._next_index, self._failure_count = segment.index + 1, 0
        decoded_s = 0.0
        try:
            for chunk in self._decode_segment(content):
                decoded_s += len(chunk.samples) / chunk.rate_hz + (chunk.lost_s or 0)
                lost_s = None if self._lost_s is None else self._lost_s + (chunk.lost_s or 0)
                self._lost_s, remaining_s = 0.0, max(backlog_s - decoded_s, 0)
                yield replace(
                    chunk, lost_s=lost_s, backlog_s=remaining_s, is_recording=self._is_recording
                )
        except av.FFmpegError, OrcaError:
            self._codec = None
        if decoded_s < segment.duration_s - min(segment.duration_s / 2, 1):
            self._add_loss(segment.duration_s - decoded_s)

    def _decode_segment(self, content: bytes) -> Iterator[AudioChunk]:
        with av.open(io.BytesIO(content), "r", container_options=NO_PROTOCOLS) as container:
            stream = get_audio_stream(container)
            parameters = stream.codec_context
            codec_format = parameters.name, parameters.rate, parameters.layout.name
            # Reuse the decoder across segments: a new one would start each with a click.
            if not self._codec or codec_format != self._codec_format:
                codec = av.CodecContext.create(parameters.name, "r")
                assert isinstance(codec, av.AudioCodecContext)
                codec.extradata = parameters.extradata
                codec.rate, codec.layout = parameters.rate, parameters.layout
                self._codec, self._codec_format = codec, codec_format
            yield from decode_chunks(stream, self._codec)

    def _add_loss(self, duration_s: float) -> None:
        if self._lost_s is not None:
            self._lost_s += duration_s
