"""Compare a file's header with its size, to detect corruption that FFmpeg does not report."""

import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

_WAV_CHUNK_HEADER = struct.Struct("<4sI")
_MAX_CHUNKS = 1000
_UNKNOWN_WAV_SIZES = (0x7FFFFFFF, 0xFFFFFFFF)  # Written by programs that output to a pipe.
_UNKNOWN_AU_SIZE = 0xFFFFFFFF
_MAX_OGG_PAGE_BYTES = 65_307
_OGG_END_OF_STREAM_FLAG = 4
_FLAC_APPLICATION_BLOCK, _FLAC_LAST_BLOCK_FLAG = 2, 0x80
_W64_CHUNK_HEADER = struct.Struct("<16sQ")
_MIN_PLACEHOLDER_SIZE = 2**62
_AIFF_CHUNK_HEADER = struct.Struct(">4sI")
_CAF_CHUNK_HEADER = struct.Struct(">4sq")

type HeaderPatches = dict[int, bytes]
"""Replacement bytes by file offset."""


class PatchedFile(io.FileIO):
    """Reads a file as if `patches` had been written to it."""

    def __init__(self, path: Path, patches: HeaderPatches) -> None:
        super().__init__(path)
        self._patches = patches

    def read(self, size: int | None = -1, /) -> bytes:
        start, data = self.tell(), bytearray(super().read(size))
        for offset, patch in self._patches.items():
            for index, byte in enumerate(patch, offset - start):
                if 0 <= index < len(data):
                    data[index] = byte
        return bytes(data)


def iter_wav_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield the id and size of each RIFF chunk, with `file` positioned at the chunk's content.

    For FLAC, these are the chunks that `flac --keep-foreign-metadata` preserved.
    """
    magic = file.read(4)
    if magic == b"fLaC":
        yield from _iter_preserved_chunks(file)
    elif magic in (b"RIFF", b"RF64"):
        yield from _iter_chunks(file, 12, _WAV_CHUNK_HEADER, alignment=2)


def _iter_chunks(
    file: BinaryIO, offset: int, header: struct.Struct, alignment: int
) -> Iterator[tuple[bytes, int]]:
    file_size = os.fstat(file.fileno()).st_size
    for _ in range(_MAX_CHUNKS):
        if not 0 <= offset <= file_size - header.size:
            return
        file.seek(offset)
        chunk_id, size = header.unpack(file.read(header.size))
        if header is _W64_CHUNK_HEADER:  # Its size includes the header.
            size = max(size - header.size, 0)
        yield chunk_id, size
        offset += header.size + size + -size % alignment


def _iter_preserved_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    for _ in range(_MAX_CHUNKS):
        start, header = file.tell(), file.read(16)
        if len(header) < 16:
            return
        is_riff = header[0] & ~_FLAC_LAST_BLOCK_FLAG == _FLAC_APPLICATION_BLOCK
        if is_riff and header[4:8] == b"riff" and header[8:12] != b"data":
            yield _WAV_CHUNK_HEADER.unpack(header[8:])
        if header[0] & _FLAC_LAST_BLOCK_FLAG:
            return
        file.seek(start + 4 + int.from_bytes(header[1:4]))


def find_header_patches(path: Path) -> HeaderPatches:
    """Return the patches that finalize an AIFF, W64 or CAF header, or none if it is valid.

    FFmpeg has an option to ignore a killed writer's stale size fields only for WAV.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        find_patches = _PATCH_FINDERS.get(file.read(4))
        return find_patches(file, file_size) if find_patches else {}


def _find_aiff_patches(file: BinaryIO, file_size: int) -> HeaderPatches:
    count_offset = frame_bytes = 0
    for chunk_id, size in _iter_chunks(file, 12, _AIFF_CHUNK_HEADER, alignment=2):
        start = file.tell()
        if chunk_id == b"COMM":
            fields = file.read(8)
            count_offset = start + 2
            frame_bytes = int.from_bytes(fields[:2]) * -(-int.from_bytes(fields[6:]) // 8)
        elif chunk_id == b"SSND":
            end = start + size
            if not frame_bytes or (size and _is_trailer(file, end, file_size, _AIFF_CHUNK_HEADER)):
                break
            size = min(file_size, 2**32 - 1) - start
            frame_count = max(size - 8, 0) // frame_bytes
            values = {4: start + size - 8, count_offset: frame_count, start - 4: size}
            return {offset: value.to_bytes(4) for offset, value in values.items()}
    return {}


def _find_w64_patches(file: BinaryIO, file_size: int) -> HeaderPatches:
    header_size = _W64_CHUNK_HEADER.size
    for chunk_id, size in _iter_chunks(file, 40, _W64_CHUNK_HEADER, alignment=8):
        if chunk_id.startswith(b"data"):
            start = file.tell()
            if size < _MIN_PLACEHOLDER_SIZE:
                end = start + size + -size % 8
                file.seek(min(end, file_size))
                if file_size - end < header_size or _is_w64_chunk(file, file_size - end):
                    break
            values = {16: file_size, start - 8: file_size - start + header_size}
            return {offset: value.to_bytes(8, "little") for offset, value in values.items()}
    return {}


def _is_w64_chunk(file: BinaryIO, max_size: int) -> bool:
    chunk_id, size = _W64_CHUNK_HEADER.unpack(file.read(_W64_CHUNK_HEADER.size))
    return len(set(chunk_id)) > 8 and _W64_CHUNK_HEADER.size <= size <= max_size


def _find_caf_patches(file: BinaryIO, file_size: int) -> HeaderPatches:
    for chunk_id, size in _iter_chunks(file, 8, _CAF_CHUNK_HEADER, alignment=1):
        if chunk_id == b"data":
            start = file.tell()
            if size < 0 or _is_trailer(file, start + size, file_size, _CAF_CHUNK_HEADER):
                break
            return {start - 8: (file_size - start).to_bytes(8)}
    return {}


_PATCH_FINDERS = {
    b"FORM": _find_aiff_patches,
    b"riff": _find_w64_patches,
    b"caff": _find_caf_patches,
}


def find_wav_header_fault(path: Path) -> Literal["unfinalized", "truncated"] | None:
    """Return whether a WAV file has more ("unfinalized") or less audio than its header declares.

    A recorder that loses power never finalizes the header.
    """
    file_size = path.stat().st_size
    with path.open("rb") as file:
        rf64_size = None
        for chunk_id, size in iter_wav_chunks(file):  # noqa: B007
            if chunk_id == b"data":
                break
            if chunk_id == b"ds64":  # RF64 stores the data size here, after the file size.
                rf64_size = int.from_bytes(file.read(16)[8:], "little")
        else:
            return None
        if rf64_size is None and size in _UNKNOWN_WAV_SIZES:
            return None
        end = file.tell() + (size if rf64_size is None else rf64_size)
        if end > file_size:
            return "truncated"
        return None if _is_trailer(file, end, file_size, _WAV_CHUNK_HEADER) else "unfinalized"


def _is_trailer(file: BinaryIO, offset: int, file_size: int, header: struct.Struct) -> bool:
    """Return whether the bytes from `offset` are absent, padding, a chunk or a tag."""
    if (size := file_size - offset) <= header.size:
        return True
    file.seek(offset)
    prefix = file.read(header.size + 1).removeprefix(b"\0")
    if prefix.startswith((b"ID3", b"TAG")):
        return True
    chunk_id, chunk_size = header.unpack_from(prefix)
    return re.fullmatch(rb"[\w ()]{4}", chunk_id) is not None and chunk_size <= size


def is_truncated(path: Path, format_name: str) -> bool:
    """Return whether an Ogg, AU, W64, CAF or MP3 file ends early. `format_name` is FFmpeg's."""
    if format_name not in ("ogg", *_SIZE_READERS):
        return False
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if format_name != "ogg":
            return size < _SIZE_READERS[format_name](file)
        file.seek(max(size - _MAX_OGG_PAGE_BYTES, 0))
        _, marker, last_page = file.read().rpartition(b"OggS\0")
        return bool(marker) and not int.from_bytes(last_page[:1]) & _OGG_END_OF_STREAM_FLAG


def _read_au_size(file: BinaryIO) -> int:
    header = file.read(12)
    start, size = int.from_bytes(header[4:8]), int.from_bytes(header[8:])
    return 0 if size == _UNKNOWN_AU_SIZE else start + size


def _read_w64_size(file: BinaryIO) -> int:
    return int.from_bytes(file.read(24)[16:], "little", signed=True)


def _read_caf_size(file: BinaryIO) -> int:
    for chunk_id, size in _iter_chunks(file, 8, _CAF_CHUNK_HEADER, alignment=1):
        if chunk_id == b"data":  # A size of -1 means "to the end of the file".
            return file.tell() + size
    return 0


def _read_mp3_size(file: BinaryIO) -> int:
    """Return the size from the Xing header, or 0 without one."""
    tag, start = file.read(10), 0
    if tag.startswith(b"ID3"):
        start = 10 + sum(byte << 7 * index for index, byte in enumerate(reversed(tag[6:])))
    file.seek(start)
    _, _, xing = file.read(54).replace(b"Info", b"Xing").partition(b"Xing")
    has_frames_and_bytes = int.from_bytes(xing[:4]) & 3 == 3
    return int.from_bytes(xing[8:12]) if has_frames_and_bytes else 0


_SIZE_READERS = {
    "au": _read_au_size,
    "w64": _read_w64_size,
    "caf": _read_caf_size,
    "mp3": _read_mp3_size,
}
