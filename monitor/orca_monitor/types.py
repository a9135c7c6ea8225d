"""Type aliases and limits shared by all layers. Importing this module does not load NumPy."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

type Floats = NDArray[np.float32]

Device = Literal["auto", "cpu", "cuda"]
"""The detector's device. `auto` selects CUDA if it is installed and works, otherwise the CPU."""
CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"

# These exceed any real recorder, and keep a corrupt header from exhausting memory.
MIN_RATE_HZ = 1_000
MAX_RATE_HZ = 2_000_000
MAX_CHANNELS = 64
MIN_HYDROPHONE_SPACING_M, MAX_HYDROPHONE_SPACING_M = 0.05, 100.0
MIN_SENSITIVITY_DB, MAX_SENSITIVITY_DB = -260, -60

DEFAULT_SEARCH_LIMIT, MAX_SEARCH_LIMIT = 10, 10_000


def is_supported_format(rate_hz: int, channels: int) -> bool:
    return MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ and 1 <= channels <= MAX_CHANNELS
