"""Read a network stream as timestamped blocks, and reconnect after errors."""

import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

import structlog

from orca_monitor.errors import NonRetryableError, OrcaError
from orca_monitor.lifecycle import compute_backoff
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.sources.source import (
    BLOCK_DURATION_S,
    POLL_INTERVAL_S,
    AudioBlock,
    BlockGenerator,
    SampleClock,
    iter_sleep_intervals,
)
from orca_monitor.sources.streams.connection import StreamConnection
from orca_monitor.sources.streams.decoding import AudioChunk
from orca_monitor.timestamps import NS_PER_S, samples_to_ns

MAX_RETRY_DELAY_S = 30.0
RECOVERY_S = 60.0
"""Uninterrupted audio that ends an outage, so that a flapping stream is logged as one outage."""
MAX_LOGGED_REASONS = 10
HANG_TIMEOUT_FACTOR = 30
# A network delivers in bursts, so the window and tolerance are larger than for a sound card.
CLOCK_WINDOW_S, CLOCK_TOLERANCE_S = 120.0, 1.0
log = structlog.get_logger()


class _ReceivedChunk(NamedTuple):
    chunk: AudioChunk
    monotonic_s: float
    time_ns: int


class _ReaderHangError(OrcaError):
    """No timeout can unblock the reader thread, so the process must be restarted."""


def read_stream_blocks(url: str, settings: SourceSettings) -> BlockGenerator:
    """Yield blocks. A live stream is retried indefinitely; a recording is played once, paced."""
    host, connection = urlsplit(url).hostname, StreamConnection(url, settings.timeout_s)
    timeline: _Timeline | None = None
    pacer = _Pacer(settings.speed)
    retry_delay_s, uninterrupted_s, logged_reasons = None, 0.0, set[str]()
    while True:
        try:
            for received in _read_chunks_in_thread(connection.read_chunks(), settings.timeout_s):
                if not received:
                    yield None
                    continue
                chunk = received.chunk
                audio_format = chunk.rate_hz, chunk.samples.shape[1]
                if not timeline or timeline.audio_format != audio_format:
                    timeline = _Timeline(*audio_format)
                blocks = timeline.split_chunk_into_blocks(*received)
                yield from pacer.pace_blocks(blocks) if chunk.is_recording else blocks
                uninterrupted_s += len(chunk.samples) / chunk.rate_hz
                if logged_reasons and uninterrupted_s >= RECOVERY_S:
                    log.info("stream_recovered", host=host)
                    logged_reasons.clear()
            return
        except OrcaError as error:
            reason = f"stream at {host}: {error}"
            if pacer.has_started:
                raise NonRetryableError(f"{reason}; download the recording, and scan it") from error
            if isinstance(error, _ReaderHangError) or not (settings.wait or timeline):
                raise OrcaError(f"{reason}; check the URL and the server") from error
            if reason not in logged_reasons and len(logged_reasons) < MAX_LOGGED_REASONS:
                log.warning("stream_lost", reason=reason)
                logged_reasons.add(reason)
        if uninterrupted_s > MAX_RETRY_DELAY_S:
            retry_delay_s = None  # The connection worked, so reset the backoff.
        retry_delay_s = compute_backoff(retry_delay_s, MAX_RETRY_DELAY_S)
        uninterrupted_s = 0.0
        yield from iter_sleep_intervals(retry_delay_s)


class _Timeline:
    """Assigns sample indices and times to chunks of one format, across gaps and reconnections."""

    def __init__(self, rate_hz: int, channels: int) -> None:
        self.audio_format = rate_hz, channels
        self._clock = SampleClock(rate_hz, CLOCK_WINDOW_S, CLOCK_TOLERANCE_S)
        self._next_sample = 0
        self._previous_end_s: float | None = None

    def split_chunk_into_blocks(
        self, chunk: AudioChunk, arrival_s: float, arrival_ns: int
    ) -> Iterator[AudioBlock]:
        """`arrival_s` is on the monotonic clock, and `arrival_ns` is UTC."""
        rate_hz, sample_count = chunk.rate_hz, len(chunk.samples)
        end_s = arrival_s - chunk.backlog_s
        if self._previous_end_s is not None and chunk.lost_s is None:
            elapsed_samples = round((end_s - self._previous_end_s) * rate_hz)
            self._next_sample += max(elapsed_samples - sample_count, 1)
        elif self._previous_end_s is not None:
            self._next_sample += round((chunk.lost_s or 0) * rate_hz)
        self._previous_end_s = end_s
        first_sample, self._next_sample = self._next_sample, self._next_sample + sample_count
        end_ns = arrival_ns - round(chunk.backlog_s * NS_PER_S)
        start_ns = self._clock.get_timestamp_ns(first_sample, sample_count, end_ns)
        block_size = round(2 * BLOCK_DURATION_S * rate_hz)
        for offset in range(0, sample_count, block_size):
            time_ns = start_ns + samples_to_ns(offset, rate_hz)
            samples = chunk.samples[offset : offset + block_size]
            yield AudioBlock(first_sample + offset, time_ns, rate_hz, samples, chunk.is_recording)


class _Pacer:
    """Plays a recording at `speed` times real time, with timestamps from the start of playback."""

    def __init__(self, speed: float) -> None:
        self._speed, self._start_s, self._start_ns = speed, 0.0, 0
        self.has_started = False

    def pace_blocks(self, blocks: Iterator[AudioBlock]) -> BlockGenerator:
        for block in blocks:
            if not block.first_sample:
                self.has_started = True
                self._start_s, self._start_ns = time.monotonic(), time.time_ns()
            end_s = (block.first_sample + len(block.samples)) / block.rate_hz
            while (remaining_s := self._start_s + end_s / self._speed - time.monotonic()) > 0:
                time.sleep(min(remaining_s, POLL_INTERVAL_S))
                yield None
            time_ns = self._start_ns + samples_to_ns(block.first_sample, block.rate_hz)
            yield replace(block, time_ns=time_ns)


def _read_chunks_in_thread(
    chunks: Iterator[AudioChunk], timeout_s: float
) -> Iterator[_ReceivedChunk | None]:
    """Yield `chunks` as a thread reads them, and None every `POLL_INTERVAL_S` while waiting."""
    message_queue: queue.Queue[_ReceivedChunk | Exception] = queue.Queue(8)

    def enqueue_chunks() -> None:
        try:
            for chunk in chunks:
                message_queue.put(_ReceivedChunk(chunk, time.monotonic(), time.time_ns()))
            message_queue.put(StopIteration())
        except Exception as error:
            message_queue.put(error)

    threading.Thread(target=enqueue_chunks, daemon=True).start()
    poll_count, hang_timeout_s = 0, HANG_TIMEOUT_FACTOR * timeout_s
    while poll_count * POLL_INTERVAL_S < hang_timeout_s:
        try:
            message = message_queue.get(timeout=POLL_INTERVAL_S)
        except queue.Empty:
            poll_count += 1
            yield None
            continue
        if isinstance(message, StopIteration):
            return
        if isinstance(message, Exception):
            raise message
        poll_count = 0
        yield message
    raise _ReaderHangError(f"connected, but no audio received for {hang_timeout_s:g} s")
