"""Group the consecutive files of each recorder into sequences."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path, PurePath
from typing import Self

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.audio.start_times import StartTimeResolver
from orca_monitor.audio.stream_archives import (
    StreamFile,
    compute_stream_offsets_ns,
    find_stream_start_ns,
)
from orca_monitor.scanning.recordings import NO_METADATA, Recording
from orca_monitor.timestamps import NS_PER_S

TOLERANCE_NS = NS_PER_S // 10

WarningCallback = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class FileSequence:
    """Files that are analyzed as one stream, in which `files[i]` starts at sample `offsets[i]`."""

    files: Sequence[Recording]
    offsets: Sequence[int]

    @classmethod
    def from_files(cls, files: Sequence[Recording]) -> Self:
        return cls(files, list(accumulate((file.sample_count for file in files[:-1]), initial=0)))

    @property
    def rate_hz(self) -> int:
        return self.files[0].rate_hz

    @property
    def channels(self) -> int:
        return self.files[0].channels

    @property
    def end_s(self) -> float:
        return (self.offsets[-1] + self.files[-1].sample_count) / self.rate_hz

    def get_offset_s(self, file_index: int) -> float:
        return self.offsets[file_index] / self.rate_hz

    def get_zero_sample(self, file_index: int) -> int:
        """Return the value to subtract from a sample index in the sequence for one in the file."""
        return self.offsets[file_index] - self.files[file_index].first_sample

    def get_file_index(self, time_s: float) -> int:
        """Return the index of the file that contains `time_s`."""
        return max(bisect_right(range(len(self.files)), time_s, key=self.get_offset_s) - 1, 0)

    def slice_interval(self, start_s: float, end_s: float) -> FileSequence:
        """Return the files that overlap the interval, with unchanged offsets."""
        indices = slice(self.get_file_index(start_s), self.get_file_index(end_s) + 1)
        return FileSequence(self.files[indices], self.offsets[indices])


def build_sequences(
    recordings: list[Recording], parser: FilenameTimeParser, warn: WarningCallback
) -> list[FileSequence]:
    """Return the sequences, in the input order of their first files."""
    resolver = StartTimeResolver(parser)
    recordings = [_assign_start_time(file, resolver) for file in _locate_stream_files(recordings)]
    if any(file.has_ambiguous_start for file in recordings):
        recordings = _resolve_ambiguous_starts(recordings)
    for file in recordings:
        if file.has_ambiguous_start:
            resolver.add_missing_time(
                file.path,
                "daylight saving time repeats that hour; add the offset, as in "
                "20241103T013000-0700",
            )
    resolver.report_warnings(warn)
    parts = [part for file in recordings for part in _split_at_pauses(file)]
    return [FileSequence.from_files(_refine_starts(files)) for files in _group_consecutive(parts)]


def _locate_stream_files(recordings: list[Recording]) -> list[Recording]:
    """Set the offset, and if possible the start time, of each file of an archived stream."""
    streams: dict[str | None, dict[StreamFile, int]] = defaultdict(dict)
    for index, file in enumerate(recordings):
        if not file.name_time and file.counter is not None and file.sample_count:
            name = PurePath(file.absolute_path).name
            stream_file = StreamFile(file.counter, name, file.first_pts_ns, file.duration_ns)
            streams[file.recorder][stream_file] = index
    located_files = list(recordings)
    for indices in streams.values():
        files = sorted(indices)
        offsets_ns = dict(zip(files, compute_stream_offsets_ns(files), strict=True))
        directory = Path(recordings[indices[files[0]]].absolute_path).parent
        start_ns = find_stream_start_ns(directory, {f.name: ns for f, ns in offsets_ns.items()})
        for stream_file, index in indices.items():
            offset_ns = offsets_ns[stream_file]
            starts_ns = () if start_ns is None else (start_ns + offset_ns,)
            located_files[index] = replace(
                recordings[index], start_candidates_ns=starts_ns, stream_offset_ns=offset_ns
            )
    return located_files


def _assign_start_time(file: Recording, resolver: StartTimeResolver) -> Recording:
    """An unreadable file is reported by the scan, and needs no warning about its time."""
    if file.start_candidates_ns or not (file.sample_count or file.name_time):
        return file
    candidates_ns = resolver.resolve_start_times_ns(file.path, file.name_time, file.metadata)
    file = replace(file, start_candidates_ns=candidates_ns)
    if file.name_time:
        resolution_ns = file.name_time.resolution_ns
        if file.metadata.start_time:
            resolution_ns = min(resolution_ns, NS_PER_S)
        return replace(file, resolution_ns=resolution_ns)
    if file.metadata.start_time:
        recorder = re.sub(r"\d+$", "", PurePath(file.path).stem)
        return replace(file, recorder=recorder, resolution_ns=NS_PER_S)
    return file


def _split_at_pauses(file: Recording) -> Iterator[Recording]:
    parts = [part for part in file.metadata.parts if part.first_sample < file.sample_count]
    if not parts:
        yield file
    for part in parts:
        end_sample = min(part.end_sample, file.sample_count)
        yield replace(
            file,
            start_candidates_ns=tuple(ns + part.offset_ns for ns in file.start_candidates_ns),
            first_sample=part.first_sample,
            sample_count=end_sample - part.first_sample,
            end_sample=end_sample if end_sample < file.sample_count else None,
            file_sample_count=file.sample_count,
            resolution_ns=0,
            metadata=NO_METADATA,
        )


def _refine_starts(files: list[Recording]) -> list[Recording]:
    """Start each file at the previous one's end, as far as the resolution of its name allows."""
    refined_files = files[:1]
    for file in files[1:]:
        if file.start_ns is not None and (previous_ns := refined_files[-1].start_ns) is not None:
            shift_ns = previous_ns + refined_files[-1].duration_ns - file.start_ns
            if TOLERANCE_NS < shift_ns < file.resolution_ns:
                file = replace(file, start_candidates_ns=(file.start_ns + shift_ns,))
        refined_files.append(file)
    return refined_files


def _resolve_ambiguous_starts(recordings: list[Recording]) -> list[Recording]:
    """Resolve a time in a repeated hour if exactly one candidate joins an unambiguous file."""
    unambiguous_paths = {file.path for file in recordings if file.start_ns is not None}
    candidates = [
        replace(file, start_candidates_ns=(start_ns,))
        for file in recordings
        for start_ns in file.start_candidates_ns
    ]
    matches: dict[str, list[Recording]] = defaultdict(list)
    for files in _group_consecutive(candidates):
        if any(file.path in unambiguous_paths for file in files):
            for file in files:
                matches[file.path].append(file)
    return [matches[file.path][0] if len(matches[file.path]) == 1 else file for file in recordings]


def _group_consecutive(recordings: list[Recording]) -> Iterator[list[Recording]]:
    successors: dict[int, int] = {}
    has_predecessor: set[int] = set()
    for _, predecessor_index, successor_index in sorted(_find_links(recordings)):
        if predecessor_index not in successors and successor_index not in has_predecessor:
            successors[predecessor_index] = successor_index
            has_predecessor.add(successor_index)
    for first_index in range(len(recordings)):
        if first_index not in has_predecessor:
            indices = [first_index]
            while indices[-1] in successors:
                indices.append(successors[indices[-1]])
            yield [recordings[index] for index in indices]


def _find_links(recordings: list[Recording]) -> Iterator[tuple[int, int, int]]:
    """Yield (path distance, earlier index, later index) for each pair of consecutive files.

    Some recorders name files by time only, so two directories may be two sites. A link across
    directories is therefore allowed only from the last file of one to the first of the other.
    """
    paths = [PurePath(recording.absolute_path) for recording in recordings]
    by_recorder: dict[object, list[tuple[int, int]]] = defaultdict(list)
    for index, file in enumerate(recordings):
        start_ns = file.stream_offset_ns if file.start_ns is None else file.start_ns
        if start_ns is not None and file.sample_count:
            by_recorder[file.recorder, file.rate_hz, file.channels].append((start_ns, index))
    for starts in map(sorted, by_recorder.values()):
        parents = {index: paths[index].parent for _, index in starts}
        last_ns = {parents[index]: start_ns for start_ns, index in starts}
        first_ns = {parents[index]: start_ns for start_ns, index in reversed(starts)}
        counts = Counter(recordings[index].counter for _, index in starts)
        max_tolerance_ns = _find_max_tolerance_ns([(ns, recordings[i]) for ns, i in starts])
        for start_ns, i in starts:
            end_ns = start_ns + recordings[i].duration_ns
            tolerance_ns = max(min(recordings[i].resolution_ns, max_tolerance_ns) - 1, TOLERANCE_NS)
            low = bisect_left(starts, (max(end_ns - tolerance_ns, start_ns + 1), 0))
            for next_ns, j in starts[low : bisect_left(starts, (end_ns + tolerance_ns + 1, 0))]:
                at_boundary = (last_ns[parents[i]], first_ns[parents[j]]) == (start_ns, next_ns)
                is_next = _is_next_counter(recordings[i].counter, recordings[j].counter, counts)
                if is_next and (parents[i] == parents[j] or at_boundary):
                    yield _compute_path_distance(paths[i], paths[j]), i, j


def _find_max_tolerance_ns(starts: list[tuple[int, Recording]]) -> int:
    """Return 1 s, unless coarser names make files overlap, which shows that they are truncated.

    Otherwise, 55 s files named by the minute would lose their real gaps.
    """
    for (start_ns, file), (next_ns, _) in pairwise(starts):
        overlap_ns = start_ns + file.duration_ns - next_ns
        if next_ns > start_ns and NS_PER_S <= overlap_ns < file.resolution_ns:
            return file.resolution_ns
    return NS_PER_S


def _is_next_counter(first: int | None, second: int | None, counts: Counter[int | None]) -> bool:
    """A counter that several files share identifies a recorder; a unique one may number files."""
    is_increment = first is not None and second == first + 1
    return first == second or (is_increment and counts[first] == counts[second] == 1)


def _compute_path_distance(first: PurePath, second: PurePath) -> int:
    differing_parts = {*first.parent.parts} ^ {*second.parent.parts}
    return len(differing_parts) + (first.suffix.lower() != second.suffix.lower())
