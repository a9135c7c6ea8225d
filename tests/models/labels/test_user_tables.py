"""Tables as other tools and spreadsheets save them."""

import cProfile
from datetime import timedelta
from pathlib import Path

import openpyxl
import pytest

from orca_models.labels.options import UnannotatedPolicy
from orca_monitor.errors import OrcaError

EXHAUSTIVE = {"unmarked": UnannotatedPolicy.BACKGROUND}
RAVEN = "Begin Time (s)\tEnd Time (s)\t"
CALL = ("rec.wav", "orca_call", 1, 2)


@pytest.fixture(autouse=True)
def write_default_recordings(write_recordings):
    write_recordings("rec.wav", "day/a.wav", "day/b.wav", "day/c.wav")


def write_workbook(name, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(name)


def test_raven_selection_that_runs_into_the_next_file_is_not_background(read_excerpts):
    rows = "28\t33\ta.wav\t28\tKW\n50\t51\tb.wav\t20\tKW\n"
    excerpts = read_excerpts(f"{RAVEN}Begin File\tFile Offset (s)\tSpecies\n{rows}", **EXHAUSTIVE)
    assert ("a.wav", "orca_call", 28, 30) in excerpts
    assert next(row for row in excerpts if row[0] == "b.wav") == ("b.wav", "background", 4, 19)


def test_raven_end_file_without_selections_of_its_own_is_not_background(read_excerpts):
    text = f"{RAVEN}Begin File\tEnd File\tSpecies\n28\t33\ta.wav\tb.wav\tKW\n"
    assert read_excerpts(text, "a.txt", **EXHAUSTIVE)[-1] == ("b.wav", "background", 4, None)


def test_raven_selection_mostly_in_the_next_file_labels_that_file(read_excerpts):
    rows = "29.9\t32\ta.wav\t29.9\tKW\n50\t51\tb.wav\t20\tKW\n"
    excerpts = read_excerpts(f"{RAVEN}Begin File\tFile Offset (s)\tSpecies\n{rows}")
    assert excerpts == [("b.wav", "orca_call", 0, 2), ("b.wav", "orca_call", 20, 21)]


def test_raven_sample_index_locates_a_selection(read_excerpts):
    text = f"{RAVEN}Begin File\tBeg File Samp (samples)\tSpecies\n104\t106\tb.wav\t4\xa0000\tKW\n"
    assert read_excerpts(text) == [("b.wav", "orca_call", 4, 6)]


@pytest.mark.parametrize(("name", "begin_s"), [("survey.txt", 64), ("b.Table.1.txt", 34)])
def test_raven_table_without_offsets_is_cumulative(read_excerpts, capsys, name, begin_s):
    text = f"{RAVEN}Begin File\tSpecies\n{begin_s}\t{begin_s + 2}\tc.wav\tKW\n"
    assert read_excerpts(text, name) == [("c.wav", "orca_call", 4, 6)]
    assert "cumulative" in capsys.readouterr().err


def test_raven_table_without_offsets_may_describe_one_file(read_excerpts):
    text = f"{RAVEN}Begin File\tSpecies\n4\t6\tc.wav\tKW\n"
    assert read_excerpts(text, "survey.txt") == [("c.wav", "orca_call", 4, 6)]


@pytest.mark.parametrize("begin_s", [14, 99])
def test_raven_times_with_two_readings_or_none_are_rejected(
    write_recordings, read_excerpts, begin_s
):
    write_recordings("day/a.wav", duration_s=10)
    with pytest.raises(OrcaError, match='add the measurement "File Offset'):
        read_excerpts(f"{RAVEN}Begin File\tSpecies\n{begin_s}\t100\tb.wav\tKW\n", "survey.txt")


@pytest.mark.parametrize(
    "text",
    [
        f"{RAVEN}Common Name\tSpecies Code\n1\t2\tKiller Whale\tkilwha\n5\t6\tHumpback Whale\thw\n",
        f"{RAVEN}Prediction/Comments\n1\t2\torca\n5\t6\thumpback\n",
        f"{RAVEN}Type\tObserved species\n1\t2\tcall\tKW\n5\t6\tcall\tHW\n",
        "file,start,end,annotation\nrec.wav,1,2,orca\nrec.wav,5,6,humpback\n",
        "file,start,end,type,species\nrec.wav,1,2,call,orca\nrec.wav,5,6,call,humpback\n",
    ],
)
def test_species_is_read_from_the_columns_of_other_tools(read_excerpts, text):
    assert read_excerpts(text) == [CALL, ("rec.wav", "humpback", 5, 6)]


@pytest.mark.parametrize(
    ("value", "labels"), [("boat", []), ("boat", ["unlabelled=orca"]), ("Mn", [])]
)
def test_unknown_label_column_is_named_without_suggesting_a_mapping(read_excerpts, value, labels):
    with pytest.raises(OrcaError, match='"Who"') as raised:
        read_excerpts(f"{RAVEN}Who\n1\t2\tOo\n5\t6\t{value}\n", labels=labels)
    assert "--label" not in str(raised.value)


@pytest.mark.parametrize(
    ("column", "certain", "doubtful"),
    [
        ("confidence_indicator_label", "Sure", "Not sure"),
        ("Certainty", "high", "possible"),
        ("KW_certain", "1", "0"),
        ("Uncertain", "", "x"),
        ("uncertain", "FALSE", "TRUE"),
        ("Confidence", "0,9", "0,01"),
        ("Confidence", "90", "1"),
    ],
)
@pytest.mark.parametrize("header", [f"File\t{RAVEN}Species", "file\tstart\tend\tlabel"])
def test_doubtful_rows_are_left_out(read_excerpts, header, column, certain, doubtful):
    rows = f"rec.wav\t1\t2\torca\t{certain}\nrec.wav\t5\t6\torca\t{doubtful}\n"
    assert read_excerpts(f"{header}\t{column}\n{rows}") == [CALL]


def test_species_in_an_unknown_column_is_not_hidden_by_a_generic_label(read_excerpts):
    header = f"{RAVEN}Type\tWho\n"
    assert read_excerpts(f"{header}1\t2\tcall\tboat\n") == [CALL]
    with pytest.raises(OrcaError, match='"Who"'):
        read_excerpts(f"{header}1\t2\tcall\tKW\n5\t6\tcall\tHW\n")


def test_scan_output_is_not_read_as_labels(read_excerpts, capsys):
    with pytest.raises(OrcaError, match="no labeled audio"):
        read_excerpts("file,start_s,end_s,species,species_probability\nrec.wav,1,2,orca,0.9\n")
    assert "prediction" in capsys.readouterr().err


@pytest.mark.parametrize("value", ["3", "so-so"])
def test_unknown_certainty_scale_is_rejected(read_excerpts, value):
    with pytest.raises(OrcaError, match=f'line 2: Certainty "{value}"'):
        read_excerpts(f"{RAVEN}Species\tCertainty\n1\t2\tKW\t{value}\n")


@pytest.mark.parametrize("column", ["confidence", "score"])
def test_model_scores_give_one_warning(read_excerpts, capsys, column):
    rows = "".join(f"rec.wav\t{i}\t1\t{score}\n" for i, score in enumerate((0.01, 0.9, 0.02)))
    read_excerpts(f"wav_filename\tstart_time_s\tduration_s\t{column}\n{rows}")
    assert capsys.readouterr().err.count("a model's output") == 1


@pytest.mark.parametrize("name", ["rec.xlsx", "."])
def test_workbook_equals_the_text_table(read_excerpts, name):
    rows = [
        ["Survey"],
        [],
        ["Channel", "Begin Time (s)", "End Time (s)", "Species", "Notes"],
        [1, 1.234, timedelta(seconds=2), "KW", '5" hose\tand\nrope'],
    ]
    write_workbook("rec.xlsx", notes=[["Reviewed in June"]], labels=rows)
    Path("~$rec.xlsx").write_bytes(b"\0")
    assert read_excerpts(None, name) == [("rec.wav", "orca_call", 1.234, 2)]


def test_workbook_with_two_tables_or_invalid_content_is_rejected(read_excerpts):
    rows = [["file", "label"], ["rec.wav", "orca"]]
    write_workbook("labels.xlsx", june=rows, july=rows)
    with pytest.raises(OrcaError, match='"june" and "july"'):
        read_excerpts(None, "labels.xlsx")
    with pytest.raises(OrcaError, match="cannot read the workbook"):
        read_excerpts("file,label", "labels.xlsx")


@pytest.mark.parametrize("suffix", ["_annot_2022-01-01_checked", " (copy)", "_2022-01-01", ".v2"])
def test_table_name_may_have_a_suffix(write_recordings, read_excerpts, suffix):
    write_recordings("rec_north.wav")
    assert read_excerpts("1\t2\torca\n", f"rec{suffix}.txt") == [CALL]
    assert read_excerpts("1\t2\torca\n", f"rec_north{suffix}.txt")[0][0] == "rec_north.wav"


@pytest.mark.parametrize("name", ["rec_2_checked.txt", "record.txt", "rec_20220101_120000.txt"])
def test_table_of_a_missing_recording_does_not_match_a_shorter_name(read_excerpts, name):
    with pytest.raises(OrcaError, match="no recording"):
        read_excerpts("1\t2\torca\n", name)


def test_cost_is_linear_in_the_annotations_of_one_recording(read_excerpts):
    def count_function_calls(row_count):
        text = "".join(f"{i}\t{i}.5\t{'orca' if i % 2 else 'boat'}\n" for i in range(row_count))
        with cProfile.Profile() as profile:
            assert len(read_excerpts(text)) == row_count
        return sum(entry.callcount for entry in profile.getstats())

    assert count_function_calls(1500) < 11 * count_function_calls(150)


def test_dclde_rows_with_invalid_times_are_named_and_skipped(read_excerpts, capsys):
    header, errors = "Soundfile,FileBeginSec,FileEndSec,ClassSpecies\n", []
    invalid = "".join(f"rec.wav,{times},KW\n" for times in ("9,8", "-1,2", "NA,4"))
    text = header + invalid + "rec.wav,1,2,KW\n" * 3
    assert read_excerpts(text, row_errors=errors) == [CALL]
    stderr = capsys.readouterr().err
    assert len(errors) == 3 and all(f"line {number}:" in stderr for number in (2, 3, 4))
    with pytest.raises(OrcaError, match="line 2"):
        read_excerpts(header + invalid, row_errors=[])
