import csv
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import soundfile

from orca_models.call_types.catalog import build_catalog
from orca_models.data import extraction
from orca_models.labels.reader import read_labels
from orca_monitor.inference.model import (
    BUNDLED_CALL_TYPE_MODEL,
    BUNDLED_DETECTOR,
    SIMULATED_BEHAVIOR_MODEL,
)
from orca_monitor.storage.reviews import save_review
from tests.support.catalog import STYLES, read_csv_rows, run_orca_train, write_calls
from tests.support.command import run_monitor
from tests.support.stations import NOON, make_replay_source

TYPES = list(STYLES)


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_discover(*args, exit_code=0):
    assert run_orca_train("discover", *args, "--output", "output") == exit_code
    return read_csv_rows(Path("output/calls.csv"))


def read_summary():
    return json.loads(Path("output/summary.json").read_text())


@pytest.mark.slow
def test_calls_are_extracted_cached_and_clustered_by_type(monkeypatch):
    for seed in range(2):
        write_calls(Path(f"day{seed}.wav"), TYPES * 3, seed, every_s=4)
    rows = run_discover(".")
    call_indices = [int((float(row["start_s"]) + float(row["end_s"])) / 8) for row in rows]
    assert sorted(call_indices) == sorted([*range(9)] * 2)
    pairs = {(index % 3, row["cluster"]) for index, row in zip(call_indices, rows, strict=True)}
    assert len(pairs) == read_summary()["clusters"] <= 4
    assert len({row["group"] for row in rows}) == 2

    with monkeypatch.context() as patch:
        patch.delattr(extraction, "scan_file")
        assert run_discover(".") == rows
    write_calls(Path("day1.wav"), TYPES, 5, every_s=4)
    assert len(run_discover(".")) == 12


@pytest.mark.slow
def test_labels_change_the_report_and_not_the_clusters(clips):
    unlabeled = run_discover(clips, "--clusters", 3)
    assert "accuracy" not in read_summary()
    labeled = run_discover(clips, "--clusters", 3, "--labelled")
    assert read_summary()["accuracy"] == 1
    assert [row["file"] for row in unlabeled] == [row["file"] for row in labeled]
    assert all(row["given_type"].lower() == Path(row["file"]).parent.name for row in labeled)
    assert len(run_discover(clips, "--labelled", "--types", "Rising, falling")) == 12


@pytest.mark.slow
def test_renamed_clusters_form_a_training_catalog(clips):
    rows = run_discover(clips, "--clusters", 3)
    names = {"cluster-01": "Up", "cluster-02": "Down 2", "cluster-03": ""}
    with Path("renamed.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(row | {"call_type": names[row["call_type"]]} for row in rows)
    catalog = build_catalog(read_labels([Path("renamed.csv")], is_catalog=True), (), 0)
    assert catalog.types == ("Down 2", "Up")
    expected = {(row["file"], names[row["call_type"]]) for row in rows if names[row["call_type"]]}
    assert {(str(call.path), call.call_type) for call in catalog.excerpts} == expected


@pytest.mark.slow
def test_simulated_calls_stay_simulated_in_the_manifest(clips):
    Path("labels.csv").write_text(
        "file,label,simulated\nrising0.wav,orca,true\nrising1.wav,orca,\nrising2.wav,orca,\n"
    )
    run_discover("labels.csv", "--audio", clips)
    calls = read_labels([Path("output/calls.csv")], is_catalog=True)
    assert [call.path.name for call in calls if call.simulated] == ["rising0.wav"]
    assert read_summary()["simulated_calls"] == 1


def test_an_edited_manifest_is_never_replaced(clips, capsys):
    run_discover(clips / "rising")
    manifest = Path("output/calls.csv")
    manifest.write_bytes(manifest.read_bytes().replace(b"cluster-01", b"S01"))
    assert run_discover(clips / "rising", exit_code=2)[0]["call_type"] == "S01"
    assert "calls.csv: modified since discover wrote it" in capsys.readouterr().err


@pytest.mark.slow
def test_invalid_files_are_reported_and_the_rest_are_clustered(clips, capsys):
    shutil.copytree(clips / "rising", "card")
    Path("card/empty.wav").touch()
    Path("card/notes.wav").write_text("not audio")
    soundfile.write("card/silent.wav", np.zeros(24_000), 24_000)
    assert len(run_discover("card", exit_code=1)) == 6
    errors, html = capsys.readouterr().err, Path("output/report.html").read_text()
    for name in ("empty.wav", "notes.wav", "silent.wav"):
        assert name in errors and name in html


@pytest.mark.slow
def test_annotated_calls_use_their_channel_and_are_not_duplicated():
    samples, rate_hz = soundfile.read(write_calls(Path("stereo.wav"), TYPES * 2, 0, every_s=4))
    soundfile.write("stereo.wav", np.stack([0 * samples, samples], axis=1), rate_hz)
    Path("labels.csv").write_text(
        "file,start_s,end_s,channel,call_type\n"
        "stereo.wav,0.4,1.4,2,S01\nstereo.wav,4.4,5.8,2,S02\nstereo.wav,99,100,2,S02\n"
    )
    rows = run_discover("labels.csv", "stereo.wav", exit_code=1)
    assert sorted(row["given_type"] for row in rows) == [""] * 4 + ["S01", "S02"]
    assert {row["channel"] for row in rows} == {"2"}
    assert "at 99 s" in read_summary()["failures"][0]


@pytest.mark.slow
@pytest.mark.parametrize("model", [BUNDLED_DETECTOR, BUNDLED_CALL_TYPE_MODEL])
def test_other_bundled_models_embed_calls(clips, model):
    run_discover(clips, "--labelled", "--clusters", 3, "--features", model)
    assert read_summary()["accuracy"] > 0.6
    has_warning = "optimistically biased" in Path("output/report.html").read_text()
    assert has_warning == (model == BUNDLED_CALL_TYPE_MODEL)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["nowhere"], 2, "nowhere: no such file or directory"),
        (["rising/rising0.wav"], 1, "at least 2 calls, found 1"),
        (["rising", "--clusters", 7], 2, "--clusters 7: exceeds the call count of 6"),
        (["rising", "--types", "S01"], 2, 'no call is labeled "S01"'),
        (
            ["rising", "--features", SIMULATED_BEHAVIOR_MODEL],
            2,
            "a behavior model cannot embed calls",
        ),
        (["rising", "--features", "absent.pt"], 2, "absent.pt: no such checkpoint"),
    ],
)
def test_invalid_arguments_are_reported(
    clips, tmp_path, monkeypatch, capsys, arguments, exit_code, message
):
    monkeypatch.chdir(clips)
    assert run_orca_train("discover", *arguments, "--output", tmp_path / "output") == exit_code
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_real_calls_cluster_by_type_better_than_by_recording(shared_directory):
    types = "S01,S02,S04,S10,S18,S19,S36,S44"
    rows = run_discover(shared_directory / "corpus", "--types", types, "--clusters", 8)
    assert len(rows) == 209
    assert read_summary()["accuracy"] >= max(0.65, read_summary()["accuracy_by_recording"])


@pytest.mark.slow
def test_station_clips_keep_their_times_and_reviews(make_station, tmp_path):
    input_path = write_calls(tmp_path / "input.wav", [*STYLES] * 2, 0, every_s=6)
    station = make_station(make_replay_source(input_path, name="reef"))
    assert run_monitor("run", *station.config).returncode == 0
    rejected, confirmed, unclassified, typed, *_ = segments = station.get_rows("segments")
    assert len(segments) == 6
    with closing(sqlite3.connect(station.data_directory / "station.sqlite")) as store, store:
        for row, verdict, types in (rejected, "rejected", []), (confirmed, "confirmed", ["S99"]):
            save_review(store, row | {"calls": json.loads(row["calls"])}, verdict, types)
        for row in unclassified, typed:
            store.execute("UPDATE segments SET calls = NULL WHERE id = ?", [row["id"]])
        save_review(store, typed | {"calls": None, "corrections": None}, "confirmed", ["S98"])

    assert run_orca_train("discover", station.data_directory, "--output", tmp_path / "output") == 0
    rows = sorted(read_csv_rows(tmp_path / "output/calls.csv"), key=lambda row: row["utc"])
    assert [row["given_type"] for row in rows] == ["S99", "", "S98", "", ""]
    assert {row["group"] for row in rows} == {"reef:2026-06-01"}
    for number, row in enumerate(rows, 1):
        offset = datetime.fromisoformat(row["utc"]) - datetime.fromisoformat(NOON)
        assert abs(offset.total_seconds() - (6 * number + 0.4)) < 0.5
