"""Write results without overwriting an input, or losing earlier results to a failed run."""

import os
import shutil
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import OrcaError, UsageError

_READ_SIZE_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class FileState:
    """A result file's size and CRC-32 at a checkpoint. The field names are journal keys.

    A file `is_staged` if it is written to `NAME.partial`, to preserve an earlier result.
    """

    is_staged: bool
    size: int = 0
    checksum: int = 0


class OutputStream:
    """Appends to a pipe, device or file, or to standard output if `path` is None."""

    def __init__(self, path: Path | None, header: str) -> None:
        self._path, self._header = path, header
        if not path:
            self._file = sys.stdout.buffer
        else:
            with translate_write_errors(path, UsageError):
                self._file = path.open("ab")

    def write(self, text: str) -> None:
        with translate_write_errors(self._path or "standard output", OrcaError):
            data, self._header = _encode_text(self._header + text), ""
            self._file.write(data)
            self._file.flush()

    def close(self) -> None:
        if self._path:
            with suppress(OSError):  # Each write was flushed, so any error is already reported.
                self._file.close()


class ResultFile:
    """A resumable output file, which replaces an earlier result only when it is complete."""

    def __init__(self, path: Path, header: str, resume_state: FileState | None) -> None:
        self._target = path.resolve()
        state = resume_state or FileState(is_staged=self._target.stat().st_size > 0)
        self._is_staged, self._size, self._checksum = state.is_staged, state.size, state.checksum
        self.path = _get_working_path(path, state.is_staged)
        with translate_write_errors(self.path, UsageError):
            self._file = self.path.open("ab", buffering=0)
            if state.is_staged:
                shutil.copymode(self._target, self.path)
            self._file.truncate(state.size)
        self._header = "" if state.size else header

    def write(self, text: str) -> None:
        data, self._header = _encode_text(self._header + text), ""
        self._size, self._checksum = self._size + len(data), zlib.crc32(data, self._checksum)
        with translate_write_errors(self.path, OrcaError):
            while data:
                data = data[self._file.write(data) :]

    def sync_to_disk(self) -> FileState:
        with translate_write_errors(self.path, OrcaError):
            os.fsync(self._file.fileno())
        return FileState(self._is_staged, self._size, self._checksum)

    def replace_target(self) -> None:
        """Rename a non-empty staged file over the earlier result."""
        if self._is_staged and self._size:
            self.sync_to_disk()
            with translate_write_errors(self._target, OrcaError):
                self.path.replace(self._target)

    def close(self) -> None:
        self._file.close()
        if self._is_staged and not self._size:
            self.path.unlink(missing_ok=True)


def validate_output_paths(outputs: list[Path], inputs: Iterable[Path | str]) -> None:
    """Raise `UsageError` if an output is an audio file, an input, or another output."""
    used_ids = set(map(_get_file_id, inputs))
    for output in outputs:
        if has_audio_suffix(output):
            raise UsageError(f"{output}: results would replace a recording; choose another path")
        if _get_file_id(output) in used_ids:
            raise UsageError(f"{output}: already an input or output; choose another path")
        used_ids.add(_get_file_id(output))


def matches_file_state(path: Path, state: FileState) -> bool:
    """Return whether the first `state.size` bytes are unchanged; a user may have edited them."""
    checksum, remaining_bytes = 0, state.size
    try:
        with _get_working_path(path, state.is_staged).open("rb") as file:
            while remaining_bytes and (data := file.read(min(remaining_bytes, _READ_SIZE_BYTES))):
                checksum, remaining_bytes = zlib.crc32(data, checksum), remaining_bytes - len(data)
    except OSError:
        return False
    return (remaining_bytes, checksum) == (0, state.checksum)


@contextmanager
def translate_write_errors(name: object, error_type: type[OrcaError]) -> Iterator[None]:
    """Re-raise an `OSError` as `error_type`, with the output's `name` in the message."""
    try:
        yield
    except BrokenPipeError:
        raise  # The reader closed the pipe, as `head` does; the command exits silently.
    except OSError as error:
        message = f"{name}: cannot write ({error.strerror}); choose another output path"
        raise error_type(message) from error


def _get_file_id(path: Path | str) -> object:
    """Return a value that is equal for all links to one file."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _get_working_path(path: Path, is_staged: bool) -> Path:
    return Path(f"{path.resolve()}.partial") if is_staged else path


def _encode_text(text: str) -> bytes:
    """Encode as UTF-8 in any locale, preserving the bytes of non-UTF-8 file names."""
    return text.encode(errors="surrogateescape")
