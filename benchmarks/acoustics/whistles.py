"""The fraction of simulated whistles and of real pulsed calls that are classed as whistles.

python -m benchmarks.acoustics.whistles MANIFEST... [--split val]
"""

import numpy as np

from benchmarks.acoustics.corpus import (
    compute_band_rms,
    draw_excerpt,
    load_sounds,
    parse_arguments,
)
from orca_monitor.analysis.whistles import find_whistles
from orca_monitor.simulator.orcas import synthesize_whistle

RATE_HZ = 24_000


def is_classed_as_whistle(rng, sound, backgrounds):
    """Mix `sound` at 0 to 15 dB over the noise above 500 Hz, with 1 s of context on each side."""
    audio = draw_excerpt(rng, backgrounds, len(sound) + 2 * RATE_HZ)
    gain = compute_band_rms(audio, RATE_HZ, 500) / compute_band_rms(sound, RATE_HZ, 500)
    audio[RATE_HZ:-RATE_HZ] += sound * gain * 10 ** (rng.uniform(0, 15) / 20)
    return find_whistles(audio, RATE_HZ, [(1, 1 + len(sound) / RATE_HZ)])[0]


if __name__ == "__main__":
    arguments, rng = parse_arguments(__doc__), np.random.default_rng(0)
    calls = load_sounds(arguments, "orca_call", RATE_HZ)
    backgrounds = load_sounds(arguments, "background", RATE_HZ, 6)
    for name, draw_sound in {
        "simulated whistles": lambda: synthesize_whistle(rng, RATE_HZ),
        "real pulsed calls": lambda: calls[rng.integers(len(calls))][: 3 * RATE_HZ],
    }.items():
        trials = range(arguments.trials)
        count = sum(is_classed_as_whistle(rng, draw_sound(), backgrounds) for _ in trials)
        print(f"{name}: {count} of {arguments.trials} classed as whistles")
