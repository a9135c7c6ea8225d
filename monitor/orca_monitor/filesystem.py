"""Atomic file writes, and an existence check that reports permission errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_path_missing(path: Path) -> bool:
    """Return whether `path` is absent. Unlike `Path.exists`, propagate `PermissionError`."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return True
    return False


@contextmanager
def replace_atomically(
    path: Path, temporary_path: Path | None = None, *, sync: bool = True
) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` unless the block raises.

    `temporary_path` defaults to `path` plus ".partial". It must be on the same filesystem and have
    no concurrent writer. With `sync`, a power failure cannot leave `path` truncated.
    """
    temporary_path = temporary_path or path.with_name(f"{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        if sync:
            with temporary_path.open("ab") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, temporary_path: Path | None = None) -> None:
    """Replace `path` with `content` through `replace_atomically`."""
    with replace_atomically(path, temporary_path) as staging_path:
        staging_path.write_bytes(content)
