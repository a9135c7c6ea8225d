"""The geometry of the page's SVG charts. Their colors and markup are in the templates."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

WIDTH = 700
"""The width of every plot area, so that the charts by date align."""
_BAR_CHART_HEIGHT, _HOUR_HEIGHT = 90, 8
_MAX_BAR_WIDTH, _MIN_BAR_HEIGHT = 40, 2
_MAX_DATE_TICK_COUNT = 8


class Tick(NamedTuple):
    position: float
    label: str


class Bar(NamedTuple):
    """A bar in column `column_index`, with the CSS class `style`. None fills the whole column."""

    column_index: int
    value: float | None
    style: str


class Cell(NamedTuple):
    day_index: int
    hour: int
    style: str


@dataclass(frozen=True, slots=True)
class Chart:
    """`paths` maps each CSS class to SVG path data, which keeps a year's chart small."""

    height: int
    paths: dict[str, str]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    width: int = WIDTH


def create_bar_chart(bars: Sequence[Bar], column_count: int, x_ticks: list[Tick]) -> Chart:
    height, column_width = _BAR_CHART_HEIGHT, WIDTH / column_count
    axis_max = _round_axis_max(max((bar.value or 0 for bar in bars), default=0))
    bar_width = min(0.8 * column_width, _MAX_BAR_WIDTH) if column_width > 3 else column_width
    paths: dict[str, str] = defaultdict(str)
    for column_index, value, style in bars:
        left = column_index * column_width
        if value is None:
            paths[style] += _format_rectangle(left, 0, column_width, height)
        elif value:
            bar_height = max(height * value / axis_max, _MIN_BAR_HEIGHT)
            left += (column_width - bar_width) / 2
            paths[style] += _format_rectangle(left, height - bar_height, bar_width, bar_height)
    y_ticks = [
        Tick(height * (1 - fraction), f"{axis_max * fraction:,g}") for fraction in (0, 0.5, 1)
    ]
    return Chart(height, paths, x_ticks, y_ticks)


def create_diel_chart(cells: Iterable[Cell], dates: Sequence[date]) -> Chart:
    """Return a grid of hour by date. A later cell covers an earlier one of another style."""
    column_width = WIDTH / len(dates)
    paths: dict[str, list[str]] = defaultdict(list)
    for day_index, hour, style in cells:
        left, top = day_index * column_width, hour * _HOUR_HEIGHT
        paths[style].append(_format_rectangle(left, top, column_width, _HOUR_HEIGHT))
    y_ticks = [Tick(hour * _HOUR_HEIGHT, f"{hour:02}:00") for hour in range(0, 25, 6)]
    joined_paths = {style: "".join(parts) for style, parts in paths.items()}
    return Chart(24 * _HOUR_HEIGHT, joined_paths, create_date_ticks(dates), y_ticks)


def create_date_ticks(dates: Sequence[date]) -> list[Tick]:
    """Label days, or the first days of months if there are several months."""
    indices = [index for index, day in enumerate(dates) if day.day == 1]
    is_monthly = len(indices) >= 4
    if not is_monthly:
        indices = list(range(len(dates)))
    return [
        Tick(
            (index + 0.5) * WIDTH / len(dates),
            f"{dates[index]:%b %Y}" if is_monthly else f"{dates[index].day} {dates[index]:%b}",
        )
        for index in indices[:: math.ceil(len(indices) / _MAX_DATE_TICK_COUNT)]
    ]


def create_hour_ticks() -> list[Tick]:
    return [Tick(hour * WIDTH / 24, f"{hour:02}:00") for hour in range(0, 25, 3)]


def _round_axis_max(value: float) -> float:
    """Return a round number that is at least `value`, and whose half is an integer."""
    magnitude = 10.0 ** math.floor(math.log10(max(value, 1)))
    limits = (round(magnitude * factor, 1) for factor in (1, 1.6, 2, 2.4, 3, 4, 6, 8, 10))
    return next(limit for limit in limits if limit >= value and limit % 2 == 0)


def _format_rectangle(left: float, top: float, width: float, height: float) -> str:
    return f"M{left:.2f} {top:.1f}h{width:.2f}v{height:.1f}h{-width:.2f}z"
