import numpy as np
import pytest

from orca_monitor.transport.frame import HEADER_BYTES, Frame, encode_frame
from orca_monitor.transport.ring_buffer import (
    MAX_REPLY_FRAMES,
    RingBuffer,
    pack_frame,
    unpack_frame,
)


def fill_buffer(ring_buffer, frame_count):
    for index in range(frame_count):
        ring_buffer.add_frame(10 * (index + 1), 10, bytes([index]))
    return ring_buffer


def test_replay_starts_with_frame_containing_the_sample():
    assert fill_buffer(RingBuffer(1000), 4).get_frames_after(25) == [b"\2", b"\3"]


def test_oldest_frames_are_evicted():
    assert fill_buffer(RingBuffer(20), 4).get_frames_after(0) == [b"\2", b"\3"]


def test_byte_limit_takes_precedence_over_sample_limit():
    assert fill_buffer(RingBuffer(1000, max_bytes=1), 4).get_frames_after(0) == [b"\3"]


def test_reply_size_is_bounded():
    assert len(fill_buffer(RingBuffer(10_000), 200).get_frames_after(0)) == MAX_REPLY_FRAMES


def encode_samples(values):
    return encode_frame(Frame("north", 1, 0, 0, 48_000, np.float32(values).reshape(-1, 2)))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(-(2**15), 2**15) / 2**15,
        np.random.default_rng(0).integers(-(2**23), 2**23, 1000) / 2**23,
        [],
        *([0.5, value] for value in (0.1, 1.0, -2.0, 1e-30, 3e38, np.nan, np.inf)),
    ],
)
def test_packing_is_lossless(values):
    message = encode_samples(values)
    assert unpack_frame(pack_frame(message)) == message


@pytest.mark.parametrize(("bit_depth", "max_bytes"), [(16, 1.5), (24, 2.5)])
def test_noise_at_minus_40_dbfs_is_compressed(bit_depth, max_bytes):
    full_scale = 2 ** (bit_depth - 1)
    values = np.random.default_rng(0).normal(0, 0.01 * full_scale, 9_600).round() / full_scale
    assert len(pack_frame(encode_samples(values))) < HEADER_BYTES + max_bytes * len(values)
