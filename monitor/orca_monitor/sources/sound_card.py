"""Record from a sound card through a PortAudio subprocess, and reconnect when it is lost."""

import json
import os
import select
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import structlog

from orca_monitor.errors import OrcaError
from orca_monitor.lifecycle import compute_backoff
from orca_monitor.sources import portaudio
from orca_monitor.sources.portaudio import MESSAGE_HEADER, MessageType
from orca_monitor.sources.source import (
    BLOCK_DURATION_S,
    POLL_INTERVAL_S,
    AudioBlock,
    BlockGenerator,
    SampleClock,
    iter_sleep_intervals,
)
from orca_monitor.timestamps import NS_PER_S

MAX_RETRY_DELAY_S = 8.0
# Timeouts count polls, not elapsed time, because this process may itself have been suspended.
STARTUP_TIMEOUT_POLLS = round(20 / POLL_INTERVAL_S)
READ_TIMEOUT_POLLS = round(3 / POLL_INTERVAL_S)
_READ_SIZE_BYTES = 1 << 16
log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Message:
    type: MessageType
    monotonic_ns: int
    time_ns: int
    body: bytes


class SoundCard:
    """A lost device causes a gap. One that is absent at startup is an error, unless `wait`."""

    def __init__(self, name: str, rate_hz: int, channels: int, wait: bool) -> None:
        self._name, self._rate_hz, self._channels, self._wait = name, rate_hz, channels, wait
        self._identity: str | None = None
        self._clock = SampleClock(rate_hz)
        self._next_sample = 0
        self._last_arrival_ns: int | None = None
        self._retry_delay_s: float | None = None  # None while the device works.

    def read_blocks(self) -> BlockGenerator:
        while True:
            try:
                yield from self._read_device_blocks()
            except OrcaError as error:
                if self._last_arrival_ns is None and not self._wait:
                    raise
                if self._retry_delay_s is None:
                    log.warning("device_lost", reason=str(error))
            self._retry_delay_s = compute_backoff(self._retry_delay_s, MAX_RETRY_DELAY_S)
            yield from iter_sleep_intervals(self._retry_delay_s)

    def _read_device_blocks(self) -> BlockGenerator:
        process = PortAudioProcess(self._name, self._identity, self._rate_hz, self._channels)
        with closing(process):
            while True:
                message = process.read_message()
                if message is None:
                    yield None
                elif message.type == MessageType.OPENED:
                    self._identity = message.body.decode()
                else:
                    yield self._create_block(message)

    def _create_block(self, message: Message) -> AudioBlock:
        samples = np.frombuffer(message.body, np.float32).reshape(-1, self._channels)
        recovered, self._retry_delay_s = self._retry_delay_s is not None, None
        if recovered:
            log.info("device_recovered")
        if self._last_arrival_ns and (recovered or message.type == MessageType.AUDIO_AFTER_LOSS):
            # PortAudio does not count lost samples, so estimate them from the elapsed time.
            elapsed_ns = message.monotonic_ns - self._last_arrival_ns
            self._next_sample += max(elapsed_ns * self._rate_hz // NS_PER_S - len(samples), 1)
        first_sample = self._next_sample
        self._next_sample += len(samples)
        self._last_arrival_ns = message.monotonic_ns
        time_ns = self._clock.get_timestamp_ns(first_sample, len(samples), message.time_ns)
        return AudioBlock(first_sample, time_ns, self._rate_hz, samples)


class PortAudioProcess:
    """One instance of the recording subprocess."""

    def __init__(self, name: str, identity: str | None, rate_hz: int, channels: int) -> None:
        self._name = name
        block_size = round(BLOCK_DURATION_S * rate_hz)
        arguments = json.dumps([name, identity, rate_hz, channels, block_size])
        self._read_fd, write_fd = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", portaudio.__name__, arguments],
            stdin=subprocess.PIPE,
            stdout=write_fd,
            stderr=subprocess.DEVNULL,  # ALSA prints a warning for every missing device.
            start_new_session=True,
        )
        os.close(write_fd)
        self._buffer = bytearray()
        self._remaining_polls = STARTUP_TIMEOUT_POLLS

    def read_message(self) -> Message | None:
        """Return the next message, or None after one poll. Raise if the device is lost."""
        while (message := self._pop_message()) is None:
            if not select.select([self._read_fd], [], [], POLL_INTERVAL_S)[0]:
                self._remaining_polls -= 1
                if self._remaining_polls <= 0:
                    raise self._create_error("delivers no audio")
                return None
            if not (data := os.read(self._read_fd, _READ_SIZE_BYTES)):
                raise self._create_error("caused PortAudio to exit")
            self._buffer += data
        if message.type == MessageType.FAILED:
            raise OrcaError(message.body.decode())
        if message.type != MessageType.OPENED:
            self._remaining_polls = READ_TIMEOUT_POLLS
        return message

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        os.close(self._read_fd)

    def _pop_message(self) -> Message | None:
        if len(self._buffer) < MESSAGE_HEADER.size:
            return None
        message_type, monotonic_ns, time_ns, body_size = MESSAGE_HEADER.unpack_from(self._buffer)
        end = MESSAGE_HEADER.size + body_size
        if len(self._buffer) < end:
            return None
        body = bytes(self._buffer[MESSAGE_HEADER.size : end])
        del self._buffer[:end]
        return Message(MessageType(message_type), monotonic_ns, time_ns, body)

    def _create_error(self, cause: str) -> OrcaError:
        return OrcaError(f'device "{self._name}" {cause}; check its cable and the sound server')
