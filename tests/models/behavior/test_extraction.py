import math

import numpy as np
import pytest

from orca_models.behavior.config import DEFAULT_RECIPE
from orca_models.behavior.dataset import TrainingData
from orca_models.behavior.extraction import (
    ExampleExtractor,
    ObservationInterval,
    ObservedFile,
    find_background_spans,
)
from orca_models.behavior.inputs import load_manifest_data
from orca_models.behavior.label_tracks import LabelTracks
from orca_models.labels.label_sets import format_initials, parse_label_set
from orca_monitor.analysis.behavior import compute_behavior_features
from orca_monitor.errors import OrcaError
from tests.models.behavior.fakes import detect_segments, write_recording


def extract_examples(extractor, *paths):
    data, intervals = TrainingData(""), [ObservationInterval((0, math.inf), parse_label_set("T"))]
    extractor.extract_examples([ObservedFile(path, "one", intervals) for path in paths], data)
    return data


def create_label_tracks(directory, text, *label_mappings):
    (directory / "a.txt").write_text(text)
    return LabelTracks(directory, directory, label_mappings)


@pytest.fixture
def audio(tmp_path):
    return write_recording(tmp_path / "a.wav", 12, [4], channels=2)


def test_training_features_match_station_features(audio, extractor, detector):
    [segment] = detect_segments(audio, detector)
    [example] = extract_examples(extractor, audio).segments
    expected = compute_behavior_features(
        DEFAULT_RECIPE.front_end, segment.audio, segment.audio_rate_hz
    )
    np.testing.assert_allclose(example.spectrogram, expected, atol=1e-4)


def test_background_excludes_every_sound():
    spans = list(find_background_spans([(1, 2), (10, 20), (12, 13), (22, 23)], 30))
    assert np.ravel(spans) == pytest.approx([5.3, 9.3, 20.7, 21.3, 23.7, 27.7])


def test_audacity_labels_are_joined_by_gap_rule(tmp_path, audio):
    labels = "2.9\t4\tcall\n0\t1\t\n3\t3.5\t17\n6\t7\tSegment 2\n7.5\t8\tboat\n9\t9.4\tS01\n"
    segments, annotated = create_label_tracks(
        tmp_path, labels + "11\t11.9\torca?\n"
    ).read_intervals(audio)
    assert segments == [(0, 4), (6, 7)]
    assert {(9, 9.4), (11, 11.9)} < set(annotated)


def test_unknown_raw_label_requires_mapping(tmp_path, audio):
    with pytest.raises(OrcaError, match=r"a\.txt, line 1.*--label"):
        create_label_tracks(tmp_path, "0\t1\tgroan\n").read_intervals(audio)
    assert create_label_tracks(tmp_path, "0\t1\tgroan\n", "groan=orca").read_intervals(audio)[
        0
    ] == [(0, 1)]


@pytest.mark.parametrize(
    ("labels", "message"), [("4\t4\t", "no duration"), ("4\t40\t", "reach 40 s")]
)
def test_file_with_invalid_labels_is_skipped(tmp_path, audio, labels, message):
    data = extract_examples(
        ExampleExtractor(DEFAULT_RECIPE.front_end, create_label_tracks(tmp_path, labels), print),
        audio,
    )
    assert not data.segments
    assert message in data.errors[0]


def test_recording_without_label_track_is_reported(tmp_path, audio):
    other = write_recording(tmp_path / "b.wav", 1)
    data = extract_examples(
        ExampleExtractor(DEFAULT_RECIPE.front_end, create_label_tracks(tmp_path, "4\t7\t"), print),
        audio,
        other,
    )
    assert [len(example.spectrogram) for example in data.segments] == [129]
    assert data.errors == [f"{other}: no label track; add b.txt to {tmp_path}"]


def test_manifest_gives_one_segment_per_clip_and_reports_invalid_clips(tmp_path):
    for name, length_s in ("a", 1), ("b", 1), ("short", 0.2):
        write_recording(tmp_path / "clips" / f"{name}.wav", length_s)
    rows = "File;Behaviour;Encounter\na.wav;T;1\nb.wav;S, M;2\n\nA.WAV;F;1\nshort.wav;T;2\n"
    (manifest := tmp_path / "clips.csv").write_text(rows)
    data = load_manifest_data(manifest, None, DEFAULT_RECIPE.front_end)
    actual = [(format_initials(example.candidates), example.recording) for example in data.segments]
    assert actual == [("T F", "1"), ("S M", "2")]
    assert ["short.wav: duration 0.2 s" in line for line in data.errors] == [True]
