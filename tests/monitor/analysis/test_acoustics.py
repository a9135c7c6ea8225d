"""Click trains and band levels, from samples to measurements."""

from itertools import pairwise

import numpy as np
import pytest

from orca_monitor.analysis.acoustics import MEASUREMENT_CONTEXT_S, AcousticMeter
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.dsp.band_levels import get_nominal_center_hz
from orca_monitor.simulator.orcas import CallStyle, synthesize_pulsed_call
from orca_monitor.simulator.synthesis import mix_waveform
from tests.support.clicks import add_click_train, find_trains, make_click

RATE_HZ, NOISE_RMS = 24_000, 0.003


def make_noise(duration_s, rate_hz=RATE_HZ):
    rng = np.random.default_rng(0)
    return rng, NOISE_RMS * rng.standard_normal(round(duration_s * rate_hz), np.float32)


def measure_audio(audio, splits=(), first_sample=0):
    samples = audio.reshape(len(audio), -1)
    meter = AcousticMeter(RATE_HZ, samples.shape[1])
    blocks = pairwise([first_sample, *splits, len(samples)])
    return [
        m for start, end in blocks for m in meter.feed(start, samples[start:end])
    ] + meter.flush()


@pytest.mark.parametrize("rate_hz", [24_000, 44_100, 192_000])
@pytest.mark.parametrize(
    ("kind", "interval_s", "count"), [("slow", 0.25, 14), ("fast", 0.04, 40), ("buzz", 0.006, 120)]
)
def test_a_train_is_found_and_classed(rate_hz, kind, interval_s, count):
    rng, audio = make_noise(5, rate_hz)
    click = 0.05 * make_click(rng, rate_hz)
    times_s = add_click_train(rng, audio, rate_hz, click, 0.5, interval_s, count)
    (train,) = find_trains(audio, rate_hz)
    assert (train.kind, train.click_count) == (kind, pytest.approx(count, abs=2))
    assert train.start_s == pytest.approx(times_s[0], abs=1.1 * interval_s)
    assert train.median_interval_s == pytest.approx(np.median(np.diff(times_s)), rel=0.05)


def test_a_train_in_both_channels_and_its_echo_count_once():
    rng, audio = make_noise(4)
    add_click_train(rng, audio, RATE_HZ, 0.1 * make_click(rng, RATE_HZ), 1, 0.06, 30)
    audio += 0.5 * np.roll(audio, 170)
    assert [t.kind for t in find_trains(np.c_[audio, np.roll(audio, 20)], RATE_HZ)] == ["fast"]


def test_snapping_shrimp_form_no_train():
    rng, audio = make_noise(60)
    for position in rng.integers(len(audio), size=2_000):
        mix_waveform(audio, np.float32(rng.lognormal(-3, 1)) * make_click(rng, RATE_HZ), position)
    assert find_trains(audio, RATE_HZ) == []


@pytest.mark.parametrize(
    "source",
    [
        "echosounder",
        "propeller",
        "cavitation",
        "mains",
        "jittered mains",
        "call onset",
        "pulsed call",
    ],
)
def test_other_regular_sounds_form_no_train(source):
    rng, audio = make_noise(35)
    if source == "echosounder":
        ping = 0.1 * np.sin(2 * np.pi * 9_000 * np.arange(24) / RATE_HZ, dtype=np.float32)
        add_click_train(rng, audio, RATE_HZ, ping, 1, 0.25, 20, jitter=0)
    elif source == "propeller":
        add_click_train(rng, audio, RATE_HZ, 0.1 * make_click(rng, RATE_HZ), 0, 0.08, 440, 0.01)
    elif source == "mains":
        add_click_train(rng, audio, RATE_HZ, 0.1 * make_click(rng, RATE_HZ), 1, 1 / 120, 200, 0)
    elif source == "jittered mains":
        click = 0.1 * make_click(rng, RATE_HZ)
        for time_s in 1 + np.arange(120) / 60 + rng.normal(0, 0.0004, 120):
            mix_waveform(audio, click, round(time_s * RATE_HZ))
    elif source == "call onset":
        pulse = 0.1 * np.hanning(17) * np.cos(2 * np.pi * 7_000 * np.arange(17) / RATE_HZ)
        add_click_train(rng, audio, RATE_HZ, pulse.astype(np.float32), 1, 0.014, 24)
    elif source == "cavitation":
        burst = (0.03 * rng.standard_normal(400) * np.hanning(400)).astype(np.float32)
        add_click_train(rng, audio, RATE_HZ, burst, 1, 0.12, 40, jitter=0.02)
    else:
        for start_s in range(1, 30, 3):
            call = synthesize_pulsed_call(rng, RATE_HZ, CallStyle(pitch_hz=(500, 900)))
            mix_waveform(audio, 0.1 * call, start_s * RATE_HZ)
        add_click_train(rng, audio, RATE_HZ, 0.1 * make_click(rng, RATE_HZ), 32, 0.003, 300, 0.01)
    assert find_trains(audio, RATE_HZ) == []


def test_a_long_train_is_split_without_losing_clicks():
    rng, audio = make_noise(50)
    add_click_train(rng, audio, RATE_HZ, 0.05 * make_click(rng, RATE_HZ), 3, 0.2, 200)
    trains = find_trains(audio, RATE_HZ)
    assert sum(train.click_count for train in trains) == 200
    assert all(first.end_s < second.start_s for first, second in pairwise(trains))


def test_results_depend_neither_on_blocks_nor_on_older_audio():
    rng, audio = make_noise(125)
    for start_s in range(2, 120, 9):
        add_click_train(rng, audio, RATE_HZ, 0.05 * make_click(rng, RATE_HZ), start_s, 0.05, 60)
    expected = measure_audio(audio)
    assert sum(isinstance(m.result, ClickTrain) for m in expected) == 14
    assert measure_audio(audio, np.sort(rng.integers(len(audio), size=300)).tolist()) == expected
    resumed = measure_audio(audio, first_sample=(120 - MEASUREMENT_CONTEXT_S) * RATE_HZ)
    assert [m for m in resumed if m.known_s >= 120] == [m for m in expected if m.known_s >= 120]


def test_band_levels_match_theory_and_skip_invalid_seconds():
    _, noise = make_noise(60)
    tone = 0.1 * np.sin(2 * np.pi * 1_000 * np.arange(len(noise)) / RATE_HZ).astype(np.float32)
    audio = np.c_[noise + 0.2, noise + tone]
    audio[10 * RATE_HZ, 1] = np.nan
    first, second = (measurement.result for measurement in measure_audio(audio))
    assert (first.start_s, first.end_s, len(first.levels_dbfs)) == (0, 60, 28)
    widths_hz = 10 ** (np.arange(13, 41) / 10) * (10**0.05 - 10**-0.05)
    expected_db = 10 * np.log10(NOISE_RMS**2 * widths_hz / (RATE_HZ / 2))
    assert first.levels_dbfs == pytest.approx(expected_db, abs=0.6)
    assert get_nominal_center_hz(17) == 1_000
    assert second.levels_dbfs[17] == pytest.approx(-23.0, abs=0.1)


@pytest.mark.parametrize("rate_hz", [1_000, 11_025, 44_100])
def test_band_levels_resolve_a_tone_near_a_low_band_edge(rate_hz):
    times_s = np.arange(20 * rate_hz) / rate_hz
    audio = 0.3 + 0.1 * np.sin(2 * np.pi * 22.9 * times_s, dtype=np.float32)  # The edge is 22.4 Hz.
    meter = AcousticMeter(rate_hz, 1, with_clicks=False)
    (measurement,) = meter.feed(0, audio[:, None]) + meter.flush()
    assert measurement.result.levels_dbfs[1] == pytest.approx(-23.0, abs=0.1)
    assert measurement.result.levels_dbfs[0] < -42


def test_a_transient_has_the_same_band_levels_at_any_offset():
    levels_dbfs = []
    for time_s in 0.3, 1.22, 1.975, 2.6:
        audio = np.zeros(4 * RATE_HZ, np.float32)
        audio[round(time_s * RATE_HZ)] = 1
        levels_dbfs.append(measure_audio(audio)[0].result.levels_dbfs)
    widths_hz = 10 ** (np.arange(13, 41) / 10) * (10**0.05 - 10**-0.05)
    expected_db = 10 * np.log10(widths_hz / (RATE_HZ / 2) / len(audio))
    assert np.abs(levels_dbfs - expected_db).max() < 0.2
