"""Count a simulated model's predictions on new scenes, and on out-of-distribution real audio."""

from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import typer

from orca_models.labels.table import read_table
from orca_monitor.analysis.behavior import classify_behavior
from orca_monitor.analysis.events import Behavior, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.audio.decoding import read_audio
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL, Model
from orca_monitor.inference.model_set import load_models
from orca_monitor.simulator.scene import simulate_scenes

RATE_HZ = 48_000
BIN_COUNT = 10


def classify_scenes(detector: Model, model: Model, count: int) -> list[tuple[Behavior, str]]:
    """Return the prediction and the true behavior of each detected segment."""
    pipeline, position, results = Pipeline(detector, RATE_HZ, 1), 0, []
    for scene in islice(simulate_scenes(seed=2024), count):
        events = pipeline.feed(position, scene.samples) + pipeline.interrupt()
        position += len(scene.samples)
        for segment in (event for event in events if isinstance(event, Segment)):
            behavior = classify_behavior(model, segment.audio, segment.audio_rate_hz)
            results.append((behavior, scene.behavior))
    return results


def compute_calibration_error(results: list[tuple[Behavior, str]]) -> float:
    """Return the mean difference between confidence and accuracy."""
    confidence = np.array([max(behavior.probabilities.values()) for behavior, _ in results])
    is_correct = (
        np.array([behavior.probabilities[true_label] for behavior, true_label in results])
        == confidence
    )
    differences = np.bincount(
        np.minimum(confidence * BIN_COUNT, BIN_COUNT - 1).astype(int), confidence - is_correct
    )
    return float(np.abs(differences).sum() / len(results))


def main(
    model: Path = SIMULATED_BEHAVIOR_MODEL, scenes: int = 200, manifest: Path | None = None
) -> None:
    models = load_models(None, None, model)
    assert models.behavior
    results = classify_scenes(models.detector, models.behavior, scenes)
    outcomes = Counter(
        b.doubt or ("correct" if b.label == true_label else "incorrect")
        for b, true_label in results
    )
    print(f"detector {models.detector.hash}, {len(results)} simulated segments: {dict(outcomes)}")
    print(f"expected calibration error {compute_calibration_error(results):.3f}")
    rows = read_table(manifest, ["file", "label", "split"]).rows if manifest else []
    real: Counter[str] = Counter()
    for row in (
        r for r in rows if (r.get_text("label"), r.get_text("split")) == ("orca_call", "train")
    ):
        samples, rate_hz = read_audio(row.table.path.parent / row.get_text("file"))
        real[classify_behavior(models.behavior, samples[:, 0], rate_hz).doubt or "classified"] += 1
    print(f"{real.total()} real calls: {dict(real)}")


if __name__ == "__main__":
    typer.run(main)
