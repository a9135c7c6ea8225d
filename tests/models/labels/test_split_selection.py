from pathlib import Path

import pytest

from orca_monitor.errors import OrcaError


def write_text_file(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def list_files_by_split(read_excerpts, name=".", **options):
    splits = ("train", "test", "all")
    return [
        sorted({row[0] for row in read_excerpts(None, name, split=s, **options)}) for s in splits
    ]


EXPECTED_FILES_BY_SPLIT = [["a.wav"], ["b.wav"], ["a.wav", "b.wav"]]


def test_label_files_named_train_and_test_are_splits(write_recordings, read_excerpts):
    write_recordings("orca/a.wav", "orca/b.wav")
    write_text_file("train.csv", "file,label\norca/a.wav,orca\n")
    write_text_file("Test.csv", "file,label\norca/b.wav,orca\n")
    assert list_files_by_split(read_excerpts) == EXPECTED_FILES_BY_SPLIT


def test_label_file_of_a_recording_named_test_is_not_a_split(write_recordings, read_excerpts):
    write_recordings("test.wav")
    write_text_file("test.txt", "1\t2\torca\n")
    assert read_excerpts(None, ".", (), split="train") == [("test.wav",)]


def test_unselected_split_may_have_unknown_labels_and_missing_audio(
    write_recordings, read_excerpts
):
    write_recordings("b.wav")
    write_text_file("train.csv", "file,label\nabsent.wav,squeak\n")
    write_text_file("test.csv", "file,label\nb.wav,orca\n")
    assert read_excerpts(None, ".", (), split="test") == [("b.wav",)]


def test_class_directories_do_not_reintroduce_an_unselected_split(write_recordings, read_excerpts):
    write_recordings("orca/a.wav", "orca/b.wav")
    write_text_file("labels.csv", "file,label,split\norca/a.wav,orca,train\norca/b.wav,orca,test\n")
    assert list_files_by_split(read_excerpts) == EXPECTED_FILES_BY_SPLIT


def test_label_files_in_split_directories_may_share_an_audio_directory(
    write_recordings, read_excerpts
):
    write_recordings("audio/a.wav", "audio/b.wav")
    write_text_file("labels/train/a.txt", "1\t2\torca\n")
    write_text_file("labels/test/b.txt", "1\t2\torca\n")
    assert (
        list_files_by_split(read_excerpts)
        == list_files_by_split(read_excerpts, "labels", audio=Path("audio"))
        == EXPECTED_FILES_BY_SPLIT
    )


def test_split_directories_apply_with_a_relative_audio_path(write_recordings, read_excerpts):
    write_recordings("set/train/a.wav", "set/test/b.wav")
    write_text_file("set/labels.csv", "file,label\ntrain/a.wav,orca\ntest/b.wav,orca\n")
    assert list_files_by_split(read_excerpts, "set", audio=Path("set")) == EXPECTED_FILES_BY_SPLIT


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("wav_filename,start_time_s,duration_s", "1,2"),
        ("Soundfile,FileBeginSec,FileEndSec,ClassSpecies", "1,2,KW"),
    ],
)
def test_podcast_and_dclde_tables_may_have_a_split_column(
    write_recordings, read_excerpts, header, cells
):
    write_recordings("a.wav", "b.wav")
    write_text_file("t.csv", f"{header},split\na.wav,{cells},train\nb.wav,{cells},test\n")
    assert list_files_by_split(read_excerpts, "t.csv") == EXPECTED_FILES_BY_SPLIT


@pytest.mark.parametrize("alias", ["./d/a.wav", "D\\A.WAV"])
def test_path_aliases_in_two_splits_are_rejected(write_recordings, read_excerpts, alias):
    write_recordings("d/a.wav")
    text = f"file,label,split,start,end\nd/a.wav,orca,train,1,2\n{alias},orca,test,4,5\n"
    with pytest.raises(OrcaError, match=r"line 3: .* split test here and in train at .*line 2"):
        read_excerpts(text, split="test")


def test_recording_in_label_files_of_two_splits_is_rejected(write_recordings, read_excerpts):
    write_recordings("a.wav")
    write_text_file("train.csv", "file,label,start,end\na.wav,orca,1,2\n")
    write_text_file("test.csv", "file,label,start,end\na.wav,orca,4,5\n")
    with pytest.raises(OrcaError, match=r'"a\.wav" is in the split train here and in test'):
        read_excerpts(None, ".", split="test")


@pytest.mark.parametrize("name", ["orca/tape7/{}.wav", "call-_{}_2019_tape7_0_900.wav"])
def test_tape_in_two_split_directories_is_rejected(write_recordings, read_excerpts, name):
    write_recordings(f"train/{name.format(1)}", f"test/{name.format(2)}")
    with pytest.raises(OrcaError, match='tape7" is in the split train here and in test'):
        read_excerpts(None, ".", split="train")
    assert len(read_excerpts(None, ".", split="all")) == 2


def test_clip_names_may_repeat_across_splits(write_recordings, read_excerpts):
    write_recordings("train/wav/orca/1.wav", "test/wav/orca/1.wav")
    assert read_excerpts(None, ".", (), split="test") == [("1.wav",)]
