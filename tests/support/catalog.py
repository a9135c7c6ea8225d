"""Simulated calls of a few types, and an in-process `orca-train` runner."""

import csv
import sys

import numpy as np
import pytest
import soundfile

from orca_models.cli import main
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator.orcas import CallStyle, synthesize_pulsed_call
from orca_monitor.simulator.synthesis import mix_waveform, synthesize_colored_noise

RATE_HZ = 24_000
STYLES = {
    "rising": CallStyle((0.9, 1.1), (700, 800), (1, 1), (0.9, 1), (0.02, 0.03), 0),
    "falling": CallStyle((1.3, 1.5), (2_000, 2_200), (1, 1), (-1, -0.9), (0.02, 0.03), 0),
    "stepped": CallStyle((0.9, 1.1), (1_200, 1_300), (3, 3), (-0.1, 0.1), (0.02, 0.03), 0),
}


def write_calls(path, types, seed, every_s=2.5):
    """Write a call at a random speed 0.4 s into each period of `every_s`, in random noise."""
    rng = np.random.default_rng(seed)
    samples = synthesize_colored_noise(
        rng, round(len(types) * every_s * RATE_HZ), rng.uniform(-4, -1)
    )
    for index, name in enumerate(types):
        call = synthesize_pulsed_call(
            np.random.default_rng(list(STYLES).index(name)), RATE_HZ, STYLES[name]
        )
        call = resample_audio(call, RATE_HZ + 100 * int(rng.integers(-9, 10)), RATE_HZ)
        mix_waveform(samples, call * rng.uniform(1, 3), round((index * every_s + 0.4) * RATE_HZ))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples * 10 ** rng.uniform(-2.5, -1.5), RATE_HZ)
    return path


def run_orca_train(*args):
    """Run `orca-train` and return its exit code."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "argv", ["orca-train", *map(str, args)])
        main()
    return exit_info.value.code


def read_csv_rows(manifest):
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
