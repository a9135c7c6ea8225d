import sqlite3
from contextlib import closing

import pytest

from orca_monitor.errors import OrcaError
from orca_monitor.storage.schema import STORE_NAME
from tests.support.records import RecordWriter, invoke_report, read_report_rows

START_TIME = "2026-06-01T12:00Z"


@pytest.fixture
def directory(tmp_path):
    """A station with a confirmed encounter, a retracted one, and segments of other kinds."""
    with RecordWriter(tmp_path, START_TIME) as writer:
        writer.add_effort(0, 3_600)
        segment_ids = writer.add_encounter(0, call_type="=1+1")
        writer.add_review(segment_ids[0], "confirmed")
        writer.add_review(segment_ids[1], "rejected", "humpback")
        writer.add_review(segment_ids[2], "unsure")
        for segment_id in writer.add_encounter(1_800):
            writer.add_review(segment_id, "rejected", "boat")
        writer.add_segment(3_000, "humpback")
        writer.add_segment(3_010, "dolphin")
        writer.add_segment(3_020, suppressed="filter")
    return tmp_path


def test_totals_use_reviews_and_separate_species_from_the_site_filter(directory):
    text = invoke_report(directory).stdout
    for expected in (
        "encounters     1\n",
        "retracted      1 encounter,",
        "other species  humpback 2 segments, 4 s; dolphin 1 segment, 2 s",
        "suppressed     1 segment, by the site filter",
        "rejected       5 segments",
        "4 segments, 8 s of sound; calls =1+1 x 4; 1 segment rejected; confirmed",
    ):
        assert expected in text
    rows = [row for row in read_report_rows(directory) if row["segments"]]
    assert [(row["kind"], row["species"], row["segments"]) for row in rows] == [
        ("encounter", "orca", "4"),
        ("retracted", "", "0"),
        ("other_species", "dolphin", "1"),
        ("other_species", "humpback", "2"),
        ("rejected", "", "5"),
        ("suppressed", "", "1"),
    ]


def test_every_format_lists_other_species_only_on_request(directory):
    def read_species(option, format_name, column):
        rows = read_report_rows(directory, option, format_name=format_name)
        return [row[column] for row in rows if row["id"] and not row["segments"]]

    for format_name, column in ("csv", "species"), ("raven", "final_species"):
        species = read_species("--segments", format_name, column)
        assert species == ["orca", "humpback", *["orca"] * 3, *["not_orca"] * 5]
        expected = [*species, "humpback", "dolphin", "orca"]
        assert read_species("--suppressed", format_name, column) == expected
        assert set(read_species("--segments", format_name, "predicted_species")) == {"orca"}
    for format_name, expected in ("table", "dolphin, score"), ("audacity", "dolphin 1.00"):
        options = directory, "--format", format_name
        assert expected not in invoke_report(*options, "--segments").stdout
        assert expected in invoke_report(*options, "--suppressed").stdout


def test_csv_escapes_formulas(directory):
    cells = [cell for row in read_report_rows(directory, "--segments") for cell in row.values()]
    assert "'=1+1 x 4" in cells
    assert not any(cell.startswith("=") for cell in cells)


def test_encounter_stored_with_a_negative_duration_is_in_both_hours(tmp_path):
    with RecordWriter(tmp_path, START_TIME) as writer:
        writer.add_encounter(60, end_s=-3_462)

    for start, end in ("11:00", "12:00"), ("12:00", "13:00"):
        period = "--from", f"2026-06-01T{start}", "--to", f"2026-06-01T{end}"
        rows = read_report_rows(tmp_path, *period)
        assert [row["seconds"] for row in rows if row["kind"] == "encounter"] == ["10.0"]


def test_replaced_store_is_named_in_the_report(directory):
    with RecordWriter(directory, START_TIME) as writer:
        details = {"kept_file": "old.sqlite", "salvaged_rows": 7, "damaged_tables": '["segments"]'}
        writer.insert_row("incidents", time_ns=1_780_000_000 * 10**9, cause="damaged", **details)

    for format_name in "table", "html":
        result = invoke_report(directory, "--format", format_name)
        for text in result.stdout, result.stderr:
            assert "was found damaged at 2026-05-28 20:26:40 UTC" in text
            assert "7 rows were recovered from old.sqlite" in text


def test_damage_is_an_error_even_in_a_page_that_the_report_does_not_read(directory):
    with closing(sqlite3.connect(directory / STORE_NAME)) as connection:
        query = "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?"
        page_number, page_size = connection.execute(query, ["notes"]).fetchone()
    with (directory / STORE_NAME).open("r+b") as file:
        file.seek((page_number - 1) * page_size)
        file.write(bytes(page_size))

    with pytest.raises(OrcaError, match=r"station\.sqlite.* is corrupt"):
        invoke_report(directory)


def test_raven_table_of_a_scan_locates_each_segment_in_its_file(tmp_path):
    with RecordWriter(tmp_path, START_TIME) as writer:
        writer.add_recording("/card/a.wav", 0, 60)
        writer.add_recording("/card/b.wav", 600, 660)
        writer.add_segment(659)
        writer.add_recording("/card/b.wav", 1_200, 1_260, offset_s=60)
        writer.add_segment(1_205, "humpback")
        writer.add_recording("/card/c.wav", 1_800, 1_860)
        writer.add_segment(1_810)

    rows = read_report_rows(tmp_path, "--suppressed", format_name="raven")

    columns = "Begin Path", "File Offset (s)", "Begin Time (s)", "End Time (s)", "Annotation"
    assert [[row[column].removesuffix(".000000") for column in columns] for row in rows] == [
        ["/card/b.wav", "59", "119", "121", "orca"],
        ["/card/b.wav", "65", "125", "127", "humpback"],
        ["/card/c.wav", "10", "190", "192", "orca"],
    ]


def test_unfinished_scan_is_named(tmp_path):
    with RecordWriter(tmp_path, START_TIME) as writer:
        writer.add_recording("/card/a.wav", 0, 60)
        writer.commit()
        assert not invoke_report(tmp_path).stderr
        writer.store.queue_statement("UPDATE recordings SET scanned_s = 30")

    assert "1 file corrupt or not completely scanned" in invoke_report(tmp_path).stderr


def test_files_without_a_time_are_named_and_exported_to_raven(tmp_path):
    with RecordWriter(tmp_path, "1970-01-01T00:00Z") as writer:
        writer.add_recording("/card/a.wav", 0, 60, has_time=False)
        writer.add_segment(10)

    text = invoke_report(tmp_path).stdout
    assert "no start time for 1 file," in text
    assert "unknown: not listening" in text
    (row,) = read_report_rows(tmp_path, format_name="raven")
    assert (row["File Offset (s)"], row["start_time"]) == ("10.000000", "")
