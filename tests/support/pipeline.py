"""Simulated audio, and helpers that run the pipeline and compare its results."""

import csv
from functools import cache
from itertools import islice, pairwise

import numpy as np
import soundfile

from orca_monitor.analysis.events import Scores, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model
from orca_monitor.simulator.scene import simulate_scenes


@cache
def load_bundled_detector():
    return load_model(BUNDLED_DETECTOR, "detector")


@cache
def simulate_bouts(count, rate_hz=48_000, channels=1, seed=1):
    """Return `count` concatenated scenes as a read-only array, and each bout's interval."""
    scenes = list(islice(simulate_scenes(seed, rate_hz, channels), count))
    starts = np.cumsum([0, *(len(scene.samples) / rate_hz for scene in scenes)])
    intervals = [
        (start_s + scene.calls[0][0], start_s + scene.calls[-1][1])
        for start_s, scene in zip(starts, scenes, strict=False)
    ]
    samples = np.concatenate([scene.samples for scene in scenes])
    samples.flags.writeable = False
    return samples, intervals


def run_pipeline(samples, rate_hz, block_edges=(), start=0, **options):
    """Return all events for `samples` from index `start`, fed in blocks split at `block_edges`."""
    samples = np.asarray(samples, np.float32).reshape(len(samples), -1)
    pipeline = Pipeline(load_bundled_detector(), rate_hz, samples.shape[1], **options)
    inner_edges = (edge for edge in block_edges if start < edge < len(samples))
    events = []
    for first, stop in pairwise(sorted({start, len(samples), *inner_edges})):
        events += pipeline.feed(first, samples[first:stop])
    return events + pipeline.finish()


def filter_events(events, event_type=Segment):
    return [event for event in events if isinstance(event, event_type)]


def get_segment_intervals(events):
    return [(segment.start_s, segment.end_s) for segment in filter_events(events)]


def stack_score_frames(events):
    """Return a row for each score frame: start, end, and each channel's score."""
    batches = filter_events(events, Scores)
    return np.vstack([np.c_[batch.start_s, batch.end_s, batch.by_channel] for batch in batches])


def compute_intersection_s(intervals, other_intervals):
    return sum(
        max(min(end, other_end) - max(start, other_start), 0)
        for start, end in intervals
        for other_start, other_end in other_intervals
    )


def compute_iou(intervals, other_intervals):
    """Return the intersection over union of two lists of intervals."""
    intersection_s = compute_intersection_s(intervals, other_intervals)
    return intersection_s / (
        sum(end - start for start, end in (*intervals, *other_intervals)) - intersection_s
    )


def write_simulated_recording(path):
    soundfile.write(path, simulate_bouts(2)[0], 48_000, "PCM_16")
    return path


def summarize_segments(segments):
    """Return the fields of each segment record that must be equal in equivalent runs."""
    keys = "start_s", "end_s", "channel", "score"
    return [tuple(segment[key] for key in keys) for segment in segments]


def compute_aligned_iou(actual, expected):
    """Return the maximum IoU over all shifts that align the starts of two segments."""

    def get_intervals(segments, shift_s=0):
        return [(segment["start_s"] + shift_s, segment["end_s"] + shift_s) for segment in segments]

    shifts_s = [other["start_s"] - segment["start_s"] for segment in actual for other in expected]
    return max(
        (
            compute_iou(get_intervals(actual, shift_s), get_intervals(expected))
            for shift_s in shifts_s
        ),
        default=0,
    )


def count_detected_annotations(shared_directory, intervals):
    """Return how many of the Orcasound Lab sample's 10 annotated calls overlap `intervals`."""
    with (shared_directory / "corpus/podcast_annotations.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    calls = [(start_s := float(r["start_time_s"]), start_s + float(r["duration_s"])) for r in rows]
    return sum(compute_intersection_s(intervals, [call]) > 0 for call in calls)
