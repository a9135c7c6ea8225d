"""Settings that a `.pk` file does not record, and that the user must therefore pass."""

from dataclasses import dataclass
from enum import StrEnum

MAX_WINDOW_S = 8.0
"""Limited by the audio that a station replays after a restart."""


class Scaling(StrEnum):
    DECIBEL = "decibel"
    MIN_MAX = "min-max"


@dataclass(frozen=True, slots=True)
class ImportOptions:
    """`hop_s` defaults to half a window. `orca_class` is required with more than two classes."""

    scaling: Scaling
    window_s: float
    hop_s: float | None = None
    orca_class: str | None = None
