"""Distinguish whistles from pulsed calls by their spectra.

A whistle is one tone of several kilohertz, with at most its own harmonics. A pulsed call has
sidebands at multiples of its pulse rate, which is mostly below 2 kHz (Ford, 1989).
"""

from collections.abc import Iterable

import numpy as np

from orca_monitor.analysis.events import Segment
from orca_monitor.analysis.segmentation import TimeInterval, find_call_intervals
from orca_monitor.dsp.short_time import compute_short_time_power, estimate_noise_power
from orca_monitor.types import Floats

WINDOW_S = 0.02
LOW_HZ, HIGH_HZ = 500, 11_000
MIN_WHISTLE_HZ = 2_500
MIN_TONE_SNR, MIN_SIDEBAND_SNR = 20.0, 12.0
MIN_SIDEBAND_RATIO = 0.01
"""Power relative to the tone, below which another component is leakage or distortion."""
TONE_WIDTH = 0.12
"""Relative to its frequency. Modulation and reverberation spread a tone this far."""
MIN_TONE_S, MIN_WHISTLE_FRACTION = 0.15, 0.7


def count_sounds(segment: Segment) -> tuple[int, int]:
    """Return the numbers of pulsed calls and of whistles in `segment`."""
    offset_s = segment.pre_roll_s
    intervals = [(offset_s + start, offset_s + end) for start, end in find_call_intervals(segment)]
    if not intervals:
        return 0, 0
    whistle_count = sum(find_whistles(segment.context_audio, segment.audio_rate_hz, intervals))
    return len(intervals) - whistle_count, whistle_count


def find_whistles(audio: Floats, rate_hz: int, intervals: Iterable[TimeInterval]) -> list[bool]:
    """Return whether each call is a whistle. `intervals` are in seconds of the mono `audio`."""
    window_size = 1 << int(WINDOW_S * rate_hz).bit_length()
    if len(audio) < window_size:
        return [False for _ in intervals]
    frequencies_hz = np.fft.rfftfreq(window_size, 1 / rate_hz).astype(np.float32)
    in_band = (frequencies_hz >= LOW_HZ) & (frequencies_hz <= HIGH_HZ)
    power, hop_s = compute_short_time_power(audio, window_size, in_band), window_size / 2 / rate_hz
    noise_power = estimate_noise_power(power)
    frames = [slice(round(start_s / hop_s), round(end_s / hop_s)) for start_s, end_s in intervals]
    return [_is_whistle(power[f], noise_power, frequencies_hz[in_band], hop_s) for f in frames]


def _is_whistle(power: Floats, noise_power: Floats, frequencies_hz: Floats, hop_s: float) -> bool:
    snr = power / noise_power
    # A click or a burst of noise raises the whole frame, and is not a component.
    snr /= np.maximum(np.median(snr, axis=1, keepdims=True), 1)
    has_tone = snr.max(axis=1) > MIN_TONE_SNR
    if has_tone.sum() * hop_s < MIN_TONE_S:
        return False
    power, snr = power[has_tone], snr[has_tone]
    tone_power = np.where(snr > MIN_TONE_SNR, power, 0)
    tone_hz = frequencies_hz[tone_power.argmax(axis=1)]
    orders = frequencies_hz / tone_hz[:, None]
    is_harmonic = np.abs(orders / np.maximum(orders.round(), 1) - 1) < TONE_WIDTH
    is_component = power > MIN_SIDEBAND_RATIO * tone_power.max(axis=1, keepdims=True)
    has_sideband = (is_component & (snr > MIN_SIDEBAND_SNR) & ~is_harmonic).any(axis=1)
    return bool(((tone_hz >= MIN_WHISTLE_HZ) & ~has_sideband).mean() >= MIN_WHISTLE_FRACTION)
