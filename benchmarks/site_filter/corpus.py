"""Load the real recordings used to build and evaluate site filters."""

import numpy as np
from scipy import signal

from benchmarks.site_filter.noise_sources import BANDPASS_SOS, RATE_HZ
from orca_models.labels.reader import read_labels
from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator.synthesis import apply_fade, normalize_rms


def iter_sounds(labels, label, split="train"):
    """Yield (excerpt, band-passed samples, original sample rate) for each excerpt with `label`."""
    for excerpt in read_labels([labels], split=split):
        if excerpt.label == label:
            samples, rate_hz = read_audio(excerpt.path)
            end = None if excerpt.end_s is None else round(excerpt.end_s * rate_hz)
            excerpt_samples = samples[round(excerpt.start_s * rate_hz) : end, 0]
            yield (
                excerpt,
                normalize_rms(
                    signal.sosfilt(BANDPASS_SOS, resample_audio(excerpt_samples, rate_hz, RATE_HZ))
                ),
                rate_hz,
            )


def load_calls(labels):
    return [
        (excerpt, apply_fade(samples[: 3 * RATE_HZ], 480, 480))
        for excerpt, samples, _ in iter_sounds(labels, "orca_call")
    ]


def load_backgrounds(labels, detector):
    """Return the background recordings that cover the full band and have no detections."""
    sounds = iter_sounds(labels, "background")
    wideband = [
        samples
        for _, samples, rate_hz in sounds
        if rate_hz >= 22_000 and len(samples) >= 9 * RATE_HZ
    ]
    return [
        background
        for background in wideband
        if not detect_segments(tile_mirrored(background, len(background) * 2), detector)
    ]


def tile_mirrored(background, length):
    return np.resize(np.r_[background, background[::-1]], length)


def detect_segments(samples, detector):
    """Return the segments that pass the species decision."""
    pipeline = Pipeline(detector, RATE_HZ, 1, embed=True)
    events = pipeline.feed(0, 0.01 * samples[:, None]) + pipeline.finish()
    return [event for event in events if isinstance(event, Segment) and not event.suppressed]
