"""Band levels against SciPy's periodogram, and the CPU cost of levels and click trains.

python -m benchmarks.acoustics.levels MANIFEST... [--split val]
"""

import time

import numpy as np
from scipy import signal

from benchmarks.acoustics.corpus import load_sounds, parse_arguments
from orca_monitor.analysis.acoustics import AcousticMeter
from orca_monitor.dsp.band_levels import FIRST_BAND
from orca_monitor.simulator.synthesis import apply_fade

RATE_HZ = 48_000
BAND_COUNT = 27
"""20 Hz to 8 kHz, which every recording covers."""


def compute_reference_levels(samples):
    """Integrate the whole minute's periodogram: by Parseval's theorem, an ideal filterbank.

    A Welch estimate would smear a tone near the edge of a low band, which is only 5 Hz wide.
    """
    frequencies_hz, density = signal.periodogram(samples.astype(np.float64), RATE_HZ)
    edges_hz = 10 ** ((FIRST_BAND + np.arange(BAND_COUNT + 1) - 0.5) / 10)
    power = np.add.reduceat(density, np.searchsorted(frequencies_hz, edges_hz))[:-1]
    return 10 * np.log10(power * frequencies_hz[1])


def run_meter(samples, **options):
    meter, step = AcousticMeter(RATE_HZ, 1, **options), 10 * RATE_HZ
    blocks = (meter.feed(i, samples[i : i + step, None]) for i in range(0, len(samples), step))
    return [measurement.result for block in blocks for measurement in block]


if __name__ == "__main__":
    sounds = load_sounds(parse_arguments(__doc__), "background", RATE_HZ)
    audio = np.concatenate([apply_fade(sound - sound.mean(), 4800, 4800) for sound in sounds])
    differences_db = [
        np.array(result.levels_dbfs[:BAND_COUNT])
        - compute_reference_levels(audio[round(result.start_s * RATE_HZ) :][: 60 * RATE_HZ])
        for result in run_meter(audio, with_clicks=False)[:10]
    ]
    errors_db = np.abs(differences_db)
    print(f"{errors_db.size} levels: {(errors_db <= 0.5).mean():.1%} within 0.5 dB", end=", ")
    print(f"median difference {np.median(errors_db):.2f} dB, maximum {errors_db.max():.2f} dB")
    for name, options in {
        "click trains": {"with_levels": False},
        "band levels": {"with_clicks": False},
        "both": {},
    }.items():
        start_s = time.process_time()
        run_meter(audio, **options)
        cost_ms = (time.process_time() - start_s) * 1000 * RATE_HZ / len(audio)
        print(f"{name}: {cost_ms:.2f} ms of CPU per second of audio")
