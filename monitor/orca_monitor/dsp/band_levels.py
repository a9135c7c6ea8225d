"""Mean power in decidecade bands (base-ten one-third octaves, as in ISO 18405 and IEC 61260)."""

import math
from functools import cache

import numpy as np
from numpy.typing import NDArray

from orca_monitor.types import Floats

OVERLAP_S = 0.05
"""Each window extends this far into the previous one."""
FIRST_BAND = 13
"""Band n is centered on 10^(n / 10) Hz."""
MIN_LEVEL_DB = -200.0
_CALL_BANDS = slice(27 - FIRST_BAND, 41 - FIRST_BAND)
_WINDOWS_PER_S, _BATCH_S = 4, 2
"""NumPy vectorizes across four transforms, and plans once per call."""
_LOW_RATE_HZ, _LOW_BAND_COUNT = 1_080, 27 - FIRST_BAND
"""The bands up to 400 Hz are measured at this rate, at which a minute has under 2^16 samples."""
_NOMINAL_CENTERS = 10, 12.5, 16, 20, 25, 31.5, 40, 50, 63, 80


def get_nominal_center_hz(index: int) -> float:
    """Return the nominal frequency of the band at `index` in a list of levels: 20, 25, 31.5..."""
    decade, step = divmod(FIRST_BAND + index, 10)
    return _NOMINAL_CENTERS[step] * 10.0 ** (decade - 1)


def sum_call_band_db(levels_db: list[float]) -> float:
    """Return the total level of the bands from 500 Hz to 10 kHz, in which noise masks calls."""
    power = sum(10 ** (level_db / 10) for level_db in levels_db[_CALL_BANDS])
    return round(10 * math.log10(power), 1) if power else MIN_LEVEL_DB


class BandLevelMeter:
    """Measures one channel's seconds, with a frequency resolution that suits each band.

    The squares of overlapping windows sum to 1, so a transient has equal weight at any offset.
    Short windows are cheap to transform, and resolve the bands from 500 Hz up. The lower bands are
    too narrow for them, so the windows' low bins are resynthesized and transformed as one signal.
    """

    def __init__(self, rate_hz: int) -> None:
        self._rate_hz, self._window = rate_hz, _make_window(rate_hz)
        last_start = rate_hz + round(OVERLAP_S * rate_hz) - len(self._window)
        starts = np.linspace(0, last_start, _WINDOWS_PER_S)
        self._window_starts: list[int] = starts.round().astype(int).tolist()
        last_edge = math.floor(10 * math.log10(rate_hz / 2) + 0.5)
        self._edges_hz = 10 ** ((np.arange(FIRST_BAND, last_edge + 1) - 0.5) / 10)
        self._squares = np.zeros(2 * (len(self._window) // 2 + 1), np.float32)
        self._batch = np.empty((_BATCH_S, _WINDOWS_PER_S, len(self._window)), np.float32)
        self._low_spectra: list[NDArray[np.complex64]] = []
        self._seconds: list[int] = []

    @property
    def duration_s(self) -> int:
        return len(self._seconds)

    def add_second(self, second: int, samples: Floats) -> None:
        """Add the stream's `second` of mono audio, preceded by `OVERLAP_S` of the previous one."""
        windows = self._batch[self.duration_s % _BATCH_S]
        for window, start in zip(windows, self._window_starts, strict=True):
            np.multiply(samples[start : start + len(window)], self._window, out=window)
        self._seconds.append(second)
        if self.duration_s % _BATCH_S == 0:
            self._add_spectra(self._batch)

    def pop_levels(self) -> list[float]:
        """Return each band's level in dB re full scale, and start a new average."""
        self._add_spectra(self._batch[: self.duration_s % _BATCH_S])
        low_audio = _resynthesize_low_audio(np.concatenate(self._low_spectra), self._seconds)
        fft_size = 1 << (len(low_audio) - 1).bit_length()
        low_parts = np.fft.rfft(low_audio, fft_size, norm="forward").view(np.float32)
        low_edges_hz, high_edges_hz = (
            self._edges_hz[: _LOW_BAND_COUNT + 1],
            self._edges_hz[_LOW_BAND_COUNT:],
        )
        energy = np.append(
            _integrate_bands(np.square(low_parts), fft_size / _LOW_RATE_HZ, low_edges_hz),
            _integrate_bands(self._squares, len(self._window) / self._rate_hz, high_edges_hz),
        )
        levels_db = 10 * np.log10(np.maximum(energy / self.duration_s, 10 ** (MIN_LEVEL_DB / 10)))
        self._squares[:], self._low_spectra, self._seconds = 0, [], []
        return [round(level, 1) for level in levels_db.tolist()]

    def _add_spectra(self, batch: Floats) -> None:
        spectra = np.fft.rfft(batch.reshape(-1, len(self._window)), norm="forward")
        self._low_spectra.append(spectra[:, : len(_LOW_WINDOW) // 2].astype(np.complex64))
        parts = spectra.view(np.float32)
        self._squares += np.einsum("wb,wb->b", parts, parts)


@cache
def _make_window(rate_hz: int) -> Floats:
    """Return a flat window with the power-complementary ramps of Vorbis."""
    duration_s = 1 / _WINDOWS_PER_S + OVERLAP_S
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    phases = np.minimum(np.minimum(times_s, duration_s - times_s) / OVERLAP_S, 1)
    return np.asarray(np.sin(np.pi / 2 * np.sin(np.pi / 2 * phases) ** 2), np.float32)


_LOW_WINDOW = _make_window(_LOW_RATE_HZ)


def _resynthesize_low_audio(spectra: NDArray[np.complex64], seconds: list[int]) -> Floats:
    """Overlap-add the windows at `_LOW_RATE_HZ`, without DC. A missing second is silence."""
    windows = np.fft.irfft(spectra, len(_LOW_WINDOW), norm="ortho") * math.sqrt(len(_LOW_WINDOW))
    windows -= windows.mean() / _LOW_WINDOW.mean() * _LOW_WINDOW
    windows *= _LOW_WINDOW
    first_rows = (np.array(seconds) - seconds[0]) * _WINDOWS_PER_S
    rows = np.add.outer(first_rows, np.arange(_WINDOWS_PER_S)).ravel()
    hop = _LOW_RATE_HZ // _WINDOWS_PER_S
    audio = np.zeros((rows.max() + 2, hop), np.float32)
    audio[rows] = windows[:, :hop]
    audio[rows + 1, : len(_LOW_WINDOW) - hop] += windows[:, hop:]
    return audio.ravel()


def _integrate_bands(
    squares: Floats, fft_duration_s: float, edges_hz: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each band's energy, given the squared real and imaginary parts of a spectrum."""
    edge_bins = edges_hz * fft_duration_s + 0.5  # Bin n extends from n - 0.5 to n + 0.5.
    bins = np.minimum(edge_bins.astype(np.int64), len(squares) // 2 - 1)
    below_edges = (edge_bins - bins) * (squares[2 * bins] + squares[2 * bins + 1])
    sums = np.add.reduceat(squares, 2 * bins)[:-1]
    return np.asarray((sums + np.diff(below_edges)) * 2 * fft_duration_s)
