"""The audio frame (about 0.2 s of one source), its wire format, and positions in a stream."""

import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from orca_monitor.timestamps import samples_to_ns
from orca_monitor.types import Floats, is_supported_format

FORMAT_VERSION = 1
MAX_FRAME_BYTES = 64 << 20
REPLAY_REQUEST = struct.Struct("<QQ")  # A `StreamPosition`.
_MAGIC = b"ORCA"
# Magic, version, flags, channels, rate, stream, first sample, time, source name.
_HEADER = struct.Struct("<4sBBHIQQq64s")
HEADER_BYTES = _HEADER.size
_FLAGS = (  # Least significant bit first.
    *("simulated", "last", "after_loss", "exhausted"),
    *("recording", "provisional", "after_reboot", "step_parity"),
)
_SAMPLE_DTYPE = np.dtype("<f4")
_MAX_STREAM_S = 100 * 365 * 86_400
_MAX_INTEGER = 1 << 62  # Sums must not overflow the database's 64-bit integers.


class BadFrameError(ValueError):
    """The message is not a valid frame of this format version."""


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """`samples` has shape (n, channels), and `time_ns` is the UTC time of the first sample.

    `stream` increases with each start of a capture. Its `last` frame has no samples, and is
    `exhausted` if the source has ended permanently. `after_loss` marks a gap in the source.
    `recording` marks audio that is not live.

    `provisional` timestamps come from a system clock that has not been synchronized since boot.
    `step_parity` toggles at each step of such a clock, and `after_reboot` marks those of the
    first stream since the host restarted.
    """

    source: str
    stream: int
    first_sample: int
    time_ns: int
    rate_hz: int
    samples: Floats
    simulated: bool = False
    last: bool = False
    after_loss: bool = False
    exhausted: bool = False
    recording: bool = False
    provisional: bool = False
    after_reboot: bool = False
    step_parity: bool = False

    @property
    def channels(self) -> int:
        return int(self.samples.shape[1])

    @property
    def end_sample(self) -> int:
        return self.first_sample + len(self.samples)

    @property
    def end_ns(self) -> int:
        return self.time_ns + samples_to_ns(len(self.samples), self.rate_hz)

    @property
    def zero_ns(self) -> int:
        """The UTC time of the stream's sample 0, according to this frame."""
        return self.time_ns - samples_to_ns(self.first_sample, self.rate_hz)


class StreamPosition(NamedTuple):
    """A subscriber's position in a source, ordered by stream and then by sample."""

    stream: int
    sample: int

    @classmethod
    def from_frame_end(cls, frame: Frame) -> Self:
        """The empty last frame counts as one sample, so that it can be requested too."""
        return cls(frame.stream, frame.end_sample + frame.last)


def encode_frame(frame: Frame) -> bytes:
    flags = sum(getattr(frame, name) << bit for bit, name in enumerate(_FLAGS))
    audio_format = frame.channels, frame.rate_hz
    position = frame.stream, frame.first_sample, frame.time_ns
    source = frame.source.encode()
    header = _HEADER.pack(_MAGIC, FORMAT_VERSION, flags, *audio_format, *position, source)
    return header + frame.samples.astype(_SAMPLE_DTYPE, copy=False).tobytes()


def decode_frame(message: bytes) -> Frame:
    if not HEADER_BYTES <= len(message) <= MAX_FRAME_BYTES or not message.startswith(_MAGIC):
        raise BadFrameError(f"message of {len(message)} bytes: invalid size or magic number")
    header = _HEADER.unpack_from(message)
    _, version, flags, channels, rate_hz, stream, first_sample, time_ns, name = header
    if version != FORMAT_VERSION:
        raise BadFrameError(
            f"frame format {version}: expected {FORMAT_VERSION}; "
            "use the same release for capture and detect"
        )
    if not is_supported_format(rate_hz, channels) or not name.isascii():
        raise BadFrameError(f"invalid {rate_hz=}, {channels=} or non-ASCII source name")
    if first_sample > _MAX_STREAM_S * rate_hz or max(stream, abs(time_ns)) > _MAX_INTEGER:
        raise BadFrameError(f"{stream=}, {first_sample=} or {time_ns=} is out of range")
    if (len(message) - HEADER_BYTES) % (channels * _SAMPLE_DTYPE.itemsize):
        raise BadFrameError(f"message of {len(message)} bytes: samples truncated for {channels=}")
    samples = np.frombuffer(message, _SAMPLE_DTYPE, offset=HEADER_BYTES).reshape(-1, channels)
    source = name.rstrip(b"\0").decode()
    flag_values = (bool(flags >> bit & 1) for bit in range(len(_FLAGS)))
    return Frame(source, stream, first_sample, time_ns, rate_hz, samples, *flag_values)
