from pathlib import Path

import pytest

from orca_monitor.errors import OrcaError

FIELDS = ("label", "group")


def test_directory_sets_the_class_and_subdirectory_the_group(write_recordings, read_excerpts):
    write_recordings(
        "Orca/tape7/a.wav", "Orca/S01/b.WAV", "noise/tape7/c.wav", "seals/d.wav", duration_s=2
    )
    write_recordings("noise/._c.wav", ".trash/e.wav", "Orca/clicks/f.wav")
    Path("notes.txt").write_text("Cut in June.\n2020;2021 are still to do\n")
    assert sorted(read_excerpts(None, ".", FIELDS)) == [
        ("a.wav", "orca_call", "tape7"),
        ("b.WAV", "orca_call", "b"),
        ("c.wav", "background", "tape7"),
        ("d.wav", "other", "d"),
    ]


def test_class_directory_can_be_the_root(write_recordings, read_excerpts):
    write_recordings("humpback/a.wav")
    assert read_excerpts(None, "humpback", FIELDS) == [("a.wav", "humpback", "a")]


def test_train_and_test_directories_are_splits(write_recordings, read_excerpts):
    write_recordings("train/orca/a.wav", "test/noise/b.wav")
    assert read_excerpts(None, ".", (), split="test") == [("b.wav",)]
    assert read_excerpts(None, ".", (), split="train") == [("a.wav",)]


def test_file_outside_every_split_is_an_error(write_recordings, read_excerpts):
    write_recordings("train/orca/a.wav", "noise/b.wav")
    with pytest.raises(OrcaError, match=r"b\.wav: not in any split"):
        read_excerpts(None, ".", (), split="train")


def test_unknown_directory_name_requires_a_mapping(write_recordings, read_excerpts):
    write_recordings("orca/a.wav", "squeaks/b.wav")
    with pytest.raises(OrcaError, match='--label "squeaks=CLASS"'):
        read_excerpts(None, ".")
    assert read_excerpts(None, ".", ["label"], labels=["squeaks=other"])[1] == ("b.wav", "other")


def test_conflicting_directory_labels_are_rejected(write_recordings, read_excerpts):
    write_recordings("noise/S01/a.wav")
    with pytest.raises(OrcaError, match='conflicting labels "noise" and "S01"'):
        read_excerpts(None, ".")


def test_orca_spot_name_sets_the_class_and_group(write_recordings, read_excerpts):
    write_recordings(
        "x/call-N9_12_2019_Rec-031_2949326_2949919.wav",
        "x/noise-boat_13_2019_Rec-031_1000_3000.wav",
        "x/orca-echolocation_14_2019_Rec-031_5000_6000.wav",
        "y/target_15_1988_101B_0_900.wav",
        duration_s=1,
    )
    assert [row[1:] for row in read_excerpts(None, ".", FIELDS)] == [
        ("orca_call", "2019_Rec-031"),
        ("background", "2019_Rec-031"),
        ("orca_call", "1988_101B"),
    ]


def test_label_files_resolve_recordings_in_sibling_directories(write_recordings, read_excerpts):
    write_recordings("audio/a.wav", "audio/unlabeled.wav", "noise/b.wav")
    Path("labels").mkdir()
    Path("labels/a.txt").write_text("1\t2\torca\n")
    assert read_excerpts(None, ".") == [
        ("a.wav", "orca_call", 1, 2),
        ("b.wav", "background", 0, None),
    ]


def test_invalid_label_file_named_like_a_recording_is_an_error(write_recordings, read_excerpts):
    write_recordings("orca/a.wav")
    Path("orca/a.txt").write_text("calls from one to two seconds")
    with pytest.raises(OrcaError, match=r"a\.txt: unrecognized label format"):
        read_excerpts(None, ".")


def test_directory_without_audio_is_rejected(read_excerpts):
    with pytest.raises(OrcaError, match="no labeled audio found"):
        read_excerpts(None, ".")


def test_recorder_timestamp_is_not_an_orca_spot_name(write_recordings, read_excerpts):
    write_recordings("noise/site_2_2021_06_10_03_36_55.wav")
    assert read_excerpts(None, ".", ["label"])[0][1] == "background"


def test_table_with_a_missing_column_prints_a_warning(write_recordings, read_excerpts, capsys):
    write_recordings("orca/a.wav", "b.wav")
    Path("a.txt").write_text("1\t2\torca\n")
    Path("more.csv").write_text("file,start_s,end_s,what\nb.wav,1,2,orca\n")
    assert read_excerpts(None, ".", ()) == [("a.wav",)]
    assert 'more.csv, line 1: the header has no column "label"' in capsys.readouterr().err


def test_empty_label_file_does_not_make_its_directory_a_class(write_recordings, read_excerpts):
    write_recordings("june/a.wav")
    Path("june/a.txt").write_text("")
    with pytest.raises(OrcaError, match="no labeled audio found"):
        read_excerpts(None, "june")
