"""Scan files laid out as recorders and stream archives write them."""

import struct
import warnings
from datetime import UTC, datetime
from pathlib import Path

import av
import numpy as np
import pytest

from orca_monitor import scan
from tests.support.tone_detector import RATE_HZ, make_tone_audio

START = datetime(2021, 6, 10, 16, tzinfo=UTC)


@pytest.fixture
def scan_directory(tmp_path, monkeypatch, tone_detector_settings):
    """Return a function that gives each segment's seconds from START, the segments and warnings."""
    monkeypatch.chdir(tmp_path)

    def run_scan(**options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            segments = scan(".", **tone_detector_settings, **options)
        times = [s["start_time"] and datetime.fromisoformat(s["start_time"]) for s in segments]
        offsets_s = [time and (time - START).total_seconds() for time in times]
        messages = (str(warning.message) for warning in caught if warning.category is UserWarning)
        return offsets_s, segments, "\n".join(messages)

    return run_scan


def make_pcm(length_s=8, intervals=((3, 5),), rate_hz=RATE_HZ):
    return (make_tone_audio(length_s, intervals, rate_hz) * 32767).astype("<i2").tobytes()


def make_chunk(chunk_id, content):
    return chunk_id + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def make_audiomoth_comment(time):
    comment = f"Recorded at {time} by AudioMoth 0123456789ABCDEF at medium gain.\0"
    return make_chunk(b"LIST", b"INFO" + make_chunk(b"ICMT", comment.encode()))


def make_guano_chunk(time):
    return make_chunk(b"guan", f"GUANO|Version: 1.0\nTimestamp: {time}\n".encode())


def make_bext_chunk(time, originator="ZOOM F6", since_midnight_s=0):
    fields = originator.encode(), time.encode(), round(since_midnight_s * RATE_HZ)
    return make_chunk(b"bext", struct.pack("<256x32s32x18sQ256x", *fields))


def write_wav(name, pcm, before=b"", after=b""):
    header = make_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, RATE_HZ, 2 * RATE_HZ, 2, 16))
    body = b"WAVE" + header + before + make_chunk(b"data", pcm) + after
    Path(name).write_bytes(make_chunk(b"RIFF", body))


def approximate_times(*times_s):
    return pytest.approx(list(times_s), abs=0.3)


@pytest.mark.parametrize(
    ("name", "has_conflict"),
    [("20210610_090000.WAV", True), ("20210610_160000.WAV", False), ("test.wav", False)],
)
@pytest.mark.parametrize(
    "chunks",
    [
        {"before": make_audiomoth_comment("09:00:00 10/06/2021 (UTC-7)")},
        {"before": make_audiomoth_comment("21:30:00 10/06/2021 (UTC+5:30)")},
        {"before": make_audiomoth_comment("16:00:00 10/06/2021")},
        {"after": make_guano_chunk("2021-06-10 09:00:00-7:00")},
        {},
    ],
    ids=["audiomoth", "audiomoth-half-hour", "audiomoth-without-zone", "guano", "soundtrap"],
)
def test_metadata_gives_the_start_time(scan_directory, name, has_conflict, chunks):
    write_wav(name, make_pcm(), **chunks)
    if not chunks:
        log = '<ST><PROC_EVENT><WavFileHandler SamplingStartTimeUTC="2021-06-10T16:00:00"/>'
        Path(name).with_suffix(".log.xml").write_text(log)
    times_s, _, warning = scan_directory()
    assert times_s == approximate_times(3)
    assert "conflicts" in warning if has_conflict else not warning


def test_time_zone_applies_to_metadata_without_one(scan_directory):
    write_wav("a.wav", make_pcm(), after=make_guano_chunk("2021-06-10T09:00:00"))
    assert scan_directory(time_zone="-07:00")[0] == approximate_times(3)


@pytest.mark.parametrize(
    ("name", "chunk", "expected_s", "expected_warning"),
    [
        ("a.wav", make_bext_chunk("2021-06-1009:00:00"), 3, ""),
        ("a.wav", make_bext_chunk("2021:06:1009.00.00", since_midnight_s=32_400.9), 3.9, ""),
        ("20210610_090000.wav", make_bext_chunk("2022-01-0112:00:00"), 3, "the name was used"),
        ("a.wav", make_bext_chunk("2022-01-0112:00:00", "REAPER"), None, "no start time"),
        ("a.wav", make_bext_chunk(""), None, "no start time"),
        ("a.wav", make_bext_chunk("2021-06-10"), None, "cannot be read"),
    ],
    ids=["time", "sample-count", "name", "editor", "unset", "incomplete"],
)
def test_broadcast_wav_time_is_used_unless_it_may_be_an_exports(
    scan_directory, name, chunk, expected_s, expected_warning
):
    write_wav(name, make_pcm(), chunk)
    times_s, _, warning = scan_directory(time_zone="-07:00")
    assert times_s == (approximate_times(expected_s) if expected_s else [None])
    assert expected_warning in warning if expected_warning else not warning


def test_time_pattern_overrides_stale_metadata(scan_directory):
    write_wav("20210610_160100.wav", make_pcm(), make_guano_chunk("2021-06-10T16:00:00Z"))
    times_s, _, warning = scan_directory(time_pattern="%Y%m%d_%H%M%S")
    assert times_s == approximate_times(63)
    assert "the name was used" in warning


@pytest.mark.parametrize("chunk", [make_guano_chunk("noon"), make_chunk(b"harp", b"\1\2")])
def test_invalid_metadata_is_reported_and_the_name_is_used(scan_directory, chunk):
    write_wav("20210610_160000.wav", make_pcm(), chunk)
    times_s, _, warning = scan_directory()
    assert times_s == approximate_times(3)
    assert "cannot be read" in warning


@pytest.mark.parametrize(("version", "jobs"), [(1, 1), (2, 2)])
def test_harp_cycles_have_their_own_times(scan_directory, version, jobs):
    extra = bytes(4 * (version == 2))
    header = struct.pack(
        "<B10s4s4s8sB8sHiih", version, b"V2", b"DL", b"A", b"B", 1, b"C", 3, 0, 0, 90
    )
    header += extra + bytes(8)
    for minute, second in ((0, 0), (0, 8), (10, 0)):
        fields = 21, 6, 10, 16, minute, second, 0, 0, 16 * RATE_HZ, 0, RATE_HZ, 1
        header += struct.pack("<6BH4IB7x", *fields) + extra
    pcm = make_pcm(24, [(7, 9), (14, 15.5), (17, 19)])
    write_wav("SITE_210610_160000.x.wav", pcm, make_chunk(b"harp", header))
    times_s, segments, warning = scan_directory(jobs=jobs)
    assert times_s == approximate_times(7, 14, 601)
    assert [segment["start_s"] for segment in segments] == approximate_times(7, 14, 17)
    assert not warning


def test_triggered_audiomoth_file_has_true_times(scan_directory):
    marker = struct.pack("<32h448x", *[1 if 5000 >> bit & 1 else -1 for bit in range(32)])
    first = make_pcm()[: 120 * 512 - 44]
    write_wav("20210610_160000T.WAV", first + marker + marker + make_pcm() + marker)
    resume_s = (len(first) / 2 + 2 * 5000 * 256) / RATE_HZ
    assert scan_directory()[0] == approximate_times(3, resume_s + 3)


def write_stream_files(directory, first_number, file_count, intervals, start_s=0):
    """Write an HLS stream in files of about 4 s."""
    Path(directory).mkdir()
    samples = make_tone_audio(4 * file_count, intervals, 16_000).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "fltp", "mono")
    frame.sample_rate, frame.pts = 16_000, round(start_s * 16_000)
    options = {
        "segment_time": "4",
        "segment_format": "mpegts",
        "segment_start_number": str(first_number),
    }
    with av.open(f"{directory}/live%03d.ts", "w", "segment", options) as container:
        stream = container.add_stream("aac", 16_000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode()])


def test_archived_stream_is_joined_except_at_a_missing_file(scan_directory):
    write_stream_files("1623340800", 998, 5, [(6, 10), (17, 19)])
    Path("1623340800/live1001.ts").unlink()
    times_s, segments, warning = scan_directory()
    assert times_s == approximate_times(6, 17)
    assert segments[0]["end_s"] - segments[0]["start_s"] == pytest.approx(4, abs=0.5)
    assert not warning


def test_archived_stream_without_its_first_files_has_true_times(scan_directory):
    write_stream_files("1623340800", 150, 1, [(1, 3)], start_s=601.4)
    assert scan_directory()[0] == approximate_times(601)


def test_archived_stream_is_dated_by_its_playlist_or_reported(scan_directory):
    write_stream_files("stream", 0, 3, [(3, 6)])
    times_s, _, warning = scan_directory()
    assert times_s == [None]
    assert "no start time" in warning
    Path("stream/live.m3u8").write_text(
        "#EXTM3U\n#EXT-X-PROGRAM-DATE-TIME:2021-06-10T16:00:04Z\n#EXTINF:4,\nlive001.ts\n"
    )
    assert scan_directory()[0] == approximate_times(3)
