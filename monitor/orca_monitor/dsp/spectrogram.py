"""A model's feature configuration, and the spectrogram computation that it defines."""

from functools import cache
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from orca_monitor.types import Floats

BLOCK_FRAMES = 8
"""Frames are computed in blocks of this fixed size, because BLAS rounding depends on shape."""
GROUP_BANDS = 32
SILENT_POWER = 1e-24


class FrontEnd(BaseModel):
    """Feature configuration. Frame n is centered on samples n * hop to (n + 1) * hop.

    `min_db` to `max_db` is scaled to 0 to 1. Levels are relative to `reference`:
    - `floor`: each band's recent noise floor;
    - `full_scale`: white noise of unit variance;
    - `peak`: the clip's maximum level (not available for streams).
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    rate_hz: int = Field(ge=1_000, le=384_000)
    fft_size: int = Field(ge=16, le=32_768)
    hop: int = Field(ge=1)
    low_hz: float = Field(ge=0)
    high_hz: float
    bands: int = Field(ge=1, le=2_048)
    spacing: Literal["mel", "nearest"]
    reference: Literal["floor", "full_scale", "peak"]
    min_db: float
    max_db: float
    pre_emphasis: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if not self.low_hz < self.high_hz <= self.rate_hz / 2:
            raise ValueError(
                f"high_hz ({self.high_hz:g}) must be above low_hz ({self.low_hz:g}) "
                f"and at most half of rate_hz ({self.rate_hz})"
            )
        if self.min_db >= self.max_db:
            raise ValueError(f"min_db ({self.min_db:g}) must be below max_db ({self.max_db:g})")
        if self.hop > self.fft_size:
            raise ValueError(f"hop ({self.hop}) must be at most fft_size ({self.fft_size})")
        return self

    @property
    def frame_s(self) -> float:
        return self.hop / self.rate_hz

    @property
    def left_context_samples(self) -> int:
        """The samples that a frame reads before its own hop, including one for pre-emphasis."""
        return (self.fft_size - self.hop) // 2 + 1

    @property
    def bins(self) -> slice:
        """The FFT bins from `low_hz` to `high_hz`."""
        bins_per_hz = self.fft_size / self.rate_hz
        return slice(int(self.low_hz * bins_per_hz), int(np.ceil(self.high_hz * bins_per_hz)))

    @property
    def nearest_bins(self) -> NDArray[np.int64]:
        """Each band's FFT bin under `nearest` spacing."""
        bins = self.bins
        offsets = np.arange(self.bands) * (bins.stop - bins.start) // self.bands
        return np.asarray(bins.start + offsets, np.int64)

    def count_input_samples(self, frame_count: int) -> int:
        """Return the number of samples that `frame_count` consecutive frames read."""
        return (frame_count - 1) * self.hop + self.fft_size + 1

    def compute_bin_power(self, samples: Floats) -> Floats:
        """Return the (frames, bins) power of mono `samples`, sized by `count_input_samples`."""
        emphasized = samples[1:]
        if self.pre_emphasis:
            emphasized = emphasized - np.float32(self.pre_emphasis) * samples[:-1]
        frame_count = (len(emphasized) - self.fft_size) // self.hop + 1
        stride = emphasized.strides[0]
        frames = as_strided(emphasized, (frame_count, self.fft_size), (stride * self.hop, stride))
        windowed = frames * _make_hann_window(self.fft_size)
        spectrum = np.fft.rfft(windowed, norm="ortho")[:, self.bins]
        squares = np.square(spectrum.view(spectrum.real.dtype))
        return np.asarray(squares[:, ::2] + squares[:, 1::2])

    def compute_levels_db(self, samples: Floats) -> Floats:
        """Return (frames, bands) levels for complete blocks of frames. Digital silence is NaN."""
        bin_power = self.compute_bin_power(samples)
        blocks = bin_power.reshape(-1, BLOCK_FRAMES, bin_power.shape[1])
        power = np.empty((len(blocks), BLOCK_FRAMES, self.bands), blocks.dtype)
        for bins, bands, weights in _group_filters(self):
            np.matmul(blocks[:, :, bins], weights, out=power[:, :, bands])
        levels: Floats = power.reshape(-1, self.bands)
        if levels.min(initial=np.inf) <= SILENT_POWER:
            levels[levels.max(axis=1) <= SILENT_POWER] = np.nan
            np.maximum(levels, SILENT_POWER, out=levels)
        np.log10(levels, out=levels)
        levels *= 10
        return levels

    def scale_levels(self, levels_db: Floats) -> Floats:
        """Map levels relative to the reference onto 0 to 1. NaN becomes 0."""
        scaled = levels_db - np.float32(self.min_db)
        scaled /= np.float32(self.max_db - self.min_db)
        scaled[np.isnan(scaled)] = 0
        return np.asarray(scaled.clip(0, 1, out=scaled))


@cache
def _make_hann_window(size: int) -> Floats:
    """Return a periodic Hann window of unit mean power."""
    hann = np.hanning(size + 1)[:-1]
    return np.asarray(hann / np.sqrt(np.mean(hann**2)), np.float32)


@cache
def _group_filters(front_end: FrontEnd) -> list[tuple[slice, slice, Floats]]:
    """Split the sparse filterbank into dense (bins, bands, weights) blocks."""
    filterbank, groups = _make_filterbank(front_end), []
    for first_band in range(0, front_end.bands, GROUP_BANDS):
        bands = slice(first_band, first_band + GROUP_BANDS)
        nonzero_bins = np.flatnonzero(filterbank[:, bands].any(axis=1))
        bins = slice(nonzero_bins[0], nonzero_bins[-1] + 1)
        groups.append((bins, bands, filterbank[bins, bands].copy()))
    return groups


def _make_filterbank(front_end: FrontEnd) -> Floats:
    """Return (bins, bands) weights that sum to 1 in each band."""
    bins = np.arange(front_end.bins.start, front_end.bins.stop)
    if front_end.spacing == "nearest":
        return np.asarray(bins[:, None] == front_end.nearest_bins, np.float32)
    mels = np.log1p(np.array([front_end.low_hz, front_end.high_hz]) / 700)
    edges = 700 * np.expm1(np.linspace(mels[0], mels[1], front_end.bands + 2))
    edges *= front_end.fft_size / front_end.rate_hz
    # A triangle narrower than one bin could leave its band empty.
    widths = np.maximum((edges[2:] - edges[:-2]) / 2, 1)
    weights = np.maximum(1 - np.abs(bins[:, None] - edges[1:-1]) / widths, 0)
    return np.asarray(weights / weights.sum(axis=0), np.float32)
