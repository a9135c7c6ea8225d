"""Load training data from a station's behavior notes and clips. The station may be running."""

import sqlite3
from pathlib import Path

from orca_models.behavior.activity import compute_activity_rates
from orca_models.behavior.dataset import ActivityRates, Example, TrainingData
from orca_models.behavior.extraction import find_background_spans, open_channel
from orca_monitor.analysis.segmentation import MAX_SEGMENT_S, MIN_SEGMENT_S
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.errors import OrcaError
from orca_monitor.storage.clip_channels import find_clip_channel
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.storage.measurements import count_click_trains
from orca_monitor.storage.noted_segments import NotedSegment, iter_noted_segments
from orca_monitor.storage.queries import Period, open_snapshot
from orca_monitor.storage.schema import Row


def load_station_data(data_directory: Path, front_end: FrontEnd) -> TrainingData:
    """Each stored segment is one example, so the detector does not run again."""
    with open_snapshot(data_directory) as connection:
        noted_segments = list(iter_noted_segments(connection))
        rates = [_read_activity(connection, noted.segment) for noted in noted_segments]
    if not noted_segments:
        raise OrcaError(
            f"--data-dir {data_directory}: no finished behavior note covers an orca segment; "
            "add notes in the console"
        )
    data = TrainingData(f"the notes and clips in {data_directory.resolve().name}")
    missing_count = 0
    for noted, activity in zip(noted_segments, rates, strict=True):
        if not (path := resolve_clip_path(data_directory, noted.segment["clip"])):
            missing_count += 1
            continue
        try:
            _add_examples(data, noted, activity, path, front_end)
        except OrcaError as error:
            data.errors.append(str(error))
    if missing_count:
        data.messages.append(f"Segments excluded because the clip is missing: {missing_count}")
    return data


def _read_activity(connection: sqlite3.Connection, segment: Row) -> ActivityRates | None:
    """Return None for a segment that was stored without counts, as up to release 0.3.0."""
    duration_s = segment["end_s"] - segment["start_s"]
    if segment["whistle_count"] is None or duration_s <= 0:
        return None
    period = Period(segment["start_ns"], segment["end_ns"])
    counts = segment["pulsed_call_count"], segment["whistle_count"]
    train_counts = count_click_trains(connection, segment["source"], period)
    return compute_activity_rates(counts + train_counts, duration_s)


def _add_examples(
    data: TrainingData,
    noted: NotedSegment,
    activity: ActivityRates | None,
    path: Path,
    front_end: FrontEnd,
) -> None:
    segment = noted.segment
    if (duration_s := segment["end_s"] - segment["start_s"]) < MIN_SEGMENT_S:
        return
    span = segment["offset_s"], segment["offset_s"] + duration_s
    # The margins of a segment that was split at the length limit hold calls.
    is_split = segment["continues"] or duration_s > MAX_SEGMENT_S - MIN_SEGMENT_S
    with open_channel(path, find_clip_channel(path, segment["channel"]), front_end) as reader:
        if span[1] > reader.length_s + MIN_SEGMENT_S:
            raise OrcaError(f"{path}: duration {reader.length_s:.1f} s, expected {span[1]:.1f} s")
        spectrogram = reader.compute_spectrogram(span)
        data.segments.append(Example(spectrogram, noted.behaviors, noted.day, activity=activity))
        for background in [] if is_split else find_background_spans([span], reader.length_s):
            spectrogram = reader.compute_spectrogram(background)
            data.backgrounds.append(Example(spectrogram, noted.behaviors, noted.day))
    data.simulated |= bool(segment["simulated"])
