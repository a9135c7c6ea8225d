import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.support.command import run_monitor
from tests.support.tone_detector import RATE_HZ, make_tone_audio, write_tone_audio

NAMES = "site_20240601_120000.wav", "site_20240601_121000.wav"


@pytest.fixture
def run_tone_scan(tmp_path, monkeypatch, tone_detector_settings):
    monkeypatch.chdir(tmp_path)
    Path("card").mkdir()
    options = "--model", tone_detector_settings["model"], "--call-type-model", "none"
    return lambda *args: run_monitor("scan", "card", *options, *args)


def read_tables(data_dir):
    with closing(sqlite3.connect(f"{data_dir}/station.sqlite")) as store:
        tables = "recordings", "segments", "clips", "listening", "gaps", "encounters"
        return {table: sorted(store.execute(f"SELECT * FROM {table}")) for table in tables}


@pytest.mark.slow
def test_store_is_independent_of_jobs_and_listing(run_tone_scan):
    for name in NAMES:
        write_tone_audio(Path("card", name), 200, [(10, 14), (60, 170)])
    Path("card/site_20240601_122000.wav").write_bytes(b"not audio")
    first = run_tone_scan("--data-dir", "serial")
    assert "2 files, 7 min of effort, 6 orca segments and 1 encounter" in first.stderr
    expected = read_tables("serial")
    run_tone_scan("--data-dir", "parallel", "--jobs", 3, "--output", "segments.csv")
    assert read_tables("parallel") == expected

    shutil.rmtree("parallel")
    skipped = run_tone_scan("--data-dir", "serial")
    assert (skipped.returncode, skipped.stdout) == (1, "")
    assert "skipping 2 files" in skipped.stderr
    assert "122000.wav: not an audio file" in skipped.stderr
    listed = run_tone_scan("--data-dir", "serial", "--format", "csv")
    assert listed.stdout == Path("segments.csv").read_text()
    assert read_tables("serial") == expected


def test_recordings_that_cannot_hold_calls_give_warnings(run_tone_scan):
    times_s = np.arange(20 * RATE_HZ) / RATE_HZ
    one_dead_channel = np.c_[make_tone_audio(20, []), np.full(len(times_s), np.nan)]
    soundfile.write("card/zeros.wav", 0 * times_s, RATE_HZ)
    soundfile.write(
        "card/hum.wav", 0.3 * np.sin(2 * np.pi * 60 * times_s) + make_tone_audio(20, []), RATE_HZ
    )
    brief_hum = 0.3 * np.sin(2 * np.pi * 60 * times_s) * (times_s >= 9)  # In the last window.
    soundfile.write(
        "card/tail.wav", (brief_hum + make_tone_audio(20, []))[: round(10.2 * RATE_HZ)], RATE_HZ
    )
    soundfile.write("card/nan.wav", one_dead_channel, RATE_HZ, "FLOAT")
    soundfile.write("card/slow.wav", make_tone_audio(20, []), 1_800)
    result = run_tone_scan()
    assert result.returncode == 0
    assert "zeros.wav: 20 s of audio is silent" in result.stderr
    assert "hum.wav: 20 s of audio is mains hum" in result.stderr
    assert "nan.wav: channel 2 has NaN or infinity for 20 s" in result.stderr
    assert "slow.wav: a sample rate of 1800 Hz" in result.stderr


def test_raven_boxes_stay_below_the_nyquist_frequency(run_tone_scan):
    write_tone_audio(Path("card", NAMES[0]), 10, [(2, 4)])
    row = run_tone_scan("--format", "raven").stdout.splitlines()[1]
    assert row.split("\t")[5:7] == ["500.0", "2000.0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--source north", "requires --data-dir"),
        ("--data-dir data --source ../north", "--source ../north: expected"),
        ("--data-dir a --data-dir b", "--data-dir: given 2 times"),
    ],
)
def test_invalid_store_options_are_refused(run_tone_scan, options, message):
    result = run_tone_scan(*options.split())
    assert result.returncode == 2
    assert message in result.stderr
