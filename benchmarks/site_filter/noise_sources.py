"""Sources of recurring noise. Each is a function that returns a new variation per call."""

import numpy as np
from scipy import signal

from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator.confusers import repeat_waveform, synthesize_birdsong
from orca_monitor.simulator.synthesis import (
    apply_fade,
    make_smooth_curve,
    normalize_rms,
    sample_log_uniform,
    synthesize_harmonics,
)

RATE_HZ = 24_000
BANDPASS_SOS = signal.butter(6, (500, 10_000), "bandpass", fs=RATE_HZ, output="sos")


def create_speed_perturbed_source(repertoire):
    """Return a source that picks a sound from `repertoire` and changes its speed by up to 5%."""

    def synthesize_noise(rng):
        sound = repertoire[rng.integers(len(repertoire))]
        return normalize_rms(
            resample_audio(sound, RATE_HZ, 10 * round(RATE_HZ / 10 * rng.uniform(0.95, 1.05)))
        )

    return synthesize_noise


def create_bird_source(rng, _recordings):
    """Simulated: three phrases of a songbird, or of a gull's lower and harsher cries."""
    if rng.random() < 0.3:
        return create_speed_perturbed_source([synthesize_birdsong(rng, RATE_HZ) for _ in range(3)])
    pitch_hz, levels_db = (
        sample_log_uniform(rng, 900, 3_500),
        rng.normal(-rng.uniform(1, 8), 3, 7).cumsum(),
    )
    length_s, bend_octaves, phrases = rng.uniform(0.2, 0.8), sample_log_uniform(rng, 0.05, 0.4), []
    for _ in range(3):
        length = round(length_s * rng.uniform(0.8, 1.25) * RATE_HZ)
        octaves = rng.normal(0, 0.1) + bend_octaves * make_smooth_curve(
            rng, length, int(rng.integers(3, 6))
        )
        note = apply_fade(
            synthesize_harmonics(pitch_hz * 2**octaves, RATE_HZ, levels_db),
            length // 8,
            length // 4,
        )
        period = length * rng.uniform(1.1, 1.6)
        total = round(period * max(round(rng.uniform(1, 2) * RATE_HZ / period), 1))
        phrases.append(repeat_waveform(rng, note, total, (period, 1.08 * period)))
    return create_speed_perturbed_source(phrases)


def create_dolphin_source(rng, _recordings):
    """Simulated: the signature whistles of three animals."""
    min_pitch_hz, whistles = rng.uniform(3_000, 6_500), []
    for _ in range(3):
        length = round(rng.uniform(0.7, 1.6) * RATE_HZ)
        contour = make_smooth_curve(rng, length, int(rng.integers(2, 7)))
        contour = (contour - contour.min()) / np.ptp(contour)
        pitch_hz = min_pitch_hz * rng.uniform(0.9, 1.1) * 2 ** (rng.uniform(0.2, 1) * contour)
        whistle = synthesize_harmonics(pitch_hz, RATE_HZ, [0, rng.uniform(-20, -5)])
        whistles.append(apply_fade(whistle, length // 10, length // 10))
    return create_speed_perturbed_source(whistles)


def create_real_dolphin_source(rng, recordings):
    """Three 2 s excerpts from one real recording of dolphins or pilot whales."""
    sound = signal.sosfilt(BANDPASS_SOS, recordings[rng.integers(len(recordings))])
    starts = rng.integers(max(len(sound) - 2 * RATE_HZ, 1), size=3)
    return create_speed_perturbed_source(
        [apply_fade(normalize_rms(sound[start:][: 2 * RATE_HZ]), 4_800, 4_800) for start in starts]
    )


def create_engine_source(rng, _recordings):
    """Simulated: a whine with fixed harmonics, revved differently each time."""
    pitch_hz, swing_octaves = (
        sample_log_uniform(rng, 300, 2_000),
        sample_log_uniform(rng, 0.02, 0.3),
    )
    levels_db = rng.normal(0, 5, 14) - np.arange(14) * rng.uniform(0, 2)

    def synthesize_noise(rng):
        length = round(rng.uniform(1, 3) * RATE_HZ)
        octaves = rng.normal(0, 0.05) + swing_octaves * make_smooth_curve(
            rng, length, int(rng.integers(2, 6))
        )
        return normalize_rms(
            apply_fade(
                synthesize_harmonics(pitch_hz * 2**octaves, RATE_HZ, levels_db), 2_400, 2_400
            )
        )

    return synthesize_noise


NOISE_KINDS = {
    "birds": create_bird_source,
    "dolphins": create_dolphin_source,
    "engine": create_engine_source,
    "real dolphins": create_real_dolphin_source,
}
