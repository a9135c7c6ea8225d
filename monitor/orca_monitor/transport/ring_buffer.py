"""Buffer a stream's recent frames, so that a subscriber can request those it missed.

The buffer dominates a station's memory use, so its frames are compressed losslessly.
"""

import threading
from bisect import bisect_right
from collections import deque
from compression import zstd
from itertools import islice
from typing import NamedTuple

import numpy as np

from orca_monitor.transport.frame import HEADER_BYTES, decode_frame
from orca_monitor.types import Floats

MAX_RING_BYTES = 256 << 20
MAX_REPLY_FRAMES = 50
MAX_REPLY_BYTES = 4 << 20
_FULL_SCALE = np.float32(2**31)
_BYTE_BIAS = np.uint32(0x80808080)
"""Gives small differences of either sign the same high bytes."""
# The gain is from entropy coding, so the search for matches is minimal.
_compressor = zstd.ZstdCompressor(
    options={
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.hash_log: 6,
        zstd.CompressionParameter.min_match: 7,
    }
)


class BufferedFrame(NamedTuple):
    end_sample: int
    sample_count: int
    message: bytes


class RingBuffer:
    """Holds the newest frames, up to `max_samples` and `max_bytes`. Thread-safe."""

    def __init__(self, max_samples: int, max_bytes: int = MAX_RING_BYTES) -> None:
        self._max_samples, self._max_bytes = max_samples, max_bytes
        self._frames: deque[BufferedFrame] = deque()
        self._lock = threading.Lock()
        self._byte_count = self.sample_count = 0

    def add_frame(self, end_sample: int, sample_count: int, message: bytes) -> None:
        with self._lock:
            self._frames.append(BufferedFrame(end_sample, sample_count, message))
            self.sample_count += sample_count
            self._byte_count += len(message)
            while self.sample_count > self._max_samples or self._byte_count > self._max_bytes:
                oldest = self._frames.popleft()
                self.sample_count -= oldest.sample_count
                self._byte_count -= len(oldest.message)

    def get_frames_after(self, sample_index: int) -> list[bytes]:
        """Return the oldest frames that end after `sample_index`, up to the size of one reply."""
        messages: list[bytes] = []
        byte_count = 0
        with self._lock:
            first_index = bisect_right(
                self._frames, sample_index, key=lambda frame: frame.end_sample
            )
            for frame in islice(self._frames, first_index, first_index + MAX_REPLY_FRAMES):
                messages.append(frame.message)
                byte_count += len(frame.message)
                if byte_count >= MAX_REPLY_BYTES:
                    break
        return messages


def pack_frame(message: bytes) -> bytes:
    """Compress an encoded frame. The first byte is whether its samples are integer PCM.

    PCM is stored as the differences of consecutive samples. Each byte plane is compressed
    separately, because the low ones are noise and the high ones are nearly constant.
    """
    samples = decode_frame(message).samples
    with np.errstate(invalid="ignore", over="ignore"):
        scaled = samples * _FULL_SCALE
        integers = scaled.astype("<i4")
    words = samples.view("<u4")
    if is_pcm := np.array_equal(integers, scaled):
        words = integers.view("<u4") + _BYTE_BIAS
        words[1:] -= integers.view("<u4")[:-1]
    byte_planes = words.view(np.uint8).reshape(-1, 4).T
    compressed = (
        _compressor.compress(plane.tobytes(), _compressor.FLUSH_FRAME) for plane in byte_planes
    )
    return b"".join([bytes([is_pcm]), message[:HEADER_BYTES], *compressed])


def unpack_frame(packed: bytes) -> bytes:
    is_pcm, header = packed[0], packed[1 : 1 + HEADER_BYTES]
    byte_planes = np.frombuffer(zstd.decompress(packed[1 + HEADER_BYTES :]), np.uint8)
    words = np.stack(list(byte_planes.reshape(4, -1)), axis=1).view("<u4")
    if not is_pcm:
        return header + words.tobytes()
    differences = (words - _BYTE_BIAS).view("<i4").reshape(-1, decode_frame(header).channels)
    samples: Floats = differences.cumsum(axis=0, dtype="<i4").astype("<f4") / _FULL_SCALE
    return header + samples.tobytes()
