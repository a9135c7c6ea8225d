"""Format segments and scores as text, CSV, Raven selection tables and Audacity label tracks.

File names and labels are escaped, so that no spreadsheet or terminal interprets them.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from orca_monitor.analysis.events import UNKNOWN, Scores
from orca_monitor.analysis.population import UNKNOWN_POPULATION, Population
from orca_monitor.output.records import JsonObject, SegmentRecord
from orca_monitor.text import escape_path_cell, escape_text_cell, escape_unprintable

SCORES_HEADER = "file,start_s,end_s,score\r\n"
CALL_BAND_HZ = 500.0, 10_000.0
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation"),
)
_TABLE_ROW = "{:>9}  {:>9}  {:<24}  {:>7}  {:>5}  {:<31}  {:<15}  {}"
_TABLE_ROW_WIDTH = 140
_TABLE_COLUMNS = "start_s", "end_s", "start_time", "channel", "score", "behavior", "calls", "file"
_DETAIL_COLUMNS = (
    *("start_time", "score", "continues", "calls", "behavior", "behavior_probability"),
    *("behavior_doubt", "behavior_simulated", "id", "model"),
)
_BASIC_CSV_COLUMNS = "file", "start_s", "end_s", "channel", *_DETAIL_COLUMNS
CSV_COLUMNS = *_BASIC_CSV_COLUMNS, "species", "species_probability"
BEARING_COLUMNS = "bearing_deg", "bearing_error_deg"
_RAVEN_SPECIES_COLUMNS = "predicted_species", "species_probability"
"""A column named `species` would override an edited `Annotation` when read as labels."""

SegmentOrRow = SegmentRecord | JsonObject


class Selection(NamedTuple):
    """A labeled time interval. Channels are numbered from 1. `rate_hz` is the audio's."""

    start_s: float
    end_s: float
    label: str
    channel: int = 1
    rate_hz: float = math.inf


@dataclass(frozen=True, slots=True)
class FileLocation:
    """`offset_s` is the file's start time when all scanned files are concatenated."""

    absolute_path: str
    offset_s: float
    is_only_file: bool
    rate_hz: float = math.inf


@dataclass(frozen=True, slots=True)
class SegmentFormat:
    """`format_row` takes a segment, its 1-based row number, and the location of its file."""

    header: str
    format_row: Callable[[SegmentRecord, int, FileLocation], str]
    concatenates_files: bool = False


def format_behavior(segment: SegmentOrRow) -> str:
    """Return, for example, `foraging 0.93 (simulated)` or `unknown, unsure`."""
    if not (behavior := segment["behavior"]):
        return "-"
    label = escape_unprintable(behavior["label"])
    suffix = " (simulated)" if behavior["simulated"] else ""
    if abstention_reason := behavior.get("doubt"):
        # The top class's probability would be misread as confidence in "unknown".
        return f"{label}, {abstention_reason}{suffix}"
    return f"{label} {max(behavior['probabilities'].values()):.2f}{suffix}"


def format_behavior_budget(budget: Mapping[str, Any]) -> str:
    """Return, for example, `foraging 70%, unknown 30%`."""
    fractions = budget["shares"].items()
    text = ", ".join(f"{escape_unprintable(label)} {fraction:.0%}" for label, fraction in fractions)
    return f"{text} (simulated model)" if budget["simulated"] else text


def format_calls(segment: SegmentOrRow) -> str:
    """Return, for example, `S01 0.91 at 0.00-1.20 s; ...`, relative to the segment's start."""
    texts = [
        f"{call['label']} {call['score']:.2f} at "
        f"{call['start_s'] - segment['start_s']:.2f}-{call['end_s'] - segment['start_s']:.2f} s"
        for call in segment.get("calls") or ()
    ]
    return "; ".join(texts)


def list_call_types(segment: SegmentOrRow) -> list[str]:
    """Return the distinct known call types, in order of first occurrence."""
    labels = dict.fromkeys(call["label"] for call in segment.get("calls") or ())
    return [label for label in labels if label != UNKNOWN]


def format_call_type_counts(counts: dict[str, int] | None) -> str:
    """Return, for example, `S01 x 12, unknown x 20`; empty if no call has a known type."""
    if not counts or set(counts) == {UNKNOWN}:
        return ""
    ranked = sorted(
        counts.items(), key=lambda label_count: (label_count[0] == UNKNOWN, -label_count[1])
    )
    return ", ".join(f"{escape_unprintable(label)} x {count}" for label, count in ranked)


def get_species_label(segment: SegmentOrRow) -> str:
    """Every detection of a detector without a species classifier is an orca's."""
    species = segment.get("species")
    return species["label"] if species else "orca"


def format_species(segment: SegmentOrRow) -> str:
    """Return, for example, `humpback 0.93`."""
    if not (species := segment.get("species")):
        return "-"
    return f"{species['label']} {species['probabilities'][species['label']]:.2f}"


def format_bearing(segment: Mapping[str, Any] | None) -> str:
    """Return, for example, `bearing 30° ± 2° left or right of the array's axis`, or nothing."""
    if not segment or segment.get("bearing_deg") is None:
        return ""
    text = f"bearing {segment['bearing_deg']:.0f}° ± {segment['bearing_error_deg']:g}°"
    text += " left or right of the array's axis"
    if true_bearings_deg := segment.get("true_bearings_deg"):
        directions = dict.fromkeys(f"{round(angle) % 360:03}°" for angle in true_bearings_deg)
        text += f" ({' or '.join(directions)} true)"
    return text


def format_population(population: Population) -> str:
    """Return, for example, `Southern Residents`; empty if the population is unknown."""
    return "" if population == UNKNOWN_POPULATION else f"{population.replace('_', ' ').title()}s"


def format_segment_label(segment: SegmentOrRow) -> str:
    """Return, for example, `orca 0.97 S01 S04, foraging 0.93` or `humpback 0.93`."""
    if get_species_label(segment) != "orca":
        return format_species(segment)
    label = " ".join((f"orca {segment['score']:.2f}", *list_call_types(segment)))
    return f"{label}, {format_behavior(segment)}" if segment["behavior"] else label


def format_score_rows(path: str, scores: Scores) -> str:
    """Return one CSV row per score frame, at full precision."""
    buffer = io.StringIO()
    columns = scores.start_s.tolist(), scores.end_s.tolist(), scores.max_scores.tolist()
    csv.writer(buffer).writerows(zip(repeat(escape_path_cell(path)), *columns))
    return buffer.getvalue()


def format_csv_row(cells: Iterable[object], dialect: str = "excel") -> str:
    buffer = io.StringIO()
    escaped = (escape_text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    csv.writer(buffer, dialect).writerow(escaped)
    return buffer.getvalue()


def format_raven_header(extra_columns: Iterable[str]) -> str:
    return _format_tab_row((*_RAVEN_COLUMNS, *extra_columns))


def format_raven_row(row_number: int, selection: Selection, extra_cells: Iterable[object]) -> str:
    """`row_number` starts at 1."""
    times = f"{selection.start_s:.6f}", f"{selection.end_s:.6f}"
    high_hz = min(CALL_BAND_HZ[1], selection.rate_hz / 2)
    band_hz = min(CALL_BAND_HZ[0], high_hz / 2), high_hz
    cells = row_number, "Spectrogram 1", selection.channel, *times, *band_hz, selection.label
    return _format_tab_row((*cells, *extra_cells))


def format_audacity_row(selection: Selection) -> str:
    label = escape_text_cell(escape_unprintable(selection.label))
    return f"{selection.start_s:.6f}\t{selection.end_s:.6f}\t{label}\n"


def _format_tab_row(cells: Iterable[object]) -> str:
    """Raven does not support quoting, so tabs and line breaks are escaped."""
    escaped = (_escape_controls(cell) if isinstance(cell, str) else cell for cell in cells)
    return format_csv_row(escaped, "excel-tab")


def _escape_controls(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: escape_unprintable(match[0]), text)


def _format_table_row(cells: Iterable[object], species: str | None) -> str:
    row = _TABLE_ROW.format(*cells)
    return f"{row:<{_TABLE_ROW_WIDTH}}  {species}\n" if species else f"{row}\n"


def _format_table_segment(with_species: bool, segment: SegmentRecord, *_: object) -> str:
    cells = (
        f"{segment['start_s']:.2f}",
        f"{segment['end_s']:.2f}",
        segment["start_time"] or "-",
        segment["channel"],
        f"{segment['score']:.2f}",
        format_behavior(segment),
        escape_unprintable(" ".join(list_call_types(segment)) or "-"),
        escape_unprintable(segment["file"]),
    )
    species = f"{format_species(segment)}  {format_bearing(segment)}".rstrip()
    return _format_table_row(cells, species if with_species else None)


def _format_csv_segment(columns: Iterable[str], segment: SegmentRecord, *_: object) -> str:
    return format_csv_row(_get_cells(segment, columns))


def _format_raven_segment(
    columns: Iterable[str], segment: SegmentRecord, row_number: int, location: FileLocation
) -> str:
    file_cells = location.absolute_path, f"{segment['start_s']:.6f}"
    selection = _create_selection(segment, location, get_species_label(segment))
    return format_raven_row(row_number, selection, (*file_cells, *_get_cells(segment, columns)))


def _format_audacity_segment(segment: SegmentRecord, _: int, location: FileLocation) -> str:
    label = format_segment_label(segment)
    if not location.is_only_file:
        label += f", at {segment['start_s']:.2f} s of {segment['file']}"
    return format_audacity_row(_create_selection(segment, location, label))


def _create_selection(segment: SegmentRecord, location: FileLocation, label: str) -> Selection:
    start_s, end_s = location.offset_s + segment["start_s"], location.offset_s + segment["end_s"]
    return Selection(start_s, end_s, label, segment["channel"], location.rate_hz)


def _get_cells(segment: SegmentRecord, columns: Iterable[str]) -> list[object]:
    cells = flatten_segment(segment) | {"file": escape_path_cell(segment["file"])}
    return [cells[column] for column in columns]


def flatten_segment(segment: SegmentRecord) -> dict[str, object]:
    """Return the value of each CSV and Raven column."""
    behavior, species = segment["behavior"], segment.get("species")
    return {
        **segment,
        **dict.fromkeys(("species", "predicted_species"), species and species["label"]),
        "species_probability": species and species["probabilities"][species["label"]],
        "calls": format_calls(segment),
        "behavior": behavior and behavior["label"],
        "behavior_probability": behavior and behavior["probabilities"].get(behavior["label"]),
        "behavior_doubt": behavior and behavior.get("doubt"),
        "behavior_simulated": behavior and behavior["simulated"],
    }


def create_segment_formats(
    with_species: bool, with_bearing: bool = False
) -> dict[str, SegmentFormat]:
    """Return the formats by name. A resumed output file may predate the species columns."""
    bearing_columns = BEARING_COLUMNS if with_bearing else ()
    csv_columns = *(CSV_COLUMNS if with_species else _BASIC_CSV_COLUMNS), *bearing_columns
    species_columns = _RAVEN_SPECIES_COLUMNS if with_species else ()
    raven_columns = *_DETAIL_COLUMNS, *species_columns, *bearing_columns
    return {
        "table": SegmentFormat(
            _format_table_row(_TABLE_COLUMNS, "species" if with_species else None),
            partial(_format_table_segment, with_species),
        ),
        "jsonl": SegmentFormat("", lambda segment, *_: json.dumps(segment) + "\n"),
        "csv": SegmentFormat(
            format_csv_row(csv_columns), partial(_format_csv_segment, csv_columns)
        ),
        "raven": SegmentFormat(
            format_raven_header(("Begin Path", "File Offset (s)", *raven_columns)),
            partial(_format_raven_segment, raven_columns),
            concatenates_files=True,
        ),
        "audacity": SegmentFormat("", _format_audacity_segment, concatenates_files=True),
    }


SEGMENT_FORMATS = create_segment_formats(with_species=True)
