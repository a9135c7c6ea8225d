import json
import os
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from orca_models.cli import app
from orca_models.evaluation.replay import SegmentReplay, TrackedSegment
from orca_monitor.analysis.events import Scores, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.inference.model import load_model
from tests.support.command import COMMAND
from tests.support.tone_detector import (
    RATE_HZ,
    make_call_intervals,
    make_tone_audio,
    write_tone_audio,
    write_tone_detector,
)

SONG = [(0, 20, "humpback"), (24, 26, "humpback"), (24, 26, "orca", 1.1)]
"""Humpback song whose last unit also has an orca score above the threshold."""
COMMAND_LINE = "evaluate set.csv --model tone.onnx --json out.json"


@pytest.fixture(autouse=True)
def labeled_recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tone_detector(Path("tone.onnx"), with_species=True)
    write_tone_audio("orca.wav", 30, make_call_intervals(2, 28))
    write_tone_audio("song.wav", 30, SONG)
    for name in "pilot1.wav", "pilot2.wav":
        write_tone_audio(name, 10, [(2, 6)])
    Path("set.csv").write_text(
        "file,label,group,species\norca.wav,orca,a,\nsong.wav,humpback,b,\n"
        "pilot1.wav,dolphin,c,long-finned pilot whale\npilot2.wav,pilot whale,c,\n"
    )


def run_evaluate(options=""):
    result = CliRunner().invoke(app, f"{COMMAND_LINE} {options}", catch_exceptions=False)
    assert result.exit_code == 0
    results = json.loads(Path("out.json").read_text())
    return result.stdout, results, {entry["species"]: entry for entry in results["species"]}


@pytest.mark.parametrize("threshold", [0.3, 0.9])
def test_replay_equals_the_pipeline_at_another_threshold(threshold):
    model = load_model(Path("tone.onnx"))
    samples = make_tone_audio(200, [*SONG, (70, 180), (190, 192, "dolphin")])[:, None]

    def run_pipeline(pipeline):
        first = pipeline.feed(0, samples[: 75 * RATE_HZ])
        return first + pipeline.feed(76 * RATE_HZ, samples[76 * RATE_HZ :]) + pipeline.finish()

    blocks = [e for e in run_pipeline(Pipeline(model, RATE_HZ, 1)) if isinstance(e, Scores)]
    expected = [
        TrackedSegment(e.start_s, e.end_s, e.species.label, e.evidence_s)
        for e in run_pipeline(Pipeline(model, RATE_HZ, 1, threshold))
        if isinstance(e, Segment)
    ]
    assert {segment.species for segment in expected} == {"orca", "humpback", "dolphin"}
    assert SegmentReplay(model.card, blocks).track_segments(threshold) == expected


def test_results_by_species_and_encounter():
    stdout, results, species = run_evaluate()
    assert list(species) == ["orca", "humpback", "pilot_whale"]
    assert species["humpback"]["detected"] == {"count": 0, "total": 6}
    assert species["humpback"]["predicted"] == {"orca": 0, "humpback": 2, "dolphin": 0, "other": 0}
    assert species["orca"]["recordings_with_encounter"] == {"count": 1, "total": 1}
    assert species["pilot_whale"]["recordings_with_encounter"] == {"count": 0, "total": 2}
    assert species["pilot_whale"]["groups_with_encounter"] == {"count": 1, "total": 1}
    assert results["false_alarms_per_hour"]["count"] == 2
    rows = [" ".join(line.split()) for line in stdout.splitlines()]
    assert {"humpback 0 of 6 0 2 0 0", "pilot_whale 0 of 2 1 of 1"} <= set(rows)


def test_detector_without_species_counts_every_segment():
    write_tone_detector(Path("tone.onnx"))
    _, results, species = run_evaluate()
    assert (species["humpback"]["detected"]["count"], species["humpback"]["predicted"]) == (2, None)
    assert results["false_alarms_per_hour"]["count"] == 3


@pytest.mark.slow
def test_files_are_written_although_stdout_is_closed():
    read_end, write_end = os.pipe()
    os.close(read_end)
    arguments = [COMMAND.with_name("orca-train"), *COMMAND_LINE.split(), "--html", "out.html"]
    subprocess.run(arguments, stdout=write_end, check=False)
    os.close(write_end)
    assert json.loads(Path("out.json").read_text())["files"] == 4
    assert "<h2>By encounter</h2>" in Path("out.html").read_text()
