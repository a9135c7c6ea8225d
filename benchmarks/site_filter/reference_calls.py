"""Build the reference calls that site filters must preserve. Each detector needs its own file.

    python -m benchmarks.site_filter.reference_calls LABELS [--model FILE] [--output FILE]

It holds embeddings, not audio: of each labeled call in two backgrounds, of the calls that the
detector finds in recordings of orcas, and of simulated calls. Only the `train` split is read.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.site_filter.corpus import detect_segments, iter_sounds, load_backgrounds, load_calls
from orca_monitor.filter_training.fitting import CallFrames
from orca_monitor.filter_training.reference_calls import (
    BUNDLED_REFERENCE_CALLS_PATH,
    CALLS_PER_SCENE,
    embed_sounds,
    serialize_reference_calls,
    simulate_reference_calls,
)
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model

RENDER_COUNT, CHUNK_FRAME_COUNT = 2, 16


def build_reference_calls(detector, calls, recordings, backgrounds):
    """`calls` and `recordings` are pairs of an excerpt and its samples."""
    rng, grouped_frames = np.random.default_rng(0), []
    order = np.concatenate([rng.permutation(len(calls)) for _ in range(RENDER_COUNT)])
    for start in range(0, len(order), CALLS_PER_SCENE):
        excerpts, sounds = zip(
            *(calls[index] for index in order[start:][:CALLS_PER_SCENE]), strict=True
        )
        embeddings = embed_sounds(
            backgrounds[rng.integers(len(backgrounds))], sounds, rng, detector, None
        )
        grouped_frames += [(excerpts[index].group, frames) for index, frames in embeddings]
    for excerpt, samples in recordings:
        for frames in (segment.embeddings for segment in detect_segments(samples, detector)):
            chunks = np.array_split(frames, max(len(frames) // CHUNK_FRAME_COUNT, 1))
            grouped_frames += [(excerpt.group, chunk) for chunk in chunks]
    groups = np.unique([group for group, _ in grouped_frames], return_inverse=True)[1]
    return CallFrames.from_calls(
        [frames for _, frames in grouped_frames], groups
    ) + simulate_reference_calls(detector, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", type=Path, default=BUNDLED_DETECTOR)
    parser.add_argument("--output", type=Path, default=BUNDLED_REFERENCE_CALLS_PATH)
    args = parser.parse_args()
    detector = load_model(args.model, "detector")
    recordings = [item[:2] for item in iter_sounds(args.labels, "orca_recording")]
    backgrounds = load_backgrounds(args.labels, detector)
    calls = build_reference_calls(detector, load_calls(args.labels), recordings, backgrounds)
    size = args.output.write_bytes(serialize_reference_calls(calls, detector))
    call_count, frame_count = len(calls.call_starts), len(calls.embeddings)
    print(f"{args.output}: {call_count} calls, {frame_count} frames, {size:,} bytes")


if __name__ == "__main__":
    main()
