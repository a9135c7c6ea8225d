"""Read the start time and the pauses from a file's metadata or from its sidecar file."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from guano import GuanoFile

from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.filename_times import parse_time_zone
from orca_monitor.audio.headers import iter_wav_chunks
from orca_monitor.errors import UsageError
from orca_monitor.timestamps import NS_PER_MS, samples_to_ns

_MAX_METADATA_BYTES = 4_000_000
_AUDIOMOTH_COMMENT = re.compile(
    r"Recorded at (?P<time>\d\d:\d\d:\d\d(?:\.\d+)?) (?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{4})"
    r"(?: \((?P<zone>UTC[^)]*)\))?"
)
_SOUNDTRAP_START = re.compile(rb"SamplingStartTimeUTC\s*=\s*[\"']([^\"']*)")
# The layout of the "harp" chunk is that of rdxwavhd.m in Scripps's Triton.
_HARP_HEADER = struct.Struct("<B35xH18x")
_HARP_ENTRY = struct.Struct("<6BH4xI16x")
_HARP_TOLERANCE_NS = 2 * NS_PER_MS
# The "bext" chunk is that of EBU Tech 3285: originator, date, time, and samples since midnight.
_BEXT_HEADER = struct.Struct("<256x32s32x10s8sQ")
_AUDIO_EDITOR = re.compile(
    rb"reaper|pro ?tools|audition|\blogic|cubase|nuendo|wavelab|sound ?forge|izotope|audacity|"
    rb"soundminer|davinci|premiere|ardour",
    re.IGNORECASE,
)
# The layout of a triggered file is that of encodeCompressionBuffer in AudioMoth's firmware.
_TRIGGER_BLOCK_SAMPLES, _TRIGGER_COUNT_BITS = 256, 32
_TRIGGERED_FILE = re.compile(r"\dT$|AudioMoth.*(?:threshold|trigger)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class FilePart:
    """Audio without a pause, recorded from `offset_ns` after the file's start time."""

    first_sample: int
    end_sample: int
    offset_ns: int


@dataclass(frozen=True, slots=True)
class RecorderMetadata:
    """`origin` is the source of `start_time`. `parts` is empty for a file without pauses.

    `fault` describes metadata that exists but cannot be used. A time in the file's name takes
    precedence over one that `may_be_export_time`.
    """

    start_time: datetime | None = None
    origin: str = ""
    parts: tuple[FilePart, ...] = ()
    fault: str = ""
    may_be_export_time: bool = False


def read_recorder_metadata(file: AudioFile) -> RecorderMetadata:
    path = Path(file.path)
    chunks, data_offset = _read_chunks(path)
    parts: tuple[FilePart, ...] = ()
    if data_offset and any(map(_TRIGGERED_FILE.search, (path.stem, file.comment))):
        parts = _find_triggered_parts(path, data_offset, file)
    origin = ""
    start_time: datetime | None
    try:
        if b"harp" in chunks:
            origin = "the HARP header"
            start_time, parts = _parse_harp_chunk(chunks[b"harp"], chunks[b"fmt "], file)
        elif match := _AUDIOMOTH_COMMENT.search(file.comment):
            origin = "the AudioMoth comment"
            start_time = _parse_audiomoth_comment(match)
        elif b"guan" in chunks:
            origin = "the GUANO metadata"
            start_time = _parse_guano_chunk(chunks[b"guan"])
        else:
            origin = "the SoundTrap log"
            start_time = _read_soundtrap_log(path.with_suffix(".log.xml"))
        if not start_time and b"bext" in chunks:
            origin = "the Broadcast WAV header"
            start_time = _parse_bext_chunk(chunks[b"bext"], file.rate_hz)
            return RecorderMetadata(start_time, origin, parts, may_be_export_time=True)
    except KeyError, ValueError, OSError, ZeroDivisionError, struct.error, UsageError:
        return RecorderMetadata(parts=parts, fault=f"{origin} cannot be read, and was ignored")
    return RecorderMetadata(start_time, origin, parts)


def _read_chunks(path: Path) -> tuple[dict[bytes, bytes], int]:
    """Return the relevant RIFF chunks by id, and the byte offset of a WAV file's audio, or 0."""
    chunks, data_offset = {}, 0
    with path.open("rb") as file:
        for chunk_id, size in iter_wav_chunks(file):
            if chunk_id == b"data":
                data_offset = file.tell()
            elif chunk_id in (b"fmt ", b"guan", b"harp", b"bext"):
                chunks[chunk_id] = file.read(min(size, _MAX_METADATA_BYTES))
    return chunks, data_offset


def _parse_audiomoth_comment(match: re.Match[str]) -> datetime:
    """Return the timestamp in `match`. Firmware that writes no time zone uses UTC."""
    timestamp = datetime.fromisoformat(match.expand(r"\g<year>-\g<month>-\g<day>T\g<time>"))
    return timestamp.replace(tzinfo=parse_time_zone("", match["zone"]) or UTC)


def _parse_guano_chunk(chunk: bytes) -> datetime | None:
    timestamp = GuanoFile.from_string(chunk).get("Timestamp")
    # The library returns text that it cannot parse, and its time zones cannot be pickled.
    return datetime.fromisoformat(str(timestamp)) if timestamp else None


def _parse_bext_chunk(chunk: bytes, rate_hz: int) -> datetime | None:
    """Return the local origination time, unless it is unset or that of an editor's export."""
    originator, date_field, time_field, sample_count = _BEXT_HEADER.unpack_from(chunk)
    if _AUDIO_EDITOR.search(originator) or not re.search(rb"[1-9]", date_field):
        return None
    digits = re.sub(rb"[^0-9]", b"", date_field + time_field)  # Any separator is allowed.
    if len(digits) != len("YYYYMMDDhhmmss"):
        raise ValueError("the origination date or time is incomplete")
    timestamp = datetime.strptime(digits.decode(), "%Y%m%d%H%M%S")
    # The sample count is more precise, but some recorders write a free-running timecode there.
    midnight = timestamp.replace(hour=0, minute=0, second=0)
    difference_s = sample_count / rate_hz - (timestamp - midnight).total_seconds()
    return timestamp + timedelta(seconds=difference_s if abs(difference_s) < 1 else 0)


def _read_soundtrap_log(path: Path) -> datetime | None:
    """Search the text, because the log of a recorder that lost power is not well-formed XML."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if match := _SOUNDTRAP_START.search(file.read(_MAX_METADATA_BYTES)):
            return datetime.fromisoformat(match[1].decode()).replace(tzinfo=UTC)
    return None


def _parse_harp_chunk(
    chunk: bytes, format_chunk: bytes, file: AudioFile
) -> tuple[datetime, tuple[FilePart, ...]]:
    """Return the first entry's time, and the entries merged where no pause separates them."""
    entries = list(_iter_harp_entries(chunk, file.channels))
    if not entries:
        raise ValueError("the harp chunk has no entries")
    start_time, frame_bytes = entries[0][0], int.from_bytes(format_chunk[12:14], "little")
    parts: list[FilePart] = []
    position, expected_ns = 0, None
    for timestamp, byte_count in entries:
        offset_ns = (timestamp - start_time) // timedelta(milliseconds=1) * NS_PER_MS
        part = FilePart(position, position := position + byte_count // frame_bytes, offset_ns)
        if expected_ns is not None and abs(offset_ns - expected_ns) <= _HARP_TOLERANCE_NS:
            part = FilePart(parts[-1].first_sample, position, parts.pop().offset_ns)
        parts.append(part)
        expected_ns = part.offset_ns + samples_to_ns(position - part.first_sample, file.rate_hz)
    return start_time, tuple(parts) if parts[1:] else ()


def _iter_harp_entries(chunk: bytes, channels: int) -> Iterator[tuple[datetime, int]]:
    """Yield the start time and the byte count of each raw file."""
    version, entry_count = _HARP_HEADER.unpack_from(chunk)
    extra_bytes = 4 * channels if version == 2 else 0
    for index in range(entry_count):
        offset = _HARP_HEADER.size + extra_bytes + index * (_HARP_ENTRY.size + extra_bytes)
        year, month, day, hour, minute, second, milliseconds, byte_count = _HARP_ENTRY.unpack_from(
            chunk, offset
        )
        timestamp = datetime(2000 + year % 100, month, day, hour, minute)
        yield timestamp + timedelta(seconds=second, milliseconds=milliseconds), byte_count


def _find_triggered_parts(path: Path, data_offset: int, file: AudioFile) -> tuple[FilePart, ...]:
    """Return the audio between the marker blocks that replace quiet intervals.

    A marker is aligned to the file's start. It holds the number of blocks that it replaces, as 32
    samples of 1 or -1 from the least significant bit, followed by zeros.
    """
    size, bit_count = _TRIGGER_BLOCK_SAMPLES, _TRIGGER_COUNT_BITS
    samples = np.memmap(path, "<i2", "r", shape=path.stat().st_size // 2)
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    is_candidate = (np.abs(blocks[:, 0]) == 1) & (blocks[:, bit_count - 1] == -1)
    header_samples = data_offset // 2
    parts, position, omitted_count = [], 0, 0
    for index in map(int, np.flatnonzero(is_candidate & (blocks[:, -1] == 0))):
        bits, padding = np.split(blocks[index], [bit_count])
        if (np.abs(bits) == 1).all() and not padding.any():
            marker = index * size - header_samples
            offset_ns = samples_to_ns(position + omitted_count, file.rate_hz)
            parts.append(FilePart(position, marker, offset_ns))
            block_count = int.from_bytes(np.packbits(bits > 0, bitorder="little"), "little")
            position, omitted_count = marker + size, omitted_count + (block_count - 1) * size
    if not parts:
        return ()
    audio = samples[header_samples:]
    offset_ns = samples_to_ns(position + omitted_count, file.rate_hz)
    parts.append(FilePart(position, file.declared_samples or len(audio), offset_ns))
    # The firmware writes zeros instead of a marker for a quiet first or last buffer.
    return tuple(part for part in parts if audio[part.first_sample : part.end_sample].any())
