"""Load training data from the source that the options select, or simulate it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from orca_models.behavior.dataset import Example, TrainingData
from orca_models.behavior.extraction import ExampleExtractor, open_channel
from orca_models.behavior.label_tracks import LabelTracks
from orca_models.behavior.observations import load_observed_data
from orca_models.behavior.station_notes import load_station_data
from orca_models.behavior.wellard import load_wellard_data, open_download
from orca_models.labels.datetimes import TimeZones
from orca_models.labels.formats.field_log import (
    BEHAVIOR_COLUMN,
    FILE_COLUMN,
    GROUP_COLUMN,
    has_resting,
    read_behaviors,
)
from orca_models.labels.label_sets import BEHAVIORS, LabelSet
from orca_models.labels.recordings import RecordingLocator
from orca_models.labels.table import read_table
from orca_monitor.analysis.behavior import compute_behavior_features
from orca_monitor.analysis.segmentation import MAX_SEGMENT_S, MIN_SEGMENT_S
from orca_monitor.audio.filename_times import parse_time_zone
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model_set import load_models
from orca_monitor.simulator.scene import Scene, simulate_scene
from orca_monitor.text import print_error
from orca_monitor.types import Floats

UNKNOWN_RECORDING = "unnamed"
"""Clips of unknown origin may share a recording, so they form one group."""
SIMULATION_RATE_HZ = 48_000
BOUNDARY_JITTER_S = 0.3
"""The largest error of a detector's segment boundaries."""
TRUNCATION_PROBABILITY = 0.35
"""The probability that a segment lacks calls, as when a missed call splits a bout."""
FALSE_CANDIDATE_PROBABILITY = 0.3
SIMULATED_RECORDING_COUNT = 12
_OPTION_DEPENDENCIES = {
    "audio": ("observations", "manifest"),
    "log_zone": ("observations",),
    "audio_zone": ("observations",),
    "detector": ("wellard", "observations"),
    "audacity": ("wellard", "observations"),
    "label": ("audacity",),
}

PartialLabel = tuple[str, LabelSet]
"""A true behavior, and the candidates that are visible in training."""


@dataclass(frozen=True, slots=True)
class InputOptions:
    """The data options of `orca-train behavior`. `simulate` is a segment count."""

    wellard: Path | None
    data_dir: Path | None
    observations: Path | None
    manifest: Path | None
    simulate: int | None
    audio: Path | None
    log_zone: str | None
    audio_zone: str | None
    detector: Path | None
    audacity: Path | None
    label: list[str]

    def __post_init__(self) -> None:
        sources = self.wellard, self.data_dir, self.observations, self.manifest, self.simulate
        if sum(map(bool, sources)) != 1:
            raise UsageError(
                "expected one of --wellard, --data-dir, --observations, --manifest and --simulate"
            )
        if self.detector and self.audacity:
            raise UsageError("--detector and --audacity are mutually exclusive; remove one")
        for option, dependencies in _OPTION_DEPENDENCIES.items():
            if getattr(self, option) and not any(getattr(self, name) for name in dependencies):
                flag = option.replace("_", "-")
                raise UsageError(f"--{flag} has no effect without --{' or --'.join(dependencies)}")

    def load_data(self, front_end: FrontEnd, seed: int) -> TrainingData:
        if self.wellard:
            with open_download(self.wellard) as directory:
                return load_wellard_data(directory, self._create_extractor(directory, front_end))
        if self.data_dir:
            return load_station_data(self.data_dir, front_end)
        if self.observations:
            audio_path = self.audio or self.observations.parent
            log_zone = parse_time_zone("--log-zone", self.log_zone)
            zones = TimeZones(log_zone, parse_time_zone("--audio-zone", self.audio_zone))
            extractor = self._create_extractor(audio_path, front_end)
            return load_observed_data(self.observations, audio_path, zones, extractor)
        if self.manifest:
            return load_manifest_data(self.manifest, self.audio, front_end)
        rng = np.random.default_rng(seed)
        labels = sample_partial_labels(rng, self.simulate or 0)
        return simulate_training_data(rng, front_end, labels)

    def _create_extractor(self, audio_path: Path, front_end: FrontEnd) -> ExampleExtractor:
        tracks = self.audacity and LabelTracks(self.audacity, audio_path, self.label)
        segment_source = tracks or load_models(self.detector, None, None)
        return ExampleExtractor(front_end, segment_source, print_error)


def load_manifest_data(path: Path, audio_path: Path | None, front_end: FrontEnd) -> TrainingData:
    """Load each clip as one segment. A clip on several rows gets the union of their behaviors."""
    table = read_table(path, [FILE_COLUMN, BEHAVIOR_COLUMN])
    if table.has_column(("start", "start_s", "start_time")):
        raise UsageError(f"--manifest {path}: unexpected start time column; use --observations")
    label_sets: dict[Path, LabelSet] = defaultdict(LabelSet)
    groups: dict[Path, str] = {}
    for row, clip in RecordingLocator(audio_path).resolve_rows(table.rows, FILE_COLUMN):
        if table.has_column(GROUP_COLUMN):
            groups[clip] = row.require_value(GROUP_COLUMN).casefold()
        label_sets[clip] |= read_behaviors(row)
    data = TrainingData(f"the clips of {path.name}")
    data.report_resting(sum(map(has_resting, table.rows)))
    for clip, label_set in label_sets.items():
        if not label_set:
            data.messages.append(f"{clip}: skipped, because it has no behavior")
            continue
        try:
            spectrogram, group = _load_clip(clip, front_end), groups.get(clip, UNKNOWN_RECORDING)
            data.segments.append(Example(spectrogram, label_set, group))
        except OrcaError as error:
            data.errors.append(str(error))
    return data


def _load_clip(path: Path, front_end: FrontEnd) -> Floats:
    with open_channel(path, None, front_end) as channel:
        if not MIN_SEGMENT_S <= round(channel.length_s, 1) <= MAX_SEGMENT_S:
            raise OrcaError(
                f"{path}: duration {channel.length_s:.1f} s, expected {MIN_SEGMENT_S:g} to "
                f"{MAX_SEGMENT_S:g} s; use --observations for whole recordings"
            )
        return channel.compute_spectrogram((0, channel.length_s))


def add_false_candidates(
    rng: Generator, true_label: str, probability: float = FALSE_CANDIDATE_PROBABILITY
) -> LabelSet:
    """Return `true_label`, and each other behavior with `probability`."""
    return frozenset(name for name in BEHAVIORS if name == true_label or rng.random() < probability)


def sample_partial_labels(rng: Generator, count: int) -> list[PartialLabel]:
    return [(label, add_false_candidates(rng, label)) for label in islice(cycle(BEHAVIORS), count)]


def simulate_training_data(
    rng: Generator, front_end: FrontEnd, labels: Sequence[PartialLabel]
) -> TrainingData:
    """Simulate a scene for each label. The background noise is independent of the labels."""
    description = f"{len(labels)} simulated segments; no real sound"
    data, rate_hz = TrainingData(description, simulated=True, license="MIT"), SIMULATION_RATE_HZ
    for true_label, candidates in labels:
        scene = simulate_scene(rng, rate_hz, true_label)
        recording = f"simulated {rng.integers(SIMULATED_RECORDING_COUNT)}"
        segment = _sample_detected_interval(rng, scene)
        background = 0.0, scene.calls[0][0] - BOUNDARY_JITTER_S
        for examples, (start_s, end_s) in (data.segments, segment), (data.backgrounds, background):
            samples = scene.samples[round(start_s * rate_hz) : round(end_s * rate_hz), 0]
            spectrogram = compute_behavior_features(front_end, samples, rate_hz)
            examples.append(Example(spectrogram, candidates, recording, true_label))
    return data


def _sample_detected_interval(rng: Generator, scene: Scene) -> tuple[float, float]:
    first, last = 0, len(scene.calls) - 1
    if rng.random() < TRUNCATION_PROBABILITY:
        first, last = sorted(rng.integers(len(scene.calls), size=2).tolist())
    start_s = scene.calls[first][0] + rng.uniform(-BOUNDARY_JITTER_S, BOUNDARY_JITTER_S)
    end_s = scene.calls[last][1] + rng.uniform(-BOUNDARY_JITTER_S, BOUNDARY_JITTER_S)
    return start_s, max(end_s, start_s + MIN_SEGMENT_S)
