"""Locate the audio file that a label refers to, even if it has been moved."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, NoReturn

from orca_models.labels.parsing import normalize_name
from orca_models.labels.table import Column, Row
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.paths import VIDEO_SUFFIXES, has_audio_suffix, walk_files
from orca_monitor.errors import OrcaError

_LABEL_FILE_SUFFIX = re.compile(
    r"(\.(wav|flac|aiff?|mp3))?(\.table\.?\d+)?([._ -](selections|labels?|annotations?))?$"
)
_RAVEN_TABLE_SUFFIX = re.compile(r"(\.[a-z]+)+\.selections$", re.IGNORECASE)
_NAME_SUFFIX = re.compile(r"[._ (-]+(?=[^\W\d_]|(?:19|20)\d\d-?\d\d-?\d\d(?![_T]?\d))")
"""The start of a word or a date. Another number may identify a different recording."""


class AudioLength(NamedTuple):
    duration_s: float
    rate_hz: int


def read_audio_length(path: Path) -> AudioLength:
    """Return the length that the header declares, without decoding."""
    with AudioFile(path) as file:
        return AudioLength(file.declared_samples / file.rate_hz, file.rate_hz)


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory`, sorted and without hidden ones."""
    return sorted(map(Path, walk_files(str(directory), raise_error)))


def raise_error(error: OrcaError) -> NoReturn:
    raise error


class RecordingLocator:
    """Searches `audio_path` (a directory or one file), or by default the label file's directory.

    A missing recording raises `OrcaError`, or is returned as None with `skip_missing`.
    """

    def __init__(self, audio_path: Path | None, skip_missing: bool = False) -> None:
        self._audio_path, self._skip_missing = audio_path, skip_missing
        self._stem_indexes: dict[Path, dict[str, list[Path]]] = {}
        self.read_length = cache(read_audio_length)
        self.list_recordings = cache(_list_recordings)

    def with_default_directory(
        self, directory: Path, skip_missing: bool = False
    ) -> RecordingLocator:
        """Return a locator that searches `directory` unless `audio_path` is set."""
        return RecordingLocator(self._audio_path or directory, self._skip_missing or skip_missing)

    def resolve_rows(self, rows: Iterable[Row], column: Column) -> Iterator[tuple[Row, Path]]:
        """Yield each row of a manifest with the recording that its `column` names."""
        paths: dict[str, Path | None] = {}
        for row in rows:
            if (name := row.require_value(column)) not in paths:
                paths[name] = self.find_recording_by_name(name, row.table.path, row.location)
            if path := paths[name]:
                yield row, path

    def find_recording_by_name(self, name: str, label_file: Path, location: object) -> Path | None:
        root, reference = self._audio_path or label_file.parent, PureWindowsPath(name)
        directories = [label_file.parent, root] if label_file.is_relative_to(root) else [root]
        for directory in directories:
            # Unlike Path.is_file, os.path.isfile returns False for an overlong name.
            if os.path.isfile(path := directory / name.replace("\\", "/")):  # noqa: PTH113
                return path
        stem = reference.stem if has_audio_suffix(Path(reference.name)) else reference.name
        matches = self._list_recordings_by_stem(root, stem)
        if not reference.anchor and root.is_dir():
            # "noise/1.wav" must not match "orca/1.wav".
            matches = [p for p in matches if _have_matching_parents(p.relative_to(root), reference)]
        exact_matches = [
            p for p in matches if normalize_name(p.name) == normalize_name(reference.name)
        ]
        return self._require_unique_recording(exact_matches or matches, name, location)

    def find_recording_for_label_file(self, label_file: Path) -> Path | None:
        """Return the recording that `label_file` is named after."""
        if self._audio_path and self._audio_path.is_file():
            return self._audio_path
        matches = self._list_recordings_by_label_stem(label_file)
        return self._require_unique_recording(matches, _get_recording_stem(label_file), label_file)

    def find_recording_by_label_stem(self, label_file: Path) -> Path | None:
        """Return the recording that `label_file` is named after, or None if it is not unique."""
        matches = self._list_recordings_by_label_stem(label_file)
        return matches[0] if len(matches) == 1 else None

    def list_matching_recordings(self, label_file: Path) -> list[Path]:
        """Return the recordings named like `label_file`, preferring those in its directory."""
        root = self._audio_path or label_file.parent
        matches = (
            self._list_recordings_by_stem(root, label_file.stem)
            or self._list_recordings_by_stem(root, _get_recording_stem(label_file))
            or self._list_recordings_by_stem(root, _RAVEN_TABLE_SUFFIX.sub("", label_file.stem))
        )
        return _prefer_directory(matches, label_file.parent)

    def _list_recordings_by_label_stem(self, label_file: Path) -> list[Path]:
        """Also accept the longest recording name that precedes a suffix, such as "_checked"."""
        if matches := self.list_matching_recordings(label_file):
            return matches
        root, stem = self._audio_path or label_file.parent, label_file.stem
        for suffix in reversed(list(_NAME_SUFFIX.finditer(stem))):
            if matches := self._list_recordings_by_stem(root, stem[: suffix.start()]):
                return _prefer_directory(matches, label_file.parent)
        return []

    def _list_recordings_by_stem(self, root: Path, stem: str) -> list[Path]:
        if root not in self._stem_indexes:
            self._stem_indexes[root] = defaultdict(list)
            for path in filter(has_audio_suffix, list_files(root) if root.is_dir() else [root]):
                self._stem_indexes[root][normalize_name(path.stem)].append(path)
        return self._stem_indexes[root].get(normalize_name(stem), [])

    def _require_unique_recording(
        self, matches: list[Path], name: str, location: object
    ) -> Path | None:
        matches = [path for path in matches if path.suffix.lower() not in VIDEO_SUFFIXES] or matches
        if len(matches) > 1:
            raise OrcaError(
                f'{location}: recording "{name}" matches both {matches[0]} and {matches[1]}; '
                "select one with --audio"
            )
        if not matches and not self._skip_missing:
            raise OrcaError(
                f'{location}: no recording "{name}" found; pass its directory with --audio, '
                "or skip missing recordings with --skip-missing"
            )
        return matches[0] if matches else None


def _list_recordings(directory: Path) -> list[Path]:
    return sorted(filter(has_audio_suffix, directory.glob("[!.]*")))


def _prefer_directory(paths: list[Path], directory: Path) -> list[Path]:
    return [path for path in paths if path.parent == directory] or paths


def _get_recording_stem(label_file: Path) -> str:
    return _LABEL_FILE_SUFFIX.sub("", label_file.stem.lower(), count=1)


def _have_matching_parents(path: Path, reference: PureWindowsPath) -> bool:
    pairs = zip(reversed(path.parent.parts), reversed(reference.parent.parts), strict=False)
    return all(normalize_name(actual) == normalize_name(expected) for actual, expected in pairs)
