"""Extract the recordings from a ZIP archive and the archives inside it, including Deflate64."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import inflate64

from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import OrcaError

DEFLATE64 = 9
MAX_ARCHIVE_DEPTH = 2
_CHUNK_BYTES = 1 << 16


def is_zip_name(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def extract_recordings(archive_path: Path, output_directory: Path) -> None:
    """Write the audio files to `output_directory`, which is in the temporary directory."""
    try:
        _extract_archive(archive_path, output_directory, depth=1)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise OrcaError(f"{archive_path}: cannot unpack ({error}); download it again") from error
    except OSError as error:
        raise OrcaError(f"{archive_path}: cannot unpack ({error})") from error


def _extract_archive(archive_path: Path, output_directory: Path, depth: int) -> None:
    with zipfile.ZipFile(archive_path) as archive:
        members = [member for member in archive.infolist() if _is_needed(member, depth)]
        output_directory.mkdir(parents=True, exist_ok=True)
        total_bytes = sum(member.file_size for member in members)
        if total_bytes > shutil.disk_usage(output_directory).free:
            raise OSError(
                f"requires {total_bytes / 1e9:.1f} GB in {output_directory}; "
                "set TMPDIR to a larger disk"
            )
        for member in members:
            path = output_directory / member.filename.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.writelines(_iter_member_chunks(archive, member))
            if is_zip_name(path):
                _extract_archive(path, path.with_suffix(""), depth + 1)
                path.unlink()


def _is_needed(member: zipfile.ZipInfo, depth: int) -> bool:
    """Omitting hidden names also omits "..", so no member leaves the output directory."""
    if member.is_dir() or any(part[0] == "." for part in PurePosixPath(member.filename).parts):
        return False
    path = Path(member.filename)
    return has_audio_suffix(path) or (is_zip_name(path) and depth < MAX_ARCHIVE_DEPTH)


def _iter_member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    if member.compress_type != DEFLATE64:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
        return
    # `zipfile` returns the compressed bytes of a member that is described as stored, without a CRC.
    raw_member = zipfile.ZipInfo(member.orig_filename)
    raw_member.header_offset, raw_member.flag_bits = member.header_offset, member.flag_bits
    raw_member.file_size = raw_member.compress_size = member.compress_size
    inflater, checksum, byte_count = inflate64.Inflater(), 0, 0
    for chunk in map(inflater.inflate, _iter_member_chunks(archive, raw_member)):
        checksum, byte_count = zlib.crc32(chunk, checksum), byte_count + len(chunk)
        if byte_count > member.file_size:
            break
        yield chunk
    if (checksum, byte_count) != (member.CRC, member.file_size):
        raise zipfile.BadZipFile(f"wrong CRC-32 or size of {member.filename!r}")
