"""Reviews and notes: validation, storage and export as training data."""

import csv
import io
import re
import sqlite3
import time
import zipfile
from contextlib import closing, contextmanager

import crowsetta
import pytest
from typer.testing import CliRunner

from orca_models.cli import app
from orca_models.labels.annotations import Label
from orca_models.labels.reader import read_labels
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.console.auth import STATIC_DIRECTORY
from orca_monitor.errors import OrcaError
from orca_monitor.storage import queries
from tests.support.console import HOUR_MS, NOON_MS, SOURCE

pytestmark = pytest.mark.slow

FORMULA = '=HYPERLINK("x"),\u00e9'
FIRST_HOUR = {"start": NOON_MS, "end": NOON_MS + HOUR_MS}


def parse_csv_response(response):
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"), newline="")))


def extract_archive(response, directory):
    zipfile.ZipFile(io.BytesIO(response.content)).extractall(directory)
    return directory


def run_training(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def post_behavior_change(console):
    """Ages are relative to the start of the test, so that a slow request changes no interval."""
    now_s = time.time()

    def post_change(age_s, started=(), stopped=()):
        time_ms = round(1_000 * (now_s - age_s))
        body = {"source": SOURCE, "time": time_ms, "started": started, "stopped": stopped}
        return console.client.post("api/notes/now", json=body)

    return post_change


@contextmanager
def override_column(console, segment, column, value):
    ((original_value,),) = console.execute_sql(
        f"SELECT {column} FROM segments WHERE id = ?", segment["id"]
    )
    statement = f"UPDATE segments SET {column} = ? WHERE id = ?"
    console.execute_sql(statement, value, segment["id"])
    try:
        yield
    finally:
        console.execute_sql(statement, original_value, segment["id"])


def test_review_is_stored_separately_from_the_prediction_and_can_be_deleted(console):
    before, (first, second, *rest) = (
        console.execute_sql("SELECT * FROM segments"),
        console.get_segments(),
    )
    console.put_review(first, "confirmed", " S19 ")
    console.put_review(second, "rejected")
    assert console.get("reviews").json() == {
        "confirmed": 1,
        "unsure": 0,
        "rejected": 1,
        "call_types": ["S19"],
    }
    (confirmed,) = console.get_segments(view="confirmed")
    assert (confirmed["calls"], confirmed["review"]["types"][0]) == (first["calls"], "S19")
    assert console.get_segments(view="unreviewed") == rest
    assert console.get_segments(view="unreviewed", before=rest[0]["id"]) == rest[1:]
    assert console.get_segments(before=rest[0]["id"]) == rest[1:]
    (cleared,) = console.put_review(second, None).json()["segments"]
    assert console.get_segments(view="unreviewed") == [cleared, *rest]
    assert console.execute_sql("SELECT * FROM segments") == before


def test_unfinished_segment_cannot_be_reviewed(console):
    segment = console.get_segments()[0]
    with override_column(console, segment, "behavior_reason", "unfinished"):
        assert "has not ended" in console.put_review(segment, "rejected").json()["error"]
    assert console.execute_sql("SELECT * FROM reviews") == []


def test_write_to_a_locked_database_reports_the_lock(console, monkeypatch):
    monkeypatch.setattr(queries, "_LOCK_TIMEOUT_S", 0)
    with closing(sqlite3.connect(console.data_directory / "station.sqlite")) as other_connection:
        other_connection.execute("BEGIN IMMEDIATE")
        assert console.get_segments()
        raises_locked = pytest.raises(OrcaError, match="another program has locked it")
        with raises_locked, queries.open_transaction(console.data_directory) as connection:
            connection.execute("DELETE FROM notes")


def test_detector_trains_on_exported_reviews(console, tmp_path):
    segments = console.get_segments()[:4]
    console.put_review(segments[0], "confirmed", "S19")
    console.put_review(segments[1], "confirmed")
    console.put_review(segments[2], "rejected")
    console.put_review(segments[3], "rejected", cause="humpback")
    manifest = extract_archive(console.get("reviews.zip"), tmp_path / "reviews") / "manifest.csv"
    assert manifest.read_bytes() == console.get("reviews.csv").content
    excerpts = read_labels([manifest])
    for segment, is_orca in zip(segments, (True, True, False, False), strict=True):
        segment_excerpts = [excerpt for excerpt in excerpts if excerpt.path.stem == segment["id"]]
        assert {excerpt.label.is_orca for excerpt in segment_excerpts} == {is_orca}
        if is_orca:
            assert min(excerpt.start_s for excerpt in segment_excerpts) == pytest.approx(
                segment["offset_s"], abs=0.2
            )
    assert [excerpt.call_type for excerpt in excerpts if excerpt.call_type] == ["S19"]
    assert {Label.BACKGROUND, Label.HUMPBACK} < {excerpt.label for excerpt in excerpts}
    small_model_options = "--width", 4, "--steps", 1, "--start", "random"
    run_training("detector", manifest, "--output", tmp_path / "site.pt", *small_model_options)
    assert "background" in load_checkpoint(tmp_path / "site.pt").card.training_data


def test_behavior_model_trains_on_exported_notes_and_clips(console, tmp_path, monkeypatch):
    # The behavior command's own tests cover the export, which starts another PyTorch process.
    monkeypatch.setattr("orca_models.cli.behavior._export_checkpoint", lambda _: None)
    monkeypatch.setattr("orca_models.behavior.dataset.MIN_SEGMENT_COUNT", 5)
    rejected, *segments = console.get_segments()
    console.put_review(rejected, "rejected")
    change_ms = segments[4]["start"] - 500
    console.post_note(NOON_MS, change_ms, "traveling")
    console.post_note(change_ms, NOON_MS + HOUR_MS, "foraging", remark="two\nlines, too")
    directory = extract_archive(console.get("notes.zip"), tmp_path)
    assert len(list(directory.glob("clips/*.flac"))) == len(segments)
    input_options = "--observations", directory / "observations.csv", "--output", tmp_path / "model"
    small_model_options = "--width=4", "--epochs=1", "--start=random", "--folds=0", "--repeats=1"
    output = run_training("behavior", *input_options, *small_model_options)
    counts = dict(re.findall(r"({[TF]}) (\d+)", output)[:2])
    assert list(tmp_path.glob("model/*.pt"))
    # Training segments the clips again, so the boundaries may differ.
    expected = {"{T}": len(segments) - 5, "{F}": 5}
    assert {name: int(count) for name, count in counts.items()} == pytest.approx(expected, abs=1)


def test_training_commands_that_pages_show_lack_only_their_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripts = "".join(path.read_text() for path in STATIC_DIRECTORY.glob("pages/*.js"))
    commands = re.findall(r'"orca-train (.+)"', scripts)
    assert len(commands) == 3
    for command in commands:
        with pytest.raises(OrcaError, match=r"No such file|found no audio files"):
            run_training(*command.split())


def test_reports_include_every_segment_and_off_effort_interval(console, tmp_path):
    segments = console.get_segments()[::-1]
    console.put_review(segments[0], "rejected")
    rows = parse_csv_response(console.get("report.csv", **FIRST_HOUR))
    segment_rows = [row for row in rows if row["kind"] == "segment"]
    assert [row["id"] for row in segment_rows] == [segment["id"] for segment in segments]
    assert (segment_rows[0]["review"], segment_rows[0]["simulated"]) == ("rejected", "True")
    assert {"encounter", "listening", "not_listening"} < {row["kind"] for row in rows}
    (tmp_path / "raven.txt").write_bytes(console.get("report.txt", **FIRST_HOUR).content)
    boxes = crowsetta.formats.bbox.Raven.from_file(tmp_path / "raven.txt").to_bbox()
    starts_s = [(segment["start"] - NOON_MS) / 1_000 for segment in segments]
    assert [box.onset for box in boxes if box.label == "segment"] == pytest.approx(
        starts_s, abs=0.002
    )


def test_suppressed_segment_is_exported_after_confirmation(console):
    def get_rows_by_id():
        return {
            row["id"]: row for row in parse_csv_response(console.get("report.csv", **FIRST_HOUR))
        }

    segment = console.get_segments()[0]
    with override_column(console, segment, "suppressed", "filter"):
        assert segment["id"] not in get_rows_by_id()
        console.put_review(segment, "confirmed")
        assert get_rows_by_id()[segment["id"]]["suppressed"] == "filter"


def test_csv_exports_escape_spreadsheet_formulas(console):
    console.put_review(console.get_segments()[0], "confirmed", FORMULA)
    console.post_note(NOON_MS, NOON_MS + 1_000, "milling", remark=FORMULA)
    assert parse_csv_response(console.get("reviews.csv"))[0]["call_type"] == f"'{FORMULA}"
    assert parse_csv_response(console.get("notes.csv"))[0]["remark"] == f"'{FORMULA}"
    assert parse_csv_response(console.get("report.csv", **FIRST_HOUR))[-1][
        "reviewed_calls"
    ].startswith("'=")


def test_exports_state_what_they_omit(console, post_behavior_change, tmp_path):
    missing, unsure = console.get_segments()[:2]
    console.put_review(missing, "confirmed")
    console.put_review(unsure, "unsure")
    console.post_note(NOON_MS, NOON_MS + HOUR_MS, "milling")
    post_behavior_change(0, ["milling"])
    (path,) = console.data_directory.glob(f"clips/*/{missing['id']}.flac")
    hidden_path = path.move_into(tmp_path)
    try:
        for resource, reason in ("reviews", "unsure: 1"), ("notes", "open note is omitted"):
            archive = zipfile.ZipFile(io.BytesIO(console.get(f"{resource}.zip").content))
            first, second = archive.read("omitted.txt").decode().splitlines()
            assert reason in first and "clip is missing: 1" in second
            assert console.get(f"{resource}/omissions").json() == [first, second]
    finally:
        hidden_path.move(path)


def test_behavior_change_ends_the_open_note_or_corrects_a_new_one(console, post_behavior_change):
    post_behavior_change(200, ["socializing"])
    post_behavior_change(200, stopped=["socializing"])  # This discards the note.
    post_behavior_change(90, ["milling"])
    post_behavior_change(87, ["foraging"])
    response = post_behavior_change(30, ["traveling"], ["foraging", "milling"])
    assert response.json()["open"]["behaviors"] == ["traveling"]
    assert post_behavior_change(0, stopped=["traveling"]).json()["open"] is None
    rows = parse_csv_response(console.get("notes.csv"))
    assert [row["behaviors"] for row in rows] == ["foraging milling", "traveling"]
    assert rows[0]["end"] == rows[1]["start"]


def test_behavior_change_is_rejected_if_the_open_note_is_too_old(console, post_behavior_change):
    post_behavior_change(0, ["milling"])
    console.execute_sql("UPDATE notes SET start_ns = start_ns - 9 * 3600000000000")
    error = post_behavior_change(0, ["foraging"]).json()["error"]
    assert "edit it to say when it ended" in error
    assert console.execute_sql("SELECT end_ns, behaviors FROM notes") == [(None, "milling")]


def test_note_may_adjoin_another_but_not_overlap_it(console):
    for _ in range(2):
        console.post_note(
            NOON_MS, NOON_MS + HOUR_MS, "milling", request_id="note"
        ).raise_for_status()
    overlapping = console.post_note(NOON_MS - HOUR_MS, NOON_MS + 5_000, "foraging")
    assert "overlaps another note (milling)" in overlapping.json()["error"]
    assert len(console.post_note(NOON_MS - HOUR_MS, NOON_MS, "foraging").json()["notes"]) == 2


@pytest.mark.parametrize(
    ("change", "expected_error"),
    [
        ({"end": NOON_MS}, "ends before it begins"),
        ({"end": NOON_MS + 25 * HOUR_MS}, "over 24 hours"),
        ({"end": 4 * 10**12}, "in the future"),
        ({"end": None}, "cannot begin over 3 hours ago"),
        ({"end": 10**30}, "end: "),
        ({"behaviors": []}, "expected at least one behavior"),
        ({"behaviors": ["flying"]}, "'traveling'"),
        ({"remark": "x" * 1_001}, "at most 1000"),
        ({"source": "' OR 1 --"}, "source: "),
    ],
)
def test_invalid_note_is_rejected_with_a_reason(console, change, expected_error):
    note = {"source": SOURCE, "behaviors": ["milling"]} | FIRST_HOUR | change
    response = console.client.post("api/notes", json=note)
    assert (response.status_code, expected_error in response.json()["error"]) == (422, True)
    assert console.execute_sql("SELECT * FROM notes") == []


@pytest.mark.parametrize(
    "review",
    [
        ["maybe"],
        ["rejected", "S01"],
        ["confirmed", "x" * 65],
        ["confirmed", "a\nb"],
        ["confirmed", "Humpback"],
    ],
)
def test_invalid_review_is_rejected(console, review):
    assert console.put_review(console.get_segments()[0], *review).status_code == 422
    assert console.execute_sql("SELECT * FROM reviews") == []
