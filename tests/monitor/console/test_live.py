import base64
import socket

import numpy as np
import pytest

from orca_monitor.console.listening import LISTENING_RATE_HZ, MAX_DELAY_S, ListeningBuffer
from orca_monitor.console.live import COLUMNS_HZ, WATERFALL_DURATION_S, Waterfall, compute_presence
from orca_monitor.console.media import Region, render_clip_spectrogram
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.output.spectrogram_image import ROW_COUNT
from orca_monitor.transport.frame import Frame
from tests.support.command import run_monitor
from tests.support.console import IDLE_STATUS, run_console


def decode_columns(spectrogram):
    levels = np.frombuffer(base64.b64decode(spectrogram["levels"]), np.uint8)
    return levels.reshape(-1, spectrogram["rows"])


def make_whistle_audio(rate_hz):
    """Return 4 s of white noise with a 3 kHz tone from 2 s to 3 s."""
    samples = np.random.default_rng(0).standard_normal(4 * rate_hz, np.float32) / 1_000
    samples[2 * rate_hz : 3 * rate_hz] += np.sin(6_000 * np.pi * np.arange(rate_hz) / rate_hz) / 400
    return samples


@pytest.mark.parametrize(
    ("change", "headline", "listening"),
    [
        ({}, "No orcas heard", True),
        ({"calling": True}, "Possible orca call", True),
        ({"encounter": "e"}, "Orcas present", True),
        ({"encounter": "e", "lag_s": 200}, "Orcas present", False),
        ({"listening": False}, "Not listening", False),
        ({"fault": "hum", "listening": False}, "Not listening", False),
        ({"lag_s": 200, "recording": True}, "No orcas heard", True),
        ({"lag_s": 200}, "Not listening", False),
    ],
)
def test_absence_is_reported_only_with_usable_audio(change, headline, listening):
    presence = compute_presence(IDLE_STATUS | change)
    assert (presence.headline, presence.listening) == (headline, listening)


def test_isolated_call_is_displayed_until_the_hold_time_expires():
    assert [compute_presence(IDLE_STATUS, age_s).state for age_s in (30, 300)] == [
        "possible",
        "quiet",
    ]


@pytest.mark.parametrize("rate_hz", [16_000, 22_050, 44_100, 192_000])
def test_whistle_is_rendered_at_its_time_and_frequency_at_any_sample_rate(rate_hz):
    samples, waterfall = make_whistle_audio(rate_hz), Waterfall(1)
    for start_index in range(0, len(samples), 4_321):
        block = samples[start_index : start_index + 4_321]
        waterfall.add_frame(Frame("a", 1, start_index, 0, rate_hz, block[:, None]), block)
    clip_spectrogram = render_clip_spectrogram(samples, rate_hz, Region())
    for spectrogram, min_level in (waterfall.get_update(None, 0), 150), (clip_spectrogram, 75):
        columns, row_hz = decode_columns(spectrogram), spectrogram["high_hz"] / ROW_COUNT
        row = columns.mean(axis=0).argmax()
        assert (row + 1) * row_hz == pytest.approx(3_000, abs=row_hz / 2)
        bright_positions = np.flatnonzero(columns[:, row] > min_level) / len(columns)
        assert (bright_positions.min(), bright_positions.max()) == pytest.approx(
            (0.5, 0.75), abs=0.02
        )


def test_waterfall_leaves_gaps_blank_and_returns_only_buffered_columns():
    waterfall, second = Waterfall(1), make_whistle_audio(16_000)[:16_000, None]
    for start_s in 0, 10**6, 10**6 + 3:
        waterfall.add_frame(Frame("a", 1, start_s * 16_000, 0, 16_000, second), second[:, 0])
    columns = decode_columns(waterfall.get_update(1, 5))
    assert len(columns) == WATERFALL_DURATION_S * COLUMNS_HZ
    assert columns.any(axis=1).sum() == pytest.approx(2 * COLUMNS_HZ, abs=2)
    assert len(decode_columns(waterfall.get_update(1, waterfall.end_column - 3))) == 3


@pytest.mark.parametrize(
    "region", [{"start_s": 9}, {"end_s": 1e-9}, {"low_hz": 1e9}, {"high_hz": 1}, {"high_hz": 1e9}]
)
def test_region_outside_the_clip_is_clamped(region):
    spectrogram = render_clip_spectrogram(make_whistle_audio(16_000), 16_000, Region(**region))
    assert decode_columns(spectrogram).size
    assert spectrogram["start_s"] <= spectrogram["end_s"] <= 4
    assert spectrogram["low_hz"] < spectrogram["high_hz"] <= 8_000


def test_listener_gets_contiguous_audio_and_a_slow_one_skips_ahead():
    samples, buffer = make_whistle_audio(48_000), ListeningBuffer()
    cursor, chunks = buffer.read_chunk(None).cursor, []
    for index, block in enumerate(samples.reshape(-1, 4_800)):
        buffer.add_frame(Frame("a", 1, index * 4_800, 0, 48_000, block[:, None]), block)
        chunk, cursor, _ = buffer.read_chunk(cursor)
        chunks.append(chunk)
    audio = np.concatenate(chunks)
    expected = resample_audio(samples, 48_000, LISTENING_RATE_HZ)
    assert len(audio) > 3.9 * LISTENING_RATE_HZ
    assert audio == pytest.approx(expected[: len(audio)], abs=1e-5)
    latest = audio[-round(MAX_DELAY_S * LISTENING_RATE_HZ) :]
    assert np.array_equal(buffer.read_chunk(0).samples, latest)
    assert len(latest) < 2 * LISTENING_RATE_HZ


@pytest.mark.slow
def test_console_sends_ready_and_watchdog_notifications_to_systemd(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(90)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{systemd.getsockname()[1:].decode()}")
        with run_console(tmp_path / "data"):
            assert [systemd.recv(64) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]


@pytest.mark.slow
def test_port_in_use_is_a_one_line_error(console, tmp_path):
    result = run_monitor("console", "--data-dir", tmp_path, "--port", console.port)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "already in use" in result.stderr
