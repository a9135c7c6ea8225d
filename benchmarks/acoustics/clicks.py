"""Click trains: recall of simulated trains in real backgrounds, and false positives.

python -m benchmarks.acoustics.clicks MANIFEST... [--split val]
"""

from collections import Counter

import numpy as np

from benchmarks.acoustics.corpus import (
    compute_band_rms,
    draw_excerpt,
    iter_recordings,
    load_sounds,
    parse_arguments,
)
from tests.support.clicks import INTERVALS_S, add_click_train, find_trains, make_click

RATE_HZ, EXCERPT_S, PEAK_DB = 24_000, 9, 20


def measure_recall(arguments, backgrounds, noise_low_hz):
    """Every click's peak is `PEAK_DB` to `PEAK_DB` + 3 over the RMS above `noise_low_hz`."""
    rng, found = np.random.default_rng(0), Counter()
    for kind in list(INTERVALS_S) * (arguments.trials // 3):
        audio = draw_excerpt(rng, backgrounds, EXCERPT_S * RATE_HZ)
        peak = compute_band_rms(audio, RATE_HZ, noise_low_hz) * 10 ** (PEAK_DB / 20)
        interval_s = np.exp(rng.uniform(*np.log(INTERVALS_S[kind])))
        count = rng.integers(*{"slow": (10, 16), "fast": (15, 50), "buzz": (50, 200)}[kind])
        click = peak * make_click(rng, RATE_HZ)
        times_s = add_click_train(rng, audio, RATE_HZ, click, 1, interval_s, count)
        found[kind] += any(
            train.kind == kind and train.start_s < times_s[-1] and train.end_s > times_s[0]
            for train in find_trains(audio, RATE_HZ)
        )
    recall = found.total() / (arguments.trials // 3 * 3)
    print(f"noise above {noise_low_hz} Hz: recall {recall:.1%}", dict(found))


def count_trains(arguments, label):
    counts, total_s = Counter(), 0
    for path, samples, rate_hz in iter_recordings(arguments, label):
        total_s += len(samples) / rate_hz
        if kinds := Counter(train.kind for train in find_trains(samples, rate_hz)):
            print(" ", path, dict(kinds))
        counts += kinds
    per_hour = counts.total() * 3600 / max(total_s, 1)
    print(f"{label}: {dict(counts)} in {total_s:.0f} s, {per_hour:.1f} trains per hour")


if __name__ == "__main__":
    arguments = parse_arguments(__doc__)
    backgrounds = load_sounds(arguments, "background", RATE_HZ, EXCERPT_S)
    for noise_low_hz in 10, 2_000:
        measure_recall(arguments, backgrounds, noise_low_hz)
    for label in "background", "orca_call", "orca_recording":
        count_trains(arguments, label)
