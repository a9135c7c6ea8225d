"""Bearings of real calls, delayed between two hydrophones 3 m apart, in real backgrounds.

python -m benchmarks.acoustics.bearing MANIFEST... [--split val]
"""

import numpy as np

from benchmarks.acoustics.corpus import (
    compute_band_rms,
    draw_excerpt,
    load_sounds,
    parse_arguments,
)
from orca_monitor.analysis.bearing import estimate_bearing
from orca_monitor.simulator.synthesis import apply_fade
from tests.support.arrays import delay_samples, receive_plane_wave

RATE_HZ, SPACING_M, LENGTH = 24_000, 3.0, 96_000
SOUND_SPEEDS_M_S = 1_470, 1_500


def scale_to_db(samples, level_db, duration_fraction=1.0):
    gain = 10 ** (level_db / 20) * duration_fraction**0.5
    return samples * gain / compute_band_rms(samples, RATE_HZ, 500)


def simulate_scene(rng, calls, backgrounds, condition):
    """Return (audio, true bearing). The call is 0 to 15 dB over the noise above 500 Hz."""
    call = apply_fade(calls[rng.integers(len(calls))][: 2 * RATE_HZ], 480, 480)
    padded = np.pad(call, (RATE_HZ, LENGTH - RATE_HZ - len(call)))
    source = scale_to_db(padded, rng.uniform(0, 15), len(call) / LENGTH)
    bearing_deg, array = rng.uniform(0, 180), (RATE_HZ, SPACING_M, rng.uniform(*SOUND_SPEEDS_M_S))
    noise = [scale_to_db(draw_excerpt(rng, backgrounds, LENGTH), 0) for _ in range(3)]
    audio = np.stack(noise[:2], axis=1)
    if condition != "no call":
        audio += receive_plane_wave(source, bearing_deg, *array)
    if condition == "echo":
        cosine = np.cos(np.radians(bearing_deg)) * np.cos(np.radians(rng.uniform(5, 40)))
        echo = -rng.uniform(0.4, 0.9) * delay_samples(source, rng.uniform(0.001, 0.02) * RATE_HZ)
        audio += receive_plane_wave(echo, np.degrees(np.arccos(cosine)), *array)
    if condition == "ship":
        ship = scale_to_db(noise[2], rng.uniform(0, 15))
        audio += receive_plane_wave(ship, rng.uniform(0, 180), *array)
    return audio.astype(np.float32), bearing_deg


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    calls = load_sounds(arguments, "orca_call", RATE_HZ)
    backgrounds = load_sounds(arguments, "background", RATE_HZ, 5)
    for condition in "independent noise", "echo", "ship", "no call":
        rng, results = np.random.default_rng(0), []
        for _ in range(arguments.trials):
            audio, expected_deg = simulate_scene(rng, calls, backgrounds, condition)
            if bearing := estimate_bearing(audio, RATE_HZ, SPACING_M):
                results.append((abs(bearing.angle_deg - expected_deg), bearing.error_deg))
        actual_deg, stated_deg = np.reshape(results, (-1, 2)).T
        print(
            f"{condition}: of {arguments.trials} trials, {len(results)} have a bearing, "
            f"{(actual_deg <= 3).sum()} are within 3 degrees, and "
            f"{(actual_deg > 3 * stated_deg).sum()} are wrong by over 3 times the stated error"
        )
