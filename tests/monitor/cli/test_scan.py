import csv
import json
import shutil
import signal
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from orca_monitor.inference.model import BUNDLED_DETECTOR, SIMULATED_BEHAVIOR_MODEL, load_model
from tests.support.command import run_monitor, run_scan
from tests.support.pipeline import summarize_segments


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, recording):
    monkeypatch.chdir(tmp_path)
    shutil.copy(recording, "a.wav")
    return tmp_path


def read_score_rows(directory):
    with (directory / "scores.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_segment_has_documented_fields_and_no_behavior_by_default():
    result = run_monitor("scan", "./a.wav", "--format", "jsonl")
    segment = json.loads(result.stdout.splitlines()[0])
    assert 0 <= segment["start_s"] < segment["end_s"]
    assert 0 < segment["score"] <= 1
    assert (segment["file"], segment["channel"], segment["start_time"]) == ("./a.wav", 1, None)
    assert (segment["behavior"], segment["model"]) == (None, load_model(BUNDLED_DETECTOR).hash)
    assert result.stderr.count("orca-train behavior") == 1


@pytest.mark.slow
def test_ids_are_stable_and_differ_between_files():
    shutil.copy("a.wav", "b.wav")
    ids = [segment["id"] for segment in run_scan("a.wav", "b.wav", "./a.wav")]
    assert len(set(ids)) == len(ids)
    assert ids[: len(ids) // 2] == [segment["id"] for segment in run_scan("a.wav")]


@pytest.mark.slow
def test_behavior_model_classifies_segments_and_is_marked_simulated():
    behavior = run_scan("a.wav", "--behavior-model", SIMULATED_BEHAVIOR_MODEL)[0]["behavior"]
    assert behavior["simulated"] is True
    assert sum(behavior["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    assert (
        "(simulated)"
        in run_monitor("scan", ".", "--behavior-model", SIMULATED_BEHAVIOR_MODEL).stdout
    )


def test_scores_cover_each_file_including_very_short_ones(directory):
    soundfile.write("short.wav", np.full(10, 0.1), 48_000)
    (directory / "scores.csv").write_text("earlier results\n" * 10_000)
    run_scan("a.wav", "short.wav", "--scores", "scores.csv")
    *rows, short_file_row = read_score_rows(directory)
    assert all(a["end_s"] == b["start_s"] for a, b in pairwise(rows))
    assert float(rows[-1]["end_s"]) == pytest.approx(soundfile.info("a.wav").duration, abs=0.001)
    assert short_file_row["file"] == "short.wav"


def test_threshold_option_changes_detections():
    (segment,) = run_scan("a.wav", "--threshold", "1e-30")
    assert segment["start_s"] == 0


@pytest.mark.slow
def test_bad_files_are_reported_and_recoverable_audio_is_analyzed(directory):
    (directory / "card/day 2").mkdir(parents=True)
    content = (directory / "a.wav").read_bytes()
    soundfile.write("card/day 2/good.FLAC", *soundfile.read("a.wav", dtype="int16"))
    (directory / "card/unfinished.WAV").write_bytes(content[:40] + bytes(4) + content[44:])
    (directory / "card/cut.wav").write_bytes(content[:-1000])
    for name in ("empty.wav", "._cut.wav", "notes.txt"):
        (directory / "card" / name).touch()
    result = run_monitor("scan", "card", "--format", "jsonl")
    segments = [json.loads(line) for line in result.stdout.splitlines()]
    failed_paths = [
        line.split(": ")[1] for line in result.stderr.splitlines() if line.startswith("error")
    ]
    assert result.returncode == 1
    assert failed_paths == ["card/cut.wav", "card/empty.wav", "card/unfinished.WAV"]
    assert summarize_segments(segments) == summarize_segments(run_scan("a.wav")) * 3


def test_nan_is_reported_as_gap_and_scores_stay_valid(directory):
    samples, rate_hz = soundfile.read("a.wav")
    samples[rate_hz : 2 * rate_hz] = np.nan
    soundfile.write("nan.wav", samples, rate_hz, "FLOAT")
    result = run_monitor("scan", "nan.wav", "--scores", "scores.csv")
    assert "nan.wav: 1 gap(s)" in result.stderr
    assert all(0 <= float(row["score"]) <= 1 for row in read_score_rows(directory))


@pytest.mark.slow
def test_sigint_keeps_results_and_reports_interruption(directory, start_monitor):
    for index in range(2000):
        (directory / f"copy {index}.wav").hardlink_to("a.wav")
    scan = start_monitor("scan", ".", "--format", "jsonl")
    scan.wait_for_event("segment")
    exit_code, stderr = scan.wait_for_exit(signal.SIGINT)
    assert (exit_code, stderr.splitlines()[-1].partition(";")[0]) == (130, "interrupted")


def test_file_name_is_escaped_in_table_and_csv(directory):
    name = '=1+1,"[red]\x1b[2J\n.wav'
    shutil.copy("a.wav", name)
    result = run_monitor("scan", name, "--scores", "scores.csv")
    assert result.stdout.splitlines()[1].split()[7] == ('=1+1,"[red]\\x1b[2J\\n.wav')
    assert read_score_rows(directory)[0]["file"] == f"./{name}"


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("--output a.wav a.wav", 2, "would replace a recording"),
        ("--scores a.wav b.wav", 2, "would replace a recording"),
        ("a.wav --output link", 2, "already an input"),
        ("a.wav --output old.txt --scores ./old.txt", 2, "already an input or output"),
        ("a.wav --output old.txt --scores absent/scores.csv", 2, "cannot write"),
        ("a.wav --output old.txt --threshold nan", 2, "--threshold"),
        ("a.wav --output old.txt --model a.wav", 2, "invalid or truncated ONNX file"),
        ("a.wav --output old.txt --time-zone Mars", 2, "unknown time zone"),
        ("a.wav --output old.txt --scheduler nowhere", 2, "not an address"),
        ("absent.wav --output old.txt", 1, "no such file"),
        ("empty --output old.txt", 1, "no audio files"),
    ],
)
def test_invalid_argument_gives_one_line_error_and_modifies_no_file(
    directory, recording, arguments, exit_code, expected_message
):
    (directory / "old.txt").write_text("earlier results")
    (directory / "link").hardlink_to("a.wav")
    (directory / "empty").mkdir()
    result = run_monitor("scan", *arguments.split())
    assert (result.returncode, result.stderr.count("\n")) == (exit_code, 1), result.stderr
    assert expected_message in result.stderr
    assert (directory / "old.txt").read_text() == "earlier results"
    assert (directory / "a.wav").read_bytes() == recording.read_bytes()
