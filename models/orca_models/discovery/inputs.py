"""Resolve the user's paths to input files: recordings, labels or a station's clips."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orca_models.data.audio_cache import ErrorCallback
from orca_models.labels.annotations import Excerpt, Label
from orca_models.labels.files import LABEL_SUFFIXES
from orca_monitor.audio.paths import find_recordings
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.storage.clip_channels import find_clip_channel
from orca_monitor.storage.queries import get_orca_segments_with_clips, open_snapshot
from orca_monitor.storage.reviews import get_call_intervals, get_reviewed_call_types
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.timestamps import NS_PER_S, format_iso_time


@dataclass(slots=True)
class InputFile:
    """A file, with its annotated calls and the excerpts in which to detect calls.

    `start_ns` is the UTC time of its first sample.
    """

    path: Path
    excerpts: list[Excerpt] = field(default_factory=list)
    is_unlabeled: bool = False
    start_ns: int | None = None


def find_input_files(
    paths: Sequence[Path],
    is_labeled: bool,
    read_excerpts: Callable[[Sequence[Path]], list[Excerpt]],
    on_error: ErrorCallback,
) -> list[InputFile]:
    """Return each file once. If `is_labeled`, directories are read as labels, not as audio."""
    paths_by_type = defaultdict(list)
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path}: no such file or directory, or permission denied")
        paths_by_type[_classify_path(path, is_labeled)].append(path)
    files: dict[Path, InputFile] = {}

    def get_file(path: Path) -> InputFile:
        return files.setdefault(resolved_path := path.resolve(), InputFile(resolved_path))

    for excerpt in read_excerpts(paths_by_type["labels"]) if paths_by_type["labels"] else ():
        if excerpt.label is Label.ORCA_CALL:
            get_file(excerpt.path).excerpts.append(excerpt)
        elif excerpt.label is Label.ORCA_RECORDING:  # Its type may apply to any one of its calls.
            get_file(excerpt.path).excerpts.append(replace(excerpt, call_type="", sound_id=""))
    for data_directory in dict.fromkeys(map(_get_data_directory, paths_by_type["station"])):
        for file in _read_station_clips(data_directory):
            files.setdefault(file.path, file)
    for name in find_recordings(list(map(str, paths_by_type["audio"])), on_error):
        file = get_file(Path(name))
        file.is_unlabeled = not file.excerpts
        # The directory is included because recorders restart their numbering on each memory card.
        default_group = f"{file.path.parent.name}/{file.path.stem}"
        group = file.excerpts[0].group if file.excerpts else default_group
        file.excerpts.append(Excerpt(file.path, Label.ORCA_RECORDING, group))
    return list(files.values())


def is_station_path(path: Path) -> bool:
    """Return whether `path` is a station's data directory, store or clips directory."""
    return (_get_data_directory(path) / STORE_NAME).is_file()


def _get_data_directory(path: Path) -> Path:
    path = path.resolve()
    return path.parent if path.name in (STORE_NAME, "clips") else path


def _classify_path(path: Path, is_labeled: bool) -> str:
    if is_station_path(path):
        return "station"
    if not path.is_dir():
        return "labels" if path.suffix.lower() in LABEL_SUFFIXES else "audio"
    manifests = path.glob("manifest.*", case_sensitive=False)
    has_manifest = any(file.suffix.lower() in LABEL_SUFFIXES for file in manifests)
    return "labels" if is_labeled or has_manifest else "audio"


def _read_station_clips(data_directory: Path) -> Iterator[InputFile]:
    """Group the clips by source and day. Only call types from reviews are used as labels."""
    with open_snapshot(data_directory) as store:
        rows = get_orca_segments_with_clips(store)
    if not rows:
        raise OrcaError(f"{data_directory}: the store has no clips; pass recordings instead")
    for row in rows:
        path, shift_s = data_directory / row["clip"], row["offset_s"] - row["start_s"]
        group = f"{row['source']}:{format_iso_time(row['start_ns'])[:10]}"
        interval = row["offset_s"], row["end_s"] + shift_s
        channel = find_clip_channel(path, row["channel"])
        segment = Excerpt(
            path, Label.ORCA_RECORDING, group, *interval, channel, simulated=bool(row["simulated"])
        )
        typed_calls = zip(get_call_intervals(row), get_reviewed_call_types(row), strict=True)
        calls = [
            replace(
                segment,
                label=Label.ORCA_CALL,
                start_s=max(start_s + shift_s, 0),
                end_s=end_s + shift_s,
                call_type=call_type or "",
            )
            for (start_s, end_s), call_type in typed_calls
            if row["calls"] or call_type
        ]
        start_ns = row["start_ns"] - round(row["offset_s"] * NS_PER_S)
        yield InputFile(path, calls or [segment], start_ns=start_ns)
