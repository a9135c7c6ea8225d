"""`scan --data-dir`, through the Python API, which shares its code with the command."""

import shutil
import sqlite3
import struct
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

import orca_monitor
from orca_monitor.analysis.site_filter import SiteFilter, normalize_rows
from orca_monitor.errors import UsageError
from orca_monitor.filter_training.state import (
    APPLIED_FILTER_PATH,
    FittedFilter,
    read_active_detector,
    write_fitted_filter,
)
from orca_monitor.scanning import store_writer
from orca_monitor.scanning.store_writer import ScanStoreWriter
from orca_monitor.storage.clips import read_embeddings
from orca_monitor.storage.encounters import get_reviewed_encounters
from orca_monitor.storage.queries import Period, open_snapshot
from orca_monitor.timestamps import NS_PER_S, datetime_to_ns
from tests.monitor.scanning.test_recorder_files import make_pcm, write_wav
from tests.support.tone_detector import RATE_HZ, make_tone_audio, write_tone_detector

START = datetime(2024, 6, 1, 12, tzinfo=UTC)
START_NS = datetime_to_ns(START)
TABLES = "recordings", "segments", "clips", "listening", "gaps", "encounters", "tallies"


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = write_tone_detector(tmp_path / "tone.onnx", with_species=True)
    defaults = {"model": model, "call_type_model": False, "data_dir": "data"}
    return lambda paths="card", **options: orca_monitor.store_recordings(
        paths, **defaults | options
    )


def write_recording(minute, audio, directory="card", name="site_%Y%m%d_%H%M%S.wav"):
    """`audio` is samples, or the tones in one minute."""
    samples = audio if isinstance(audio, np.ndarray) else make_tone_audio(60, audio)
    path = Path(directory, (START + timedelta(minutes=minute)).strftime(name))
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, RATE_HZ, "FLOAT" if path.suffix == ".wav" else "PCM_16")
    return path


def write_continuous_files(minutes):
    tones = [(10, 14), (50, 175), (179.7, 180.4), (200, 204, "humpback"), (290, 295)]
    parts = np.split(make_tone_audio(300, tones), 5)
    for minute in minutes:
        write_recording(minute, parts[minute])


def query(statement, data_dir="data"):
    with closing(sqlite3.connect(Path(data_dir, "station.sqlite"))) as connection, connection:
        return connection.execute(statement).fetchall()


def get_intervals(table, column):
    times = f"(start_ns - {START_NS}) / 1e9, (end_ns - {START_NS}) / 1e9"
    return query(f"SELECT {times}, {column} FROM {table} ORDER BY start_ns")


def dump_store(data_dir="data"):
    tables = {t: sorted(query(f"SELECT * FROM {t}", data_dir), key=repr) for t in TABLES}
    clips = sorted(path.name for path in Path(data_dir).glob("clips/*/*.flac"))
    return tables | {"files": clips}


def review_segments(verdict, condition="true"):
    query(
        "INSERT INTO reviews (id, verdict, reviewed_ns) "
        f"SELECT id, '{verdict}', 0 FROM segments WHERE {condition}"
    )


def test_duty_cycled_files_are_stored_at_their_own_times(scan):
    write_recording(0, [(10, 18)])
    write_recording(10, [(30, 33, "humpback")])
    scan(source="north")
    assert get_intervals("segments", "suppressed") == [(10, 18, None), (630, 633, "species")]
    assert get_intervals("listening", "fault") == [(0, 60, None), (600, 660, None)]
    assert get_intervals("gaps", "cause") == [(60, 600, "not_recording")]
    assert get_intervals("encounters", "source") == [(10, 18, "north")]
    (path, offset_s, model), _ = query(
        "SELECT path, offset_s, model FROM clips JOIN segments USING (id)"
    )
    assert (soundfile.info(f"data/{path}").duration, offset_s) == (12, 2)
    assert len(read_embeddings(Path("data", path), model)) == 80


def test_encounter_window_counts_only_recorded_audio(scan):
    tones_by_minute = {0: [(20, 24)], 10: [(20, 24)], 20: [], 30: [], 40: [(5, 9)], 200: [(5, 9)]}
    for minute, tones in tones_by_minute.items():
        write_recording(minute, tones)
    scan()
    assert get_intervals("encounters", "segments") == [(20, 624, 2)]


@pytest.mark.parametrize(("call_count", "expected"), [(2, "retracted"), (3, None)])
def test_reviews_recheck_an_encounter_in_recorded_audio(scan, call_count, expected):
    for index in range(call_count):
        write_recording(10 * index, [(20, 24)])
    scan()
    review_segments("rejected", f"start_ns < {START_NS + 60 * NS_PER_S}")
    with open_snapshot(Path("data")) as store:
        (encounter,) = get_reviewed_encounters(store, "hydrophone", Period(0, 2 * START_NS))
    assert encounter["review"] == expected


def test_same_files_add_nothing_when_rescanned_copied_or_converted(scan):
    write_continuous_files(range(3))
    scan(source="north")
    expected = dump_store()
    shutil.copytree("card", "copy")
    scan()
    scan("copy")
    write_recording(1, [], "flac", "site_%Y%m%d_%H%M%S.flac")
    with pytest.warns(UserWarning, match="flac: not stored, as a copy"):
        scan("flac", source="north")
    assert dump_store() == expected


@pytest.mark.parametrize("first_minutes", [[0], [0, 1, 2]])
def test_extended_deployment_equals_one_scan(scan, first_minutes):
    write_continuous_files(first_minutes)
    scan()
    write_continuous_files(range(len(first_minutes), 5))
    scan()
    scan(data_dir="reference")
    assert dump_store() == dump_store("reference")


def test_earlier_files_added_later_duplicate_no_segment(scan):
    write_continuous_files([2, 3, 4])
    scan()
    write_continuous_files([0, 1])
    scan()
    scan(data_dir="reference")
    assert dump_store() == dump_store("reference")


@pytest.mark.parametrize("event_count", [14, 27])
def test_scan_resumed_after_a_crash_equals_one_scan(scan, monkeypatch, event_count):
    write_continuous_files(range(5))
    scan(data_dir="reference")
    write_event, remaining = ScanStoreWriter.write_event, iter(range(event_count))

    def write_or_crash(writer, event):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        write_event(writer, event)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store_writer, "COMMIT_INTERVAL_S", 0)
        patch.setattr(ScanStoreWriter, "write_event", write_or_crash)
        scan()
    scan()
    assert dump_store() == dump_store("reference")


def test_unusable_audio_is_reported_and_is_not_effort(scan):
    samples = make_tone_audio(60, [])
    samples[20 * RATE_HZ : 40 * RATE_HZ] = 0
    samples[45 * RATE_HZ : 47 * RATE_HZ] = np.nan
    write_recording(0, samples)
    with pytest.warns(UserWarning, match="20 s of audio is silent|1 gap") as caught:
        scan()
    assert len(caught) == 2
    assert get_intervals("listening", "fault") == [
        (0, 20, None),
        (20, 40, "flat"),
        (40, 45, None),
        (47, 60, None),
    ]
    assert get_intervals("gaps", "cause") == [(45, 47, "not_finite")]


def test_files_without_a_time_have_segments_but_no_effort(scan):
    write_recording(0, [(10, 18)], name="a.wav")
    write_recording(0, [(10, 19)], name="b.wav")
    for _ in range(2):
        with pytest.warns(UserWarning, match="a.wav and 1 more: (stored without a|no start) time"):
            scan()
    assert len(query("SELECT DISTINCT s.start_ns FROM segments s JOIN clips USING (id)")) == 2
    assert query("SELECT * FROM listening") == query("SELECT * FROM encounters") == []


def test_changed_time_zone_needs_overwrite_and_keeps_reviews(scan):
    write_recording(0, [(10, 14), (30, 34)])
    scan()
    review_segments("confirmed", "start_s = 10")
    with pytest.raises(UsageError, match="stored as starting at 2024-06-01T12:00:00"):
        scan(time_zone="-01:00")
    scan(time_zone="-01:00", overwrite=True)
    reviewed = "id IN (SELECT id FROM reviews)"
    assert get_intervals("segments", reviewed) == [(3610, 3614, True), (3630, 3634, False)]
    assert get_intervals("listening", "fault") == [(3600, 3660, None)]
    assert len(dump_store()["files"]) == 2


def test_changed_threshold_needs_overwrite(scan):
    write_recording(0, [(10, 14, "orca", 0.5), (30, 34, "orca", 3)])
    scan()
    (threshold,) = query("SELECT max(score) FROM segments")[0]
    with pytest.raises(UsageError, match="spacing or sensitivity; pass --overwrite"):
        scan(threshold=threshold)
    scan(threshold=threshold, overwrite=True)
    assert get_intervals("segments", "score") == [(30, 34, threshold)]
    assert len(dump_store()["files"]) == 1


def test_truncated_file_is_reported_each_time_and_replaced_by_a_full_copy(scan):
    path = write_recording(0, [(10, 14), (50, 54)])
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])
    for _ in range(2):
        with pytest.raises(orca_monitor.ScanError, match="truncated"):
            scan()
        assert get_intervals("listening", "fault") == [(0, pytest.approx(30, abs=0.01), None)]
    path.write_bytes(content)
    scan()
    scan(data_dir="reference")
    assert dump_store() == dump_store("reference")


def test_applied_site_filter_suppresses_stored_segments_only_on_request(scan):
    write_recording(0, [(10, 18)])
    scan()
    ((path, detector_hash),) = query("SELECT path, model FROM clips JOIN segments USING (id)")
    assert read_active_detector(Path("data")).hash == detector_hash
    noise = normalize_rows(read_embeddings(Path("data", path), detector_hash)[40:41])
    size = noise.shape[1]
    site_filter = SiteFilter("f1", np.zeros(size), np.eye(size), noise, np.eye(size + 2)[-1])
    write_fitted_filter("data" / APPLIED_FILTER_PATH, FittedFilter(site_filter, detector_hash, 1))
    write_recording(10, [(10, 18)])
    scan()
    assert get_intervals("segments", "suppressed") == [(10, 18, None), (610, 618, "f1")]
    scan(overwrite=True)
    assert query("SELECT suppressed FROM segments") == [("f1",), ("f1",)]
    assert query("SELECT * FROM encounters") == []


def test_pause_inside_a_file_is_not_effort(scan):
    pause = struct.pack("<32h448x", *[1 if 5000 >> bit & 1 else -1 for bit in range(32)])
    Path("card").mkdir()
    write_wav("card/20240601_120000T.WAV", make_pcm()[: 120 * 512 - 44] + pause + make_pcm())
    for _ in range(2):
        scan()
    ((pause_start_s, pause_end_s, _),) = get_intervals("gaps", "cause")
    assert (pause_start_s, pause_end_s) == pytest.approx((7.7, 7.7 + 320), abs=0.1)
    file_offset = "(SELECT offset_s FROM recordings WHERE stream = segments.stream) + start_s"
    _, second = get_intervals("segments", file_offset)
    assert second == pytest.approx((pause_end_s + 3, pause_end_s + 5, 7.7 + 3), abs=0.2)


def test_simultaneous_recorders_need_separate_sources(scan):
    write_recording(0, [(10, 14)], "north")
    write_recording(0, [(20, 24)], "south")
    with pytest.raises(UsageError, match="recorded at the same time"):
        scan(["north", "south"])
    assert query("SELECT * FROM recordings") == []
    for name in ("north", "south"):
        scan(name, source=name)
    assert get_intervals("segments", "source") == [(10, 14, "north"), (20, 24, "south")]
