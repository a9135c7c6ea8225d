from collections import Counter
from pathlib import Path

import pytest

from orca_models.labels.options import UnannotatedPolicy
from orca_models.labels.reader import read_labels
from orca_monitor.errors import OrcaError, UsageError

EXHAUSTIVE = {"unmarked": UnannotatedPolicy.BACKGROUND}
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\t"
PODCAST = "dataset\twav_filename\tstart_time_s\tduration_s\tlocation\tdate\n"
DCLDE = "Soundfile,Dataset,FileEndSec,UTC,FileBeginSec,ClassSpecies,KW_certain,AnnotationLevel\n"
SPLIT = "file,label,split,group\na.wav,dolphin,Train,bay:1\nb.wav,noise,test,bay:2\n"


def test_manifest_preserves_label_name_group_channel_and_times(write_recordings, read_excerpts):
    write_recordings("a.wav")
    text = "File,Label,group,same_call,start_s,end_s,channel\na.wav,Dolphin,bay:1,g1,2,4,2\n"
    fields = "label", "label_name", "group", "sound_id", "start_s", "end_s", "channel"
    assert read_excerpts(text, fields=fields) == [
        ("a.wav", "dolphin", "dolphin", "bay:1", "g1", 2, 4, 2)
    ]


@pytest.mark.parametrize(
    ("split", "files"), [("train", "a"), ("test", "b"), ("all", "ab"), (None, "ab")]
)
def test_split_selects_manifest_rows(write_recordings, read_excerpts, split, files):
    write_recordings(*(f"{name}.wav" for name in files))
    assert read_excerpts(SPLIT, fields=(), split=split) == [(f"{name}.wav",) for name in files]


def test_group_spellings_are_unified(write_recordings, read_excerpts):
    write_recordings("a.wav", "b.wav")
    text = "file,label,group\na.wav,noise,Bahía\nb.wav,noise,bahi\u0301a.\n"
    assert read_excerpts(text, fields=["group"]) == [("a.wav", "Bahía"), ("b.wav", "Bahía")]


def test_manifest_without_split_column_ignores_the_split_option(write_recordings, read_excerpts):
    write_recordings("a.wav")
    assert read_excerpts("file,label\na.wav,noise\n", split="test") == [
        ("a.wav", "background", 0, None)
    ]


@pytest.mark.parametrize(
    ("text", "split", "message"),
    [
        (SPLIT, "dev", "pass --split with one of test, train, all"),
        (SPLIT.replace("bay:2", "bay:1"), "test", 'line 3: "bay:1" is in the split test here'),
        (SPLIT.replace("Train", ""), "test", "line 2: split is empty"),
        ("file,label,start,end\na.wav,orca,5,2\n", None, "line 2: end time 2 s is before"),
        ("file,label,start\na.wav,orca,5\n", None, "line 2: end_s is empty"),
        ("file,label,channel\na.wav,orca,0\n", None, "expected an integer from 1"),
        ("file,label\na.wav,squeak\n", None, 'line 2: unknown label "squeak"'),
        ("file,label,from\na.wav,orca,3\na.wav,orca,9\n", None, "line 3: .* named start_s"),
        ("file,label,start_ms,end_ms\na.wav,orca,3,9\n", None, 'unknown time column "start_ms"'),
        (
            "file,label,Begin Time (s),End Time (s)\na.wav,orca,1,2\nb.wav,noise,4,5\n",
            None,
            "name the columns file, start_s, end_s and label",
        ),
        (f"{RAVEN}Notes\n1\tS\t1\t1\t2\tship\n", None, 'column "Notes" appears to contain'),
        ("file,label\nc.wav,orca\n", None, 'line 2: no recording "c.wav"'),
        ("name,what\na.wav,orca\n", None, "unrecognized label format"),
        ("file,start,what\na.wav,1,orca\n", None, 'line 1: the header has no column "label";'),
        ("View\tBegin Time (s)\nWaveform 1\t2\n", None, r'no column "End Time \(s\)";'),
    ],
)
def test_invalid_manifest_error_names_the_line_and_cause(
    write_recordings, read_excerpts, text, split, message
):
    write_recordings("a.wav", "b.wav", "rec.wav")
    with pytest.raises(OrcaError, match=message):
        read_excerpts(text, split=split)


def test_orca_label_is_a_call_or_recording_by_duration(write_recordings, read_excerpts):
    write_recordings("a.wav")
    write_recordings("b.wav", duration_s=2)
    labels = read_excerpts("file,label\na.wav,orca\nb.wav,orca\n", fields=["label"])
    assert labels == [("a.wav", "orca_recording"), ("b.wav", "orca_call")]


def test_corpus_directory_is_read_through_its_manifest(shared_directory):
    counts = Counter(
        (e.label, e.label_name) for e in read_labels([shared_directory / "corpus"], split="train")
    )
    assert (counts["orca_call", "orca_call"], counts["dolphin", "dolphin"]) == (421, 18)


@pytest.mark.parametrize(
    "text",
    [
        "2.000000\t3.500000\tS01\n\\\t500.0\t4000.0\n",
        "\ufeff2,000000\t3,500000\tS01\r\n\r\n",
        "2;3,5;S01\n",
        "2.0E+00\t3.5E+00\tS01\n",
        "2,3.5,S01\n",
        "start\tend\tlabel\n2\t3.5\tS01\n",
    ],
)
def test_audacity_leaves_unannotated_audio_unlabeled(write_recordings, read_excerpts, text):
    write_recordings("Rec.WAV")
    assert read_excerpts(text, "rec_labels.txt") == [("Rec.WAV", "orca_call", 2, 3.5)]


def test_background_keeps_a_margin_from_calls_and_ignored_labels(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    assert read_excerpts("4\t5\torca\n10\t11\torca?\n16\t17\tclicks\n", **EXHAUSTIVE) == [
        ("rec.wav", "background", 0, 3),
        ("rec.wav", "orca_call", 4, 5),
        ("rec.wav", "background", 6, 9),
        ("rec.wav", "background", 12, 15),
        ("rec.wav", "background", 18, None),
    ]


def test_call_is_subtracted_from_overlapping_background(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    assert read_excerpts("0\t20\tship\n4\t5\torca\n") == [
        ("rec.wav", "background", 0, 4),
        ("rec.wav", "orca_call", 4, 5),
        ("rec.wav", "background", 5, 20),
    ]


@pytest.mark.parametrize(
    ("times", "message"), [("1.0\t2.o", 'end "2.o"'), ("O.5\t2", 'start "O.5"')]
)
def test_malformed_first_row_is_not_skipped_as_a_title(
    write_recordings, read_excerpts, times, message
):
    write_recordings("rec.wav")
    with pytest.raises(OrcaError, match=f"line 2: {message} is not a number"):
        read_excerpts(f"June survey\t2024\t\n{times}\torca\n4\t5\torca\n")


def test_point_label_becomes_a_weak_label(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    assert read_excerpts("5\t5\torca\n") == [("rec.wav", "orca_recording", 4, 6)]


def test_empty_label_requires_a_mapping(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    with pytest.raises(OrcaError, match=r'line 1: empty label.*"unlabelled=CLASS"'):
        read_excerpts("1\t2\t\n")
    assert read_excerpts(None, labels=["unlabelled=orca"]) == [("rec.wav", "orca_call", 1, 2)]


def test_raven_selection_in_several_views_counts_once(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    rows = "1\tWaveform 1\t2\t1.5\t2.5\tN04\n1\tSpectrogram 1\t2\t1.5\t2.5\tN04\n"
    fields = "label", "start_s", "end_s", "channel"
    excerpts = read_excerpts(f"{RAVEN}Annotation\n{rows}", "rec.Table.1.selections.txt", fields)
    assert excerpts == [("rec.wav", "orca_call", 1.5, 2.5, 2)]


def test_raven_orca_clicks_are_ignored(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    rows = "1\tS\t1\t1\t2\tKW\tclicks\n2\tS\t1\t5\t6\tKW\todd one\n"
    assert read_excerpts(f"{RAVEN}Species\tCall Type\n{rows}") == [("rec.wav", "orca_call", 5, 6)]


def test_raven_multifile_table_uses_file_offsets(write_recordings, read_excerpts):
    write_recordings("day/a.wav", "day/b.wav")
    rows = "1\tS\t1\t1\t2\tD:\\sea\\a.wav\t1\tKW\n2\tS\t1\t34\t36\tD:\\sea\\b.wav\t4\tKW\n"
    assert read_excerpts(f"{RAVEN}Begin Path\tFile Offset (s)\tSpecies\n{rows}") == [
        ("a.wav", "orca_call", 1, 2),
        ("b.wav", "orca_call", 4, 6),
    ]


def test_podcast_reads_durations_background_and_daily_groups(write_recordings, read_excerpts):
    write_recordings("wav/a.wav", "wav/b.wav")
    text = PODCAST + "r\ta.wav\t3\t2\tlab\t2019-07-05\nr\tb.wav\t0.0\t0.0\tlab\t2019-07-05\n"
    assert read_excerpts(text) == [
        ("a.wav", "background", 0, 2),
        ("a.wav", "orca_call", 3, 5),
        ("a.wav", "background", 6, None),
        ("b.wav", "background", 0, None),
    ]
    assert {group for _, group in read_excerpts(text, fields=["group"])} == {"lab:2019-07-05"}
    assert [row[:2] for row in read_excerpts(text, unmarked=UnannotatedPolicy.UNKNOWN)] == [
        ("a.wav", "orca_call"),
        ("b.wav", "background"),
    ]


def test_dclde_uses_only_certain_annotations(write_recordings, read_excerpts):
    write_recordings("a.wav", "b.wav")
    text = DCLDE + (
        "a.wav,Cove,2,2020-01-02 03:04:05,1,KW,1,Call\n"
        "a.wav,Cove,5,2020-01-02 03:04:08,4,KW,0,Call\n"
        "a.wav,Cove,8,2020-01-02 03:04:11,7,HW,NA,Detection\n"
        "a.wav,Cove,11,2020-01-02 03:04:14,10,UndBio,NA,Detection\n"
        "b.wav,Cove,NA,2020-01-02 03:09:00,NA,KW,1,File\n"
        "absent.wav,Cove,2,2020-01-03 00:00:00,1,AB,NA,Call\n"
    )
    assert read_excerpts(
        text, fields=("label", "start_s", "end_s", "group"), skip_missing=True
    ) == [
        ("a.wav", "orca_call", 1, 2, "Cove:2020-01-02"),
        ("a.wav", "humpback", 7, 8, "Cove:2020-01-02"),
        ("b.wav", "orca_recording", 0, None, "Cove:2020-01-02"),
    ]
    with pytest.raises(OrcaError, match=r"line 7: .*--skip-missing"):
        read_excerpts(text)
    with pytest.raises(UsageError, match="DCLDE annotations are not exhaustive"):
        read_excerpts(text, **EXHAUSTIVE)


def test_audio_option_accepts_a_directory_or_file(write_recordings, read_excerpts):
    write_recordings("disk/2020/rec.flac", "disk/other.wav")
    text = "1\t2\torca\n"
    assert read_excerpts(text, "notes/rec.txt", (), audio=Path("disk")) == [("rec.flac",)]
    assert read_excerpts(text, "notes/rec.txt", (), audio=Path("disk/other.wav")) == [
        ("other.wav",)
    ]


def test_same_file_name_in_another_directory_does_not_match(write_recordings, read_excerpts):
    write_recordings("orca/1.wav", "x/2.wav", "y/2.wav")
    with pytest.raises(OrcaError, match="no recording"):
        read_excerpts("file,label\nnoise/1.wav,noise\n")
    with pytest.raises(OrcaError, match=r"matches both .*x/2.wav and .*y/2.wav"):
        read_excerpts("file,label\n2.wav,noise\n")


@pytest.mark.parametrize("names", ["start_seconds,end_seconds", "Onset,Offset", "begin_s,stop_s"])
def test_manifest_accepts_time_column_aliases(write_recordings, read_excerpts, names):
    write_recordings("a.wav")
    assert read_excerpts(f"file,label,{names}\na.wav,orca,1,2\n") == [("a.wav", "orca_call", 1, 2)]


def test_start_date_column_is_not_a_time_offset(write_recordings, read_excerpts):
    write_recordings("a.wav")
    text = "file,label,start_date\na.wav,ship,01.06.2024\n"
    assert read_excerpts(text) == [("a.wav", "background", 0, None)]


def test_rounded_raven_offset_is_not_a_later_recording(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    text = f"{RAVEN}File Offset (s)\tSpecies\n1\tS\t1\t1.234567891\t2.5\t1.2346\tKW\n"
    assert read_excerpts(text) == [("rec.wav", "orca_call", 1.234567891, 2.5)]


def test_raven_table_may_have_any_name(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    text = f"{RAVEN}Species\n1\tS\t1\t1\t2\tKW\n"
    assert read_excerpts(text, "rec.Band.Limited.Energy.Detector.selections.txt", ()) == [
        ("rec.wav",)
    ]


@pytest.mark.parametrize(
    ("timestamp", "date"),
    [
        ("2020-01-02T03:04:05Z", "2020-01-02"),
        ("20200102T030405", "20200102"),
        ("1/2/2020 3:04 AM", "1/2/2020"),
        ("2.1.2020 3.04.05", "2.1.2020"),
        ("2 OCT 2020 03:04", "2 OCT 2020"),
        ("Jan 2, 2020, 3:04", "Jan 2, 2020"),
        ("43832.128", "43832"),
        ("04:05.3", "a"),
    ],
)
def test_group_is_the_date_in_any_timestamp_format(
    write_recordings, read_excerpts, timestamp, date
):
    write_recordings("a.wav")
    dclde = f'{DCLDE}a.wav,Cove,2,"{timestamp}",1,KW,1,Call\n'
    podcast = f"{PODCAST}r\ta.wav\t0\t0\tCove\t{timestamp}\n"
    for text in (dclde, podcast):
        assert read_excerpts(text, fields=["group"]) == [("a.wav", f"Cove:{date}")]


def test_podcast_annotation_without_duration_is_not_background(write_recordings, read_excerpts):
    write_recordings("a.wav")
    assert read_excerpts(f"{PODCAST}r\ta.wav\t12\t0\tlab\t2019-07-05\n") == [
        ("a.wav", "background", 0, 10),
        ("a.wav", "background", 14, None),
    ]
