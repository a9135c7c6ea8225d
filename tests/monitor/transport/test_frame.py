import random

import numpy as np
import pytest

from orca_monitor.timestamps import format_iso_time
from orca_monitor.transport.frame import BadFrameError, Frame, decode_frame, encode_frame

SAMPLES = np.arange(12, dtype=np.float32).reshape(4, 3)
MESSAGE = encode_frame(Frame("north", 7, 2**40, -5, 384_000, SAMPLES, simulated=True))


def test_frame_round_trips_through_encoding():
    frame = decode_frame(MESSAGE)
    assert (frame.source, frame.stream, frame.first_sample) == ("north", 7, 2**40)
    assert (frame.time_ns, frame.rate_hz, frame.simulated, frame.last) == (-5, 384_000, True, False)
    np.testing.assert_array_equal(frame.samples, SAMPLES)


def test_other_format_version_is_rejected():
    with pytest.raises(BadFrameError, match="format 2"):
        decode_frame(MESSAGE[:4] + b"\2" + MESSAGE[5:])


def test_corrupt_message_is_rejected_or_decodes_to_storable_frame():
    rng, rejected_count, trial_count = random.Random(0), 0, 100_000
    for _ in range(trial_count):
        message = bytearray(MESSAGE)
        for _ in range(rng.randint(1, 3)):
            patch = rng.choice([b"\0" * 8, b"\xff" * 8, rng.randbytes(8)])[: rng.randint(1, 8)]
            offset = rng.randrange(48)
            message[offset : offset + len(patch)] = patch
        try:
            frame = decode_frame(bytes(message[: rng.choice([None, rng.randrange(len(message))])]))
        except BadFrameError:
            rejected_count += 1
            continue
        assert max(frame.stream, frame.end_sample, abs(frame.zero_ns), frame.end_ns) < 2**63
        assert format_iso_time(frame.zero_ns) <= format_iso_time(frame.end_ns)
    assert 1_000 < rejected_count < trial_count - 1_000
