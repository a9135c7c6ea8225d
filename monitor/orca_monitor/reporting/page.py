"""Render a report as one self-contained HTML page."""

import base64
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import islice

import jinja2
import soundfile

from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.analysis.population import sum_call_types
from orca_monitor.output.clip_media import encode_mp3, encode_spectrogram_jpeg
from orca_monitor.output.formats import list_call_types
from orca_monitor.reporting import charts
from orca_monitor.reporting.charts import Bar, Cell, Chart
from orca_monitor.reporting.entries import Entry, iter_source_entries
from orca_monitor.reporting.noise import CallBandNoise, read_call_band_noise
from orca_monitor.reporting.periods import (
    TimeBin,
    format_local_time,
    intersect_periods,
    split_period,
)
from orca_monitor.reporting.presence import PresenceRow, compute_presence
from orca_monitor.reporting.scope import Deployment, ReportScope
from orca_monitor.reporting.summary import describe_encounter, describe_totals, summarize_entries
from orca_monitor.reporting.validation import estimate_source_precision
from orca_monitor.storage import reports
from orca_monitor.storage.clip_channels import select_clip_channel
from orca_monitor.storage.clips import resolve_clip_path
from orca_monitor.storage.schema import Row
from orca_monitor.text import format_duration

BEST_CALL_COUNT = 6
MAX_CLIP_S = 12
MAX_LISTED_ENCOUNTERS = 500
_EFFORT_UNITS_S = {"Hours": 3_600, "Minutes": 60}
_BinnedRows = list[tuple[TimeBin, PresenceRow]]


@dataclass(frozen=True, slots=True)
class BestCall:
    """`image` is a base64 JPEG, and `audio` is a base64 MP3."""

    segment: Row
    call_types: list[str]
    image: str
    audio: str


def format_html_report(scope: ReportScope) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("orca_monitor.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": format_duration,
        "describe_encounter": describe_encounter,
        "local_time": partial(format_local_time, time_zone=scope.time_zone),
        "percent": "{:.1%}".format,
    }
    day_bins = split_period(scope.period, "day", scope.time_zone)
    hour_bins = split_period(scope.period, "hour", scope.time_zone)
    sections = [
        _create_section(name, deployments, day_bins, hour_bins)
        for name, deployments in scope.sources.items()
    ]
    yield environment.get_template("report.html").render(
        scope=scope, sections=sections, version=version("orca-monitor")
    )


def _create_section(
    name: str, deployments: list[Deployment], day_bins: list[TimeBin], hour_bins: list[TimeBin]
) -> dict[str, object]:
    """Return the template's variables for one source."""
    entries = list(iter_source_entries(name, deployments))
    summary = summarize_entries(entries)
    days = compute_presence(name, deployments, entries, day_bins)
    hour_rows = compute_presence(name, deployments, entries, hour_bins)
    hours = list(zip(hour_bins, hour_rows, strict=True))
    dates = [time_bin.start.date() for time_bin in day_bins]
    noise = read_call_band_noise(deployments)
    effort_unit = "Hours" if any(day["effort_s"] >= 3_600 for day in days) else "Minutes"
    encounters_by_duration = sorted(summary.encounters, key=lambda entry: -entry.duration_s)
    return {
        "name": name,
        "summary": summary,
        "totals": describe_totals(summary),
        "days": days,
        "effort_unit": effort_unit,
        "daily_charts": _create_daily_charts(days, dates, _EFFORT_UNITS_S[effort_unit]),
        "noise": noise and _describe_noise(noise, day_bins),
        "diel_chart": _create_diel_chart(hours, dates),
        "hourly_chart": _create_hourly_chart(hours),
        "encounters": sorted(
            encounters_by_duration[:MAX_LISTED_ENCOUNTERS], key=lambda entry: entry.start_ns
        ),
        "call_types": _count_call_types(summary.encounters),
        "estimates": estimate_source_precision(deployments),
        "best_calls": [
            _omit_stray_types(call, summary.encounters)
            for call in islice(_iter_best_calls(deployments, hours), BEST_CALL_COUNT)
        ],
    }


def _get_style(row: PresenceRow) -> str:
    if row["orca_present"] is None:
        return "no-effort"
    return row["review"] or ("isolated" if row["segment_count"] else "absent")


def _create_daily_charts(
    days: list[PresenceRow], dates: list[date], effort_unit_s: int
) -> dict[str, Chart]:
    """Return the charts `orca`, `effort` and one for each other species."""
    series: dict[str, list[float]] = {
        "orca": [day["segment_count"] for day in days],
        "effort": [day["effort_s"] / effort_unit_s for day in days],
        "humpback": [day["humpback_count"] for day in days],
        "dolphin": [day["dolphin_count"] for day in days],
        "other": [day["other_count"] for day in days],
    }
    no_effort = [
        Bar(index, None, "no-effort") for index, day in enumerate(days) if not day["effort_s"]
    ]
    daily_charts, ticks = {}, charts.create_date_ticks(dates)
    for name, values in series.items():
        bars = [
            Bar(index, value, (day["review"] or "isolated") if name == "orca" else name)
            for index, (day, value) in enumerate(zip(days, values, strict=True))
        ]
        daily_charts[name] = charts.create_bar_chart(no_effort + bars, len(days), ticks)
    return daily_charts


def _describe_noise(noise: CallBandNoise, day_bins: list[TimeBin]) -> dict[str, object]:
    """Return the summary, and a chart of each day's median above `base_db`."""
    medians_db = noise.compute_medians(day_bins)
    base_db = 10 * math.floor(min(level for level in medians_db if level is not None) / 10 - 0.1)
    bars = [
        Bar(index, None, "no-effort") if level is None else Bar(index, level - base_db, "effort")
        for index, level in enumerate(medians_db)
    ]
    ticks = charts.create_date_ticks([time_bin.start.date() for time_bin in day_bins])
    caption = f"Median noise level at 0.5-10 kHz per day, in dB above {base_db} {noise.unit}"
    chart = charts.create_bar_chart(bars, len(bars), ticks)
    return {"text": noise.describe_levels(), "caption": caption, "chart": chart}


def _create_diel_chart(hours: _BinnedRows, dates: list[date]) -> Chart:
    """Presence is drawn last, so that it is visible in an hour that daylight saving repeats."""
    day_indices = {day: index for index, day in enumerate(dates)}
    cells = (
        Cell(day_indices[time_bin.start.date()], time_bin.start.hour, _get_style(row))
        for time_bin, row in sorted(hours, key=lambda pair: bool(pair[1]["orca_present"]))
    )
    return charts.create_diel_chart(cells, dates)


def _create_hourly_chart(hours: _BinnedRows) -> Chart:
    """Return the percentage of the monitored hours that had orcas, by hour of the day."""
    counts = Counter((time_bin.start.hour, row["orca_present"]) for time_bin, row in hours)
    bars = [
        Bar(hour, 100 * counts[hour, True] / monitored_count, "rate")
        if (monitored_count := counts[hour, True] + counts[hour, False])
        else Bar(hour, None, "no-effort")
        for hour in range(24)
    ]
    return charts.create_bar_chart(bars, 24, charts.create_hour_ticks())


def _count_call_types(encounters: list[Entry]) -> list[tuple[str, int]]:
    """Return (label, call count), most frequent first and `UNKNOWN` last."""
    counts = sum_call_types(encounter.row["call_types"] for encounter in encounters)
    return sorted(counts.items(), key=lambda pair: pair[0] == UNKNOWN)


def _iter_best_calls(deployments: list[Deployment], hours: _BinnedRows) -> Iterator[BestCall]:
    """Yield each hour's best call: confirmed and active hours first, varying the day."""
    presence_hours = [(time_bin, row) for time_bin, row in hours if row["orca_present"]]
    presence_hours.sort(
        key=lambda pair: (pair[1]["review"] != "confirmed", -pair[1]["segment_count"])
    )
    hour_counts: Counter[date] = Counter()
    ranked_hours = []
    for time_bin, _ in presence_hours:
        hour_counts[time_bin.start.date()] += 1
        ranked_hours.append((hour_counts[time_bin.start.date()], time_bin.period))
    for _, hour in sorted(ranked_hours, key=lambda pair: pair[0]):
        for deployment in deployments:
            period = intersect_periods(hour, deployment.period)
            segment = (
                reports.get_best_segment(deployment.store, deployment.source, period)
                if period
                else None
            )
            if segment and (call := _encode_call(deployment, segment)):
                yield call


def _omit_stray_types(call: BestCall, encounters: list[Entry]) -> BestCall:
    """Keep only the types that the call's encounter lists, if it has one."""
    for encounter in encounters:
        if encounter.start_ns <= call.segment["start_ns"] < encounter.end_ns:
            counts = encounter.row["call_types"] or {}
            return replace(call, call_types=[name for name in call.call_types if name in counts])
    return call


def _encode_call(deployment: Deployment, segment: Row) -> BestCall | None:
    """Return None if the clip is unreadable, since a running station may have just evicted it."""
    if not (path := resolve_clip_path(deployment.data_directory, segment["clip"])):
        return None
    try:
        with soundfile.SoundFile(path) as file:
            rate_hz = file.samplerate
            samples = file.read(MAX_CLIP_S * rate_hz, dtype="float32", always_2d=True)
    except soundfile.SoundFileError:
        return None
    samples = select_clip_channel(samples, segment["channel"])
    image, audio = encode_spectrogram_jpeg(samples, rate_hz), encode_mp3(samples, rate_hz)
    encoded = (base64.b64encode(content).decode() for content in (image, audio))
    calls = *(segment["calls"] or ()), *(segment["corrections"] or ())
    reviewed_calls = {call["start_s"]: call for call in calls}.values()
    return BestCall(segment, list_call_types({"calls": reviewed_calls}), *encoded)
