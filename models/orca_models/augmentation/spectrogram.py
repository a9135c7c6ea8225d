"""Random transforms of spectrogram batches of shape (batch, frames, bands), for every task.

Each example gets its own parameters. Tensors are created on PyTorch's default device, so call
these functions inside `with device:`. Reordering the random draws changes seeded training runs.
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, interpolate

from orca_monitor.dsp.spectrogram import FrontEnd

TIME_AXIS, BAND_AXIS = 1, 2
MEL_BREAK_HZ = 700
MAX_GAIN, MAX_TILT, NOISE_STD = 0.08, 0.08, 0.04
"""Fractions of the decibel range of a spectrogram scaled to [0, 1]."""
MAX_TIME_STRETCH, MAX_MASK_FRACTION = 0.2, 0.2
MAX_SHIFT_BANDS = 1.5


def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def sample_log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return sample_uniform(math.log(low), math.log(high), *shape).exp()


def sample_normal(std: float, *shape: int) -> Tensor:
    return torch.empty(shape).normal_(0, std)


def sample_bernoulli(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape) < probability


@dataclass(frozen=True, slots=True)
class BatchRandom:
    """Samples one value or field per example, shaped to broadcast against a batch."""

    batch_size: int
    frame_count: int
    band_count: int
    field_scale: float = 1.0

    def sample_uniform(self, low: float, high: float) -> Tensor:
        return sample_uniform(low, high, self.batch_size, 1, 1)

    def sample_log_uniform(self, low: float, high: float) -> Tensor:
        return sample_log_uniform(low, high, self.batch_size, 1, 1)

    def sample_normal(self, std: float = 1.0) -> Tensor:
        return sample_normal(std, self.batch_size, 1, 1)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return sample_bernoulli(probability, self.batch_size, 1, 1)

    def sample_field(self, time_knots: int, band_knots: int) -> Tensor:
        """Return smooth noise interpolated between random knots; one knot is a constant axis."""
        size = self.frame_count if time_knots > 1 else 1, self.band_count if band_knots > 1 else 1
        knots = torch.randn(self.batch_size, 1, time_knots, band_knots)
        field: Tensor = interpolate(knots, size, mode="bilinear", align_corners=True)[:, 0]
        return field * self.field_scale


def db_to_power(decibels: Tensor) -> Tensor:
    return (decibels * (math.log(10) / 10)).exp()


def apply_box_blur(values: Tensor, frames: int, bands: int, zero_pad: bool = True) -> Tensor:
    """Return the moving average. Without `zero_pad`, the window shrinks at the edges."""
    padding = frames // 2, bands // 2
    blurred = avg_pool2d(values[:, None], (frames, bands), 1, padding, count_include_pad=zero_pad)
    return blurred[:, 0]


def get_mel_range(front_end: FrontEnd) -> tuple[float, float]:
    """Return the frequency limits of `front_end` on an unscaled mel axis."""
    return math.log1p(front_end.low_hz / MEL_BREAK_HZ), math.log1p(front_end.high_hz / MEL_BREAK_HZ)


def compute_band_frequencies_hz(front_end: FrontEnd) -> Tensor:
    mels = torch.linspace(*get_mel_range(front_end), front_end.bands + 2)[1:-1]
    return MEL_BREAK_HZ * mels.expm1()


def sample_tilt(random: BatchRandom, low: float, high: float) -> Tensor:
    """Return a linear ramp over the bands, whose value at the top band is in [low, high)."""
    return random.sample_uniform(low, high) * torch.linspace(-1, 1, random.band_count)


# Transforms of log spectrograms scaled to [0, 1].


def augment_spectrograms(spectrograms: Tensor, heavy: bool) -> Tensor:
    """Shift pitch, gain and tilt. If `heavy`, also stretch time, add noise and mask."""
    random = BatchRandom(*spectrograms.shape)
    with spectrograms.device:
        spectrograms = _stretch_time_and_shift_bands(
            random, spectrograms, MAX_TIME_STRETCH if heavy else 0
        )
        if heavy:
            spectrograms = _raise_noise_floor(random, spectrograms)
        gain = random.sample_uniform(-MAX_GAIN, MAX_GAIN) + sample_tilt(random, -MAX_TILT, MAX_TILT)
        spectrograms = (spectrograms + gain).clamp(0, 1)
        return _mask_time_and_bands(random, spectrograms) if heavy else spectrograms


def _stretch_time_and_shift_bands(
    random: BatchRandom, spectrograms: Tensor, max_stretch: float
) -> Tensor:
    """Resample by nearest neighbor, stretching time about the center and shifting the bands."""
    frames, bands = _create_indices(random)
    center = random.frame_count / 2
    frames = (frames - center) * random.sample_uniform(1 - max_stretch, 1 + max_stretch) + center
    bands = bands + random.sample_uniform(-MAX_SHIFT_BANDS, MAX_SHIFT_BANDS)
    for axis, positions in (TIME_AXIS, frames), (BAND_AXIS, bands):
        nearest = positions.round().long().clamp(0, spectrograms.shape[axis] - 1)
        spectrograms = spectrograms.gather(axis, nearest.expand_as(spectrograms))
    return spectrograms


def _raise_noise_floor(random: BatchRandom, spectrograms: Tensor) -> Tensor:
    floor = random.sample_uniform(0.2, 0.6) - sample_tilt(random, 0, 2 * MAX_TILT)
    noisy = spectrograms.maximum(floor + NOISE_STD * torch.randn_like(spectrograms))
    return noisy.where(random.sample_bernoulli(0.5), spectrograms)


def _mask_time_and_bands(random: BatchRandom, spectrograms: Tensor) -> Tensor:
    """Mask one interval of each axis with the mean, as in SpecAugment (Park et al., 2019)."""
    mean = spectrograms.mean(dim=(TIME_AXIS, BAND_AXIS), keepdim=True)
    for indices in _create_indices(random):
        width = random.sample_uniform(0, MAX_MASK_FRACTION)
        offset = indices / len(indices) - random.sample_uniform(0, 1) * (1 - width)
        spectrograms = mean.where((offset >= 0) & (offset < width), spectrograms)
    return spectrograms


def _create_indices(random: BatchRandom) -> tuple[Tensor, Tensor]:
    """Return the frame and band indices, shaped to broadcast against a batch."""
    return torch.arange(random.frame_count)[:, None], torch.arange(random.band_count)


# Transforms of power spectrograms.


def warp_power(power: Tensor, front_end: FrontEnd, frames: Tensor, octaves: Tensor) -> Tensor:
    """Return mel `power` interpolated at the fractional `frames`, pitch-shifted by `octaves`."""
    low_mel, high_mel = get_mel_range(front_end)
    mel_step = (high_mel - low_mel) / (front_end.bands + 1)
    frequencies = torch.expm1(low_mel + mel_step * torch.arange(1, front_end.bands + 1))
    bands = (torch.log1p(frequencies / 2**octaves) - low_mel) / mel_step - 1
    coordinates = bands / (front_end.bands - 1), frames / (power.shape[TIME_AXIS] - 1)
    shape = len(power), frames.shape[TIME_AXIS], front_end.bands
    grid = 2 * torch.stack([values.expand(shape) for values in coordinates], dim=-1) - 1
    return grid_sample(power[:, None], grid, align_corners=True)[:, 0]


def add_reverb(random: BatchRandom, power: Tensor, times_s: Tensor) -> Tensor:
    """Add multipath fading and an exponential tail, and normalize the peak to about 1."""
    lag_s = times_s[:, None] - times_s
    tail = (-lag_s.abs() / random.sample_log_uniform(0.02, 0.25)).exp() * (lag_s > 0)
    echoes = tail @ power * random.sample_log_uniform(0.003, 0.3)
    fading = db_to_power(random.sample_field(60, 40) * random.sample_uniform(0.5, 4))
    direct_path_power = apply_box_blur(power, 3, 1) * fading
    power = direct_path_power + echoes * db_to_power(3.5 * random.sample_field(90, 100))
    power *= db_to_power(3 * random.sample_field(14, 1) + 3 * random.sample_field(6, 10))
    return power / apply_box_blur(power, 5, 1).amax(dim=(1, 2), keepdim=True).clamp(min=1e-20)


def apply_adaptive_gate(random: BatchRandom, power: Tensor, times_s: Tensor) -> Tensor:
    """Simulate an audio editor's denoiser, whose threshold is each band's local mean."""
    magnitude = power.sqrt()
    kernel = (-(times_s[:, None] - times_s).abs() / random.sample_log_uniform(0.4, 3)).exp()
    local_mean = kernel / kernel.sum(dim=2, keepdim=True) @ magnitude
    ratio = magnitude * db_to_power(random.sample_field(100, 100)) / local_mean.clamp(min=1e-9)
    gate = (8 * (ratio - random.sample_uniform(1.3, 2.8))).sigmoid()
    gate = apply_box_blur(apply_box_blur(gate, 5, 5), 5, 7)
    return power * (gate + random.sample_log_uniform(0.001, 0.1)) ** 2


def apply_stationary_gate(random: BatchRandom, power: Tensor) -> Tensor:
    """Simulate a denoiser with a fixed threshold, which blurs tones and leaves musical noise."""
    blur = partial(apply_box_blur, zero_pad=False)
    fine_knots = random.frame_count // 2, random.band_count // 2
    magnitude = (power * db_to_power(3 * random.sample_field(*fine_knots))).sqrt()
    ratio = magnitude / blur(magnitude.mean(dim=1, keepdim=True), 1, 9)
    excess = ratio - random.sample_uniform(1, 2.2) - 0.3 * random.sample_field(4, 4)
    gate = blur(torch.sigmoid(5 * excess), 3, 5)
    smeared = blur(power, 1, 3) * db_to_power(2.5 * random.sample_field(*fine_knots))
    smeared = torch.where(random.sample_bernoulli(0.5), blur(smeared, 3, 3), smeared)
    return torch.lerp(power, smeared, random.sample_uniform(0.5, 1)) * gate**2


def sample_background(random: BatchRandom, backgrounds_db: Tensor) -> tuple[Tensor, Tensor]:
    """Return whitened noise power with some hum, and a fraction of its spectrum in decibels."""
    chunks_db = backgrounds_db[torch.randint(len(backgrounds_db), (random.batch_size,))].float()
    chunks_db = torch.where(random.sample_bernoulli(0.5), chunks_db.flip(TIME_AXIS), chunks_db)
    spectrum_db = chunks_db.mean(dim=TIME_AXIS, keepdim=True)
    noise = db_to_power((chunks_db - spectrum_db).clamp(max=25))
    has_tone = sample_bernoulli(0.02, *spectrum_db.shape) & random.sample_bernoulli(0.3)
    hum = has_tone * db_to_power(sample_uniform(0, 14, *spectrum_db.shape))
    spectrum_db -= spectrum_db.amax(dim=BAND_AXIS, keepdim=True)
    return noise + hum, spectrum_db.clamp(min=-45) * random.sample_uniform(0, 1)


def sample_click_train(random: BatchRandom, frequencies_hz: Tensor) -> Tensor:
    """Return the power of a click train for 35% of the examples, and zero for the others."""
    frames, _ = _create_indices(random)
    cycles = (frames / random.sample_log_uniform(3, 40) + random.sample_field(5, 1)).floor()
    is_click = (cycles.diff(dim=1, prepend=cycles[:, :1]) != 0) & random.sample_bernoulli(0.35)
    levels_db = random.sample_uniform(0, 22) + 6 * random.sample_field(12, 1)
    levels_db = levels_db + 3 * random.sample_field(1, 6)
    levels_db = levels_db + (frequencies_hz / 8_000).log2() * random.sample_uniform(0, 10)
    return apply_box_blur(is_click * db_to_power(levels_db), 3, 1)


def sample_recorder_response_db(random: BatchRandom, frequencies_hz: Tensor) -> Tensor:
    """Return a frequency response with tilt, ripple, a high-pass and sometimes a low-pass."""
    octaves = frequencies_hz.log2()
    low_pass_octave = torch.where(random.sample_bernoulli(0.3), random.sample_uniform(12, 13.3), 14)
    high_pass_octave = random.sample_uniform(6, 10)
    roll_off_db = 150 * (octaves - low_pass_octave).clamp(min=0) + 20 * (
        high_pass_octave - octaves
    ).clamp(min=0)
    tilt_db = random.sample_normal(2.5) * (octaves - 11)
    return tilt_db + 2.5 * random.sample_field(1, 9) - roll_off_db


def sample_band_mask(random: BatchRandom, max_radius_bands: float, probability: float) -> Tensor:
    """Return a mask of adjacent bands, which is nonempty with about `probability`."""
    distance = (torch.arange(random.band_count) - random.sample_uniform(0, random.band_count)).abs()
    is_masked = distance < random.sample_uniform(0, max_radius_bands)
    return is_masked & random.sample_bernoulli(probability)
