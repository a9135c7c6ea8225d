"""Copy a data directory consistently and incrementally, while its station runs."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.filesystem import replace_atomically, write_atomically
from orca_monitor.storage.clips import get_embeddings_path, resolve_clip_path
from orca_monitor.storage.queries import is_store_intact, open_snapshot
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.spool import SPOOL_NAME
from orca_monitor.storage.writer import is_corruption_error
from orca_monitor.timestamps import NS_PER_MS

MARKER_NAME = "backup.txt"
"""Identifies a backup's data directory, so that no other directory is ever overwritten."""
_HAS_UNIQUE_RECORDS = """
    SELECT EXISTS (
        SELECT * FROM (SELECT id FROM previous.segments ORDER BY rowid DESC LIMIT 1)
        WHERE id NOT IN (SELECT id FROM main.segments)
    ) OR EXISTS (
        SELECT time_ns FROM main.incidents EXCEPT SELECT time_ns FROM previous.incidents
    ) OR EXISTS (
        SELECT segment_id, changed_ns FROM previous.review_changes
        EXCEPT SELECT segment_id, changed_ns FROM main.review_changes
    ) OR EXISTS (
        SELECT source, start_ns FROM previous.notes EXCEPT SELECT source, start_ns FROM main.notes
    )"""
"""The store was started again or salvaged, or someone has reviewed in the backup's console."""
_CLIP_COLUMNS = "id, source, stream, start_ns, end_ns, path, bytes, offset_s, suppressed"
_RETAIN_EVICTED_CLIPS = """
    INSERT OR IGNORE INTO main.clips ({columns})
    SELECT {columns} FROM previous.clips WHERE id IN (SELECT id FROM main.segments)"""


@dataclass(slots=True)
class BackupResult:
    """`missing_clips` are listed in the store, but readable in neither directory."""

    segment_count: int = 0
    copied_count: int = 0
    copied_bytes: int = 0
    unchanged_count: int = 0
    kept_file: str | None = None
    missing_clips: list[str] = field(default_factory=list)


def back_up_data_directory(data_dir: Path, output: Path, filter_directory: Path) -> BackupResult:
    """Update the backup in `output`. If this is interrupted, the previous backup remains valid.

    The database is replaced last, so it never lists a clip that is not yet copied. No clip is
    deleted from `output`.
    """
    result = BackupResult()
    with open_snapshot(data_dir):  # Report a wrong `data_dir` before creating anything.
        pass
    try:
        with _lock_output(data_dir, output):
            # The spool precedes the snapshot, so that each row is in at least one of them.
            _mirror_file(data_dir, output, Path(SPOOL_NAME), result)
            with replace_atomically(output / STORE_NAME) as staging_path:
                _copy_database(data_dir, staging_path)
                with closing(sqlite3.connect(staging_path)) as snapshot:
                    _copy_clips(data_dir, output, snapshot, result)
                    result.kept_file = _merge_previous_backup(snapshot, output / STORE_NAME)
            filter_paths = {
                path.relative_to(directory)
                for directory in (data_dir, output)
                for path in (directory / filter_directory).glob("[!.]*.*")
            }
            for path in sorted(filter_paths):
                _mirror_file(data_dir, output, path, result)
    except OSError as error:
        raise OrcaError(f"{error.filename or output}: backup failed ({error.strerror})") from error
    except sqlite3.Error as error:
        raise OrcaError(f"{output / STORE_NAME}: backup failed ({error})") from error
    return result


@contextmanager
def _lock_output(data_dir: Path, output: Path) -> Iterator[None]:
    origin, marker_path = data_dir.resolve(), output / MARKER_NAME
    if output.resolve().is_relative_to(origin):
        raise UsageError(f"--output {output}: expected a directory outside --data-dir {data_dir}")
    if output.exists() and not output.is_dir():
        raise UsageError(f"--output {output}: expected a directory, found a file")
    output.mkdir(parents=True, exist_ok=True)
    expected_marker = b"orca-monitor backup of " + os.fsencode(origin) + b"\n"
    if marker_path.exists() and marker_path.read_bytes() not in (expected_marker, b""):
        raise UsageError(f"--output {output}: holds the backup of another data directory")
    if not marker_path.exists() and (output / STORE_NAME).exists():
        raise UsageError(f"--output {output}: holds a {STORE_NAME} that is not a backup")
    with marker_path.open("ab") as marker:
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise OrcaError(f"--output {output}: another backup is writing to it") from error
        if not marker.tell():
            marker.write(expected_marker)
            marker.flush()
        yield


def _copy_database(data_dir: Path, target_path: Path) -> None:
    """Copy all pages in one read transaction, which commits neither block nor restart."""
    target_path.unlink(missing_ok=True)
    with open_snapshot(data_dir) as source, closing(sqlite3.connect(target_path)) as target:
        is_intact = is_store_intact(source)
        if is_intact:
            source.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")  # So that read-only media can be opened.
    if not is_intact:
        raise OrcaError(
            f"{data_dir / STORE_NAME}: the store is corrupt, so the backup was not changed; "
            "start the station, which recovers it"
        )


def _copy_clips(
    data_dir: Path, output: Path, snapshot: sqlite3.Connection, result: BackupResult
) -> None:
    result.segment_count = snapshot.execute("SELECT count(*) FROM segments").fetchone()[0]
    uncopied_paths = {}
    for clip_id, path in snapshot.execute("SELECT id, path FROM clips ORDER BY rowid").fetchall():
        if resolve_clip_path(data_dir, path) and _is_inside_directory(Path(path)):
            for file_path in (Path(path), get_embeddings_path(Path(path))):
                _copy_clip_file(data_dir, output, file_path, result)
        if not resolve_clip_path(output, path):
            uncopied_paths[clip_id] = path
    with snapshot:
        snapshot.executemany("DELETE FROM clips WHERE id = ?", [(key,) for key in uncopied_paths])
    with open_snapshot(data_dir) as store:  # Those that were evicted meanwhile are not missing.
        result.missing_clips = [
            path
            for clip_id, path in uncopied_paths.items()
            if store.execute("SELECT 1 FROM clips WHERE id = ?", [clip_id]).fetchone()
        ]


def _is_inside_directory(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _merge_previous_backup(snapshot: sqlite3.Connection, path: Path) -> str | None:
    """Keep listing the clips that only the previous backup still has.

    If it may have other unique records, rename its database and return the new name.
    """
    if not path.exists():
        return None
    try:
        snapshot.execute("ATTACH ? AS previous", [os.fsencode(path.absolute())])
        snapshot.execute("PRAGMA previous.journal_mode = DELETE")  # A WAL must not outlive it.
        with snapshot:
            # The rowid orders eviction after a restore, so it is retained unless it was reused.
            for columns in (f"rowid, {_CLIP_COLUMNS}", _CLIP_COLUMNS):
                snapshot.execute(_RETAIN_EVICTED_CLIPS.format(columns=columns))
        has_unique_records = snapshot.execute(_HAS_UNIQUE_RECORDS).fetchone()[0]
        snapshot.execute("DETACH previous")
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        has_unique_records = True
    retained_path = path.with_name(f"{STORE_NAME}.{time.time_ns() // NS_PER_MS}")
    return path.rename(retained_path).name if has_unique_records else None


def _copy_clip_file(data_dir: Path, output: Path, path: Path, result: BackupResult) -> None:
    """A clip's name identifies its audio, so a file of the same size is not read again."""
    with suppress(OSError):
        if (data_dir / path).stat().st_size == (output / path).stat().st_size:
            result.unchanged_count += 1
            return
    try:
        content = (data_dir / path).read_bytes()
    except PermissionError:
        raise
    except OSError:  # One evicted or unreadable clip must not prevent the backup of the rest.
        return
    _write_file(output, path, content, result)


def _mirror_file(data_dir: Path, output: Path, path: Path, result: BackupResult) -> None:
    """Copy a small file if its content differs, or delete the copy if the file is missing."""
    try:
        content, modified_ns = (data_dir / path).read_bytes(), (data_dir / path).stat().st_mtime_ns
    except FileNotFoundError:
        (output / path).unlink(missing_ok=True)
        return
    if (output / path).exists() and (output / path).read_bytes() == content:
        result.unchanged_count += 1
    else:
        _write_file(output, path, content, result)
        os.utime(output / path, ns=(modified_ns, modified_ns))  # When a site filter was applied.


def _write_file(output: Path, path: Path, content: bytes, result: BackupResult) -> None:
    write_atomically(output / path, content, output / ".partial")
    result.copied_count += 1
    result.copied_bytes += len(content)
