"""Killer whale monitor: the station runtime.

The Python API is the names in `__all__`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# onnxruntime reads this once, on import, and otherwise sends usage telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from orca_monitor.api.files import (
        ScanError,
        compute_embeddings,
        compute_frame_scores,
        find_click_trains,
        scan,
        store_recordings,
    )
    from orca_monitor.api.search import find_similar
    from orca_monitor.api.streams import Stream, scan_array
    from orca_monitor.api.tables import read_encounters, read_presence, tabulate_segments
    from orca_monitor.errors import OrcaError

    __version__: str

__all__ = [
    "OrcaError",
    "ScanError",
    "Stream",
    "compute_embeddings",
    "compute_frame_scores",
    "find_click_trains",
    "find_similar",
    "read_encounters",
    "read_presence",
    "scan",
    "scan_array",
    "store_recordings",
    "tabulate_segments",
]
_API_MODULES = "api.files", "api.streams", "api.tables", "api.search"


def __getattr__(name: str) -> object:
    """Resolve public names lazily, because every command imports this package at start-up."""
    if name == "__version__":
        return import_module("importlib.metadata").version("orca-monitor")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _API_MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
