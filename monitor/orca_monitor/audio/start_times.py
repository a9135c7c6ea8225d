"""Resolve each recording's start time from its name and metadata, and warn of ambiguities."""

from collections import defaultdict
from collections.abc import Callable

from orca_monitor.audio.filename_times import UNSET_CLOCK_YEAR, FilenameTime, FilenameTimeParser
from orca_monitor.audio.metadata import RecorderMetadata
from orca_monitor.audio.paths import format_file_list
from orca_monitor.timestamps import NS_PER_S, format_iso_time

_TOLERANCE_NS = 2 * NS_PER_S
_ZONE_STEP_NS, _MAX_ZONE_OFFSET_NS = 900 * NS_PER_S, 14 * 3600 * NS_PER_S


class StartTimeResolver:
    """Collects one warning for each cause, which counts the files that it affects."""

    def __init__(self, parser: FilenameTimeParser) -> None:
        self._parser = parser
        self._paths_by_message: dict[str, list[str]] = defaultdict(list)
        self._examples: dict[str, str] = {}

    def resolve_start_times_ns(
        self, path: str, filename_time: FilenameTime | None, metadata: RecorderMetadata
    ) -> tuple[int, ...]:
        """Return each UTC time at which the file may start.

        Metadata takes precedence over the name, unless the name was read with `--time-pattern`
        or the metadata `may_be_export_time`.
        """
        if metadata.fault:
            self.add_warning(path, metadata.fault)
        selected_time = filename_time
        if metadata.start_time and metadata.start_time.year != UNSET_CLOCK_YEAR:
            metadata_time = FilenameTime(metadata.start_time, "")
            selected_time = (
                self._select_time(path, filename_time, metadata_time, metadata)
                if filename_time
                else metadata_time
            )
        candidates_ns = self._parser.resolve_start_times_ns(selected_time) if selected_time else ()
        if not candidates_ns:
            self.add_missing_time(path, self._explain_missing_time(selected_time))
        elif selected_time and selected_time.warning:
            self.add_warning(path, selected_time.warning)
        return candidates_ns

    def add_missing_time(self, path: str, cause: str) -> None:
        self.add_warning(path, f"no start time, because {cause}")

    def add_warning(self, path: str, message: str, example: str = "") -> None:
        self._paths_by_message[message].append(path)
        self._examples.setdefault(message, example)

    def report_warnings(self, warn: Callable[[str], None]) -> None:
        for message, paths in self._paths_by_message.items():
            subject = format_file_list(list(dict.fromkeys(paths)))
            warn(f"{subject}: {message}{self._examples[message]}")

    def _select_time(
        self,
        path: str,
        filename_time: FilenameTime,
        metadata_time: FilenameTime,
        metadata: RecorderMetadata,
    ) -> FilenameTime:
        filename_ns, metadata_ns = map(
            self._parser.get_candidates_ns, (filename_time, metadata_time)
        )
        if not (filename_ns and metadata_ns):
            return metadata_time if metadata_ns else filename_time
        difference_ns = min(abs(first - second) for first in filename_ns for second in metadata_ns)
        if difference_ns < _TOLERANCE_NS:
            return metadata_time if metadata_time.timestamp.tzinfo else filename_time
        lacks_zone = not (filename_time.timestamp.tzinfo or self._parser.time_zone)
        uses_name = self._parser.pattern and not (lacks_zone and _is_zone_offset(difference_ns))
        uses_name = uses_name or metadata.may_be_export_time
        self.add_warning(
            path,
            f"the time in the name conflicts with {metadata.origin}; "
            + ("the name was used" if uses_name else "the metadata was used"),
            f" (name {format_iso_time(filename_ns[0])}, "
            f"metadata {format_iso_time(metadata_ns[0])})",
        )
        return filename_time if uses_name else metadata_time

    def _explain_missing_time(self, parsed: FilenameTime | None) -> str:
        if not parsed and self._parser.pattern:
            return "--time-pattern does not match the name"
        if not parsed:
            return "neither the name nor the metadata has a valid one; pass --time-pattern"
        if parsed.zone_abbreviation and not self._parser.time_zone:
            return f"time zone {parsed.zone_abbreviation} is ambiguous; pass --time-zone"
        return "daylight saving time skips that hour; pass an offset, as in --time-zone -08:00"


def _is_zone_offset(difference_ns: int) -> bool:
    remainder_ns = (difference_ns + _TOLERANCE_NS) % _ZONE_STEP_NS
    return difference_ns <= _MAX_ZONE_OFFSET_NS and remainder_ns < 2 * _TOLERANCE_NS
