"""Read label files and directories into excerpts, detecting each format from its content."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from orca_models.labels.annotations import MARGIN_S, Annotation, Excerpt, Label, Span
from orca_models.labels.files import LABEL_SUFFIXES, read_lines
from orca_models.labels.formats import audacity, dclde, directories, manifest, podcast, raven
from orca_models.labels.options import (
    SPLIT_NAMES,
    LabelIssues,
    LabelOptions,
    LeakageChecker,
    UnannotatedPolicy,
)
from orca_models.labels.parsing import normalize_name
from orca_models.labels.recordings import RecordingLocator, list_files
from orca_models.labels.table import find_table, reject_partial_header
from orca_models.labels.vocabulary import LabelClass, Vocabulary, normalize_call_type
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import print_error

MAX_CALL_DURATION_S = 5.0
MIN_REMAINDER_S = 0.5
"""Shorter remainders of an annotation are dropped after overlaps are subtracted."""
_TABLE_FORMATS = (dclde, raven, podcast, manifest)
_TABLE_SCHEMAS = [table_format.COLUMNS for table_format in _TABLE_FORMATS]
_MAX_PRINTED_ROW_ERRORS = 100
_DOCUMENTATION_STEMS = ("readme", "license", "licence")

type AnnotationReader = Callable[[LabelOptions], Iterator[Annotation]]


def read_labels(
    paths: Sequence[Path],
    *,
    audio: Path | None = None,
    split: str | None = None,
    labels: Sequence[str] | None = None,
    unmarked: UnannotatedPolicy | None = None,
    skip_missing: bool = False,
    is_catalog: bool = False,
    row_errors: list[OrcaError] | None = None,
) -> list[Excerpt]:
    """Read label files and directories. The keywords mirror the command-line options.

    `split` is ignored for labels without splits. With `is_catalog`, unknown labels are call types.
    Given `row_errors`, DCLDE rows with invalid times are reported, appended to it and skipped.
    """
    if audio and not audio.exists():
        raise UsageError(f"--audio {audio}: no such file or directory, or permission denied")
    vocabulary = Vocabulary(labels or (), is_catalog)
    options = LabelOptions(RecordingLocator(audio, skip_missing), vocabulary, split, unmarked)
    annotations: list[Annotation] = []
    for path in paths:
        if path.is_dir():
            annotations += _read_directory(path, options)
        elif has_audio_suffix(path) and path.is_file():
            annotations.append(directories.create_clip_annotation(path, path.parent, vocabulary))
        else:
            annotations += _require_reader(path)(options)
    _report_issues(options.issues, row_errors)
    if excerpts := _resolve_annotations(_unify_spellings(annotations)):
        return excerpts
    raise OrcaError(
        f"{', '.join(map(str, paths))}: no labeled audio found; "
        "see docs/reference/labels.md for the formats"
    )


def _report_issues(issues: LabelIssues, row_errors: list[OrcaError] | None) -> None:
    for message in issues.warnings:
        print_error(f"warning: {message}")
    if not issues.row_errors:
        return
    if row_errors is None:
        raise issues.row_errors[0]
    row_errors += issues.row_errors
    for error in issues.row_errors[:_MAX_PRINTED_ROW_ERRORS]:
        print_error(f"error: {error}")
    print_error(f"error: rows skipped because of invalid times: {len(issues.row_errors)}")


def _read_label_lines(path: Path) -> list[str]:
    return read_lines(path, partial(_detect_format, path))


def _require_reader(path: Path) -> AnnotationReader:
    if reader := _detect_format(path, lines := _read_label_lines(path)):
        return reader
    reject_partial_header(path, lines, _TABLE_SCHEMAS)
    raise OrcaError(
        f"{path}: unrecognized label format; expected Raven, Audacity, Pod.Cast or DCLDE labels, "
        'or a CSV manifest with the columns "file" and "label"'
    )


def _find_reader(path: Path) -> AnnotationReader | None:
    """Return None for a text file without labels, with a warning if it has a partial header."""
    if path.stem.casefold() in _DOCUMENTATION_STEMS:
        return None
    if not any(map(str.strip, lines := _read_label_lines(path))):
        return None
    if reader := _detect_format(path, lines):
        return reader
    try:
        reject_partial_header(path, lines, _TABLE_SCHEMAS)
    except OrcaError as error:
        print_error(f"warning: not read as labels: {error}")
    return None


def _detect_format(path: Path, lines: list[str]) -> AnnotationReader | None:
    for table_format in _TABLE_FORMATS:
        if table := find_table(path, lines, table_format.COLUMNS):
            return partial(table_format.read_annotations, table)
    track = audacity.find_label_track(path, lines)
    return partial(audacity.read_annotations, track) if track else None


def _read_directory(directory: Path, options: LabelOptions) -> Iterator[Annotation]:
    """Read a directory of label files, labeled clips or both, optionally divided into splits."""
    files = list_files(directory)
    text_files = [
        path
        for path in files
        # Excel creates a lock file beside an open workbook.
        if path.suffix.lower() in LABEL_SUFFIXES and not path.name.startswith("~$")
    ]
    for path in text_files:
        if path.parent == directory and path.stem.casefold() == "manifest":
            return _require_reader(path)(options)
    options = replace(options, locator=options.locator.with_default_directory(directory))
    splits = {path: directories.get_split_name(path, directory) for path in files}
    readers: dict[Path, AnnotationReader] = {}
    for path in text_files:
        if options.locator.list_matching_recordings(path):  # It must be that recording's labels.
            readers[path] = _require_reader(path)
        elif reader := _find_reader(path):
            readers[path] = reader
            splits[path] = splits[path] or SPLIT_NAMES.get(path.stem.casefold(), "")
    return _read_selected_splits(directory, readers, splits, options)


def _read_selected_splits(
    directory: Path,
    readers: dict[Path, AnnotationReader],
    splits: dict[Path, str],
    options: LabelOptions,
) -> Iterator[Annotation]:
    """Read label files and clips. `splits` has the split that each file's own path implies."""
    # A first pass over all splits finds the annotated recordings, so that those of an unselected
    # split are not read again as clips labeled by their directory.
    locator = options.locator.with_default_directory(directory, skip_missing=True)
    first_pass = LabelOptions(locator, Vocabulary(["*=ignore"]), None, options.unannotated)
    references = [
        (recording.resolve(), path)
        for path, reader in readers.items()
        for recording in dict.fromkeys(annotation.path for annotation in reader(first_pass))
    ]
    annotated_paths = {recording for recording, _ in references}
    audio_files = {path: path.resolve() for path in splits if has_audio_suffix(path)}
    clips = [
        path
        for path, real_path in audio_files.items()
        if real_path not in annotated_paths
        and (not readers or directories.has_label(path, directory, options.vocabulary))
    ]
    references += [(real_path, path) for path, real_path in audio_files.items()]
    available_splits = {"", *(splits[path] for path in (*readers, *audio_files))}
    selected_splits = options.select_splits(available_splits, directory)
    checker, recording_splits = LeakageChecker(selected_splits), {}
    for recording, path in references:
        if splits[path]:
            checker.check_assignment(recording, recording.name, splits[path], path)
            recording_splits[recording] = splits[path]
    for path, reader in readers.items():
        if splits[path] in ("", *selected_splits):
            for annotation in reader(options):
                if _is_in_selected_split(annotation.path, recording_splits, selected_splits):
                    yield annotation
    for path in clips:
        if splits[path] and (
            name := directories.get_recording_name(path, directory, options.vocabulary)
        ):
            checker.check_assignment(normalize_name(name), name, splits[path], path)
        if _is_in_selected_split(path, recording_splits, selected_splits):
            yield directories.create_clip_annotation(path, directory, options.vocabulary)


def _is_in_selected_split(
    recording: Path, recording_splits: dict[Path, str], selected: Collection[str]
) -> bool:
    if "" in selected:
        return True
    if not (split := recording_splits.get(recording.resolve())):
        raise OrcaError(
            f"{recording}: not in any split; move it into a split directory, or pass --split all"
        )
    return split in selected


def _unify_spellings(annotations: list[Annotation]) -> Iterator[Annotation]:
    """Resolve paths, and replace each group and call type with its first spelling."""
    real_paths = {path: path.resolve() for path in {a.path for a in annotations}}
    groups: dict[str, str] = {}
    call_types: dict[str, str] = {}
    for annotation in annotations:
        group = groups.setdefault(normalize_name(annotation.group), annotation.group)
        if call_type := annotation.call_type:
            call_type = call_types.setdefault(normalize_call_type(call_type), call_type)
        path = real_paths[annotation.path]
        yield replace(annotation, path=path, group=group, call_type=call_type)


def _resolve_annotations(annotations: Iterable[Annotation]) -> list[Excerpt]:
    """Deduplicate annotations, and subtract every possible orca interval from the negatives."""
    by_file: dict[Path, list[Annotation]] = defaultdict(list)
    for annotation in dict.fromkeys(annotations):
        by_file[annotation.path].append(annotation)
    return [excerpt for group in by_file.values() for excerpt in _resolve_file_annotations(group)]


def _resolve_file_annotations(annotations: list[Annotation]) -> Iterator[Excerpt]:
    possible_orcas = _merge_intervals(
        (a.start_s, a.end_s) for a in annotations if a.label_class.may_be_orca
    )
    annotated = _merge_intervals(
        (a.start_s - MARGIN_S, a.end_s + MARGIN_S) for a in annotations if not a.fills_gaps
    )
    for annotation in annotations:
        if annotation.label_class is LabelClass.IGNORE:
            continue
        excluded = []
        if not annotation.label_class.may_be_orca:
            excluded = annotated if annotation.fills_gaps else possible_orcas
        for start_s, end_s in _subtract_intervals(annotation, excluded):
            yield Excerpt(
                annotation.path,
                _infer_label(annotation),
                annotation.group,
                start_s,
                None if math.isinf(end_s) else end_s,
                annotation.channel,
                annotation.sound_id,
                annotation.label_name,
                annotation.call_type,
                annotation.population,
                annotation.simulated,
            )


def _merge_intervals(intervals: Iterable[Span]) -> list[Span]:
    """Return the union of `intervals` as sorted, disjoint intervals."""
    merged: list[Span] = []
    for start_s, end_s in sorted(intervals):
        if merged and start_s <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end_s)
        else:
            merged.append((start_s, end_s))
    return merged


def _subtract_intervals(annotation: Annotation, excluded: list[Span]) -> Iterator[Span]:
    """Yield the parts of `annotation` outside the sorted, disjoint `excluded` intervals."""
    position_s = annotation.start_s
    first_index = bisect_right(excluded, position_s, key=lambda interval: interval[1])
    for index in range(first_index, len(excluded)):
        start_s, end_s = excluded[index]
        if start_s >= annotation.end_s:
            break
        if start_s - position_s >= MIN_REMAINDER_S:
            yield position_s, start_s
        position_s = max(position_s, end_s)
    if position_s == annotation.start_s or annotation.end_s - position_s >= MIN_REMAINDER_S:
        yield position_s, annotation.end_s


def _infer_label(annotation: Annotation) -> Label:
    """Classify a generic orca annotation as a call or a recording, by its duration."""
    if annotation.label_class is not LabelClass.ORCA:
        return Label(annotation.label_class.value)
    duration_s = annotation.end_s - annotation.start_s
    if math.isinf(duration_s) and not annotation.start_s:
        duration_s = 0.0
        # An unreadable file is reported later, when it is decoded, so that the rest are used.
        with suppress(OrcaError), AudioFile(annotation.path) as file:
            for block in file.read_blocks(MAX_CALL_DURATION_S):
                if (duration_s := duration_s + len(block) / file.rate_hz) > MAX_CALL_DURATION_S:
                    break
    return Label.ORCA_CALL if duration_s <= MAX_CALL_DURATION_S else Label.ORCA_RECORDING
