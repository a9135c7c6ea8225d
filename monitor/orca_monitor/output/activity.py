"""Records and text for measured activity: click trains, and an encounter's rates of sounds."""

from typing import Literal, TypedDict

from orca_monitor.analysis.clicks import ClickKind, ClickTrain
from orca_monitor.analysis.encounters import Encounter
from orca_monitor.output.formats import format_csv_row
from orca_monitor.output.records import Origin, OriginFields
from orca_monitor.text import escape_path_cell, format_count

CLICK_COLUMNS = (
    *("file", "start_s", "end_s", "click_count", "median_interval_s", "kind"),
    *("channel", "start_time"),
)
CLICKS_HEADER = format_csv_row(CLICK_COLUMNS)


class ClickTrainRecord(OriginFields):
    event: Literal["click_train"]
    start_s: float
    end_s: float
    start_time: str | None
    channel: int
    click_count: int
    median_interval_s: float
    kind: ClickKind


class ActivityRecord(TypedDict):
    """`calls_per_minute` excludes whistles, and `click_train_count` includes buzzes."""

    calls_per_minute: float
    whistles_per_minute: float
    click_train_count: int
    buzz_count: int


def create_click_train_record(
    origin: Origin, train: ClickTrain, offset_s: float = 0.0
) -> ClickTrainRecord:
    """The times of `train` count from `offset_s` into `origin`."""
    start_s, end_s = (round(offset_s + time_s, 6) for time_s in (train.start_s, train.end_s))
    return {
        "event": "click_train",
        **origin.fields,
        "start_s": start_s,
        "end_s": end_s,
        "start_time": origin.format_time(start_s),
        "channel": train.channel,
        "click_count": train.click_count,
        "median_interval_s": train.median_interval_s,
        "kind": train.kind,
    }


def format_click_row(record: ClickTrainRecord) -> str:
    cells = {**record, "file": escape_path_cell(record["file"])}
    return format_csv_row(cells[column] for column in CLICK_COLUMNS)


def create_activity_record(encounter: Encounter) -> ActivityRecord:
    """Rates are over the recorded time from the encounter's first sound to its last."""
    duration_min = max(encounter.end_s - encounter.start_s, 1) / 60
    return {
        "calls_per_minute": round(encounter.pulsed_call_count / duration_min, 2),
        "whistles_per_minute": round(encounter.whistle_count / duration_min, 2),
        "click_train_count": encounter.click_train_count,
        "buzz_count": encounter.buzz_count,
    }


def format_activity(activity: ActivityRecord | None) -> str:
    """Return, for example, `4.2 calls per minute, 3 click trains`, omitting what is zero."""
    if not activity:
        return ""
    calls, whistles = activity["calls_per_minute"], activity["whistles_per_minute"]
    train_count, buzz_count = activity["click_train_count"], activity["buzz_count"]
    buzzes = "buzz, which accompanies" if buzz_count == 1 else "buzzes, which accompany"
    parts = (
        calls and f"{calls:.3g} calls per minute",
        whistles and f"{whistles:.3g} whistles per minute",
        train_count and format_count(train_count, "click train"),
        buzz_count and f"including {buzz_count} {buzzes} prey capture",
    )
    return ", ".join(part for part in parts if part)
