"""Audio clips that are labeled by an ORCA-SPOT file name or by their parent directories."""

import re
from dataclasses import replace
from pathlib import Path

from orca_models.labels.annotations import Annotation
from orca_models.labels.options import SPLIT_NAMES
from orca_models.labels.vocabulary import (
    LabelClass,
    Vocabulary,
    find_standard_call_types,
    is_uncertain_or_clicks,
    normalize_label,
)
from orca_monitor.errors import OrcaError

_ORCA_SPOT_NAME = re.compile(
    r"(?P<label>[^\W\d_][^_-]*)(?:-(?P<info>[^_]*))?_\d+_"
    r"(?P<tape>\d{4}_(?![01]\d_[0-3]\d_).+)_\d+_\d+"
)
"""A year followed by a month and a day is a recorder's timestamp, not a tape name."""


def create_clip_annotation(path: Path, root: Path, vocabulary: Vocabulary) -> Annotation:
    """Return the whole-file annotation implied by the path of a clip below `root`."""
    if match := _ORCA_SPOT_NAME.fullmatch(path.stem):
        raw_label, info, group = match["label"], match["info"] or "", match["tape"]
        label_class = vocabulary.require_class(raw_label, path)
        is_ignored = is_uncertain_or_clicks(info)
        directories = _list_directory_names(path, root) if path.parent != root else []
        type_candidates = [*filter(find_standard_call_types, [info]), *directories]
    else:
        parents, raw_label, directories = _partition_path_at_class(path, root, vocabulary)
        group = get_recording_name(path, root, vocabulary) or "/".join(parents) or path.stem
        label_class = vocabulary.require_class(raw_label, path.parent)
        is_ignored = LabelClass.IGNORE in map(vocabulary.find_class, directories)
        type_candidates = list(filter(vocabulary.find_class, directories))
    if label_class.may_be_orca and is_ignored:
        label_class = LabelClass.IGNORE
    annotation = Annotation(path, label_class, normalize_label(raw_label), group)
    _check_directory_labels(annotation, directories, vocabulary)
    if not label_class.is_orca:
        return annotation
    call_types = map(vocabulary.parse_call_type, [raw_label, *type_candidates])
    return replace(annotation, call_type=next(filter(None, call_types), ""))


def get_recording_name(path: Path, root: Path, vocabulary: Vocabulary) -> str:
    """Return the tape or subdirectory that identifies the clip's source recording, or ""."""
    if match := _ORCA_SPOT_NAME.fullmatch(path.stem):
        return match["tape"]
    parents, _, children = _partition_path_at_class(path, root, vocabulary)
    subdirectories = [name for name in children if not vocabulary.find_class(name)]
    return "/".join(parents + subdirectories) if subdirectories else ""


def has_label(path: Path, root: Path, vocabulary: Vocabulary) -> bool:
    """Return whether the file name, or a directory name below `root`, is a label."""
    names = path.parent.relative_to(root).parts
    return bool(_ORCA_SPOT_NAME.fullmatch(path.stem)) or any(map(vocabulary.find_class, names))


def get_split_name(path: Path, root: Path) -> str:
    """Return the split of the first directory below `root` with a name such as "train", or ""."""
    splits = (SPLIT_NAMES.get(name.casefold()) for name in path.parent.relative_to(root).parts)
    return next(filter(None, splits), "")


def _partition_path_at_class(
    path: Path, root: Path, vocabulary: Vocabulary
) -> tuple[list[str], str, list[str]]:
    """Return the directory names above the class directory, its own name, and those below it."""
    names = _list_directory_names(path, root)
    depth = next((index for index, name in enumerate(names) if vocabulary.find_class(name)), 0)
    return names[:depth], names[depth], names[depth + 1 :]


def _list_directory_names(path: Path, root: Path) -> list[str]:
    names = path.parent.relative_to(root).parts
    return [name for name in names if name.casefold() not in SPLIT_NAMES] or [root.absolute().name]


def _check_directory_labels(
    annotation: Annotation, directories: list[str], vocabulary: Vocabulary
) -> None:
    """Reject a clip that is labeled as both orca and not orca."""
    for name in directories:
        directory_class = vocabulary.find_class(name)
        if not directory_class or LabelClass.IGNORE in (directory_class, annotation.label_class):
            continue
        if directory_class.is_orca != annotation.label_class.is_orca:
            raise OrcaError(
                f'{annotation.path}: conflicting labels "{annotation.label_name}" and "{name}"; '
                f'move the file, or pass --label "{name}={annotation.label_class}"'
            )
