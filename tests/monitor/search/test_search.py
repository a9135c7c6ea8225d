"""`search` on a real scan of simulated calls."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
import soundfile

import orca_monitor
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import OrcaError
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.segments import get_segments_by_id
from tests.monitor.cli.test_permissions import DROP_PRIVILEGES
from tests.support.command import COMMAND, run_monitor, run_scan
from tests.support.pipeline import simulate_bouts
from tests.support.programs import TIMEOUT_S
from tests.support.stations import make_replay_source
from tests.support.stores import set_reviews

pytestmark = pytest.mark.slow
RATE_HZ = 48_000
FILE_NAMES = "20260601_120000.wav", "20260601_1200{:02}.wav"


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """Return a directory with `data`, and the printed segments. A bout spans its two files."""
    directory = tmp_path_factory.mktemp("search")
    samples, [(start_s, end_s), _] = simulate_bouts(2)
    split_s = round((start_s + end_s) / 2)
    for name, part in zip(FILE_NAMES, np.split(samples, [split_s * RATE_HZ]), strict=True):
        soundfile.write(directory / name.format(split_s), part, RATE_HZ, "PCM_16")
    segments = run_scan(directory, "--data-dir", directory / "data", "--source", "a")
    assert len(execute_sql(directory / "data", "SELECT * FROM call_embeddings")) == len(segments)
    return directory, segments


@pytest.fixture
def data_dir(scanned, tmp_path):
    return shutil.copytree(scanned[0] / "data", tmp_path / "data")


@pytest.fixture
def segment_ids(data_dir):
    return [row[0] for row in execute_sql(data_dir, "SELECT id FROM segments ORDER BY start_ns")]


@pytest.fixture(scope="module")
def example(scanned):
    """Return the path of a query, and every stored call in order of similarity to it."""
    path = scanned[0] / "example.flac"
    samples, [(start_s, _), _] = simulate_bouts(2)
    soundfile.write(path, samples[round(start_s - 1) * RATE_HZ :][: 4 * RATE_HZ], RATE_HZ)
    return path, orca_monitor.find_similar(path, scanned[0] / "data", limit=1_000)


def execute_sql(data_dir, statement):
    with closing(sqlite3.connect(data_dir / "station.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


def get_locations(results):
    return sorted((result["file"], result["start_s"], result["end_s"]) for result in results)


def test_every_call_is_listed_once_and_in_order(scanned, example):
    _, results = example
    assert len(set(get_locations(results))) == sum(len(segment["calls"]) for segment in scanned[1])
    similarities = [result["similarity"] for result in results]
    assert similarities == sorted(similarities, reverse=True)
    assert not any("embedding" in key for segment in scanned[1] for key in segment)


@pytest.mark.parametrize(("rate_hz", "context_s"), [(44_100, 1.0), (32_000, 0.1)])
def test_audio_at_a_result_location_finds_that_result(
    data_dir, example, segment_ids, tmp_path, rate_hz, context_s
):
    # This call is in the second file, although its segment starts in the first.
    calls = [result for result in example[1] if result["id"] == segment_ids[0]]
    expected = max(calls, key=lambda result: result["start_time"])
    assert not expected["file"].endswith(FILE_NAMES[0])
    start, stop = (expected["start_s"] - context_s, expected["end_s"] + context_s)
    samples, _ = soundfile.read(expected["file"], dtype="float32")
    samples = resample_audio(
        samples[round(start * RATE_HZ) : round(stop * RATE_HZ)], RATE_HZ, rate_hz
    )
    soundfile.write(tmp_path / "call.wav", np.c_[0 * samples, samples], rate_hz)

    results = orca_monitor.find_similar(tmp_path / "call.wav", data_dir, limit=1)

    assert get_locations(results) == get_locations([expected])


def test_command_accepts_stored_and_printed_ids(scanned, data_dir, segment_ids):
    options = "--data-dir", data_dir, "--limit", 2
    lines = run_monitor("search", scanned[1][0]["id"], *options, "--format", "jsonl").stdout
    results = [json.loads(line) for line in lines.splitlines()]
    assert results == orca_monitor.find_similar(segment_ids[0], data_dir, limit=2)
    assert len(results) == 2
    assert segment_ids[0] not in {result["id"] for result in results}
    header, *rows = run_monitor("search", segment_ids[0], *options).stdout.splitlines()
    assert header.split()[:3] == ["similarity", "start_s", "end_s"]
    assert [row.split()[-2:] for row in rows] == [[r["id"], r["file"]] for r in results]


def test_one_call_as_query_excludes_only_itself(data_dir, example, segment_ids):
    results = orca_monitor.find_similar(segment_ids[0], data_dir, limit=1_000, call=2)
    calls = sorted(
        (r for r in example[1] if r["id"] == segment_ids[0]), key=lambda r: r["start_time"]
    )
    assert set(get_locations(example[1])) - set(get_locations(results)) == {
        *get_locations(calls[1:2])
    }
    with pytest.raises(OrcaError, match=f"call 99: expected 1 to {len(calls)}"):
        orca_monitor.find_similar(segment_ids[0], data_dir, call=99)


@pytest.mark.parametrize(
    ("suppressed", "verdict", "is_listed"),
    [("NULL", "rejected", False), ("'species'", "unsure", False), ("'species'", "confirmed", True)],
)
def test_only_orcas_are_listed_by_default(data_dir, segment_ids, suppressed, verdict, is_listed):
    query_id, other_id, *_ = segment_ids
    execute_sql(data_dir, f"UPDATE segments SET suppressed = {suppressed} WHERE id = '{other_id}'")
    execute_sql(data_dir, f"DELETE FROM call_embeddings WHERE segment_id = '{other_id}'")
    set_reviews(data_dir, [other_id], verdict)
    for with_suppressed in (False, True):
        results = orca_monitor.find_similar(
            query_id, data_dir, limit=99, suppressed=with_suppressed
        )
        assert (other_id in {result["id"] for result in results}) == (is_listed or with_suppressed)


def test_clips_give_the_same_results_as_stored_embeddings(data_dir, example):
    execute_sql(data_dir, "DELETE FROM call_embeddings")
    results = orca_monitor.find_similar(example[0], data_dir, limit=1_000)
    assert get_locations(results) == get_locations(example[1])
    expected = [result["similarity"] for result in example[1]]
    assert [result["similarity"] for result in results] == pytest.approx(expected, abs=0.02)
    shutil.rmtree(data_dir / "clips")
    assert orca_monitor.find_similar(example[0], data_dir, limit=1_000) == results


def test_station_stores_the_embeddings_and_does_not_log_them(example, make_station):
    station = make_station(make_replay_source(example[0]))
    events = map(json.loads, run_monitor("run", *station.config).stdout.splitlines())
    (segment,) = (event for event in events if event["event"] == "segment")
    assert not any("embedding" in key for key in segment)
    shutil.rmtree(station.data_directory / "clips")
    (result,) = orca_monitor.find_similar(example[0], station.data_directory, limit=1)
    assert (result["id"], "file" in result) == (segment["id"], False)
    assert result["similarity"] > 0.99


def test_calls_are_located_in_segments_that_were_stored_without_any(data_dir, example):
    execute_sql(data_dir, "UPDATE segments SET calls = NULL")
    results = orca_monitor.find_similar(example[0], data_dir, limit=1_000)
    assert len(results) == pytest.approx(len(example[1]), abs=2)
    assert results[0]["start_s"] == pytest.approx(example[1][0]["start_s"], abs=0.25)
    assert results[0]["end_s"] == pytest.approx(example[1][0]["end_s"], abs=0.25)


def test_unreadable_clip_is_reported_and_indexed_once_restored(data_dir, example, segment_ids):
    execute_sql(data_dir, "DELETE FROM call_embeddings")
    with open_snapshot(data_dir) as store:
        path = data_dir / get_segments_by_id(store, segment_ids[1:2])[0]["clip"]
    content = path.read_bytes()
    path.write_bytes(b"corrupt")
    with pytest.warns(UserWarning, match=r"^1 segment not searched"):
        results = orca_monitor.find_similar(example[0], data_dir, limit=1_000)
    assert {result["id"] for result in results} == set(segment_ids) - {segment_ids[1]}
    with pytest.raises(OrcaError, match="no readable clip"):
        orca_monitor.find_similar(segment_ids[1], data_dir)
    path.write_bytes(content)
    assert len(orca_monitor.find_similar(example[0], data_dir, limit=1_000)) == len(example[1])


def test_read_only_store_is_indexed_in_a_temporary_copy(data_dir, segment_ids):
    execute_sql(data_dir, "DELETE FROM call_embeddings")
    (data_dir / "station.sqlite").chmod(0o444)
    data_dir.chmod(0o555)
    command = *DROP_PRIVILEGES, COMMAND, "search", segment_ids[0], "--data-dir", data_dir
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    data_dir.chmod(0o755)
    assert (result.returncode, segment_ids[1] in result.stdout) == (0, True), result.stderr
    assert "read-only and not fully indexed" in result.stderr
    assert f"indexing the clips of {len(segment_ids)} segment" in result.stderr
    assert execute_sql(data_dir, "SELECT * FROM call_embeddings") == []


def test_file_without_a_detection_is_searched_by_its_loudest_excerpt(data_dir, tmp_path):
    noise = 0.001 * np.random.default_rng(0).standard_normal(30 * 8_000)
    noise[24 * 8_000 : 25 * 8_000] *= 10
    soundfile.write(tmp_path / "noise.wav", noise, 8_000)
    with pytest.warns(UserWarning, match="the detector found no call"):
        (result,) = orca_monitor.find_similar(tmp_path / "noise.wav", data_dir, limit=1)
    assert result["query_start_s"] == pytest.approx(23.5, abs=0.3)


def test_invalid_input_names_its_cause(data_dir, example, tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "silent.wav", np.zeros(8_000), 8_000)
    soundfile.write(tmp_path / "long.flac", np.zeros(3_700_000, np.int16), 1_000)
    for query, message in {
        "a-0": "no such audio file, and no segment with this id",
        "\udcff" * 300: "no such audio file",
        tmp_path: "not a regular file",
        tmp_path / "text.wav": "not an audio file",
        tmp_path / "silent.wav": "the audio is silent",
        tmp_path / "long.flac": "at most 60 min",
    }.items():
        with pytest.raises(OrcaError, match=message):
            orca_monitor.find_similar(query, data_dir)
    with pytest.raises(OrcaError, match=r"station\.sqlite not found"):
        orca_monitor.find_similar(example[0], tmp_path)
    with pytest.raises(OrcaError, match="limit: expected 1 to"):
        orca_monitor.find_similar(example[0], data_dir, limit=0)
    execute_sql(data_dir, "DELETE FROM segments")
    assert orca_monitor.find_similar(example[0], data_dir) == []
