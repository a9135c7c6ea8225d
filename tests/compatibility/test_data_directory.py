"""A station's data directory from each release opens without loss."""

import csv
import io
import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from orca_monitor import find_similar, read_encounters
from orca_monitor.filter_training.state import (
    read_active_detector,
    read_fitted_filter,
    write_active_detector,
    write_fitted_filter,
)
from orca_monitor.storage.clips import read_embeddings
from tests.compatibility.assertions import assert_contains
from tests.support.command import run_monitor
from tests.support.programs import wait_until
from tests.support.tone_detector import write_tone_audio

pytestmark = pytest.mark.usefixtures("sample_directory")
since_0_2 = pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])

DATA_DIRECTORY = Path("data")
STORE_PATH = DATA_DIRECTORY / "station.sqlite"
FILTER_PATH = DATA_DIRECTORY / "teaching/filter.npz"
CONFIG = """
data_dir = "data"
metrics = {port = 0}
detect = {model = "tone.onnx", call_type_model = false}
encounters = {min_sound_s = 7.5, within_s = 30}
sources = [{file = "input.wav", unpaced = true, start_time = "2026-06-01T12:02:00Z"}]
"""


def execute_sql(statement, *parameters):
    with closing(sqlite3.connect(STORE_PATH)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(statement, parameters)]


def read_table(name):
    return execute_sql(f"SELECT * FROM {name} ORDER BY 1, 2, 3")


def read_checkpoint_text():
    return execute_sql("SELECT state FROM checkpoints")[0]["state"]


def write_config(tone_intervals=(), extra_settings=""):
    write_tone_audio(Path("input.wav"), 30, tone_intervals)
    Path("station.toml").write_text(CONFIG + extra_settings)
    return "--config", "station.toml"


def test_search_indexes_the_clips_and_changes_no_segment():
    statement = "SELECT id, start_s, end_s FROM segments JOIN clips USING (id) ORDER BY id"
    segments = execute_sql(statement)

    results = find_similar(segments[0]["id"], DATA_DIRECTORY, limit=100, suppressed=True)

    assert {result["id"] for result in results} == {segment["id"] for segment in segments[1:]}
    assert execute_sql(statement) == segments


def test_report_preserves_every_row_and_matches_the_original_output():
    # The tallies are derived from the other tables, and a migration recomputes them.
    names = execute_sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'tallies'")
    statements = {row["name"]: f"SELECT * FROM {row['name']}" for row in names}
    expected_tables = {name: execute_sql(statement) for name, statement in statements.items()}
    period = "--from", "2026-06-01T12:00", "--to", "2026-06-01T13:00"

    result = run_monitor("report", "--data-dir", "data", "--segments", "--format", "csv", *period)

    assert result.returncode == 0, result.stderr
    expected_rows = list(csv.DictReader(io.StringIO(Path("report.csv").read_text())))
    rows = [row for row in csv.DictReader(io.StringIO(result.stdout)) if row["kind"] != "rejected"]
    if any(row.get("review") for row in expected_rows):  # Encounters now reflect the reviews.
        (encounter,) = (row for row in expected_rows if row["kind"] == "encounter")
        encounter |= {"segments": "4", "sound_s": "8.0", "review": "confirmed"}
        encounter["calls"] = "S19 x 3, S16 x 1"
    assert_contains(rows, expected_rows)
    assert_contains({name: execute_sql(sql) for name, sql in statements.items()}, expected_tables)
    assert all((DATA_DIRECTORY / clip["path"]).is_file() for clip in read_table("clips"))


def test_detect_rewrites_its_checkpoint_with_every_field(start_monitor):
    expected_state = json.loads(read_checkpoint_text())
    assert expected_state["place"] and expected_state["passage"]
    assert expected_state["encounters"]["strays"]
    indented_text = json.dumps(expected_state, indent=1)
    execute_sql("UPDATE checkpoints SET state = ?", indented_text)

    detect = start_monitor("detect", *write_config())
    detect.wait_for_event("detect_started")
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")

    assert read_checkpoint_text() != indented_text
    assert_contains(json.loads(read_checkpoint_text()), expected_state)


@pytest.mark.slow
def test_open_encounter_continues_and_outbox_is_delivered(start_monitor, webhook):
    FILTER_PATH.unlink(missing_ok=True)
    (encounter,), (notification,) = read_table("encounters"), read_table("outbox")
    has_open_segment = json.loads(read_checkpoint_text())["encounters"]["open"] is not None
    notify = f'notify = [{{url = "json://{webhook.address}/"}}]'

    station = start_monitor("run", *write_config([(5, 10)], notify))

    assert station.wait_for_exit() == (0, "")
    (event,) = station.get_events("encounter_ended")
    assert (event["id"], event["number"]) == (encounter["id"], 2)
    # The isolated detection and the new segment both join the encounter.
    assert read_table("encounters")[0]["segments"] == encounter["segments"] + 2 + has_open_segment
    assert [event["segments"]] == read_encounters(DATA_DIRECTORY)["segments"]  # With its reviews.
    assert [gap["cause"] for gap in station.get_events("gap")] == ["restart"]
    post = wait_until(lambda: webhook.posts, "the stored notification")[0]
    assert (post["title"], post["message"]) == (notification["title"], notification["body"])


@pytest.mark.slow
@since_0_2
def test_site_filter_is_applied(start_monitor):
    station = start_monitor("run", *write_config([(5, 10)]))

    assert station.wait_for_exit() == (0, "")
    assert [event["id"] for event in station.get_events("site_filter_applied")] == ["0123abcd"]
    assert [event["suppressed"] for event in station.get_events("segment_suppressed")] == [
        "0123abcd"
    ]


@since_0_2
def test_site_filter_round_trips(tmp_path):
    write_fitted_filter(tmp_path / "copy.npz", read_fitted_filter(FILTER_PATH))

    with np.load(FILTER_PATH) as expected, np.load(tmp_path / "copy.npz") as actual:
        for key in expected:
            np.testing.assert_array_equal(actual[key], expected[key], key, strict=True)


@since_0_2
def test_active_detector_record_round_trips():
    path = DATA_DIRECTORY / "teaching/detector.json"
    expected, record = json.loads(path.read_text()), read_active_detector(DATA_DIRECTORY)
    path.unlink()

    write_active_detector(DATA_DIRECTORY, record)

    assert_contains(json.loads(path.read_text()), expected)


@since_0_2
def test_embeddings_are_found_for_each_clip():
    model_hash = read_table("segments")[0]["model"]
    clip_paths = sorted(DATA_DIRECTORY.glob("clips/*/*.flac"))
    embedding_paths = sorted(DATA_DIRECTORY.glob("frames/*/*.npz"))
    assert clip_paths
    for clip_path, embedding_path in zip(clip_paths, embedding_paths, strict=True):
        with np.load(embedding_path) as arrays:
            expected = arrays["embeddings"]
        np.testing.assert_array_equal(read_embeddings(clip_path, model_hash), expected)
