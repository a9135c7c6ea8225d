"""Load real audio for the acoustic benchmarks, which all take MANIFEST... [--split NAME]."""

import argparse
import csv
from pathlib import Path

import numpy as np

from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("manifests", nargs="+", type=Path)
    parser.add_argument("--split", default="val", choices=["train", "val", "dev"])
    parser.add_argument("--trials", type=int, default=150)
    return parser.parse_args()


def iter_recordings(arguments, label):
    """Yield the (path, mono samples, sample rate) of the split's recordings with `label`."""
    for manifest in arguments.manifests:
        for row in csv.DictReader(manifest.read_text().splitlines()):
            if (row["label"], row["split"]) == (label, arguments.split):
                samples, rate_hz = read_audio(str(manifest.parent / row["file"]))
                yield manifest.parent / row["file"], samples[:, 0], rate_hz


def load_sounds(arguments, label, rate_hz, min_duration_s=0, min_rate_hz=20_000):
    """Return the recordings that cover the band of calls, resampled to `rate_hz`."""
    return [
        resample_audio(samples, original_hz, rate_hz)
        for _, samples, original_hz in iter_recordings(arguments, label)
        if original_hz >= min_rate_hz and len(samples) >= min_duration_s * original_hz
    ]


def draw_excerpt(rng, sounds, length):
    sound = sounds[rng.integers(len(sounds))]
    start = rng.integers(len(sound) - length + 1)
    return sound[start : start + length].copy()


def compute_band_rms(samples, rate_hz, low_hz):
    spectrum = np.fft.rfft(samples)[round(low_hz * len(samples) / rate_hz) :]
    return float(np.sqrt(2 * np.square(np.abs(spectrum)).sum())) / len(samples)
