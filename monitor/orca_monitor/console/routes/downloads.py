"""Endpoints that export reports, and reviews and notes as training data."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from orca_monitor.console import exports
from orca_monitor.console.routes.schemas import Context, SourceName, TimeMs, parse_period
from orca_monitor.reporting.formats import format_csv_report, format_raven_report
from orca_monitor.timestamps import format_iso_time

DatasetSuffix = Literal["csv", "zip"]
_MEDIA_TYPES = {"csv": "text/csv", "txt": "text/plain", "zip": "application/zip"}
router = APIRouter()


@router.get("/report.{suffix}")
def download_report(
    context: Context,
    suffix: Literal["csv", "txt"],
    source: SourceName,
    start: TimeMs,
    end: TimeMs,
    segments: bool = True,
    suppressed: bool = False,
) -> StreamingResponse:
    """The suffix `txt` selects a Raven selection table."""
    period = parse_period(start, end)
    entries = exports.iter_report_entries(context, source, period, segments, suppressed)
    lines: Iterable[str]
    if suffix == "txt" and source in context.scanned_periods:
        lines = exports.get_scanned_raven_lines(context, source, period, suppressed)
    else:
        lines = (format_csv_report if suffix == "csv" else format_raven_report)(entries, period)
    filename = f"{source}-{format_iso_time(period.start_ns)[:19].replace(':', '')}Z.{suffix}"
    # The header is sent alone, since a long period's totals delay the first row.
    with context.open_database():  # This raises while the HTTP status can still be set.
        lines = iter(lines)
        chunks = chain([next(lines, "").encode()], exports.encode_chunks(lines))
    return _stream_attachment(filename, chunks)


@router.get("/reviews.{suffix}")
def download_reviews(context: Context, suffix: DatasetSuffix) -> StreamingResponse:
    clips: list[exports.ArchiveMember] = []
    lines = exports.iter_manifest_lines(context, clips)
    return _stream_dataset("manifest", suffix, lines, clips, exports.iter_review_omissions(context))


@router.get("/reviews/omissions")
def list_review_omissions(context: Context) -> list[str]:
    return list(exports.iter_review_omissions(context))


@router.get("/notes/omissions")
def list_note_omissions(context: Context, source: SourceName) -> list[str]:
    return list(exports.iter_note_omissions(context, source))


@router.get("/notes.{suffix}")
def download_notes(
    context: Context, suffix: DatasetSuffix, source: SourceName
) -> StreamingResponse:
    lines = exports.iter_observation_lines(context, source)
    clips = exports.iter_observed_clips(context, source)
    omissions = exports.iter_note_omissions(context, source)
    return _stream_dataset("observations", suffix, lines, clips, omissions)


def _stream_dataset(
    stem: str,
    suffix: DatasetSuffix,
    lines: Iterable[str],
    clips: Iterable[exports.ArchiveMember],
    omissions: Iterable[str],
) -> StreamingResponse:
    # Without a byte order mark, Excel decodes non-ASCII text incorrectly.
    lines = chain(["\N{BYTE ORDER MARK}"], lines)
    if suffix == "csv":
        return _stream_attachment(f"{stem}.csv", exports.encode_chunks(lines))
    chunks = exports.stream_zip_archive(f"{stem}.csv", lines, clips, omissions)
    return _stream_attachment(f"{stem}.zip", chunks)


def _stream_attachment(filename: str, chunks: Iterator[bytes]) -> StreamingResponse:
    """The first chunk is computed eagerly, so that a database error sets the HTTP status."""
    headers = {"content-disposition": f'attachment; filename="{filename}"'}
    content = chain([next(chunks)], chunks)
    return StreamingResponse(content, headers=headers, media_type=_MEDIA_TYPES[filename[-3:]])
