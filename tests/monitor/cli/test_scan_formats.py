import csv
import io
import os
import subprocess
from pathlib import Path

import crowsetta
import pytest
import soundfile

from orca_models.labels.vocabulary import Vocabulary
from orca_monitor.output.formats import SEGMENT_FORMATS, FileLocation
from tests.support.command import COMMAND, run_in_terminal, run_monitor, run_scan
from tests.support.tone_detector import RATE_HZ, make_tone_audio, write_tone_audio


@pytest.fixture
def run_tone_scan(tmp_path, monkeypatch, tone_detector_settings):
    monkeypatch.chdir(tmp_path)
    write_tone_audio(tmp_path / "a.wav", 10, [(1, 2)])
    write_tone_audio(tmp_path / "b.wav", 10, [(3, 4), (7, 9)])
    return lambda *args: run_monitor("scan", "--model", tone_detector_settings["model"], *args)


def test_raven_times_span_concatenated_files_and_crowsetta_reads_them(run_tone_scan, tmp_path):
    run_tone_scan("a.wav", "b.wav", "--format", "raven", "--output", "table.txt")
    table = crowsetta.formats.bbox.Raven.from_file("table.txt")
    assert [(box.onset, box.offset) for box in table.to_bbox()] == [(1, 2), (13, 14), (17, 19)]
    assert list(table.df["Selection"]) == [1, 2, 3]
    assert list(table.df["File Offset (s)"]) == [1, 3, 7]
    assert list(table.df["Begin Path"]) == [str(tmp_path / f"{name}.wav") for name in "abb"]


def test_audacity_track_is_readable_by_crowsetta_and_training(run_tone_scan):
    run_tone_scan("b.wav", "--format", "audacity", "--output", "b.txt", "--call-type-model", "none")
    track = crowsetta.formats.seq.AudSeq.from_file("b.txt")
    assert (list(track.start_times), list(track.end_times)) == ([3, 7], [4, 9])
    assert Vocabulary().require_class(track.labels[0], "b.txt") == "orca"


def test_audacity_labels_name_the_file_in_multi_file_scan(run_tone_scan):
    last = run_tone_scan("a.wav", "b.wav", "--format", "audacity").stdout.splitlines()[-1]
    assert last.startswith("17.000000\t19.000000\torca")
    assert last.endswith("at 7.00 s of b.wav")


@pytest.mark.parametrize("suffix", ["wav", "ogg"])
def test_consecutive_files_share_a_segment_and_have_separate_scores(run_tone_scan, suffix):
    samples, names = make_tone_audio(20, [(8, 12)]), [f"20240601_1200{s}0.{suffix}" for s in "01"]
    split_index = round(9.95 * RATE_HZ)
    for name, part in zip(names, (samples[:split_index], samples[split_index:]), strict=True):
        soundfile.write(name, part, RATE_HZ)
    result = run_tone_scan(
        *names, "--format", "csv", "--scores", "scores.csv", "--time-zone", "-07:00"
    )
    (row,) = csv.DictReader(io.StringIO(result.stdout))
    assert (row["file"], row["start_s"], row["end_s"]) == (names[0], "8.0", "12.0")
    assert row["start_time"] == "2024-06-01T19:00:08.000Z"
    frames = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    for name, duration_s in zip(names, ("9.95", "10.05"), strict=True):
        file_frames = [frame for frame in frames if frame["file"] == name]
        assert (file_frames[0]["start_s"], file_frames[-1]["end_s"]) == ("0.0", duration_s)


def test_unmatched_time_pattern_gives_warning(run_tone_scan):
    result = run_tone_scan("a.wav", "b.wav", "--time-pattern", "%d%m%Y%H%M")
    assert "a.wav and 1 more: no start time" in result.stderr


@pytest.mark.parametrize("name", ["csv", "raven", "audacity", "table"])
def test_names_and_labels_are_escaped_in_every_format(run_tone_scan, tone_detector_settings, name):
    (segment,) = run_scan("a.wav", "--model", tone_detector_settings["model"])
    segment["file"] = '=1,"\t@2\n-3.wav'
    segment["calls"] = [{"start_s": 1.0, "end_s": 2.0, "label": "+S1\t=4", "score": 0.9}]
    segment["behavior"] = {"label": " =5", "probabilities": {" =5": 1.0}, "simulated": False}
    line = SEGMENT_FORMATS[name].format_row(
        segment, 1, FileLocation(f"/{segment['file']}", 0, False)
    )
    (cells,) = csv.reader(io.StringIO(line), delimiter="," if name == "csv" else "\t")
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    assert "+S1" in line


def test_progress_bar_is_separate_from_results(run_tone_scan, tone_detector_settings):
    options = "--model", tone_detector_settings["model"], "--format", "audacity"
    result, output = run_in_terminal(
        "scan", "a.wav", *options, stream="stderr", stdout=subprocess.PIPE
    )
    assert "% of " in output
    assert result.stdout.count(b"\n") == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_all_recoverable_audio_in_mixed_directory_is_analyzed(run_tone_scan, tmp_path, jobs):
    (card_directory := tmp_path / "card").mkdir()
    formats = {
        "a.WAV": (96_000, "PCM_24"),
        "b.Flac": (44_100, "PCM_16"),
        "c.aif": (8_000, "PCM_32"),
    }
    formats |= {"cut.wav": (16_000, "PCM_16"), "unfinished.wav": (48_000, "PCM_16")}
    for name, (rate_hz, subtype) in formats.items():
        file_format = "AIFF" if name == "c.aif" else None
        soundfile.write(
            card_directory / name,
            make_tone_audio(8, [(2, 3)], rate_hz),
            rate_hz,
            subtype,
            format=file_format,
        )
    os.truncate(card_directory / "cut.wav", 44 + 5 * 32_000 + 1)
    content = (card_directory / "unfinished.wav").read_bytes()
    (card_directory / "unfinished.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    (card_directory / "empty.mp3").touch()
    result = run_tone_scan("card", "--format", "csv", "--scores", "scores.csv", "--jobs", jobs)
    failed_paths = [
        line.split(": ")[1] for line in result.stderr.splitlines() if line.startswith("error")
    ]
    assert (result.returncode, failed_paths) == (
        1,
        ["card/cut.wav", "card/empty.mp3", "card/unfinished.wav"],
    )
    assert [row["start_s"] for row in csv.DictReader(io.StringIO(result.stdout))] == ["2.0"] * 5
    frames = csv.DictReader(Path("scores.csv").read_text().splitlines())
    ends_s = {frame["file"]: float(frame["end_s"]) for frame in frames}
    assert list(ends_s.values()) == [8, 8, 8, 5, 8]


def test_format_is_inferred_from_output_suffix_unless_specified(run_tone_scan):
    run_tone_scan("a.wav", "--output", "a.CSV")
    run_tone_scan("a.wav", "--output", "b.csv", "--format", "audacity")
    assert Path("a.CSV").read_text().startswith("file,start_s,")
    assert Path("b.csv").read_text().startswith("1.000000\t")


@pytest.mark.parametrize(
    ("redirection", "exit_code"),
    [(">> log", 0), ("--output /dev/stdout >> log", 0), ("absent.wav >> log 2>&-", 1), (">&-", 2)],
)
def test_redirected_output_preserves_file_name_bytes_and_existing_content(
    run_tone_scan, tone_detector_settings, redirection, exit_code
):
    Path("a.wav").rename(os.fsdecode(b"caf\xe9.wav"))
    Path("log").write_text("earlier\n")
    line = f'"$0" scan caf* --model "$1" --format csv {redirection}'
    env = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    result = subprocess.run(["sh", "-c", line, COMMAND, tone_detector_settings["model"]], env=env)
    cells = [row.partition(b",")[0] for row in Path("log").read_bytes().splitlines()]
    assert result.returncode == exit_code
    assert cells == [b"earlier", *[b"file", b"caf\xe9.wav"] * (exit_code != 2)]
