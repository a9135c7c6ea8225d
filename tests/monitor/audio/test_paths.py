import numpy as np
import pytest
import soundfile

from orca_monitor.audio.paths import find_recordings


@pytest.fixture(autouse=True)
def memory_card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "card/day [1]").mkdir(parents=True)
    (tmp_path / "card/__MACOSX").mkdir()
    for name in (
        "a.wav",
        "b.WAV",
        "c.flac",
        "d.txt",
        "._a.wav",
        "day [1]/e.wav",
        "__MACOSX/._f.wav",
    ):
        (tmp_path / "card" / name).touch()
    (tmp_path / "elsewhere.wav").touch()


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("card", "a.wav b.WAV c.flac e.wav"),
        ("card/*", "a.wav b.WAV c.flac e.wav"),
        ("card/*.wav", "a.wav b.WAV"),
        ("card/**/*.wav", "a.wav b.WAV e.wav"),
        ("**/day*/*.wav", "e.wav"),
        ("c*/**", "a.wav b.WAV c.flac e.wav"),
        ("card/day [1]", "e.wav"),
    ],
)
def test_directories_and_globs_give_each_audio_file_once(path, names):
    files = find_recordings([path, path], pytest.fail)
    assert [file.rpartition("/")[2] for file in files] == names.split()


def test_symlink_to_ancestor_is_not_followed(tmp_path):
    (tmp_path / "card/up").symlink_to("..")
    assert len(find_recordings(["card"], pytest.fail)) == 4


def test_recursive_glob_over_symlink_cycles_gives_each_file_once(tmp_path):
    for name in ("first", "second", "day [1]/parent"):
        (tmp_path / "card" / name).symlink_to(tmp_path / "card")
    files = find_recordings(["card/**/*.wav"], pytest.fail)
    assert files == ["card/a.wav", "card/b.WAV", "card/day [1]/e.wav"]


def test_numbered_files_are_sorted_by_number(tmp_path):
    names = ["live997.ts", "live1000.ts"]
    for name in names:
        (tmp_path / name).touch()
    assert find_recordings(["*.ts"], pytest.fail) == names


def test_files_with_other_suffixes_are_decoded_or_reported(tmp_path):
    (card := tmp_path / "other").mkdir()
    soundfile.write(card / "a.rec", np.zeros(8000), 8000, format="WAV")
    for name in ("b.MOV", "b.sud", "c.sud", "d.sud", "e.xyz", "photo.jpg"):
        (card / name).write_bytes(bytes(range(256)))
    (card / "CONFIG.INI").write_text("gain=2")
    errors, warnings = [], []
    files = find_recordings(["other"], errors.append, warnings.append)
    assert files == ["other/a.rec", "other/b.MOV"]
    (error,), (warning,) = errors, warnings
    assert str(error).startswith("other/c.sud and 1 more") and "SoundTrap Host" in str(error)
    assert warning.startswith("other/e.xyz: skipped")


def test_glob_without_matches_is_an_error():
    errors = []
    assert find_recordings(["card/*.mp3"], errors.append) == []
    assert "card/*.mp3: no audio files match" in str(errors[0])


def test_tilde_expands_to_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "card"))
    assert find_recordings(["~/a.wav"], pytest.fail) == [str(tmp_path / "card/a.wav")]
