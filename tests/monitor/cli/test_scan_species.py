import csv
import io
import json

import pytest

import orca_monitor
from orca_monitor.output.formats import SEGMENT_FORMATS, FileLocation
from tests.support.command import run_monitor
from tests.support.tone_detector import (
    RATE_HZ,
    make_tone_audio,
    write_tone_audio,
    write_tone_detector,
)

INTERVALS = [(2, 4), (50, 53, "humpback")]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tone_audio(tmp_path / "both.wav", 60, INTERVALS)
    return write_tone_detector(tmp_path / "species.onnx", with_species=True)


def run_species_scan(model, *args):
    return run_monitor("scan", "--model", model, "--call-type-model", "none", *args)


def test_only_orcas_are_listed_by_default(model):
    result = run_species_scan(model, "both.wav", "--format", "jsonl")
    (segment,) = map(json.loads, result.stdout.splitlines())
    assert (segment["event"], segment["species"]["label"]) == ("segment", "orca")
    assert "other species" not in result.stderr


def test_suppressed_option_lists_other_species(model):
    result = run_species_scan(model, "both.wav", "--suppressed", "--format", "raven")
    rows = csv.DictReader(io.StringIO(result.stdout), delimiter="\t")
    assert [(row["Selection"], row["Annotation"], row["predicted_species"]) for row in rows] == [
        ("1", "orca", "orca"),
        ("2", "humpback", "humpback"),
    ]


def test_scan_with_only_other_species_says_so(model, tmp_path):
    write_tone_audio(tmp_path / "song.wav", 10, [(2, 5, "humpback")])
    result = run_species_scan(model, "song.wav", "--format", "jsonl")
    assert (result.returncode, result.stdout) == (0, "")
    assert "only other species (1 humpback); pass --suppressed" in result.stderr


@pytest.mark.parametrize(
    ("suppressed", "expected"), [(False, ["orca"]), (True, ["orca", "humpback"])]
)
def test_api_lists_other_species_on_request(model, suppressed, expected):
    options = {"model": model, "call_type_model": False, "suppressed": suppressed}
    from_array = orca_monitor.scan_array(make_tone_audio(60, INTERVALS), RATE_HZ, **options)
    for segments in (orca_monitor.scan("both.wav", **options), from_array):
        assert [segment["species"]["label"] for segment in segments] == expected


@pytest.mark.parametrize("name", SEGMENT_FORMATS)
def test_every_format_names_the_species(model, name):
    _, segment = orca_monitor.scan("both.wav", model=model, call_type_model=False, suppressed=True)
    assert "humpback" in SEGMENT_FORMATS[name].format_row(segment, 1, FileLocation("/a", 0, True))
