"""Store a FLAC clip and the embeddings of each segment, and apply the retention limits."""

import errno
import io
import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import soundfile

from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.filesystem import write_atomically
from orca_monitor.output.records import Origin, SegmentRecord
from orca_monitor.output.storage_events import EvictionReason
from orca_monitor.settings.schema import RecordsSettings
from orca_monitor.storage.schema import MEASUREMENT_TABLES, Row
from orca_monitor.storage.writer import StoreWriter, make_time_columns
from orca_monitor.timestamps import MIN_VALID_TIME_NS, NS_PER_S, format_iso_time
from orca_monitor.types import Floats

MARGIN_S = 2.0
"""Pre-roll and post-roll. A segment closes 2 s after its end, so more may not be available."""
RESERVE_BYTES = 200 << 20
"""Free space for the database. Clips are evicted for it only if that can restore it."""
MIN_FREE_BYTES = 8 << 20
"""If other files occupy the reserve, orca clips are still written down to this free space."""
OTHER_SPECIES = 2
"""A value of `clips.suppressed`, which is otherwise 1 for the site filter and 0 for an orca."""
MAX_RATE_HZ = 384_000
RETAINED_SUPPRESSED_COUNT = 100
"""The site filter's latest clips are not evicted early, so that the filter can be checked."""
NPZ_READ_ERRORS = OSError, EOFError, ValueError, KeyError, BadZipFile, zlib.error
"""What NumPy raises for a file that is missing, truncated or in another format."""

_DAY_NS = 86_400 * NS_PER_S
_CLIP_BATCH_SIZE, _ROW_BATCH_SIZE = 100, 2_000
_IS_EVICTABLE = """
    NOT EXISTS (SELECT 1 FROM reviews WHERE id = clips.id)
    AND NOT EXISTS (SELECT 1 FROM validation_samples WHERE id = clips.id) AND NOT EXISTS (
        SELECT 1 FROM (
            SELECT end_ns FROM notes WHERE source = clips.source AND start_ns < clips.end_ns
            ORDER BY start_ns DESC LIMIT 20
        ) WHERE end_ns > clips.start_ns
    )"""
"""A clip is protected if it is reviewed, sampled for validation, or in a finished note."""
_SELECT_EXEMPT_BYTES = f"""
    SELECT sum(bytes) FROM clips WHERE rowid < coalesce(
        (SELECT rowid FROM clips WHERE {_IS_EVICTABLE} ORDER BY rowid LIMIT 1), 1 << 62
    )"""
"""Protected clips older than every evictable one. If counted, they could use the whole quota."""
_IS_OLD_SUPPRESSED = f"""
    suppressed = 1 AND rowid <= (
        SELECT rowid FROM clips WHERE suppressed = 1
        ORDER BY rowid DESC LIMIT 1 OFFSET {RETAINED_SUPPRESSED_COUNT}
    )"""
_EVICTION_ORDER = _IS_OLD_SUPPRESSED, f"suppressed = {OTHER_SPECIES}", "true"
_EXPIRY_CONDITIONS = {
    "segments": "start_ns BETWEEN ? AND ? "
    "AND id NOT IN (SELECT id FROM reviews) AND id NOT IN (SELECT id FROM clips) "
    "AND id NOT IN (SELECT id FROM validation_samples)",
    **dict.fromkeys(
        ("listening", "gaps", "encounters", *MEASUREMENT_TABLES), "end_ns BETWEEN ? AND ?"
    ),
}


class NoClipSpaceError(OSError):
    """A clip of another species could be stored only in space that orca clips need."""


@dataclass(frozen=True, slots=True, eq=False)
class Clip:
    """Mono or (samples, channels) audio that begins at `start_s` of its stream.

    It is held as consecutive `blocks`, because a copy of a long segment would double its memory.
    """

    blocks: Sequence[Floats]
    rate_hz: int
    start_s: float

    @property
    def duration_s(self) -> float:
        return sum(map(len, self.blocks)) / self.rate_hz


class ClipStore:
    """The clip files. Only files listed in the `clips` table are ever deleted.

    `report_eviction` receives the row of each clip that a limit removes, and the limit's name.
    """

    def __init__(
        self,
        data_dir: Path,
        store: StoreWriter,
        max_bytes: int,
        report_eviction: Callable[[sqlite3.Row, EvictionReason], None] | None = None,
    ) -> None:
        self._data_dir, self._store, self._max_bytes = data_dir, store, max_bytes
        self._report_eviction = report_eviction
        self.enabled = max_bytes > 0
        self.total_bytes = self._exempt_bytes = 0
        self.refresh_total_bytes()

    @property
    def _quota_bytes_used(self) -> int:
        return self.total_bytes - self._exempt_bytes

    def refresh_total_bytes(self) -> None:
        self.total_bytes, self._exempt_bytes = self._select_sum("SELECT sum(bytes) FROM clips"), 0

    def write_clip(self, row: Row, clip: Clip, embeddings: bytes = b"") -> str:
        """Write the clip that `row` describes, and return its path in the data directory.

        Raises `OSError`, such as `NoClipSpaceError`, if the clip is not written.
        """
        content = encode_flac(clip)
        # After a restart, a replayed segment may already have a clip.
        for previous in self._store.select_rows("SELECT * FROM clips WHERE id = ?", row["id"]):
            self._delete_clip(previous)
        self._free_space(len(content) + len(embeddings), row["suppressed"] == OTHER_SPECIES)
        stored_row = write_clip_files(self._data_dir, row, content, embeddings)
        self._store.upsert_row("clips", stored_row)
        self.total_bytes += stored_row["bytes"]
        return get_clip_path(row)

    def evict_clips(self, max_bytes: int | None = None) -> None:
        """Delete clips until the rest fit `max_bytes`, at most one batch per call."""
        self._apply_quota(self._max_bytes if max_bytes is None else max_bytes, _EVICTION_ORDER)

    def expire_clips(self, before_ns: int) -> None:
        query = f"SELECT * FROM clips WHERE end_ns BETWEEN ? AND ? AND {_IS_EVICTABLE} LIMIT ?"
        for row in self._store.select_rows(query, MIN_VALID_TIME_NS, before_ns, _CLIP_BATCH_SIZE):
            self._delete_clip(row, "age")

    def _free_space(self, byte_count: int, is_other_species: bool) -> None:
        """Evict clips for a new one. A clip of another species never evicts an orca clip."""
        conditions = _EVICTION_ORDER[:-1] if is_other_species else _EVICTION_ORDER
        self._apply_quota(self._max_bytes - byte_count, conditions)
        if is_other_species and self._quota_bytes_used + byte_count > self._max_bytes:
            raise NoClipSpaceError(errno.EDQUOT, "orca clips fill records.clips_gb")
        free_bytes = shutil.disk_usage(self._data_dir).free - byte_count
        if free_bytes >= RESERVE_BYTES:
            return
        query = f"SELECT sum(bytes) FROM clips WHERE ({' OR '.join(conditions)})"
        if free_bytes + self._select_sum(f"{query} AND {_IS_EVICTABLE}") >= RESERVE_BYTES:
            self._evict_bytes(RESERVE_BYTES - free_bytes, conditions, "disk_reserve")
        elif is_other_species:
            raise NoClipSpaceError(
                errno.EDQUOT,
                f"free disk space would fall below the reserve of {RESERVE_BYTES >> 20} MiB",
            )
        elif free_bytes < MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _apply_quota(self, max_bytes: int, conditions: Sequence[str]) -> None:
        if self._quota_bytes_used > max(max_bytes, 0):
            self._exempt_bytes = self._select_sum(_SELECT_EXEMPT_BYTES)
            self._evict_bytes(self._quota_bytes_used - max_bytes, conditions, "quota")

    def _evict_bytes(
        self, byte_count: int, conditions: Sequence[str], reason: EvictionReason
    ) -> None:
        """Delete `byte_count` bytes of the oldest clips that match each condition in turn."""
        max_total_bytes = self.total_bytes - byte_count
        if byte_count > 0 and not self._store.failure:
            self._store.commit()  # The queries must see the latest clips.
        for condition in conditions:
            if self.total_bytes <= max_total_bytes:
                return
            query = f"SELECT * FROM clips WHERE {condition} AND {_IS_EVICTABLE} ORDER BY rowid"
            limit = self._store.pending_count + _CLIP_BATCH_SIZE
            rows = self._store.select_rows(f"{query} LIMIT ?", limit)
            for row in rows:
                if self.total_bytes > max_total_bytes:
                    self._delete_clip(row, reason)
            if len(rows) == limit:  # More clips may match, and they precede the next condition's.
                return

    def _select_sum(self, query: str) -> int:
        return sum(row[0] or 0 for row in self._store.select_rows(query))

    def _delete_clip(self, row: sqlite3.Row, reason: EvictionReason | None = None) -> None:
        if self._store.has_pending_change("clips", row["id"]):
            return
        delete_clip_files(self._data_dir, row["path"])
        self._store.delete_row("clips", row["id"])
        self.total_bytes -= row["bytes"]
        if reason and self._report_eviction:
            self._report_eviction(row, reason)


def make_clip_row(origin: Origin, segment: SegmentRecord, start_s: float, end_s: float) -> Row:
    """Return the row of `segment`'s clip from `start_s` to `end_s`, without its path and size."""
    cause = segment.get("suppressed")
    return make_time_columns(origin, start_s, end_s) | {
        "id": segment["id"],
        "offset_s": segment["start_s"] - start_s,
        "suppressed": OTHER_SPECIES if cause == SUPPRESSED_BY_SPECIES else int(bool(cause)),
    }


def queue_clip_times(store: StoreWriter, row: Row) -> None:
    """Restate a clip's times, in case its row is inserted ahead of a queued clock correction."""
    statement = "UPDATE clips SET start_ns = ?, end_ns = ? WHERE id = ?"
    store.queue_statement(statement, row["start_ns"], row["end_ns"], row["id"])


def get_clip_path(row: Row) -> str:
    """Return the path of a new clip, relative to the data directory."""
    return f"clips/{format_iso_time(row['start_ns'])[:10]}/{row['id']}.flac"


def write_clip_files(data_dir: Path, row: Row, flac: bytes, embeddings: bytes) -> Row:
    """Write a clip's files regardless of any limit, and return `row` with their path and size."""
    path = get_clip_path(row)
    write_atomically(data_dir / path, flac, data_dir / "clips/.partial")
    byte_count = len(flac) + (_write_embeddings(data_dir / path, embeddings) if embeddings else 0)
    return row | {"path": path, "bytes": byte_count}


def delete_clip_files(data_dir: Path, relative_path: str) -> None:
    _delete_file(data_dir / relative_path)
    _delete_file(get_embeddings_path(data_dir / relative_path))


def apply_retention(
    store: StoreWriter, clips: ClipStore, limits: RecordsSettings, now_ns: int
) -> None:
    """Delete one batch of what exceeds `limits`. Rows recorded with an unset clock never expire."""
    clips.evict_clips()
    if clip_days := min(filter(None, (limits.clips_days, limits.keep_days)), default=0):
        clips.expire_clips(now_ns - round(clip_days * _DAY_NS))
    if limits.keep_days and not store.failure:
        period = MIN_VALID_TIME_NS, now_ns - round(limits.keep_days * _DAY_NS)
        for table, condition in _EXPIRY_CONDITIONS.items():
            expired = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {_ROW_BATCH_SIZE}"
            store.queue_statement(f"DELETE FROM {table} WHERE rowid IN ({expired})", *period)
        store.queue_statement("DELETE FROM fixes WHERE time_ns BETWEEN ? AND ?", *period)


def resolve_clip_path(data_dir: Path, relative_path: str | None) -> Path | None:
    """Return the clip's real path, or None if it is missing or outside the clips directory."""
    if not relative_path or "\0" in relative_path:
        return None
    path = Path(os.path.realpath(data_dir / relative_path))
    is_inside = path.is_relative_to(data_dir.resolve() / "clips")
    return path if is_inside and path.suffix == ".flac" and path.is_file() else None


def get_embeddings_path(clip_path: Path) -> Path:
    """Map `clips/DATE/ID.flac` to `frames/DATE/ID.npz`."""
    return clip_path.parents[2] / "frames" / clip_path.parent.name / f"{clip_path.stem}.npz"


def serialize_embeddings(embeddings: Floats, detector_hash: str) -> bytes:
    content = io.BytesIO()
    np.savez(content, embeddings=embeddings.astype(np.float16), detector=detector_hash)
    return content.getvalue()


def read_embeddings(clip_path: Path, detector_hash: str) -> Floats | None:
    """Return a clip's embeddings, or None if they are unreadable or from another detector."""
    path = get_embeddings_path(clip_path)
    with suppress(*NPZ_READ_ERRORS), path.open("rb") as file, np.load(file) as arrays:
        if arrays["detector"] == detector_hash:
            return np.asarray(arrays["embeddings"], np.float32)
    return None


def _write_embeddings(clip_path: Path, content: bytes) -> int:
    """Return the number of bytes written. Failure is harmless: embeddings can be recomputed."""
    path = get_embeddings_path(clip_path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.write_bytes(content)
    except OSError:
        _delete_file(path)
        return 0


def _delete_file(path: Path) -> None:
    with suppress(OSError):  # The directory may be missing or not yet empty.
        path.unlink(missing_ok=True)
        path.parent.rmdir()


def _clamp_samples(samples: Floats) -> Floats:
    clamped = np.clip(samples, -1, 1)
    clamped[np.isnan(clamped)] = 0
    return clamped


def encode_flac(clip: Clip) -> bytes:
    rate_hz = min(clip.rate_hz, MAX_RATE_HZ)
    blocks = clip.blocks
    if rate_hz != clip.rate_hz:
        blocks = [resample_audio(_clamp_samples(np.concatenate(blocks)), clip.rate_hz, rate_hz)]
    content, channels = io.BytesIO(), blocks[0].shape[1] if blocks[0].ndim > 1 else 1
    # Ambient noise barely compresses, so the fastest level costs little space.
    with soundfile.SoundFile(
        content, "w", rate_hz, channels, "PCM_24", format="FLAC", compression_level=0
    ) as file:
        for block in blocks:
            for start in range(0, len(block), rate_hz):
                file.write(_clamp_samples(block[start : start + rate_hz]))
    return content.getvalue()
