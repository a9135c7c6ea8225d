import csv
import io

import numpy as np
import pytest
import soundfile

from tests.support.command import run_monitor
from tests.support.stations import Station, make_replay_source
from tests.support.tone_detector import RATE_HZ, make_call_intervals, make_tone_audio

pytestmark = pytest.mark.slow

PERIOD_OPTIONS = "--from", "2026-06-01T12:00", "--to", "2026-06-01T06:00-07:00"


@pytest.fixture(scope="module")
def run_report(tmp_path_factory, tone_detector_settings):
    """From noon: 10 min with orcas, 10 min off, 5 min without orcas, and 5 min of flat signal."""
    directory = tmp_path_factory.mktemp("report")
    recordings = (
        make_tone_audio(600, make_call_intervals(60, 160)),
        np.r_[make_tone_audio(300, []), np.zeros(300 * RATE_HZ)],
    )
    for minute, samples in zip(("00", "20"), recordings, strict=True):
        soundfile.write(directory / "sea.wav", samples, RATE_HZ)
        source = make_replay_source("sea.wav", start_time=f"2026-06-01T12:{minute}:00Z")
        station = Station(directory, "station", source, detect=tone_detector_settings)
        assert run_monitor("run", *station.config).returncode == 0
    return lambda *options: run_monitor("report", *station.config, *options, cwd=directory)


def test_table_distinguishes_encounters_absence_and_no_effort(run_report):
    text = run_report(*PERIOD_OPTIONS).stdout
    assert "2026-06-01 12:01:00         97 s  encounter      20 segments, 40 s of sound" in text
    assert "off or without audio 30 min, capture down 10 min, flat line" in text


def test_period_without_effort_is_not_reported_as_absence(run_report):
    assert (
        "unknown: not listening" in run_report("--from", "2026-06-02", "--to", "2026-06-03").stdout
    )
    assert (
        "none while listening" in run_report(*PERIOD_OPTIONS, "--from", "2026-06-01T12:05").stdout
    )


def test_csv_covers_every_second_of_the_period(run_report):
    rows = list(csv.DictReader(io.StringIO(run_report(*PERIOD_OPTIONS, "--format", "csv").stdout)))
    effort = [row for row in rows if row["kind"] != "encounter"]
    assert [row["cause"] for row in effort] == ["", "restart", "", "flat", "no_record"]
    assert sum(float(row["seconds"]) for row in effort) == pytest.approx(3600)
    assert (rows[-1]["start_time"], rows[-1]["segments"]) == ("2026-06-01T12:01:00.000Z", "20")


def test_raven_times_are_relative_to_period_start(run_report):
    text = run_report(*PERIOD_OPTIONS, "--format", "raven", "--segments").stdout
    rows = list(csv.DictReader(io.StringIO(text), delimiter="\t"))
    segments = [row for row in rows if row["Annotation"] == "segment"]
    assert [float(row["Begin Time (s)"]) for row in segments] == list(range(60, 160, 5))
    assert [int(row["Selection"]) for row in rows] == list(range(1, len(rows) + 1))
    assert all(row["clip"].endswith(".flac") for row in segments)


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_message"),
    [
        (["--from", "01/06/2026"], 2, "is not a time"),
        (["--from", "1h", "--to", "2h"], 2, "must be before --to"),
        (["--source", "x' OR 1=1 --"], 2, "expected one of hydrophone"),
        (["--output", "station/station.sqlite"], 2, "already an input"),
        (["--data-dir", "nowhere"], 1, "station.sqlite not found"),
    ],
)
def test_invalid_option_gives_one_line_error(run_report, options, exit_code, expected_message):
    result = run_report(*options)
    assert (result.returncode, result.stderr.count("\n"), result.stdout) == (exit_code, 1, "")
    assert expected_message in result.stderr
