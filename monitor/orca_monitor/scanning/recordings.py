"""Describe each file to scan, from its name and its header."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.filename_times import FilenameTime, FilenameTimeParser
from orca_monitor.audio.metadata import RecorderMetadata, read_recorder_metadata
from orca_monitor.audio.stream_archives import (
    split_stream_name,
)
from orca_monitor.errors import OrcaError
from orca_monitor.timestamps import NS_PER_S, samples_to_ns

_COUNTER_SUFFIX = re.compile(r"(?:(?<![a-z\d])|(?<=file)|(?<=part))\d+$")
NO_METADATA = RecorderMetadata()


@dataclass(frozen=True, slots=True)
class Recording:
    """A file to scan, or its part from `first_sample` if it has pauses. `path` is as specified.

    `start_candidates_ns` holds each time at which it may start. `recorder` is the rest of the
    name without a trailing `counter`, which may number either files or recorders.
    `sample_count` is 0 for an unreadable file, and may be an estimate unless `needs_exact_length`.
    `end_sample` is None at the end of the file. `stream_offset_ns` is the position in an archived
    stream, which may have no start time.
    """

    path: str
    absolute_path: str
    start_candidates_ns: tuple[int, ...] = ()
    recorder: str | None = None
    counter: int | None = None
    needs_exact_length: bool = False
    size_and_mtime: tuple[int, int] = (0, 0)
    rate_hz: int = 1
    channels: int = 1
    sample_count: int = 0
    seekable: bool = False
    first_sample: int = 0
    end_sample: int | None = None
    file_sample_count: int = 0
    name_time: FilenameTime | None = None
    resolution_ns: int = 0
    metadata: RecorderMetadata = NO_METADATA
    first_pts_ns: int = 0
    stream_offset_ns: int | None = None

    @property
    def duration_s(self) -> float:
        return self.sample_count / self.rate_hz

    @property
    def file_duration_s(self) -> float:
        """The duration of the audio in all parts of the file."""
        return (self.file_sample_count or self.sample_count) / self.rate_hz

    @property
    def duration_ns(self) -> int:
        return samples_to_ns(self.sample_count, self.rate_hz)

    @property
    def zero_ns(self) -> int | None:
        """The time to which offsets in the file are added, within this part."""
        if self.start_ns is None:
            return None
        return self.start_ns - samples_to_ns(self.first_sample, self.rate_hz)

    @property
    def start_ns(self) -> int | None:
        return self.start_candidates_ns[0] if len(self.start_candidates_ns) == 1 else None

    @property
    def has_ambiguous_start(self) -> bool:
        return len(self.start_candidates_ns) > 1


def parse_file_names(
    paths: list[str], parser: FilenameTimeParser, concatenated: bool
) -> list[Recording]:
    """Return unprobed recordings. A `concatenated` output format needs every exact length."""
    recordings = [_parse_file_name(path, parser) for path in paths]
    file_counts = Counter(file.recorder for file in recordings)
    del file_counts[None]
    concatenated = concatenated and len(recordings) > 1
    return [
        replace(file, needs_exact_length=concatenated or file_counts[file.recorder] > 1)
        for file in recordings
    ]


def probe_recordings(recordings: list[Recording]) -> list[Recording]:
    """Return `recordings` with their formats and lengths. The scan reports any errors."""
    return list(map(_probe_recording, recordings))


def _parse_file_name(path: str, parser: FilenameTimeParser) -> Recording:
    absolute_path = Path(path).absolute()
    parsed = parser.parse_path(absolute_path)
    name = _split_counter(parsed.recorder_key) if parsed else split_stream_name(absolute_path)
    recorder, counter = name or (None, None)
    return Recording(path, str(absolute_path), (), recorder, counter, name_time=parsed)


def _split_counter(recorder_key: str) -> tuple[str, int | None]:
    key = recorder_key.casefold()
    match = _COUNTER_SUFFIX.search(key)
    return (key[: match.start()], int(match[0])) if match else (key, None)


def _probe_recording(recording: Recording) -> Recording:
    with suppress(OSError, OrcaError):
        status = Path(recording.absolute_path).stat()
        recording = replace(recording, size_and_mtime=(status.st_size, status.st_mtime_ns))
        with AudioFile(recording.absolute_path) as file:
            sample_count, metadata = file.declared_samples, read_recorder_metadata(file)
            needs_exact_length = recording.needs_exact_length or metadata.start_time
            if not file.seekable and (needs_exact_length or metadata.parts or not sample_count):
                sample_count = _count_samples(file)
            return replace(
                recording,
                rate_hz=file.rate_hz,
                channels=file.channels,
                sample_count=sample_count,
                seekable=file.seekable,
                metadata=metadata,
                first_pts_ns=round(file.first_pts_s * NS_PER_S),
            )
    return recording


def _count_samples(file: AudioFile) -> int:
    sample_count = 0
    with suppress(OrcaError):
        for block in file.read_blocks():
            sample_count += len(block)
    return sample_count
