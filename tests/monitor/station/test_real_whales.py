"""A station with default settings, on real recordings."""

import numpy as np
import pytest
import soundfile

from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio
from tests.support.pipeline import count_detected_annotations
from tests.support.stations import make_replay_source

pytestmark = pytest.mark.slow
RATE_HZ = 24_000


@pytest.fixture
def run_station(start_monitor, make_station, webhook):
    def run(path):
        station = make_station(make_replay_source(path), notify=webhook.channel)
        process = start_monitor("run", *station.config)
        assert process.wait_for_exit() == (0, "")
        return station, process

    return run


def test_orca_calls_are_stored_and_announced(run_station, shared_directory, webhook):
    station, process = run_station(shared_directory / "samples/orcasound_lab_20170927.wav")
    rows = [row for row in station.get_rows("segments") if not row["suppressed"]]
    intervals = [(row["start_s"], row["end_s"]) for row in rows]
    assert count_detected_annotations(shared_directory, intervals) >= 8
    for name in ("segment_started", "segment"):
        assert [event["id"] for event in process.get_events(name)] == [row["id"] for row in rows]
    assert len(process.get_events("encounter_started")) == 1
    assert webhook.posts


def test_humpback_song_is_stored_and_nothing_is_sent(
    run_station, shared_directory, webhook, tmp_path
):
    recordings = (
        read_audio(shared_directory / f"corpus/humpback/{name}.flac") for name in ("0009", "0034")
    )
    songs = [resample_audio(samples[:, 0], rate_hz, RATE_HZ) for samples, rate_hz in recordings]
    samples = np.resize(
        np.concatenate([song / np.abs(song).max() for song in songs]), 120 * RATE_HZ
    )
    soundfile.write(tmp_path / "song.wav", samples, RATE_HZ, "FLOAT")
    station, process = run_station(tmp_path / "song.wav")
    segments = process.get_events("segment_suppressed")
    humpbacks = [event for event in segments if event["species"]["label"] == "humpback"]
    assert sum(event["end_s"] - event["start_s"] for event in humpbacks) > 20
    assert all((station.data_directory / event["clip"]).is_file() for event in humpbacks)
    assert [row["suppressed"] for row in station.get_rows("segments")] == ["species"] * len(
        segments
    )
    assert process.get_events("segment_started") == webhook.posts == []
