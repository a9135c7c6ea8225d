import pytest

from orca_models.labels.annotations import Label
from orca_models.labels.vocabulary import Vocabulary

CATALOG_OPTIONS = {"fields": ("label", "call_type"), "is_catalog": True}
CALL = Label.ORCA_CALL


@pytest.mark.parametrize(
    ("text", "call_type"),
    [
        ("s01", "S01"),
        ("SRKW S04 faint", "S04"),
        ("S01 long", "S01 long"),
        ("S01-2", "S01-2"),
        ("Upsweep  two", "Upsweep two"),
        ("cluster-07", "cluster-07"),
        ("call 3", "call 3"),
        ("4", "4"),
        ("whistles", "whistles"),
        ("echolocation", "echolocation"),
        ("S01, S04", ""),
        ("S01?", ""),
        ("orca call", ""),
        ("orca_recording", ""),
        ("unknown", ""),
        ("boat", ""),
        ("", ""),
    ],
)
def test_catalog_accepts_user_defined_call_types(text, call_type):
    assert Vocabulary(is_catalog=True).parse_call_type(text) == call_type


def test_directory_names_are_call_types_unless_negative(write_recordings, read_excerpts):
    write_recordings(
        "c/upsweep/a.wav", "c/SRKW/S01/tape1/b.wav", "c/noise/c.wav", "c/s1/d.wav", duration_s=2
    )
    excerpts = {name: fields for name, *fields in read_excerpts(None, "c", **CATALOG_OPTIONS)}
    assert excerpts["a.wav"] == [CALL, "upsweep"]
    assert excerpts["c.wav"] == [Label.BACKGROUND, ""]
    assert excerpts["b.wav"] == excerpts["d.wav"]
    assert excerpts["b.wav"][1] in ("S01", "S1")


def test_call_type_column_may_be_a_type_a_negative_or_empty(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    rows = ["1,2,orca_call,Meow", "4,5,orca_call,meow ", "7,8,orca_call,", "11,12,orca_call,boat"]
    rows += ["15,16,orca_call,S01?"]
    text = "\ufefffile,start_s,end_s,label,call_type\n" + "".join(f"rec.wav,{r}\n" for r in rows)
    assert [row[1:] for row in read_excerpts(text, "calls.csv", **CATALOG_OPTIONS)] == [
        (CALL, "Meow"),
        (CALL, "Meow"),
        (CALL, ""),
        (Label.BACKGROUND, ""),
    ]


@pytest.mark.parametrize("column", ["Call Type", "type", "label"])
def test_manifest_requires_only_file_and_type_columns(write_recordings, read_excerpts, column):
    write_recordings("a.wav", duration_s=2)
    assert read_excerpts(f"File;{column}\na.wav;wow\n", "list.csv", **CATALOG_OPTIONS) == [
        ("a.wav", CALL, "wow")
    ]


def test_raven_call_type_ignores_free_text_columns(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    header = "Begin Time (s)\tEnd Time (s)\tSpecies\tAnnotation\tCall Type\n"
    rows = "1\t2\tKW\tnice\twow\n4\t5\tKW\tnice\t\n7\t8\tKW\tS19\t\n"
    assert [row[2] for row in read_excerpts(header + rows, **CATALOG_OPTIONS)] == ["wow", "", "S19"]


def test_audacity_labels_are_call_types(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    assert [row[2] for row in read_excerpts("1\t2\twow\n4\t5\t\n", **CATALOG_OPTIONS)] == [
        "wow",
        "",
    ]


def test_label_mapping_overrides_a_call_type(write_recordings, read_excerpts):
    write_recordings("rec.wav")
    excerpts = read_excerpts("1\t2\tsqueak\n", labels=["squeak=other"], **CATALOG_OPTIONS)
    assert excerpts == [("rec.wav", Label.OTHER, "")]
