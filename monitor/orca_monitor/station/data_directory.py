"""Per-process locks and stream ids in the station's data directory."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from orca_monitor.errors import OrcaError
from orca_monitor.transport.sockets import SOCKET_DIRECTORY

CHECK_INTERVAL_S = 0.5


class DataDirectoryLock:
    """Changes to `data_dir` and locks `role`: a second bind would silently replace its sockets.

    `restore_callbacks` recreate the process's socket files after the directory was deleted.
    """

    def __init__(self, data_dir: Path, role: str) -> None:
        self._data_dir, self._role = data_dir.absolute(), role
        self._path = self._data_dir / SOCKET_DIRECTORY / f"{role}.lock"
        self._file = self._acquire_lock()
        self._next_check_s, self._was_missing = 0.0, False
        self.restore_callbacks: list[Callable[[], object]] = []

    def restore_deleted_directory(self) -> None:
        """Recreate a deleted or moved directory, one check later so that its deletion can end."""
        if time.monotonic() < self._next_check_s:
            return
        self._next_check_s, is_missing = time.monotonic() + CHECK_INTERVAL_S, True
        with suppress(OSError):
            is_missing = not os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        if is_missing and self._was_missing:
            self._file.close()
            self._file, is_missing = self._acquire_lock(), False
            for callback in self.restore_callbacks:
                callback()
        self._was_missing = is_missing

    def close(self) -> None:
        self._file.close()

    def _acquire_lock(self) -> TextIO:
        data_dir = self._data_dir
        try:
            data_dir.mkdir(parents=True, exist_ok=True)
            os.chdir(data_dir)
            SOCKET_DIRECTORY.mkdir(mode=0o700, exist_ok=True)
            file = self._path.open("w")
        except OSError as error:
            raise OrcaError(
                f"{data_dir}: cannot write to data_dir ({error.strerror}); choose another directory"
            ) from error
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            file.close()
            raise OrcaError(
                f"{data_dir}: {self._role} is already running here; "
                "stop it, or choose another data_dir"
            ) from error
        return file


@contextmanager
def lock_data_directory(data_dir: Path, role: str) -> Iterator[DataDirectoryLock]:
    with closing(DataDirectoryLock(data_dir, role)) as lock:
        yield lock


def is_locked(data_dir: Path, role: str) -> bool:
    try:
        with (data_dir / SOCKET_DIRECTORY / f"{role}.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def allocate_stream_id(directory: Path) -> int:
    """Return an id above all previous ones: the Unix time, unless the clock has stepped back.

    It is stored as the name of an empty file, which a full disk or power loss cannot corrupt.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        id_files = [path for path in directory.iterdir() if path.name.isdecimal()]
        stream = max([int(time.time()), 1, *(int(path.name) + 1 for path in id_files)])
        if id_files:
            id_files[0].rename(directory / str(stream))
        else:
            (directory / str(stream)).touch()
    except OSError as error:
        raise OrcaError(
            f"{directory}: cannot store the stream id ({error.strerror}); make it writable"
        ) from error
    return stream
