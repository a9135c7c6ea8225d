"""The McMurdo Sound recordings of Wellard et al. (Dryad, doi:10.5061/dryad.37pvmcvfr).

The encounters and file name format come from a secondary source, and are untested on the download.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from orca_models.behavior.archives import extract_recordings, is_zip_name
from orca_models.behavior.dataset import TrainingData
from orca_models.behavior.extraction import (
    ExampleExtractor,
    ObservationInterval,
    ObservedFile,
)
from orca_models.data.extraction import measure_duration_s
from orca_models.labels.label_sets import PAPER_LABEL_SET_COUNTS, format_initials, parse_label_set
from orca_models.labels.recordings import list_files
from orca_monitor.audio.paths import has_audio_suffix
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import print_error

INNER_ARCHIVE_NAME = (
    "Wellard_et_al_2020_Acoustic_files_of_Type_C_Killer_Whales_Ross_Sea_Antarctica.zip"
)
DURATION_TOLERANCE = 0.03
_MONTHS = {"dec": 12, "jan": 1}
_DATE = re.compile(r"(?<![^\W_])(\d\d?)-([a-z]{3})-(?:20)?(\d\d)(?![^\W_])", re.IGNORECASE)
_S_NUMBER = re.compile(r"_s(\d\d)(?![^\W_])", re.IGNORECASE)
_HINT = "to use it, list the files and their behaviors in a log for --observations"


@dataclass(frozen=True, slots=True)
class Encounter:
    day: date
    duration_s: int
    behaviors: str

    @property
    def name(self) -> str:
        return f"{self.day} {{{self.behaviors}}}"


ENCOUNTERS = (
    Encounter(date(2012, 12, 26), 22 * 60 + 54, "F S"),
    Encounter(date(2012, 12, 29), 26 * 60 + 45, "F S"),
    Encounter(date(2013, 1, 3), 6 * 60 + 47, "T S"),
    Encounter(date(2013, 1, 4), 5 * 60 + 35, "T F S M"),
    Encounter(date(2013, 1, 8), 15 * 60 + 16, "T"),
    Encounter(date(2013, 1, 8), 22 * 60 + 6, "T F"),
    Encounter(date(2013, 1, 9), 47 * 60 + 36, "T F M"),
    Encounter(date(2013, 1, 11), 53 * 60 + 8, "T"),
    Encounter(date(2013, 1, 11), 13 * 60 + 3, "T F S M"),
)


@contextmanager
def open_download(path: Path) -> Iterator[Path]:
    """Yield a directory of the recordings. `path` is the zip, or a directory that holds either."""
    archives = [path]
    if not path.is_file():
        paths = list_files(path)
        if any(map(has_audio_suffix, paths)) or not (archives := list(filter(is_zip_name, paths))):
            yield path
            return
    # The inner archive may lie beside the download that it came from.
    archives = [archive for archive in archives if archive.name == INNER_ARCHIVE_NAME] or archives
    with TemporaryDirectory(prefix="wellard-") as directory:
        for archive in archives:
            print_error(f"{archive}: unpacking into {directory}")
            extract_recordings(archive, Path(directory))
        yield Path(directory)


def load_wellard_data(directory: Path, extractor: ExampleExtractor) -> TrainingData:
    if not (paths := list(filter(has_audio_suffix, list_files(directory)))):
        raise UsageError("--wellard: found no audio files; expected the Dryad download")
    data = TrainingData("the McMurdo Sound recordings of Wellard et al.")
    files = []
    for path, result in assign_encounters(paths, measure_duration_s).items():
        if isinstance(result, Encounter):
            interval = ObservationInterval((0, math.inf), parse_label_set(result.behaviors))
            files.append(ObservedFile(path, result.name, [interval]))
        else:
            data.errors.append(f"{path}: {result}")
    extractor.extract_examples(files, data)
    data.messages.extend(_format_count_table(files, data))
    return data


def assign_encounters(
    paths: Sequence[Path], get_duration_s: Callable[[Path], float]
) -> dict[Path, Encounter | str]:
    """Return each file's encounter, or the reason why it has none."""
    results: dict[Path, Encounter | str] = {}
    groups: dict[tuple[tuple[Encounter, ...], str], list[Path]] = defaultdict(list)
    paths_by_stem: dict[str, Path] = {}
    for path in paths:
        candidates, s_number = _find_encounters_by_date(path.stem), _S_NUMBER.search(path.stem)
        if (original := paths_by_stem.setdefault(path.stem.casefold(), path)) != path:
            results[path] = f"duplicate name of {original}, which is used; remove one"
        elif not candidates:
            results[path] = f"expected an encounter's date in the name, such as 26-Dec-12; {_HINT}"
        elif len(candidates) == 1:
            results[path] = candidates[0]
        elif not s_number:
            results[path] = f"the date has two encounters, and the name has no S number; {_HINT}"
        else:
            groups[candidates, s_number[1]].append(path)
    matches = {key: _match_duration(key[0], group, get_duration_s) for key, group in groups.items()}
    match_counts = Counter(matches.values())
    for key, result in matches.items():
        if isinstance(result, Encounter) and match_counts[result] > 1:
            result = f"two S numbers match the duration of encounter {result.name}; {_HINT}"
        results |= dict.fromkeys(groups[key], result)
    return results


def _find_encounters_by_date(file_name: str) -> tuple[Encounter, ...]:
    if not (match := _DATE.search(file_name)):
        return ()
    day = 2000 + int(match[3]), _MONTHS.get(match[2].lower()), int(match[1])
    return tuple(encounter for encounter in ENCOUNTERS if encounter.day.timetuple()[:3] == day)


def _match_duration(
    candidates: Sequence[Encounter], paths: Sequence[Path], get_duration_s: Callable[[Path], float]
) -> Encounter | str:
    try:
        total_s = sum(map(get_duration_s, paths))
    except OrcaError as error:
        return f"cannot measure the total duration of the files with this S number ({error})"
    for encounter in candidates:
        if abs(total_s - encounter.duration_s) <= DURATION_TOLERANCE * encounter.duration_s:
            return encounter
    expected = " or ".join(f"{encounter.duration_s} s" for encounter in candidates)
    return (
        f"the files with this S number total {total_s:.0f} s, expected {expected}; "
        f"check that none is missing or, {_HINT}"
    )


def _format_count_table(files: Sequence[ObservedFile], data: TrainingData) -> Iterator[str]:
    format_row = "{:<22}{:>9}{:>9}".format
    yield format_row("Encounter", "files", "segments")
    for name in (encounter.name for encounter in ENCOUNTERS):
        segment_count = sum(example.recording == name for example in data.segments)
        yield format_row(name, sum(file.recording == name for file in files), segment_count)
    yield format_row("Label set", "Table 1", "segments")
    counts = Counter(example.candidates for example in data.segments)
    for label_set, paper_count in PAPER_LABEL_SET_COUNTS.items():
        yield format_row(f"{{{format_initials(label_set)}}}", paper_count, counts[label_set])
    yield format_row("Total", sum(PAPER_LABEL_SET_COUNTS.values()), len(data.segments))
