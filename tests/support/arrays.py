"""Simulate what a pair of hydrophones receives from a distant source."""

import numpy as np
import soundfile

from orca_monitor.simulator.synthesis import mix_waveform, synthesize_harmonics
from tests.support.clicks import add_click_train, make_click
from tests.support.tone_detector import make_call_intervals, make_tone_audio

RATE_HZ, DURATION_S, BEARING_DEG = 24_000, 130, 60
CALLS = make_call_intervals(20, 50, period_s=6)
TRAINS = [(3, 0.05, 40), (41, 0.006, 150), (66, 0.25, 14), (84, 0.006, 150), (122, 0.05, 40)]


def delay_samples(samples, delay):
    """Delay circularly by a fractional number of samples."""
    shift = np.exp(-2j * np.pi * np.fft.rfftfreq(len(samples)) * delay)
    return np.fft.irfft(np.fft.rfft(samples) * shift, len(samples)).astype(np.float32)


def receive_plane_wave(samples, bearing_deg, rate_hz, spacing_m, speed_m_s=1_485):
    """Return (samples, 2) audio. Channel 1 receives a source at 0 degrees first."""
    delay = spacing_m * np.cos(np.radians(bearing_deg)) / speed_m_s * rate_hz
    return np.stack([samples, delay_samples(samples, delay)], axis=1)


def write_array_recording(path):
    """Write `CALLS` and `TRAINS` as hydrophones 3 m apart receive them. Channel 2 has louder calls.

    A call is the tone detector's tone with a sweep, which makes its delay unambiguous.
    """
    rng, source = np.random.default_rng(0), make_tone_audio(DURATION_S, CALLS, RATE_HZ)
    audio = 0.003 * rng.standard_normal((len(source), 2), np.float32)
    for start_s, end_s in CALLS:
        excerpt = source[start_s * RATE_HZ : end_s * RATE_HZ]
        excerpt += 0.05 * synthesize_harmonics(
            np.linspace(400, 600, len(excerpt)), RATE_HZ, [0] * 4
        )
        received = receive_plane_wave(excerpt, BEARING_DEG, RATE_HZ, 3) * np.float32([0.5, 1])
        mix_waveform(audio, received, start_s * RATE_HZ)
    for train in TRAINS:
        add_click_train(rng, audio[:, 0], RATE_HZ, 0.1 * make_click(rng, RATE_HZ), *train)
    soundfile.write(path, audio, RATE_HZ, "PCM_16")
    return path
