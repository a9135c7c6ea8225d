import numpy as np

from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.dsp.resampling import RESTART_INTERVAL_S, Resampler

ROWS = np.arange(20, dtype=np.float32).reshape(10, 2)


def test_peek_and_column_read_match_read():
    buffer = StreamBuffer(5, (2,))
    buffer.append(ROWS[:4])
    buffer.append(ROWS[4:])
    padded = np.pad(ROWS, ((5, 5), (0, 0)))
    for start in range(20):
        for end in range(start, 21):
            np.testing.assert_array_equal(buffer.read(start, end), padded[start:end])
            np.testing.assert_array_equal(buffer.peek(start, end), padded[start:end])
            np.testing.assert_array_equal(buffer.read(start, end, column=1), padded[start:end, 1])


def test_caller_may_reuse_its_array_after_push():
    samples = np.random.default_rng(0).random(((RESTART_INTERVAL_S + 1) * 48_000, 1), np.float32)
    resampler, block, outputs = Resampler(48_000, 24_000, 1, 0), np.empty((1_000, 1), "f"), []
    for chunk in samples.reshape(-1, *block.shape):
        block[:] = chunk
        outputs.append(resampler.push(block))
    expected = Resampler(48_000, 24_000, 1, 0).push(samples)
    np.testing.assert_array_equal(np.concatenate(outputs), expected)
