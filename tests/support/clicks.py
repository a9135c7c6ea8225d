"""Simulated click trains, for the tests and benchmarks of the click train detector."""

import numpy as np

from orca_monitor.analysis.acoustics import AcousticMeter
from orca_monitor.simulator.synthesis import mix_waveform

INTERVALS_S = {"slow": (0.12, 0.45), "fast": (0.013, 0.085), "buzz": (0.0048, 0.009)}


def make_click(rng, rate_hz):
    """Return a Gabor pulse or a decaying burst of noise, with a peak of 1."""
    times_s = np.arange(round(0.002 * rate_hz)) / rate_hz
    if rng.random() < 0.5:
        envelope = np.exp(-0.5 * ((times_s - 0.001) / rng.uniform(4e-5, 1e-4)) ** 2)
        click = envelope * np.cos(2 * np.pi * rng.uniform(0.2, 0.4) * rate_hz * times_s)
    else:
        click = rng.standard_normal(len(times_s)) * np.exp(-times_s / rng.uniform(1e-4, 5e-4))
    return (click / np.abs(click).max()).astype(np.float32)


def add_click_train(rng, audio, rate_hz, click, start_s, interval_s, count, jitter=0.04):
    """Mix in `count` clicks whose intervals drift and whose levels vary. Return their times."""
    drift = np.linspace(1, 1 + jitter * rng.uniform(-3, 3), count)
    intervals_s = interval_s * drift * (1 + jitter * rng.standard_normal(count))
    times_s = start_s + np.cumsum(intervals_s) - intervals_s[0]
    for time_s in times_s:
        mix_waveform(audio, click * np.float32(rng.uniform(1, 1.4)), round(time_s * rate_hz))
    return times_s


def find_trains(audio, rate_hz):
    samples = audio.reshape(len(audio), -1)
    meter = AcousticMeter(rate_hz, samples.shape[1], with_levels=False)
    return [measurement.result for measurement in meter.feed(0, samples) + meter.flush()]
