"""The events that a scan yields, and the reporting of file errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from orca_monitor.analysis.acoustics import BandLevels
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.analysis.events import Scores
from orca_monitor.errors import OrcaError
from orca_monitor.output.records import Origin, SegmentRecord
from orca_monitor.types import Floats


class FileKey(NamedTuple):
    """Identifies a file of a scan by the sample at which it starts in its sequence."""

    sequence_index: int
    offset: int


@dataclass(frozen=True, slots=True)
class EncodedClip:
    """The contents of a clip's files, which a worker encodes. Times are in its recording."""

    start_s: float
    end_s: float
    flac: bytes
    embeddings: bytes


@dataclass(frozen=True, slots=True, eq=False)
class SegmentResult:
    """A segment that starts in recording `key`. `ChunkOptions` selects `clip` and `embeddings`."""

    segment: SegmentRecord
    key: FileKey
    evidence_s: float | None
    clip: EncodedClip | None
    embeddings: Floats | None
    call_embeddings: bytes


@dataclass(frozen=True, slots=True)
class ScoreRows:
    path: str
    frames: Scores


@dataclass(frozen=True, slots=True)
class EffortInterval:
    """Audio timed from the start of the recording `key`. It is effort unless it has a `fault`."""

    key: FileKey
    path: str
    start_s: float
    end_s: float
    fault: str | None
    invalid_channels: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class MeasurementResult:
    """`result` is timed from the start of the recording `key`, `offset_s` into file `origin`."""

    key: FileKey
    origin: Origin
    offset_s: float
    result: ClickTrain | BandLevels


@dataclass(frozen=True, slots=True)
class FileError:
    """A corrupt or unreadable file or, without a `message`, an interval of non-finite samples.

    A file `became_unavailable` if it was probed successfully but could not be opened later.
    The aliases are journal keys.
    """

    path: str
    message: Annotated[str | None, Field(alias="error")] = None
    start_s: float = 0.0
    end_s: float = 0.0
    became_unavailable: Annotated[bool, Field(alias="went_away")] = False


@dataclass(frozen=True, slots=True)
class ProgressUpdate:
    """A sequence is scored up to `time_s` from its start, having been read as far as `last_path`.

    If it `is_resumable`, no segment is open, so a chunk that starts at `time_s` continues exactly.
    `has_audio` is false if nothing could be decoded.
    """

    sequence_index: int
    time_s: float
    last_path: str
    is_resumable: bool
    has_audio: bool = True


ScanEvent = (
    SegmentResult | ScoreRows | EffortInterval | MeasurementResult | FileError | ProgressUpdate
)


@dataclass(slots=True)
class _GapSummary:
    path: str
    first_start_s: float
    last_start_s: float = 0.0
    last_end_s: float = 0.0
    count: int = 0
    earlier_total_s: float = 0.0

    @property
    def total_s(self) -> float:
        return self.earlier_total_s + self.last_end_s - self.last_start_s

    def add_interval(self, start_s: float, end_s: float) -> None:
        """Merge the parts of a gap before summing, so that chunks do not affect the rounding."""
        if not self.count or start_s > self.last_end_s:
            self.earlier_total_s, self.last_start_s = self.total_s, start_s
            self.count += 1
        self.last_end_s = end_s


class FileErrorReporter:
    """Reports each file's error and gaps once, even if several chunks encounter them."""

    def __init__(self, on_error: Callable[[OrcaError], None], warn: Callable[[str], None]) -> None:
        self._on_error, self._warn = on_error, warn
        self._failed_paths: set[str] = set()
        self._gaps: _GapSummary | None = None

    def add_error(self, error: FileError) -> None:
        if self._gaps and self._gaps.path != error.path:
            self.flush_gaps()
        if not error.message:
            self._gaps = self._gaps or _GapSummary(error.path, error.start_s)
            self._gaps.add_interval(error.start_s, error.end_s)
        elif error.path not in self._failed_paths:
            self._failed_paths.add(error.path)
            self._on_error(OrcaError(error.message))

    def flush_gaps(self) -> None:
        gaps, self._gaps = self._gaps, None
        if gaps:
            self._warn(
                f"{gaps.path}: {gaps.count} gap(s) of missing, NaN or infinite samples, "
                f"the first at {gaps.first_start_s:.2f} s; {gaps.total_s:.2f} s were not analyzed"
            )
