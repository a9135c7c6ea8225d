"""Measure the noise suppression and call loss of a site filter fitted to ten rejections.

    python -m benchmarks.site_filter.run CORPUS [--model FILE] [--seed N] [--sites N]

For each kind of noise, sources are sampled until one causes false positives. A real station
processes it in a real background, its first ten segments are rejected and none is confirmed, and a
filter is fitted and applied. The station then processes 100 more noise events among 200 real calls,
a fifth of them masked by the noise, and then a recording that no model was trained on.

Sounds are 3 s apart, so that each forms its own segment. The corpus's recordings are split in two:
one half provides the reference calls, and the other the test calls.
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.site_filter.corpus import (
    detect_segments,
    iter_sounds,
    load_backgrounds,
    load_calls,
    tile_mirrored,
)
from benchmarks.site_filter.noise_sources import NOISE_KINDS, RATE_HZ
from benchmarks.site_filter.reference_calls import build_reference_calls
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES
from orca_monitor.errors import OrcaError
from orca_monitor.filter_training import state, workflow
from orca_monitor.filter_training.reference_calls import serialize_reference_calls
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model
from orca_monitor.simulator.synthesis import db_to_gain
from orca_monitor.storage.reviews import save_review
from orca_monitor.storage.schema import STORE_NAME

REJECTION_COUNT, NOISE_COUNT, CALL_COUNT, MASKED_CALL_COUNT = 10, 100, 200, 40
GAIN_RANGE_DB, MAX_ATTEMPTS = (0, 12), 200


def mix_scene(rng, background, sounds):
    """Return the mixed samples and each sound's interval in seconds."""
    starts = np.cumsum([8 * RATE_HZ, *(len(sound) + 3 * RATE_HZ for sound in sounds)])
    samples = tile_mirrored(background, starts[-1])
    for start, sound in zip(starts, sounds, strict=False):
        samples[start : start + len(sound)] += sound * db_to_gain(rng.uniform(*GAIN_RANGE_DB))
    ends = starts[:-1] + [len(sound) for sound in sounds]
    return samples, np.c_[starts[:-1], ends] / RATE_HZ


def mask_call(rng, call, noise):
    """Return `call` mixed with `noise` at a relative level of -6 to 0 dB."""
    mixed = np.zeros(max(len(call), len(noise)), np.float32)
    for sound in (call, noise * db_to_gain(rng.uniform(-6, 0))):
        start = rng.integers(len(mixed) - len(sound) + 1)
        mixed[start : start + len(sound)] += sound
    return mixed


def find_false_positive_source(rng, create_source, dolphins, backgrounds, detector):
    """Return a noise source and a background with a false positive rate of at least 25%."""
    for _ in range(MAX_ATTEMPTS):
        noise_source = create_source(rng, dolphins)
        background = backgrounds[rng.integers(len(backgrounds))]
        trials = (
            mix_scene(rng, background, [noise_source(rng) for _ in range(count)])[0]
            for count in (2, 12)
        )
        if (
            detect_segments(next(trials), detector)
            and len(detect_segments(next(trials), detector)) >= 3
        ):
            return noise_source, background
    return None


def run_station(data_directory, samples, model):
    """Return the segments of `orca-monitor run`, except those suppressed by species."""
    soundfile.write(data_directory / "scene.wav", 0.005 * samples, RATE_HZ, "PCM_24")
    (data_directory / "station.toml").write_text(
        'data_dir = "."\nmetrics = {port = 0}\nsources = [{file = "scene.wav", unpaced = true}]\n'
        f"detect = {{model = {json.dumps(str(model.resolve()))}, call_type_model = false}}\n"
    )
    command = Path(sys.executable).with_name("orca-monitor"), "run", "--config", "station.toml"
    lines = subprocess.run(
        command, cwd=data_directory, capture_output=True, check=True
    ).stdout.splitlines()
    return [
        event
        for event in map(json.loads, lines)
        if event["event"] in ("segment", "segment_suppressed")
        and event.get("suppressed") != SUPPRESSED_BY_SPECIES
    ]


def fit_filter(data_directory, segments, from_clips):
    with closing(sqlite3.connect(data_directory / STORE_NAME)) as connection, connection:
        for segment in segments:
            save_review(connection, segment | {"corrections": None}, "rejected", [])
    for path in data_directory.glob("frames/*/*.npz") if from_clips else ():
        path.unlink()
    start_s = time.process_time()
    preview = workflow.propose_filter(data_directory)
    example_count = workflow.apply_filter(data_directory, preview.id).example_count
    return f"fitted to {example_count} in {time.process_time() - start_s:.1f} s"


def count_suppressed(segments, intervals):
    """Return the number of fully suppressed intervals and the number of detected intervals."""
    suppression_flags = [
        [
            "suppressed" in segment
            for segment in segments
            if segment["start_s"] < end_s and segment["end_s"] > start_s
        ]
        for start_s, end_s in intervals
    ]
    return np.array(
        [sum(all(flags) for flags in suppression_flags if flags), sum(map(bool, suppression_flags))]
    )


def evaluate_site(rng, data_directory, noise_source, background, calls, held_out_audio, args):
    """Return the suppressed and detected counts for each column, and a summary of the fit."""
    training_audio, _ = mix_scene(
        rng, background, [noise_source(rng) for _ in range(8 * REJECTION_COUNT)]
    )
    rejected = run_station(data_directory, training_audio, args.model)[:REJECTION_COUNT]
    fit_summary = fit_filter(data_directory, rejected, args.from_clips)
    selected_calls = [
        calls[index][1] for index in np.resize(rng.permutation(len(calls)), CALL_COUNT)
    ]
    sounds = [noise_source(rng) for _ in range(NOISE_COUNT)] + selected_calls[MASKED_CALL_COUNT:]
    sounds += [
        mask_call(rng, call, noise_source(rng)) for call in selected_calls[:MASKED_CALL_COUNT]
    ]
    order = rng.permutation(len(sounds))
    test_audio, intervals = mix_scene(rng, background, [sounds[index] for index in order])
    segments = run_station(data_directory, np.r_[test_audio, held_out_audio], args.model)
    noises, clear, masked = np.split(
        intervals[order.argsort()], [NOISE_COUNT, len(sounds) - MASKED_CALL_COUNT]
    )
    real = [
        (segment["start_s"], segment["end_s"])
        for segment in segments
        if segment["start_s"] > len(test_audio) / RATE_HZ
    ]
    parts = noises, np.r_[clear, masked], masked, real
    return np.array([count_suppressed(segments, part) for part in parts]), fit_summary


def print_row(name, counts, suffix=""):
    cells = (f"{count:4} of {total:<4} {count / max(total, 1):6.1%}" for count, total in counts)
    print(f"{name:18}", *cells, suffix, sep="  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, default=BUNDLED_DETECTOR)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--sites", type=int, default=3, help="noise sources of each kind")
    parser.add_argument("--kinds", nargs="+", choices=NOISE_KINDS, default=list(NOISE_KINDS))
    parser.add_argument("--from-clips", action="store_true", help="without the stored embeddings")
    args = parser.parse_args()
    detector = load_model(args.model, "detector")
    backgrounds, calls = load_backgrounds(args.corpus, detector), load_calls(args.corpus)
    dolphins = [samples for _, samples, _ in iter_sounds(args.corpus, "dolphin")]
    recordings = [item[:2] for item in iter_sounds(args.corpus, "orca_recording")]
    held_out_audio = np.concatenate(
        [samples for _, samples, _ in iter_sounds(args.corpus, "orca_recording", "dev")]
    )

    def is_reference(excerpt):
        return zlib.crc32(f"{args.seed} {excerpt.group}".encode()) % 2

    reference = [[pair for pair in pairs if is_reference(pair[0])] for pairs in (calls, recordings)]
    duplicate_ids = {excerpt.sound_id for excerpt, _ in reference[0]} - {""}
    test_calls = [
        pair
        for pair in calls
        if not is_reference(pair[0]) and pair[0].sound_id not in duplicate_ids
    ]
    reference_file = serialize_reference_calls(
        build_reference_calls(detector, *reference, backgrounds), detector
    )
    print(f"Detector {detector.hash}; {len(reference[0])} reference, {len(test_calls)} test clips")
    print(
        f"{'Suppressed':18}",
        *(f"{heading:19}" for heading in ("noise", "calls", "of them masked", "recording")),
        sep="  ",
    )
    for kind in args.kinds:
        total = np.zeros((4, 2), int)
        for index in range(args.sites):
            rng = np.random.default_rng([args.seed, zlib.crc32(kind.encode()), index])
            site = find_false_positive_source(
                rng, NOISE_KINDS[kind], dolphins, backgrounds, detector
            )
            if not site:
                print(f"{kind} {index + 1}: none of {MAX_ATTEMPTS} sources is detected")
                break
            with tempfile.TemporaryDirectory() as name:
                (Path(name) / state.FILTER_DIRECTORY).mkdir()
                (Path(name) / state.SITE_REFERENCE_CALLS_PATH).write_bytes(reference_file)
                try:
                    counts, fit_summary = evaluate_site(
                        rng, Path(name), *site, test_calls, held_out_audio, args
                    )
                except OrcaError as error:
                    print(f"{kind} {index + 1}: error: {error}")
                    continue
            print_row(f"{kind} {index + 1}", counts, fit_summary)
            total += counts
        print_row(f"{kind}, all", total)


if __name__ == "__main__":
    main()
