"""Measure the error of segment boundaries, on simulated scenes with recorded calls.

    python benchmarks/detector/segment_edges.py CORPUS [--model FILE] [--groups REGEX]

A scene is a bout of one to three calls in simulated sea and ship noise, at an SNR of 0 to 14 dB
between 0.5 and 10 kHz. Each call is trimmed to the interval in which its power in that band is
within 15 dB of its peak. Clips whose own noise exceeds that level are excluded, as are calls of
0.5 s or less, which are too short to be segments. A missed bout counts as two boundary errors.
"""

import argparse
import re
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

from orca_models.labels.annotations import Label
from orca_models.labels.reader import read_labels
from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.analysis.segmentation import MIN_SEGMENT_S
from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model
from orca_monitor.simulator import ambient_noise
from orca_monitor.simulator.synthesis import apply_fade, db_to_gain, normalize_rms

RATE_HZ, SCENE_COUNT, TOLERANCE_S, EXTENT_DB = 24_000, 300, 0.3, 15
BANDPASS = signal.butter(6, (500, 10_000), "bandpass", fs=RATE_HZ, output="sos")


def load_trimmed_call(path):
    samples, rate_hz = read_audio(path)
    samples = signal.sosfilt(BANDPASS, resample_audio(samples[:, 0], rate_hz, RATE_HZ))
    power = ndimage.uniform_filter1d(samples**2, RATE_HZ // 20)
    active = np.flatnonzero(power >= power.max() * 10 ** (-EXTENT_DB / 10))
    start, end = active[0], active[-1]
    has_edges = start > RATE_HZ // 20 and end < len(samples) - RATE_HZ // 20
    if has_edges and end - start > MIN_SEGMENT_S * RATE_HZ:
        return normalize_rms(apply_fade(samples[start:end], 240, 240))
    return None


def synthesize_scene(rng, calls):
    """Return the samples, and the bout's start and end in seconds."""
    parts = []
    for index in rng.integers(len(calls), size=rng.integers(1, 4)):
        pause = np.zeros(round(rng.uniform(0.2, 1.2) * RATE_HZ))
        parts += [calls[index] * db_to_gain(rng.uniform(0, 14)), pause]
    bout, onset = np.concatenate(parts[:-1]), round(rng.uniform(2, 8) * RATE_HZ)
    samples = np.pad(bout, (onset, 3 * RATE_HZ))
    noise = ambient_noise.synthesize_sea_noise(rng, RATE_HZ, len(samples))
    noise = noise + rng.random() * ambient_noise.synthesize_ship_noise(rng, RATE_HZ, len(samples))
    samples += noise / signal.sosfilt(BANDPASS, noise).std()
    return (0.005 * samples).astype(np.float32), np.array([onset, onset + len(bout)]) / RATE_HZ


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, default=BUNDLED_DETECTOR)
    parser.add_argument(
        "--groups", default="", help="use only calls from groups that match this regex"
    )
    parser.add_argument("--threshold", type=float)
    args = parser.parse_args()
    excerpts = read_labels([args.corpus], split="train")
    paths = [
        e.path for e in excerpts if e.label == Label.ORCA_CALL and re.search(args.groups, e.group)
    ]
    calls = [call for call in map(load_trimmed_call, paths) if call is not None]
    model, rng, errors_s = load_model(args.model, "detector"), np.random.default_rng(0), []
    for _ in range(SCENE_COUNT):
        samples, truth = synthesize_scene(rng, calls)
        pipeline = Pipeline(model, RATE_HZ, 1, args.threshold)
        events = pipeline.feed(0, samples[:, None]) + pipeline.finish()
        segments = [event for event in events if isinstance(event, Segment)]
        edges = [segments[0].start_s, segments[-1].end_s] if segments else [np.inf, np.inf]
        errors_s.append(edges - truth)
    errors_s = np.array(errors_s)
    is_accurate, detected = np.abs(errors_s) <= TOLERANCE_S, np.isfinite(errors_s[:, 0])
    print(f"{len(calls)} of {len(paths)} calls; {detected.sum()} of {SCENE_COUNT} bouts detected")
    print(f"edges within {TOLERANCE_S} s: {is_accurate.mean():.1%}")
    print(f"of the bouts detected: {is_accurate[detected].mean():.1%}")
    for name, column in zip(("start", "end"), errors_s[detected].T, strict=True):
        print(
            f"{name} minus truth, 5th, 50th and 95th percentile:",
            np.percentile(column, [5, 50, 95]).round(2),
        )


if __name__ == "__main__":
    main()
