"""Connect to a stream URL over RTSP, HLS or plain HTTP."""

import os
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

import av
import requests

from orca_monitor.errors import OrcaError
from orca_monitor.sources.streams.decoding import (
    NO_PROTOCOLS,
    AudioChunk,
    decode_chunks,
    get_audio_stream,
)
from orca_monitor.sources.streams.hls import HlsReader
from orca_monitor.sources.streams.http import HttpClient
from orca_monitor.sources.streams.playlist import is_orcasound

_PROBE_OPTIONS = {"analyzeduration": "500000", "max_probe_packets": "1"}  # For a fast start.
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "audio", **_PROBE_OPTIONS}
_HTTP_OPTIONS = NO_PROTOCOLS | _PROBE_OPTIONS
_FORMATS_WITH_DURATION = {"flac", "mp3", "rtsp"}
LIVE_ONLY_VARIABLE = "ORCA_MONITOR_LIVE_ONLY"
"""Set by the systemd unit, which would otherwise replay a recording after each exit."""


class StreamConnection:
    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, self._timeout_s = url, timeout_s
        self._client = HttpClient(url, timeout_s)
        # After live audio, a finite response is a server's fallback file.
        self._expects_live = bool(os.environ.get(LIVE_ONLY_VARIABLE))
        self._hls_reader = HlsReader(self._client, url, timeout_s, self._expects_live)
        self._is_hls = is_orcasound(url) or urlsplit(url).path.lower().endswith(".m3u8")

    def read_chunks(self) -> Iterator[AudioChunk]:
        """Open a new connection and yield its audio. Raise `OrcaError` if a live stream ends."""
        try:
            if urlsplit(self._url).scheme == "rtsp":
                yield from self._read_rtsp()
            elif not self._is_hls:
                yield from self._read_http()
            if self._is_hls:
                yield from self._hls_reader.read_chunks()
        except av.error.ExitError as error:
            raise OrcaError(f"no data received for {self._timeout_s:g} s") from error
        except av.FFmpegError as error:  # Its full message would include the URL.
            raise OrcaError(f"cannot read audio ({error.strerror})") from error

    def _read_rtsp(self) -> Iterator[AudioChunk]:
        container = av.open(self._url, container_options=_RTSP_OPTIONS, timeout=self._timeout_s)
        with container:
            is_recording = self._check_recording(_has_duration(container))
            yield from self._read_container(container, is_recording)
        if not is_recording:
            raise OrcaError("the server ended the stream")

    def _read_http(self) -> Iterator[AudioChunk]:
        with self._client.open_url(self._url) as response:
            headers = response.headers
            self._is_hls = "mpegurl" in headers.get("content-type", "").lower()
            if self._is_hls:
                return
            # Some live servers declare a huge Content-Length, for players that require one.
            content_length = int(headers.get("content-length", 0))
            is_icecast = any(name.lower().startswith("icy-") for name in headers)
            is_file = 0 < content_length < 2**31 - 1 or "etag" in headers
            reader = _ResponseReader(response)
            try:
                with av.open(reader, "r", container_options=_HTTP_OPTIONS) as container:
                    is_finite = not is_icecast and (is_file or _has_duration(container))
                    is_recording = self._check_recording(is_finite)
                    yield from self._read_container(container, is_recording)
            finally:
                if reader.error:
                    raise reader.error
        if not is_recording:
            raise OrcaError("the server ended the stream")

    def _check_recording(self, is_finite: bool) -> bool:
        if is_finite and self._expects_live:
            raise OrcaError("expected a live stream, found a recording")
        return is_finite

    def _read_container(
        self, container: av.container.InputContainer, is_recording: bool
    ) -> Iterator[AudioChunk]:
        stream = get_audio_stream(container)
        for index, chunk in enumerate(decode_chunks(stream, stream.codec_context)):
            self._expects_live = not is_recording
            yield replace(chunk, lost_s=chunk.lost_s if index else None, is_recording=is_recording)


class _ResponseReader:
    """A file object for FFmpeg that returns the available bytes without filling the buffer."""

    def __init__(self, response: requests.Response) -> None:
        self._response = response
        self.error: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.error else self._response.raw.read1(size, decode_content=True)
        except Exception as error:  # Deferred: PyAV would print it from the FFmpeg callback.
            self.error = error
            return b""


def _has_duration(container: av.container.InputContainer) -> bool:
    """A live WAV stream declares an arbitrary duration, since its header requires one."""
    return (container.duration or 0) > 0 and container.format.name in _FORMATS_WITH_DURATION
