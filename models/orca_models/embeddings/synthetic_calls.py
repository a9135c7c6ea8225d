"""Synthetic call types, and augmented views of them for contrastive training.

Calls are rendered as power on (batch, frames, bands), on the training device: synthesizing
waveforms would take many times longer than the training step.
"""

import math
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from orca_models.augmentation.spectrogram import (
    BatchRandom,
    add_reverb,
    apply_adaptive_gate,
    compute_band_frequencies_hz,
    db_to_power,
    sample_background,
    sample_bernoulli,
    sample_click_train,
    sample_log_uniform,
    sample_normal,
    sample_recorder_response_db,
    sample_uniform,
)
from orca_monitor.dsp.spectrogram import FrontEnd

FRONT_END = FrontEnd(
    rate_hz=24_000,
    fft_size=1_024,
    hop=288,
    low_hz=400,
    high_hz=10_000,
    bands=128,
    spacing="mel",
    reference="peak",
    min_db=-70,
    max_db=0,
)
FRAME_COUNT = 256
SYLLABLE_COUNT, KNOT_COUNT, HARMONIC_COUNT = 6, 5, 12
SYLLABLE_COUNT_PROBABILITIES = (0.15, 0.33, 0.27, 0.12, 0.08, 0.05)
TONE_WIDTH_HZ = 16
"""The standard deviation of a steady tone's peak in the spectrogram."""


@dataclass(frozen=True, slots=True)
class SyntheticCallTypes:
    """Parameters with one row per type, and one column per syllable. Pitches are log2 Hz."""

    lengths_s: Tensor
    voiced_fraction: Tensor
    contours: Tensor
    levels_db: Tensor
    vibrato_depth: Tensor
    vibrato_hz: Tensor
    peak_pitch: Tensor
    harmonics_db: Tensor
    upper_contour: Tensor
    has_upper_component: Tensor

    def duplicate_rows(self) -> SyntheticCallTypes:
        values = (getattr(self, field.name) for field in fields(self))
        return SyntheticCallTypes(*(torch.cat([value, value]) for value in values))


def sample_call_types(count: int) -> SyntheticCallTypes:
    """Sample syllable sequences whose pulse rate glides or jumps. Some are biphonic."""
    shape, indices = (count, SYLLABLE_COUNT), torch.arange(SYLLABLE_COUNT)
    probabilities = torch.tensor(SYLLABLE_COUNT_PROBABILITIES)
    syllable_counts = torch.multinomial(probabilities, count, replacement=True)[:, None] + 1
    is_trill = sample_bernoulli(0.15, count, 1)
    trill_counts = torch.randint(3, SYLLABLE_COUNT + 1, (count, 1))
    syllable_counts = torch.where(is_trill, trill_counts, syllable_counts)
    is_repeat = is_trill & (indices < syllable_counts - sample_bernoulli(0.5, count, 1).long())

    def repeat_first_syllable(values: Tensor) -> Tensor:
        mask = is_repeat.reshape(*shape, *[1] * (values.dim() - 2))
        return torch.where(mask, values[:, :1], values)

    steps = sample_normal(0.6, *shape, KNOT_COUNT) + sample_normal(0.5, *shape, 1)
    scale = torch.where(is_repeat, 0.15, 0)[..., None] + sample_log_uniform(0.025, 0.6, *shape, 1)
    contours = (steps * scale).cumsum(dim=2)
    contours -= contours.mean(dim=2, keepdim=True)
    base_pitch = (sample_normal(0.85, count, 1, 1) + math.log2(1_050)).clamp(7.3, 12)
    is_buzz = sample_bernoulli(0.1, *shape, 1) & ~is_repeat[..., None]
    pitches = base_pitch + sample_normal(0.55, *shape, 1)
    pitches = torch.where(is_buzz, sample_uniform(6, 8.3, *shape, 1), pitches)
    contours = repeat_first_syllable(contours + pitches)
    is_continuous = sample_bernoulli(0.5, *shape) & ~is_trill & ~is_buzz[..., 0]
    for index in range(1, SYLLABLE_COUNT):
        jump = contours[:, index - 1, -1] - contours[:, index, 0]
        contours[:, index] += (jump * is_continuous[:, index])[:, None]
    weights = repeat_first_syllable(sample_normal(0.7, *shape).exp()) * (indices < syllable_counts)
    weights = torch.where(is_trill & ~is_repeat, weights.sign() * weights[:, :1] * 2, weights)
    length_s = sample_log_uniform(0.55, 1.85, count, 1) * torch.where(is_trill, 1.25, 1)
    has_pause = is_repeat | sample_bernoulli(0.06, *shape)
    upper_start = (sample_uniform(-0.6, 0.4, count, 1) * syllable_counts).floor()
    upper_end = sample_uniform(0.4, 1.6, count, 1) * syllable_counts
    in_upper_range = (indices >= upper_start) & (indices < upper_end)
    return SyntheticCallTypes(
        lengths_s=length_s * weights / weights.sum(dim=1, keepdim=True),
        voiced_fraction=repeat_first_syllable(
            torch.where(has_pause, sample_uniform(0.25, 0.9, *shape), 1)
        ),
        contours=contours.clamp(5.5, 13),
        levels_db=repeat_first_syllable(sample_normal(3, *shape)),
        vibrato_depth=sample_bernoulli(0.1, *shape) * sample_uniform(0.02, 0.2, *shape),
        vibrato_hz=sample_uniform(3, 14, count, 1),
        peak_pitch=sample_uniform(10.2, 12.3, count, 1),
        harmonics_db=sample_normal(3, count, HARMONIC_COUNT),
        upper_contour=sample_uniform(11.9, 13.1, count, 1)
        + sample_normal(0.06, count, KNOT_COUNT).cumsum(dim=1),
        has_upper_component=sample_bernoulli(0.3, count, 1) & in_upper_range,
    )


def _render_calls(types: SyntheticCallTypes, start_s: Tensor) -> tuple[Tensor, Tensor]:
    """Return the power of one random variant of each type, with a peak of 1, and its end time."""
    count, shape = len(start_s), types.lengths_s.shape
    log_stretch = sample_normal(0.13, count, 1) + sample_normal(0.22, *shape)
    lengths_s = types.lengths_s * log_stretch.exp()
    ends_s = start_s + lengths_s.cumsum(dim=1)
    time_s = _get_frame_times_s().repeat(count, 1)
    syllables = torch.searchsorted(ends_s, time_s).clamp(max=SYLLABLE_COUNT - 1)

    def expand_to_frames(values: Tensor) -> Tensor:
        return values.gather(1, syllables)

    voiced_s = expand_to_frames(lengths_s * types.voiced_fraction).clamp(min=1e-4)
    progress = (time_s - expand_to_frames(ends_s - lengths_s)) / voiced_s
    is_voiced = (progress >= 0) & (progress <= 1)
    means = types.contours.mean(dim=2, keepdim=True)
    contours = means + (types.contours - means) * sample_normal(0.25, count, 1, 1).exp()
    contours += sample_normal(0.08, count, 1, 1) + sample_normal(0.04, *shape, 1)
    contours += sample_normal(0.025, *shape, KNOT_COUNT)
    knots = contours.gather(1, syllables[..., None].expand(-1, -1, KNOT_COUNT))
    pitch = _evaluate_bezier(knots, progress.clamp(0, 1) ** sample_normal(0.2, count, 1).exp())
    cycles = types.vibrato_hz * sample_normal(0.1, count, 1).exp() * time_s + torch.rand(count, 1)
    pitch += expand_to_frames(types.vibrato_depth) * (2 * math.pi * cycles).sin()
    jitter = _create_random(count).sample_field(50, 1)[..., 0]
    pitch += jitter * sample_log_uniform(0.001, 0.015, count, 1)

    band_hz = compute_band_frequencies_hz(FRONT_END)
    harmonic = (band_hz / pitch.exp2()[..., None]).round().long().clamp(1, HARMONIC_COUNT) - 1
    harmonics_db = types.harmonics_db + sample_normal(3, count, HARMONIC_COUNT)
    levels_db = harmonics_db.gather(1, harmonic.flatten(1)).view_as(harmonic)
    octaves_from_peak = (band_hz.log2() - types.peak_pitch - sample_normal(0.6, count, 1)).abs()
    levels_db -= (octaves_from_peak * sample_uniform(1, 11, count, 1))[:, None]
    levels_db += expand_to_frames(types.levels_db + sample_normal(2.5, *shape))[..., None]
    lower = _render_harmonics(pitch, syllables) * db_to_power(levels_db) * is_voiced[..., None]

    call_progress = ((time_s - start_s) / (ends_s[:, -1:] - start_s)).clamp(0, 1)
    upper_knots = types.upper_contour + sample_normal(0.05, count, 1)
    upper_knots += sample_normal(0.015, count, KNOT_COUNT)
    upper = _render_harmonics(_evaluate_bezier(upper_knots[:, None], call_progress), syllables)
    upper *= (expand_to_frames(types.has_upper_component) & is_voiced)[..., None]
    # The upper component is directional: it is faint unless the whale faces the hydrophone.
    upper = _normalize_peak(upper) * db_to_power(sample_uniform(-24, 6, count, 1, 1))
    return _normalize_peak(_normalize_peak(lower) + upper), ends_s[:, -1:]


def _evaluate_bezier(knots: Tensor, progress: Tensor) -> Tensor:
    k, t = torch.arange(KNOT_COUNT), progress[..., None]
    binomials = torch.tensor([math.comb(KNOT_COUNT - 1, index) for index in range(KNOT_COUNT)])
    return (knots * binomials * t**k * (1 - t) ** (KNOT_COUNT - 1 - k)).sum(dim=2)


def _render_harmonics(pitch: Tensor, syllables: Tensor) -> Tensor:
    """Return a von Mises comb, which is flat where the harmonics are too close to resolve."""
    band_hz, pitch_hz = compute_band_frequencies_hz(FRONT_END), pitch.exp2()[..., None]
    glide = pitch.diff(dim=1, prepend=pitch[:, :1]).abs()
    glide *= syllables.diff(dim=1, prepend=syllables[:, :1]) == 0
    blur = (0.4 * glide) ** 2 + sample_log_uniform(0.001, 0.015, len(pitch), 1) ** 2
    variance = TONE_WIDTH_HZ**2 + torch.gradient(band_hz)[0] ** 2 / 6 + band_hz**2 * blur[..., None]
    concentration = (pitch_hz / (2 * math.pi)) ** 2 / variance
    comb = (concentration * ((2 * math.pi * band_hz / pitch_hz).cos() - 1)).exp()
    width_hz = variance.clamp(max=(pitch_hz / 2.5) ** 2).sqrt()
    comb *= (band_hz > pitch_hz / 2) * TONE_WIDTH_HZ / width_hz
    return comb + sample_log_uniform(1e-5, 3e-3, len(pitch), 1, 1)


def _normalize_peak(power: Tensor) -> Tensor:
    return power / power.amax(dim=(1, 2), keepdim=True).clamp(min=1e-20)


def _get_frame_times_s() -> Tensor:
    return torch.arange(FRAME_COUNT) * FRONT_END.frame_s


def _create_random(batch_size: int) -> BatchRandom:
    # Interpolation lowers a field's standard deviation, and the scale restores it to about 1.
    return BatchRandom(batch_size, FRAME_COUNT, FRONT_END.bands, field_scale=1.3)


def render_augmented_views(types: SyntheticCallTypes, backgrounds: Tensor) -> Tensor:
    """Return one network input per type. `backgrounds` is (chunks, frames, bands), in decibels.

    The call is the first in its clip. Others may follow it, or overlap it at a low level.
    """
    count, times_s = len(types.lengths_s), _get_frame_times_s()
    random, frequencies_hz = _create_random(count), compute_band_frequencies_hz(FRONT_END)
    max_start_s = (2.7 - types.lengths_s.sum(dim=1, keepdim=True)).clamp(0.1, 1.3)
    calls, end_s = _render_calls(types, max_start_s * torch.rand(count, 1) ** 2 - 0.04)
    other_types = sample_call_types(count)
    following, _ = _render_calls(other_types, end_s + sample_uniform(0.25, 1.5, count, 1))
    calls += following * random.sample_bernoulli(0.45) * db_to_power(random.sample_uniform(-14, 6))
    distant = following.roll(1, dims=0).roll(-FRAME_COUNT // 2, dims=1)
    calls += distant * random.sample_bernoulli(0.2) * db_to_power(random.sample_uniform(-26, -10))

    power, spectrum_db = sample_background(random, backgrounds)
    power += sample_click_train(random, frequencies_hz)
    calls = add_reverb(random, calls, times_s)
    power += calls * db_to_power(17 + 33 * random.sample_uniform(0, 1) ** 1.4)
    is_denoised = random.sample_bernoulli(0.4)
    power = torch.where(is_denoised, apply_adaptive_gate(random, power, times_s), power)
    levels_db = 10 * power.clamp(min=1e-9).log10() + spectrum_db
    levels_db += sample_recorder_response_db(random, frequencies_hz)

    is_uncropped = sample_bernoulli(0.45, count, 1)
    crop_end_s = torch.where(is_uncropped, torch.inf, end_s + sample_log_uniform(0.03, 1, count, 1))
    in_crop = (times_s < crop_end_s) & (torch.arange(FRAME_COUNT) > 1)
    levels_db = levels_db.masked_fill(~in_crop[..., None], -torch.inf)
    relative_db = levels_db - levels_db.amax(dim=(1, 2), keepdim=True)
    return (1 - relative_db / FRONT_END.min_db).clamp(0, 1)
