import struct

import numpy as np
import pytest
import soundfile

from orca_monitor.audio.decoding import AudioFile, read_audio
from orca_monitor.errors import OrcaError

RATE_HZ = 16_000


def make_noise(seconds=3, channels=1):
    return np.random.default_rng(0).uniform(-0.5, 0.5, (seconds * RATE_HZ, channels))


def write_audio(path, samples, subtype=None):
    soundfile.write(path, samples, RATE_HZ, subtype)
    return path


def read_corrupt_file(path):
    """Return the audio that a corrupt file yields, and the message that it then raises."""
    blocks = []
    with AudioFile(path) as file, pytest.raises(OrcaError, match=path.name) as raised:
        blocks.extend(file.read_blocks())
    return np.concatenate(blocks), str(raised.value)


@pytest.mark.parametrize("channels", [1, 2, 8])
@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        ("a.wav", "PCM_U8"),
        ("a.WAV", "PCM_16"),
        ("a.wav", "PCM_24"),
        ("a.wav", "FLOAT"),
        ("a.wav", "DOUBLE"),
        ("a.flac", "PCM_24"),
        ("a.aiff", "PCM_16"),
        ("a.w64", "PCM_16"),
        ("a.rf64", "PCM_32"),
    ],
)
def test_lossless_formats_match_libsndfile(tmp_path, name, subtype, channels):
    path = write_audio(tmp_path / name, make_noise(channels=channels), subtype)
    samples, rate_hz = read_audio(path)
    assert (rate_hz, samples.dtype) == (RATE_HZ, np.float32)
    np.testing.assert_allclose(samples, soundfile.read(path, always_2d=True)[0], atol=1e-7)


@pytest.mark.parametrize(("name", "channels"), [("a.mp3", 2), ("a.ogg", 2), ("a.ogg", 8)])
def test_lossy_formats_preserve_length_and_channels(tmp_path, name, channels):
    samples, _ = read_audio(write_audio(tmp_path / name, make_noise(channels=channels)))
    assert samples.shape == (pytest.approx(3 * RATE_HZ, abs=600), channels)


def test_blocks_do_not_exceed_requested_duration(tmp_path):
    with AudioFile(write_audio(tmp_path / "a.wav", make_noise())) as file:
        assert [len(block) for block in file.read_blocks(0.8)] == [12_800] * 3 + [9_600]


def test_nan_samples_are_preserved(tmp_path):
    samples = make_noise()
    samples[100:200] = np.nan
    assert np.isnan(read_audio(write_audio(tmp_path / "a.wav", samples, "FLOAT"))[0]).sum() == 100


@pytest.mark.parametrize("declared_bytes", [0, 2000])
def test_unfinalized_wav_header_loses_no_audio(tmp_path, declared_bytes):
    path = write_audio(tmp_path / "a.wav", make_noise())
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", declared_bytes) + content[44:])
    samples, message = read_corrupt_file(path)
    assert len(samples) == 3 * RATE_HZ
    assert "not finalized" in message


def test_trailing_metadata_is_not_decoded_as_audio(tmp_path):
    path = write_audio(tmp_path / "a.wav", make_noise())
    path.write_bytes(path.read_bytes() + b"guan" + struct.pack("<I", 400) + b"x" * 400)
    assert len(read_audio(path)[0]) == 3 * RATE_HZ


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.aiff"])
def test_non_utf8_title_is_tolerated(tmp_path, name):
    path = tmp_path / name
    with soundfile.SoundFile(path, "w", RATE_HZ, 1) as file:
        file.title = "Tromso"
        file.write(make_noise())
    assert b"Tromso" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Tromso", "Tromsø".encode("latin-1")))
    assert len(read_audio(path)[0]) == 3 * RATE_HZ


@pytest.mark.parametrize(
    "name", ["a.wav", "a.flac", "a.aiff", "a.w64", "a.caf", "a.au", "a.mp3", "a.ogg"]
)
def test_truncated_file_yields_recoverable_audio_then_raises(tmp_path, name):
    path = write_audio(tmp_path / name, make_noise(20))
    assert len(read_audio(path)[0]) == 20 * RATE_HZ
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    samples, message = read_corrupt_file(path)
    assert len(samples) / RATE_HZ == pytest.approx(10, abs=1.5 if name == "a.ogg" else 0.3)
    assert "truncated" in message


def test_corruption_does_not_shift_later_audio(tmp_path):
    path = write_audio(tmp_path / "a.flac", make_noise(10))
    original, _ = read_audio(path)
    content = path.read_bytes()
    path.write_bytes(content[:100_000] + content[130_000:])
    samples, _ = read_corrupt_file(path)
    assert np.isnan(samples).any()
    np.testing.assert_array_equal(samples[7 * RATE_HZ :], original[7 * RATE_HZ :])


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"field notes\n" * 50, "not an audio file")],
)
def test_unreadable_file_error_has_name_and_cause(tmp_path, content, cause):
    path = tmp_path / "a.wav"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(OrcaError, match=f"a.wav: .*{cause}"):
        read_audio(path)


def test_filename_with_colon_is_not_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "data:03:36.wav", make_noise())
    assert read_audio("data:03:36.wav")[1] == RATE_HZ


@pytest.mark.parametrize("declared_bytes", [0, 2000])
def test_unfinalized_rf64_header_loses_no_audio(tmp_path, declared_bytes):
    path = tmp_path / "a.wav"
    soundfile.write(path, make_noise(), RATE_HZ, format="RF64")
    content = path.read_bytes()
    path.write_bytes(content[:28] + struct.pack("<Q", declared_bytes) + content[36:])
    samples, message = read_corrupt_file(path)
    assert len(samples) == 3 * RATE_HZ
    assert "not finalized" in message


@pytest.mark.parametrize("name", ["a.w64", "a.aiff", "a.caf"])
def test_stale_header_loses_no_audio(tmp_path, name):
    path = write_audio(tmp_path / name, make_noise(1))
    path.write_bytes(path.read_bytes() + (make_noise(7) * 30_000).astype(np.int16).tobytes())
    samples, message = read_corrupt_file(path)
    assert len(samples) == 8 * RATE_HZ
    assert "not finalized" in message


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("suffix", [".w64", ".aiff", ".caf", ".wav"])
def test_file_of_a_killed_writer_is_read_to_its_end(tmp_path, suffix, subtype):
    path, copy = tmp_path / f"a{suffix}", tmp_path / f"killed{suffix}"
    with soundfile.SoundFile(path, "w", RATE_HZ, 2, subtype) as file:
        file.write(make_noise(channels=2))
        copy.write_bytes(path.read_bytes())
    samples, message = read_corrupt_file(copy)
    np.testing.assert_array_equal(samples, read_audio(path)[0])
    assert "not finalized" in message


def test_reading_stops_at_the_end_sample(tmp_path):
    path = write_audio(tmp_path / "a.wav", make_noise())
    with AudioFile(path) as file:
        samples = np.concatenate(list(file.read_blocks(0.5, start=1000, end=20_000)))
    np.testing.assert_array_equal(samples, read_audio(path)[0][1000:20_000])
