"""Expand paths, directories and glob patterns into audio files."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from orca_monitor.errors import OrcaError
from orca_monitor.text import print_error

ErrorCallback = Callable[[OrcaError], None]

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".webm", ".wmv"}
)
AUDIO_SUFFIXES = VIDEO_SUFFIXES | (
    {".wav", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".flac", ".wv"}
    | {".aac", ".m4a", ".mka", ".mp2", ".mp3", ".oga", ".ogg", ".opus", ".ts", ".wma"}
)
_CONVERSION_HINTS = {
    ".sud": "extract WAV files with SoundTrap Host",
    ".dtg": "extract WAV files with the DTAG tools (d3read)",
    ".dsg": "convert to WAV with Loggerhead's DSG2wav",
    **dict.fromkeys((".wac", ".w4v"), "convert to WAV with Kaleidoscope"),
    **dict.fromkeys((".raw", ".pcm"), "add a header with sox, giving the rate and the encoding"),
}
"""Audio formats that FFmpeg cannot decode."""
_NON_AUDIO_SUFFIXES = frozenset(
    {".csv", ".json", ".log", ".m3u", ".m3u8", ".tsv", ".txt", ".xml", ".partial", ".resume"}
    | {".doc", ".docx", ".ods", ".pdf", ".xls", ".xlsx", ".gif", ".jpeg", ".jpg", ".png", ".tif"}
    | {".db", ".npy", ".npz", ".onnx", ".pt", ".sqlite", ".sqlite-shm", ".sqlite-wal"}
    | {".bcl", ".dwv"}  # A SoundTrap's click detections.
)
_TEXT_PROBE_BYTES = 4096


def has_audio_suffix(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def find_recordings(
    paths: Iterable[str],
    on_error: ErrorCallback,
    warn: Callable[[str], None] = lambda message: print_error(f"warning: {message}"),
) -> list[str]:
    """Return each file once, without normalizing its path. Directories and globs are sorted."""
    files_by_real_path: dict[str, str] = {}
    for argument in paths:
        path = argument if os.path.lexists(argument) else os.path.expanduser(argument)  # noqa: PTH111
        message = "no audio files in this directory; specify the files individually"
        if not os.path.lexists(path) and glob.has_magic(path):
            files = _expand_glob(path, on_error, warn)
            message = "no audio files match; check the pattern"
        elif os.path.isdir(path):  # noqa: PTH112
            files = _select_recordings(walk_files(path, on_error), on_error, warn)
        else:
            files = [path]
        if not files:
            on_error(OrcaError(f"{path}: {message}"))
        for file in files:
            files_by_real_path.setdefault(os.path.realpath(file), file)
    return list(files_by_real_path.values())


def walk_files(directory: str, on_error: ErrorCallback) -> Iterator[str]:
    """Yield each non-hidden file under `directory` recursively, in sorted order."""

    def report_error(error: OSError) -> None:
        on_error(OrcaError(f"{error.filename}: cannot read the directory: {error.strerror}"))

    visited_directories = set()
    for parent, subdirectories, names in os.walk(directory, onerror=report_error, followlinks=True):
        if (real_parent := os.path.realpath(parent)) in visited_directories:
            subdirectories.clear()
            continue
        visited_directories.add(real_parent)
        paths = {name: os.path.join(parent, name) for name in (*subdirectories, *names)}  # noqa: PTH118
        subdirectories[:] = [
            name
            for name in sorted(filter(_is_visible, subdirectories))
            # A symlink to an ancestor is a cycle.
            if not Path(real_parent).is_relative_to(os.path.realpath(paths[name]))
        ]
        yield from (paths[name] for name in sorted(filter(_is_visible, names), key=_pad_number))


def _is_visible(name: str) -> bool:
    """Exclude hidden names, and the sidecar files that macOS adds to memory cards and ZIP files."""
    return not name.startswith(".") and name != "__MACOSX"


def _pad_number(path: str) -> str:
    """Return a sort key that puts "live997.ts" before "live1000.ts"."""
    return re.sub(r"(?<![\dA-F.])\d+(?=\.\w+$)", lambda match: match[0].zfill(20), path)


def _select_recordings(
    files: Iterable[str], on_error: ErrorCallback, warn: Callable[[str], None]
) -> list[str]:
    """Return the recordings among `files`, and report the other files that may contain audio."""
    recordings: list[str] = []
    skipped: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if (suffix := Path(file).suffix.lower()) in AUDIO_SUFFIXES:
            recordings.append(file)
        elif suffix in _CONVERSION_HINTS:
            skipped[suffix].append(file)
        elif suffix not in _NON_AUDIO_SUFFIXES and _is_binary_file(Path(file)):
            (recordings if _is_decodable(file) else skipped[suffix]).append(file)
    # The original of a converted file is often kept, in the same or in another directory.
    stems = {Path(file).stem for file in recordings} if skipped else set()
    for suffix, candidates in skipped.items():
        if unconverted := [file for file in candidates if Path(file).stem not in stems]:
            subject = format_file_list(unconverted)
            if hint := _CONVERSION_HINTS.get(suffix):
                on_error(OrcaError(f"{subject}: cannot decode the {suffix} format; {hint}"))
            else:
                warn(f"{subject}: skipped, unknown format; if it is audio, convert it to WAV")
    return recordings


def format_file_list(paths: list[str]) -> str:
    """Return the first path, and the number of other paths."""
    return paths[0] + (f" and {len(paths) - 1} more" if paths[1:] else "")


def _is_binary_file(path: Path) -> bool:
    """An unreadable file counts as binary, so that it is reported."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return b"\0" in file.read(_TEXT_PROBE_BYTES)
    except OSError:
        return True


def _is_decodable(path: str) -> bool:
    from orca_monitor.audio.decoding import AudioFile  # Importing FFmpeg slows the start-up.

    try:
        with AudioFile(path) as file:
            return next(file.read_blocks(block_s=1), None) is not None
    except OrcaError:
        return False


def _expand_glob(pattern: str, on_error: ErrorCallback, warn: Callable[[str], None]) -> list[str]:
    """Match the suffix case-insensitively, because recorders write either ".wav" or ".WAV"."""
    stem, suffix = os.path.splitext(pattern)  # noqa: PTH122
    if has_literal_suffix := suffix[1:].isalnum():
        suffix = "." + "".join(f"[{letter.lower()}{letter.upper()}]" for letter in suffix[1:])
    files: list[str] = []
    for path in sorted(_match_glob(stem + suffix, on_error), key=_pad_number):
        if not os.path.isdir(path):  # noqa: PTH112
            files.append(path)
        elif has_literal_suffix:
            files += _select_recordings(walk_files(path, on_error), on_error, warn)
        else:
            files += walk_files(path, on_error)
    return files if has_literal_suffix else _select_recordings(files, on_error, warn)


def _match_glob(pattern: str, on_error: ErrorCallback) -> Iterator[str]:
    """Expand "**" with `walk_files`, because `glob` follows symlink cycles."""
    if not (recursive := re.search(r"(?<![^/])\*\*(?![^/])", pattern)):
        yield from glob.glob(pattern)  # noqa: PTH207
        return
    prefix, remainder = pattern[: recursive.start()], pattern[recursive.start() :]
    regex = re.compile(glob.translate(remainder.rstrip("/"), recursive=True))
    for root in glob.glob(prefix) if prefix else [""]:  # noqa: PTH207
        for file in walk_files(root or "./", on_error):
            relative_path = Path(file.removeprefix(root))
            if any(regex.match(str(path)) for path in (relative_path, *relative_path.parents[:-1])):
                yield f"{root}{relative_path}"
