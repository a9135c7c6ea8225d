"""Match a field log's observations to the recordings that they overlap."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np

from orca_models.behavior.dataset import TrainingData
from orca_models.behavior.extraction import (
    ExampleExtractor,
    ObservationInterval,
    ObservedFile,
)
from orca_models.data.extraction import measure_duration_s
from orca_models.labels.annotations import Span
from orca_models.labels.datetimes import TimeZones
from orca_models.labels.formats.field_log import Observation, read_field_log
from orca_models.labels.recordings import RecordingLocator, list_files
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.filename_times import UNSET_CLOCK_YEAR, parse_start_time
from orca_monitor.audio.metadata import RecorderMetadata, read_recorder_metadata
from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import OrcaError, UsageError

MAX_FILE_DURATION_S = 86_400
"""A file that starts longer than this before an observation is not decoded to measure it."""
_MAX_ZONE_OFFSET_HOURS = 14
_MAX_RIVAL_OVERLAP = 0.95
"""One clock is evident if every other time zone gives less than this fraction of its overlap."""
_NO_START_TIME = (
    "the file name has no start time; rename it like 20240610_140500.wav, "
    "or name it in the log with times in seconds from its start"
)


def load_observed_data(
    log_path: Path, audio_path: Path, zones: TimeZones, extractor: ExampleExtractor
) -> TrainingData:
    data = TrainingData(f"the recordings that {log_path.name} describes")
    extractor.extract_examples(LogMatcher(log_path, audio_path, zones, data).match_files(), data)
    return data


class LogMatcher:
    """Unusable rows and files are reported in `data.messages` and `data.errors`."""

    def __init__(self, log_path: Path, audio_path: Path, zones: TimeZones, data: TrainingData):
        self._log_path, self._audio_path = log_path, audio_path
        self._zones, self._data = zones, data
        self._get_start_time = cache(_read_start_time)
        is_file = audio_path.is_file()
        paths = [audio_path] if is_file else filter(has_audio_suffix, list_files(audio_path))
        self._start_times = {path: self._get_start_time(path) for path in paths}
        if not self._start_times:
            raise UsageError(f"--audio {audio_path}: expected recordings, found no audio files")
        self._locator = RecordingLocator(audio_path)
        self._get_duration_s = cache(self._measure_duration_s)

    def match_files(self) -> list[ObservedFile]:
        intervals: dict[Path, list[ObservationInterval]] = defaultdict(list)
        groups: dict[Path, str] = {}
        observations = read_field_log(self._log_path)
        self._data.report_resting(sum(observation.has_resting for observation in observations))
        for observation in observations:
            if not (spans := dict(self._find_spans(observation))):
                self._data.messages.append(f"{observation.location}: no recording at that time")
            for path, span in spans.items():
                intervals[path].append(ObservationInterval(span, observation.behaviors))
                groups[path] = groups.get(path) or observation.group.casefold()
                self._data.simulated |= observation.simulated
        self._require_evident_clock(observations)
        if not intervals:
            raise OrcaError(
                f"{self._log_path}: no observation overlaps a recording under {self._audio_path}; "
                "check the start times in the file names, --log-zone and --audio-zone"
            )
        if any(isinstance(o.interval[0], datetime) and not o.file for o in observations):
            for path, start_time in self._start_times.items():
                if not start_time and path not in intervals:
                    self._data.errors.append(f"{path}: {_NO_START_TIME}")
        return [
            ObservedFile(path, groups[path] or self._get_default_group(path), intervals[path])
            for path in sorted(intervals)
        ]

    def _get_default_group(self, path: Path) -> str:
        """Group files by day, because they share their background noise."""
        start_time = self._get_start_time(path)
        return f"{start_time:%F}" if start_time else str(path)

    def _list_candidates(self, observation: Observation) -> list[Path]:
        name, location = observation.file, observation.location
        named_path = (
            self._locator.find_recording_by_name(name, self._log_path, location) if name else None
        )
        return [named_path] if named_path else list(self._start_times)

    def _require_evident_clock(self, observations: list[Observation]) -> None:
        """Reject times without zones if they match the recordings as well in another zone."""
        if self._zones.log or self._zones.audio:
            return
        shifts_s = 3600 * np.arange(-_MAX_ZONE_OFFSET_HOURS, _MAX_ZONE_OFFSET_HOURS + 1)
        overlaps_s = np.zeros(len(shifts_s))
        for start_s, end_s, path in self._iter_naive_spans(observations):
            if end_s > shifts_s[0] and start_s < shifts_s[-1] + MAX_FILE_DURATION_S:
                with suppress(OrcaError):
                    bounds_s = 0, self._locator.read_length(path).duration_s
                    overlaps_s += np.clip(end_s + shifts_s, *bounds_s)
                    overlaps_s -= np.clip(start_s + shifts_s, *bounds_s)
        if overlaps_s[shifts_s != 0].max() > _MAX_RIVAL_OVERLAP * overlaps_s[shifts_s == 0].sum():
            raise UsageError(
                f"{self._log_path}: neither the log nor the file names state a time zone, and they "
                "may differ; set both, as in --log-zone America/Vancouver --audio-zone UTC"
            )

    def _iter_naive_spans(
        self, observations: list[Observation]
    ) -> Iterator[tuple[float, float, Path]]:
        """Yield each observation without a zone in seconds from each file without one."""
        for observation in observations:
            match observation.interval:
                case datetime(tzinfo=None) as start, datetime() as end:
                    for path in self._list_candidates(observation):
                        if (origin := self._get_start_time(path)) and not origin.tzinfo:
                            start_s, end_s = ((t - origin).total_seconds() for t in (start, end))
                            yield start_s, end_s, path

    def _find_spans(self, observation: Observation) -> Iterator[tuple[Path, Span]]:
        location, paths = observation.location, self._list_candidates(observation)
        match observation.interval:
            case datetime() as start, datetime() as end:
                for path in paths:
                    if span := self._match_clock_times(observation, path, start, end):
                        yield path, span
            case float() as start_s, float() as end_s:
                if len(paths) > 1:
                    raise OrcaError(
                        f"{location}: the row could refer to {len(paths)} recordings; add a column "
                        '"date" for clock times, or "file" for times from the start of a file'
                    )
                self._validate_file_times(observation, paths[0], start_s, end_s)
                if self._get_duration_s(paths[0]):
                    yield paths[0], (start_s, end_s)

    def _match_clock_times(
        self, observation: Observation, path: Path, start: datetime, end: datetime
    ) -> Span | None:
        """Return the observation in seconds from the start of `path`, if they overlap."""
        if not (file_start := self._get_start_time(path)):
            if observation.file:
                raise OrcaError(f"{observation.location}: {path}: {_NO_START_TIME}")
            return None
        start_s, end_s = (self._zones.compute_offset_s(t, path, file_start) for t in (start, end))
        if observation.file and observation.has_ambiguous_times:
            duration_s = self._get_duration_s(path)
            fits_as_minutes = 60 * end.hour + end.minute <= duration_s
            if fits_as_minutes and (start_s < -60 or end_s > duration_s + 60):
                hint = "write clock times as h:mm:ss, and times in the file as seconds"
                raise _create_ambiguity_error(observation, path, hint)
        if end_s > 0 and start_s < MAX_FILE_DURATION_S and start_s < self._get_duration_s(path):
            if _read_metadata(path).parts:
                raise OrcaError(
                    f"{path}: the file has pauses, so clock times do not map to its audio; "
                    "name it in the log with times in seconds from its start"
                )
            return start_s, end_s
        return None

    def _validate_file_times(
        self, observation: Observation, path: Path, start_s: float, end_s: float
    ) -> None:
        """Reject times from the start of `path` that are probably clock times."""
        duration_s = self._get_duration_s(path)
        if 0 < duration_s <= start_s:
            raise OrcaError(
                f"{observation.location}: the start, {start_s:g} s, is past the end of {path.name} "
                f'at {duration_s:g} s; if this is a clock time, add a column "date"'
            )
        if observation.has_ambiguous_times and (file_start := self._get_start_time(path)):
            # If "h:mm" was parsed as "m:ss", then `start_s` and `end_s` are minutes of the day.
            start_minute = 60 * file_start.hour + file_start.minute
            if start_s < start_minute + duration_s / 60 and end_s > start_minute:
                hint = 'add a column "date", or write seconds'
                raise _create_ambiguity_error(observation, path, hint)

    def _measure_duration_s(self, path: Path) -> float:
        try:
            return measure_duration_s(path)
        except OrcaError as error:
            self._data.errors.append(str(error))
            return 0.0


def _read_start_time(path: Path) -> datetime | None:
    """Return the time in the recorder's metadata, which may state the zone, or in the name."""
    start_time = _read_metadata(path).start_time
    is_valid = start_time and start_time.year != UNSET_CLOCK_YEAR
    return start_time if is_valid else parse_start_time(path)


def _read_metadata(path: Path) -> RecorderMetadata:
    """An unreadable file is reported when it is decoded."""
    with suppress(OrcaError, OSError), AudioFile(path) as file:
        return read_recorder_metadata(file)
    return RecorderMetadata()


def _create_ambiguity_error(observation: Observation, path: Path, hint: str) -> OrcaError:
    return OrcaError(
        f"{observation.location}: start and end could be clock times or minutes into {path.name}; "
        + hint
    )
