"""Align the numbered MPEG-TS files of an archived HLS stream on one timeline."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

from orca_monitor.timestamps import NS_PER_S, datetime_to_ns

_NUMBERED_NAME = re.compile(r"(.*?)(\d{1,12})\.ts", re.IGNORECASE)
_UNIX_TIME = re.compile(r"1\d{9}")
_MUXER_DELAY_NS = 1_400_000_000
"""The presentation timestamp at which FFmpeg starts an MPEG-TS stream."""


class StreamFile(NamedTuple):
    """`pts_ns` is the presentation timestamp of the file's first sample."""

    number: int
    name: str
    pts_ns: int
    duration_ns: int


def split_stream_name(path: PurePath) -> tuple[str, int] | None:
    """Return the path without its number, which identifies the stream, and the number."""
    match = _NUMBERED_NAME.fullmatch(path.name)
    return (f"{path.parent}/{match[1]}", int(match[2])) if match else None


def compute_stream_offsets_ns(files: Sequence[StreamFile]) -> list[int]:
    """Return each file's offset from the start of the stream. `files` is sorted by number."""
    offsets_ns = [files[0].pts_ns - _MUXER_DELAY_NS if files[0].pts_ns > 2 * NS_PER_S else 0]
    for previous, file in pairwise(files):
        step_ns = file.pts_ns - previous.pts_ns
        if step_ns < previous.duration_ns // 2:  # The timestamps restart in each file, or wrap.
            step_ns = previous.duration_ns * (file.number - previous.number)
        offsets_ns.append(offsets_ns[-1] + step_ns)
    return offsets_ns


def find_stream_start_ns(directory: Path, offsets_ns: dict[str, int]) -> int | None:
    """Return the time of offset 0, given the offset of each file name in `directory`.

    It comes from a playlist's dates, or from a directory named by Unix time, as Orcasound's are.
    """
    for name, start_ns in _iter_playlist_times(directory):
        if name in offsets_ns:
            return start_ns - offsets_ns[name]
    return int(directory.name) * NS_PER_S if _UNIX_TIME.fullmatch(directory.name) else None


def _iter_playlist_times(directory: Path) -> Iterator[tuple[str, int]]:
    import m3u8

    for path in sorted(directory.glob("*.m3u8")):
        with suppress(OSError, ValueError):
            for segment in m3u8.loads(path.read_text(encoding="utf-8-sig")).segments:
                if (timestamp := segment.current_program_date_time) and timestamp.tzinfo:
                    yield segment.uri, datetime_to_ns(timestamp)
