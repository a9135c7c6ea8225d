"""Measure whether orcas remain orcas at low bandwidth and under humpback song.

    python -m benchmarks.detector.species LABELS [--audio DIRECTORY] [--model FILE]

Only the `val` and `dev` splits are read. Each orca group, repeated to two minutes, is scanned as it
is, low-passed, and mixed with each humpback group at equal power above 500 Hz. Humpback groups are
also repeated to an hour, to test whether a long song adds up to an encounter.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import signal

from orca_models.labels.annotations import Label
from orca_models.labels.reader import read_labels
from orca_monitor.analysis.encounters import (
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model
from orca_monitor.simulator.synthesis import apply_fade

RATE_HZ, SCENE_S, LONG_SONG_S = 24_000, 120, 3_600
HIGHPASS_SOS = signal.butter(4, 500, "highpass", fs=RATE_HZ, output="sos")


def load_groups(excerpts):
    """Return each group's files joined, at unit power above 500 Hz."""
    groups = defaultdict(list)
    for excerpt in excerpts:
        samples, rate_hz = read_audio(excerpt.path)
        samples = resample_audio(samples[:, 0], rate_hz, RATE_HZ)
        level = np.float32(signal.sosfilt(HIGHPASS_SOS, samples).std())
        groups[excerpt.group].append(apply_fade(samples / level, 240, 240))
    return [np.concatenate(clips) for clips in groups.values()]


def scan_scene(detector, samples, rate_hz=RATE_HZ):
    """Return whether an encounter starts, and the durations of orca and of other segments."""
    pipeline = Pipeline(detector, rate_hz, 1)
    tracker, durations_s = EncounterTracker(EncounterRule(), EncounterState()), [0, 0]
    for event in pipeline.feed(0, 0.01 * samples[:, None]) + pipeline.finish():
        if isinstance(event, Segment):
            sound = SoundEvent(event.start_s, event.end_s, event.score, evidence_s=event.evidence_s)
            durations_s[bool(event.suppressed)] += sound.duration_s
            if event.suppressed:
                tracker.add_other_species(sound)
            elif not tracker.current:
                tracker.add_sound_event(sound, finished=True)
    return tracker.current is not None, *durations_s


def print_row(name, results):
    encounter_count, orca_s, other_s = np.sum(results, axis=0)
    print(
        f"{name:24}{encounter_count:3.0f} of {len(results)} start an encounter; "
        f"{orca_s:.0f} s as orca, {other_s:.0f} s as other species",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("labels", type=Path)
    parser.add_argument("--audio", type=Path)
    parser.add_argument("--model", type=Path, default=BUNDLED_DETECTOR)
    args = parser.parse_args()
    detector = load_model(args.model, "detector")
    excerpts = [
        excerpt
        for split in ("val", "dev")
        for excerpt in read_labels([args.labels], audio=args.audio, split=split)
    ]
    length = SCENE_S * RATE_HZ
    orcas = [np.resize(g, length) for g in load_groups(e for e in excerpts if e.label.is_orca)]
    songs = load_groups(excerpt for excerpt in excerpts if excerpt.label is Label.HUMPBACK)
    for rate_hz in (RATE_HZ, 12_000, 8_000):
        scenes = (resample_audio(orca, RATE_HZ, rate_hz) for orca in orcas)
        print_row(f"Orcas at {rate_hz} Hz", [scan_scene(detector, s, rate_hz) for s in scenes])
    scenes = (orca + np.resize(song, length) for orca in orcas for song in songs)
    print_row("Orcas under song", [scan_scene(detector, scene) for scene in scenes])
    scenes = (np.resize(song, LONG_SONG_S * RATE_HZ) for song in songs)
    print_row("An hour of song", [scan_scene(detector, scene) for scene in scenes])


if __name__ == "__main__":
    main()
