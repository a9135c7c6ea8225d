"""List PortAudio's input devices and, when run as a program, record one to standard output.

PortAudio reports no error when a device is lost, may hang on closing, and lists devices only once
per process. Recording therefore runs in a subprocess, which can be killed and restarted.
"""

import json
import os
import queue
import re
import struct
import sys
import threading
import time
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from orca_monitor.errors import OrcaError

MESSAGE_HEADER = struct.Struct("<BqqI")
"""Message type, monotonic and UTC arrival times in nanoseconds, and body size."""
LATENCY_S = 0.5
MAX_QUEUED_BLOCKS = 300


class MessageType(IntEnum):
    OPENED = 0
    FAILED = 1
    AUDIO = 2
    AUDIO_AFTER_LOSS = 3


@dataclass(frozen=True, slots=True)
class InputDevice:
    index: int
    name: str
    channels: int
    rate_hz: int

    @property
    def identity(self) -> str:
        """The name without ALSA's card index, which changes when a device is reconnected."""
        return re.sub(r"\(hw:\d+,", "(hw:,", self.name)


def list_input_devices() -> list[InputDevice]:
    """Return the input devices that were available at this process's first call."""
    try:
        import sounddevice
    except OSError as error:
        raise OrcaError(
            'PortAudio is not installed; install it, on Debian with "apt install libportaudio2"'
        ) from error
    return [
        InputDevice(info["index"], info["name"], channels, round(info["default_samplerate"]))
        for info in sounddevice.query_devices()
        if (channels := info["max_input_channels"])
    ]


def select_device(
    devices: list[InputDevice], name: str, identity: str | None = None
) -> InputDevice:
    """Return the device called `name`, or else the only one whose name contains `name`.

    On reconnection, `identity` prevents another device from replacing the lost one.
    """
    devices = [device for device in devices if identity in (None, device.identity)]
    matches = [device for device in devices if device.name == name] or [
        device for device in devices if name.casefold() in device.name.casefold()
    ]
    if not matches:
        raise OrcaError(f'device "{name}" not found, or in use; run "orca-monitor devices"')
    if len(matches) > 1:
        names = ", ".join(f'"{device.name}"' for device in matches)
        raise OrcaError(f'device "{name}" is ambiguous, matching {names}; use a longer name')
    return matches[0]


def _encode_message(message_type: MessageType, body: bytes) -> bytes:
    return MESSAGE_HEADER.pack(message_type, time.monotonic_ns(), time.time_ns(), len(body)) + body


def _send_message(message: bytes) -> None:
    sys.stdout.buffer.write(message)
    sys.stdout.buffer.flush()


def _record_audio(
    name: str, identity: str | None, rate_hz: int, channels: int, block_size: int
) -> None:
    device = select_device(list_input_devices(), name, identity)
    import sounddevice

    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    dropped_block = False

    def enqueue_block(samples: Any, _count: int, _times: Any, status: Any) -> None:
        nonlocal dropped_block
        is_full = messages.qsize() >= MAX_QUEUED_BLOCKS
        if not is_full:
            after_loss = dropped_block or status.input_overflow
            message_type = MessageType.AUDIO_AFTER_LOSS if after_loss else MessageType.AUDIO
            messages.put(_encode_message(message_type, bytes(samples)))
        dropped_block = is_full

    try:
        stream = sounddevice.RawInputStream(
            rate_hz,
            block_size,
            device.index,
            channels,
            "float32",
            LATENCY_S,
            callback=enqueue_block,
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        raise OrcaError(
            f'device "{device.name}" cannot record {channels} channel(s) at {rate_hz} Hz '
            f'({error.args[0]}); set rate_hz and channels as "orca-monitor devices" shows'
        ) from error
    _send_message(_encode_message(MessageType.OPENED, device.identity.encode()))
    while True:
        _send_message(messages.get())


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _record_audio(*json.loads(sys.argv[1]))
    except OrcaError as error:
        _send_message(_encode_message(MessageType.FAILED, str(error).encode(errors="replace")))
    finally:
        os._exit(1)  # A normal exit would wait for PortAudio.
