"""The files through which the console and the detect process share a site filter."""

import io
import json
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from orca_monitor.analysis.site_filter import SiteFilter
from orca_monitor.filesystem import write_atomically
from orca_monitor.storage.clips import NPZ_READ_ERRORS

FILTER_DIRECTORY = Path("teaching")
APPLIED_FILTER_PATH = FILTER_DIRECTORY / "filter.npz"
PROPOSED_FILTER_PATH = FILTER_DIRECTORY / "proposal.npz"
ACTIVE_DETECTOR_PATH = FILTER_DIRECTORY / "detector.json"
SITE_REFERENCE_CALLS_PATH = FILTER_DIRECTORY / "protected_calls.npz"
FilterState = Literal["none", "active", "set_aside"]
_NPZ_KEY_BY_FIELD = {name: name for name in ("basis", "exemplars", "weights")} | {
    "center": "centre"
}
_DISABLED_HINT = (
    "so the site filter is disabled and nothing is suppressed. "
    "Fit a new filter in the console; the reviews are retained."
)


@dataclass(frozen=True, slots=True)
class ActiveDetector:
    """The detector that the detect process last loaded. `path` is None for the bundled one."""

    path: str | None
    hash: str
    threshold: float


@dataclass(frozen=True, slots=True)
class FittedFilter:
    """A filter, with the detector and the number of rejected segments that it was fitted for."""

    filter: SiteFilter
    detector_hash: str
    example_count: int


@dataclass(frozen=True, slots=True)
class FilterStatus:
    """`notice` is the reason why a filter is disabled."""

    state: FilterState
    id: str | None = None
    applied_ns: int | None = None
    example_count: int = 0
    notice: str | None = None


def load_applied_filter(
    data_dir: Path, detector_hash: str | None
) -> tuple[FilterStatus, SiteFilter | None]:
    """Return the status, and the filter if it matches `detector_hash` (None matches any)."""
    try:
        applied_ns = (data_dir / APPLIED_FILTER_PATH).stat().st_mtime_ns
        fitted = read_fitted_filter(data_dir / APPLIED_FILTER_PATH)
    except FileNotFoundError:
        return FilterStatus("none"), None
    except NPZ_READ_ERRORS:
        notice = f"{APPLIED_FILTER_PATH} cannot be read, {_DISABLED_HINT}"
        return FilterStatus("set_aside", notice=notice), None
    metadata = fitted.filter.id, applied_ns, fitted.example_count
    if detector_hash not in (None, fitted.detector_hash):
        notice = f"The detector has changed since the filter was fitted, {_DISABLED_HINT}"
        return FilterStatus("set_aside", *metadata, notice), None
    return FilterStatus("active", *metadata), fitted.filter


def read_fitted_filter(path: Path) -> FittedFilter:
    with path.open("rb") as file, np.load(file) as archive:
        arrays = {field: archive[key] for field, key in _NPZ_KEY_BY_FIELD.items()}
        site_filter = SiteFilter(str(archive["id"]), **arrays)
        return FittedFilter(site_filter, str(archive["detector"]), int(archive["taught_from"]))


def write_fitted_filter(path: Path, fitted: FittedFilter) -> None:
    arrays = {key: getattr(fitted.filter, field) for field, key in _NPZ_KEY_BY_FIELD.items()}
    arrays |= {"detector": fitted.detector_hash, "taught_from": fitted.example_count}
    buffer = io.BytesIO()
    np.savez(buffer, id=fitted.filter.id, **arrays)
    _write_file(path, buffer.getvalue())


def read_active_detector(data_dir: Path) -> ActiveDetector | None:
    with suppress(OSError, ValueError, TypeError):
        return ActiveDetector(**json.loads((data_dir / ACTIVE_DETECTOR_PATH).read_text()))
    return None


def write_active_detector(data_dir: Path, detector: ActiveDetector) -> None:
    _write_file(data_dir / ACTIVE_DETECTOR_PATH, json.dumps(asdict(detector)).encode())


def _write_file(path: Path, content: bytes) -> None:
    """The temporary name is unique, since several processes may write concurrently."""
    write_atomically(path, content, path.with_name(f".{uuid.uuid4().hex}.partial"))
