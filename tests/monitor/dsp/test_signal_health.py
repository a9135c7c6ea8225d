import numpy as np
import pytest

from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.signal_health import SignalHealthMonitor, measure_channel
from orca_monitor.simulator.synthesis import db_to_gain, synthesize_colored_noise
from tests.support.pipeline import simulate_bouts

RATE_HZ = 24_000
NOISE = synthesize_colored_noise(np.random.default_rng(0), 60 * RATE_HZ, -3)[:, None]
NOISE *= db_to_gain(-40)


def detect_faults(*blocks, rate_hz=RATE_HZ):
    monitor = SignalHealthMonitor(rate_hz, blocks[0].shape[1])
    for block in blocks:
        monitor.feed(block)
    return monitor.faults


def test_fault_is_debounced_and_clears_automatically():
    assert detect_faults(NOISE, 0 * NOISE[: 20 * RATE_HZ]) == [None]
    assert detect_faults(NOISE, 0 * NOISE[: 35 * RATE_HZ]) == ["flat"]
    assert detect_faults(0 * NOISE, NOISE[: 15 * RATE_HZ]) == [None]


@pytest.mark.parametrize(("gain", "expected"), [(0, "flat"), (1, None)])
def test_restored_fault_is_kept_only_if_the_first_measurement_agrees(gain, expected):
    monitor = SignalHealthMonitor(RATE_HZ, 1)
    monitor.restore_faults(["flat"])
    monitor.feed(gain * NOISE[:RATE_HZ])
    assert monitor.fault == expected


def test_clipping_is_detected_below_full_scale():
    assert detect_faults(np.clip(NOISE * 30, -0.3, 0.3)) == ["clipping"]


def test_low_level_recording_is_neither_flat_nor_clipped():
    quiet = np.round(simulate_bouts(4, RATE_HZ)[0] * db_to_gain(-40) * 2**15) / 2**15
    assert detect_faults(quiet) == [None]


def test_duplicate_channel_is_a_fault_only_if_inverted():
    assert detect_faults(np.hstack([NOISE, NOISE])) == [None, None]
    assert detect_faults(np.hstack([NOISE, -NOISE])) == [None, "inverted"]


@pytest.mark.parametrize("rate_hz", [1_000, 44_100, 384_000])
def test_any_sample_rate_can_be_measured(rate_hz):
    assert measure_channel(NOISE[:rate_hz, 0]).fault is None


def test_working_orcasound_hydrophones_have_no_fault(shared_directory):
    recordings = [read_audio(path) for path in shared_directory.glob("samples/hls_working/*.ts")]
    results = [detect_faults(np.tile(samples, (12, 1)), rate_hz=hz) for samples, hz in recordings]
    assert (len(results), [faults for faults in results if any(faults)]) == (10, [])


def test_real_dead_channel_is_flat(shared_directory):
    samples, rate_hz = read_audio(shared_directory / "samples/whistle_dead_left_channel.wav")
    assert detect_faults(np.tile(samples, (20, 1)), rate_hz=rate_hz) == ["flat", None]
