import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import example, given, settings
from hypothesis import strategies as st

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.inference.model_set import ModelConfig, ModelSetHandle
from orca_monitor.lifecycle import StopFlag
from orca_monitor.output.formats import format_score_rows
from orca_monitor.scanning.chunks import (
    TASK_DURATION_S,
    Chunk,
    ChunkOptions,
    get_remaining_chunks,
    split_into_tasks,
)
from orca_monitor.scanning.events import (
    EffortInterval,
    FileError,
    FileErrorReporter,
    ProgressUpdate,
    ScoreRows,
    SegmentResult,
)
from orca_monitor.scanning.recordings import Recording, parse_file_names, probe_recordings
from orca_monitor.scanning.runner import scan_chunks
from orca_monitor.scanning.sequences import FileSequence, build_sequences
from tests.support.pipeline import simulate_bouts
from tests.support.tone_detector import (
    RATE_HZ,
    make_tone_audio,
    write_tone_audio,
    write_tone_detector,
)

TONE_INTERVALS = [
    (10, 12),
    (13.9, 14),
    (16, 17),
    (30, 30.3),
    (32, 32.3),
    (40, 235),
    (238, 238.2),
    (299, 300),
]


def load_sequence(directory):
    paths = sorted(map(str, directory.iterdir()))
    files = parse_file_names(paths, FilenameTimeParser(), False)
    (sequence,) = build_sequences(probe_recordings(files), FilenameTimeParser(), print)
    return sequence


def scan_sequence(sequence, models, splits_s=(), start_s=0):
    intervals = pairwise([start_s, *sorted(splits_s), math.inf])
    return list(
        scan_chunks(
            [Chunk(0, sequence, *interval) for interval in intervals],
            models,
            ChunkOptions(with_scores=True),
            None,
            StopFlag(),
        )
    )


def collect_results(events):
    """Return the segments, the score rows, the effort, and the error and warning messages."""
    messages = []
    reporter = FileErrorReporter(
        lambda error: messages.append(str(error).split(";")[0]), messages.append
    )
    for file_error in (event for event in events if isinstance(event, FileError)):
        reporter.add_error(file_error)
    reporter.flush_gaps()
    rows = "".join(
        format_score_rows(event.path, event.frames)
        for event in events
        if isinstance(event, ScoreRows)
    )
    return (
        [event.segment for event in events if isinstance(event, SegmentResult)],
        rows,
        [event for event in events if isinstance(event, EffortInterval)],
        sorted(messages),
    )


@pytest.fixture(scope="module")
def tone_scan(tmp_path_factory, tone_detector_settings):
    """Five one-minute files, with one tone that spans several, and NaN across a boundary."""
    directory, samples = tmp_path_factory.mktemp("sequence"), make_tone_audio(300, TONE_INTERVALS)
    samples[239 * RATE_HZ : 270 * RATE_HZ] = np.nan
    for minute, part in enumerate(np.split(samples, 5)):
        soundfile.write(directory / f"20240601_120{minute}00.wav", part, RATE_HZ, "FLOAT")
    models = ModelSetHandle.from_config(
        ModelConfig.from_options(tone_detector_settings["model"], None, None, False, "cpu")
    )
    return load_sequence(directory), models, scan_sequence(load_sequence(directory), models)


def test_segment_across_files_is_relative_to_its_first_file(tone_scan):
    segments, *_ = collect_results(tone_scan[2])
    rows = [(s["file"][-10:-4], s["start_s"], s["end_s"], s["start_time"][14:]) for s in segments]
    assert rows[3:] == [
        ("120000", 40, 130, "00:40.000Z"),
        ("120200", 10, 100, "02:10.000Z"),
        ("120300", 40, 55, "03:40.000Z"),
        ("120400", 59, 60, "04:59.000Z"),
    ]


def test_gap_across_files_is_reported_for_each_file(tone_scan):
    *_, messages = collect_results(tone_scan[2])
    description = "1 gap(s) of missing, NaN or infinite samples, the first at"
    assert [message.split("_")[-1] for message in messages] == [
        f"120300.wav: {description} 59.00 s; 1.00 s were not analyzed",
        f"120400.wav: {description} 0.00 s; 30.10 s were not analyzed",
    ]


@settings(max_examples=40)
@example({240.4447635655188})
@example({239.02, 240, 270.05})
@given(st.sets(st.floats(1, 299) | st.sampled_from([10, 12, 14, 16, 30, 31, 60, 130]), max_size=4))
@pytest.mark.slow
def test_chunk_boundaries_do_not_change_results(tone_scan, splits_s):
    sequence, models, reference = tone_scan
    assert collect_results(scan_sequence(sequence, models, splits_s)) == collect_results(reference)


def test_resuming_from_each_resumable_point_gives_identical_results(tone_scan):
    sequence, models, reference = tone_scan
    indices = [
        index
        for index, event in enumerate(reference[:-1])
        if isinstance(event, ProgressUpdate) and event.is_resumable
    ]
    assert len(indices) > 1
    for index in indices:
        resumed = reference[:index] + scan_sequence(
            sequence, models, start_s=reference[index].time_s
        )
        assert collect_results(resumed) == collect_results(reference)


@pytest.mark.slow
def test_other_species_do_not_make_results_depend_on_chunks(tmp_path):
    song = [(time_s, time_s + 1.5, "humpback") for time_s in np.arange(20, 190, 2.5)]
    others = [(8, 9, "dolphin"), (10, 10.3), (11, 14, "dolphin"), (41.6, 42.4), (150, 154)]
    (directory := tmp_path / "audio").mkdir()
    write_tone_audio(directory / "a.wav", 200, [*song, *others])
    model = write_tone_detector(tmp_path / "species.onnx", with_species=True)
    models = ModelSetHandle.from_config(ModelConfig.from_options(model, None, None, False, "cpu"))
    sequence = load_sequence(directory)
    reference = collect_results(scan_sequence(sequence, models))
    assert {s["species"]["label"] for s in reference[0]} == {"orca", "humpback", "dolphin"}
    assert any(segment["continues"] for segment in reference[0])
    for splits_s in [9.5, 11, 12.5, 42, 43.5, 45, 46.5, 134.5, 151, 155.5], [10.1, 41, 44, 156]:
        assert collect_results(scan_sequence(sequence, models, splits_s)) == reference


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
@pytest.mark.slow
def test_bundled_models_give_identical_results_across_chunks(tmp_path, name):
    soundfile.write(tmp_path / name, simulate_bouts(4, 44_100)[0], 44_100)
    sequence = load_sequence(tmp_path)
    models = ModelSetHandle.from_config(ModelConfig.from_options(*[None] * 4, "cpu"))
    reference = collect_results(scan_sequence(sequence, models))
    assert reference[0][-1]["start_s"] > 30
    assert (
        collect_results(scan_sequence(sequence, models, [reference[0][-1]["start_s"] - 0.3]))
        == reference
    )


@pytest.mark.parametrize("deleted_bytes", [slice(400_000, 500_000), slice(400_000, None)])
def test_corrupt_file_gives_identical_results_across_chunks(tmp_path, tone_scan, deleted_bytes):
    soundfile.write(path := tmp_path / "a.flac", make_tone_audio(300, TONE_INTERVALS), RATE_HZ)
    content = bytearray(path.read_bytes())
    del content[deleted_bytes]
    path.write_bytes(content)
    sequence, models = load_sequence(tmp_path), tone_scan[1]
    reference = collect_results(scan_sequence(sequence, models))
    assert any("a.flac" in line for line in reference[3])
    assert collect_results(scan_sequence(sequence, models, range(15, 300, 15))) == reference


@pytest.mark.parametrize("durations_s", [[3600], [5] * 1000, [600] * 3, [36_000, 5, 0, 700]])
@pytest.mark.parametrize("worker_count", [2, 5])
def test_tasks_cover_all_audio_once_and_are_balanced(durations_s, worker_count):
    file = Recording("a.wav", "/a.wav", seekable=True)
    sequences = [
        FileSequence.from_files([replace(file, sample_count=duration_s)])
        for duration_s in durations_s
    ]
    tasks = list(split_into_tasks(get_remaining_chunks(sequences), worker_count))
    chunks = [chunk for task in tasks for chunk in task]
    assert all(
        (b.sequence_index, b.start_s)
        == ((a.sequence_index + 1, 0) if a.end_s == math.inf else (a.sequence_index, a.end_s))
        for a, b in pairwise(chunks)
    )
    sizes_s = [sum(chunk.duration_s for chunk in task) for task in tasks]
    assert sum(sizes_s) == pytest.approx(sum(durations_s))
    assert len(tasks) % worker_count == 0
    assert max(sizes_s) - 60 <= min(*sizes_s, TASK_DURATION_S)
