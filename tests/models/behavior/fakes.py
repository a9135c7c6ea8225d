"""Simulated recordings and a fake detector for the behavior tests."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import soundfile

from orca_models.behavior.config import DEFAULT_RECIPE
from orca_monitor.analysis.events import Segment
from orca_monitor.inference.model_card import METADATA_KEY, ModelCard, ScoreGrid
from orca_monitor.inference.model_set import load_models
from orca_monitor.lifecycle import StopFlag
from orca_monitor.scanning.scanner import scan_file
from orca_monitor.simulator.scene import simulate_bout

RATE_HZ = 24_000
TINY_RECIPE = replace(DEFAULT_RECIPE.with_width(4).with_bands(40), epochs=1, repeats=1, folds=0)


def add_background_noise(signal, seed=0):
    noise = np.random.default_rng(seed).standard_normal(len(signal), np.float32)
    return (noise + 3 * signal) / 200


@cache
def simulate_mono_bout(behavior="traveling", length_s=2.5, seed=0):
    return simulate_bout(np.random.default_rng(seed), RATE_HZ, behavior, length_s).samples[:, 0]


def write_recording(path, length_s, bout_starts_s=(), channels=1):
    """Write noise with bouts of 2.5 to 5 s in the last channel."""
    signals = np.zeros((channels, round(length_s * RATE_HZ)), np.float32)
    for start in (round(start_s * RATE_HZ) for start_s in bout_starts_s):
        signals[-1, start : start + len(simulate_mono_bout())] = simulate_mono_bout()
    path.parent.mkdir(parents=True, exist_ok=True)
    tracks = [add_background_noise(signal, seed) for seed, signal in enumerate(signals)]
    soundfile.write(path, np.stack(tracks, axis=1), RATE_HZ, "PCM_24")
    return path


def write_loudness_detector(path):
    """Write a level-threshold detector, so that tests do not depend on the bundled weights."""
    loudness = {"reference": "full_scale", "min_db": -40, "max_db": -20, "low_hz": 500}
    card = ModelCard(
        task="detector",
        classes=("noise", "orca"),
        front_end=DEFAULT_RECIPE.front_end.model_copy(
            update=loudness | {"rate_hz": RATE_HZ, "hop": 480}
        ),
        grid=ScoreGrid(context_frames=1, hop_frames=1, threshold=0.5),
        recipe="",
        training_data="",
        licence="",
    )
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        loudness (float[B, T, 64] features) => (float[B, T, 2] logits, float[B, T, 1] embedding)
        <float[2] slope = {0, 20}, float[2] bias = {10, 0}> {
            embedding = ReduceMax<axes = [2]>(features)
            scaled = Mul(embedding, slope)
            logits = Add(scaled, bias)
        }""")
    onnx.helper.set_model_props(graph, {METADATA_KEY: card.model_dump_json()})
    onnx.save(graph, path)
    return path


def detect_segments(path, detector):
    events = scan_file(str(path), load_models(detector, None, None), StopFlag())
    return [event for event in events if isinstance(event, Segment)]


def run_behavior_command(*args, cwd=None):
    command = [Path(sys.executable).with_name("orca-train"), "behavior", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)
