"""Mix training batches of calls, with warping, attenuation, noise and boundary errors.

Mixing works on spectrograms, on the training device. Power is relative to the noise floor.
"""

import torch
from torch import Tensor

from orca_models.augmentation.spectrogram import (
    BatchRandom,
    apply_box_blur,
    apply_stationary_gate,
    db_to_power,
    sample_band_mask,
    sample_tilt,
    warp_power,
)
from orca_models.call_types.dataset import (
    FRAME_COUNT,
    FRONT_END,
    LEVEL_STEP_DB,
    MIN_LEVEL_DB,
    PRE_ROLL_FRAMES,
    MixtureInputs,
)
from orca_monitor.analysis.call_types import FLOOR_BELOW_MEAN_DB, PEAK_FRACTION, PEAK_LEVEL_DB

PITCH_STD_OCTAVES, CONTOUR_STD_OCTAVES, MAX_STRETCH_OCTAVES = 0.09, 0.025, 0.33
MIN_PEAK_SNR_DB, EQUALIZATION_DB = 15, 6
ORIGINAL_LEVEL_PROBABILITY, OVERLAP_PROBABILITY, BAND_MASK_PROBABILITY = 0.25, 0.25, 0.3
UNCROPPED_PROBABILITY, TRUNCATION_PROBABILITY = 0.3, 0.6
DENOISING_PROBABILITY, UNCROPPED_DENOISING_PROBABILITY, CLUTTER_PROBABILITY = 0.1, 0.65, 0.55
"""Some catalogs hold denoised fixed-length clips that extend past the call. Unless every type is
augmented this way, the network learns which types such a catalog contains."""


def dequantize_power(levels: Tensor) -> Tensor:
    """Return the power of rows of `SpectrogramCache.levels`."""
    return db_to_power(levels * LEVEL_STEP_DB + MIN_LEVEL_DB) * (levels > 0)


class Mixer:
    """Creates batches of `batch_size` examples on `device`."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self._device = device
        self._random = BatchRandom(batch_size, FRAME_COUNT, FRONT_END.bands)
        self._frames = torch.arange(FRAME_COUNT, device=device)[None, :, None]

    def mix_batch(
        self, inputs: MixtureInputs[Tensor], lengths: Tensor, octaves: Tensor, is_reversed: Tensor
    ) -> Tensor:
        """Return features (batch, frames, bands) of calls shifted by `octaves`, per frame."""
        random = self._random
        lengths, is_reversed = lengths[:, None, None], is_reversed[:, None, None]
        with self._device:
            stretch = 2 ** random.sample_uniform(-MAX_STRETCH_OCTAVES, MAX_STRETCH_OCTAVES)
            start, length = self._sample_crop(lengths)
            is_uncropped = random.sample_bernoulli(UNCROPPED_PROBABILITY)
            start = torch.where(is_uncropped, self._sample_frames(-0.05, 0.2), start)
            width = (length * stretch).clamp(max=FRAME_COUNT).round()
            width = torch.where(is_uncropped, FRAME_COUNT, width)
            offsets = self._frames - ((FRAME_COUNT - width) / 2).floor()
            in_crop = (offsets >= 0) & (offsets < width)

            frames = offsets / stretch + 1.5 * random.sample_field(5, 1)
            frames = torch.where(is_reversed, length - frames, frames) + start
            pitch = PITCH_STD_OCTAVES * random.sample_normal()
            pitch = pitch + CONTOUR_STD_OCTAVES * random.sample_field(6, 1)
            call = _warp_rows(inputs.call, frames, pitch + octaves)
            power = self._add_noise(call, inputs.noise, in_crop)

            has_overlap = self._sample_effect(OVERLAP_PROBABILITY, is_uncropped, 0.6)
            peak = _compute_peak(power * in_crop)
            power = power + has_overlap * self._sample_second_call(inputs.other, offsets, peak)
            is_denoised = self._sample_effect(
                DENOISING_PROBABILITY, is_uncropped, UNCROPPED_DENOISING_PROBABILITY
            )
            power = torch.where(is_denoised, self._apply_denoiser(power), power)
            has_clutter = (is_uncropped | is_denoised) & random.sample_bernoulli(
                CLUTTER_PROBABILITY
            )
            peak = _compute_peak(power * in_crop)
            power = power + has_clutter * self._sample_clutter(inputs.clutter, peak)
            return self._convert_to_features(power, in_crop)

    def _sample_crop(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return a start and length in frames, with a detector's boundary errors."""
        start = self._sample_frames(-0.25, 0.1)
        end = lengths + self._sample_frames(-0.1, 0.3)
        # A long clip often extends past its call.
        is_truncated = self._random.sample_bernoulli(TRUNCATION_PROBABILITY) & (
            lengths > FRAME_COUNT
        )
        end = torch.where(is_truncated, self._sample_frames(1, 2.2), end)
        return start, (end - start).clamp(min=12)

    def _add_noise(self, call: Tensor, noise_rows: Tensor, in_crop: Tensor) -> Tensor:
        """Attenuate `call` with its own noise, and restore the noise floor from `noise_rows`."""
        random = self._random
        noise = noise_rows[:, PRE_ROLL_FRAMES : PRE_ROLL_FRAMES + FRAME_COUNT]
        speckle = db_to_power(4 * random.sample_field(FRAME_COUNT, FRONT_END.bands))
        noise = torch.where(noise > 0, noise, speckle)
        depth_db = EQUALIZATION_DB * random.sample_uniform(0, 1.5)
        response_db = depth_db * (random.sample_field(1, 8) + 0.5 * random.sample_field(1, 24))
        response_db = response_db + random.sample_uniform(0, 3) * random.sample_field(6, 6)
        response = db_to_power(response_db + sample_tilt(random, -8, 8))
        peak = _compute_peak(call * response * in_crop)
        target_peak = db_to_power(MIN_PEAK_SNR_DB + 22 * random.sample_uniform(0, 1) ** 1.3)
        gain = (response * target_peak / (peak + 1e-6)).clamp(max=1)
        gain = gain.masked_fill(random.sample_bernoulli(ORIGINAL_LEVEL_PROBABILITY), 1) * (call > 0)
        call, noise = gain * call, (1 - gain) * noise
        interference = 0.8 * random.sample_field(FRAME_COUNT, FRONT_END.bands).clamp(-1.8, 1.8)
        return call + noise + interference * (call * noise).sqrt()

    def _sample_second_call(self, rows: Tensor, offsets: Tensor, peak: Tensor) -> Tensor:
        """Return a following call, with power up to `peak`, or an attenuated overlapping one."""
        random = self._random
        is_following = random.sample_bernoulli(0.5)
        delay = torch.where(is_following, self._sample_frames(1, 2), self._sample_frames(-1.6, 0.5))
        call = _warp_rows(rows, offsets - delay, 0.1 * random.sample_normal())
        gain_db = random.sample_uniform(-12, 0).where(is_following, random.sample_uniform(-20, -7))
        gain = (db_to_power(gain_db) * peak / (_compute_peak(call) + 1e-6)).clamp(max=1)
        return (call - 1).clamp(min=0) * gain

    def _sample_clutter(self, rows: Tensor, peak: Tensor) -> Tensor:
        """Return the mirrored tail of a long clip, which has its artifacts but not its call."""
        random = self._random
        phase = (self._frames + random.sample_uniform(0, 132)) % 132
        clutter = _warp_rows(rows, 62 + (phase - 66).abs(), 0.1 * random.sample_normal())
        gain = peak * db_to_power(random.sample_uniform(-12, -3)) / (_compute_peak(clutter) + 1e-6)
        return clutter * gain.clamp(max=2) * db_to_power(3 * random.sample_field(3, 3))

    def _apply_denoiser(self, power: Tensor) -> Tensor:
        """Gate `power`, and divide it by the noise floor that a station would then estimate."""
        power = apply_stationary_gate(self._random, power)
        mean_power = apply_box_blur(power.mean(dim=1, keepdim=True), 1, 21, zero_pad=False)
        floor = mean_power * 10 ** (-FLOOR_BELOW_MEAN_DB / 10)
        return power / (floor * db_to_power(self._random.sample_uniform(0, 6)) + 1e-9)

    def _convert_to_features(self, power: Tensor, in_crop: Tensor) -> Tensor:
        random = self._random
        levels_db = 10 * torch.log10(power + 1e-6) + 1.2 * random.sample_field(1, 12)
        levels_db = levels_db + random.sample_normal()
        band_mask = sample_band_mask(random, 11, BAND_MASK_PROBABILITY)
        levels_db = levels_db.masked_fill(~in_crop | band_mask, -99)
        levels_db = levels_db - (_compute_peak(levels_db) - PEAK_LEVEL_DB).clamp(min=0)
        return ((levels_db - FRONT_END.min_db) / (FRONT_END.max_db - FRONT_END.min_db)).clamp(0, 1)

    def _sample_frames(self, low_s: float, high_s: float) -> Tensor:
        return self._random.sample_uniform(low_s, high_s) / FRONT_END.frame_s

    def _sample_effect(
        self, probability: float, is_uncropped: Tensor, uncropped_probability: float
    ) -> Tensor:
        """Return which examples get an effect; uncropped ones are sampled a second time."""
        is_selected = self._random.sample_bernoulli(probability)
        return is_selected | is_uncropped & self._random.sample_bernoulli(uncropped_probability)


def _warp_rows(rows: Tensor, frames: Tensor, octaves: Tensor) -> Tensor:
    """Resample cached `rows` at `frames`, which count from the start of each call."""
    return warp_power(rows, FRONT_END, frames + PRE_ROLL_FRAMES, octaves)


def _compute_peak(spectrograms: Tensor) -> Tensor:
    """Return each example's peak, as `analysis.call_types` defines it."""
    top_count = round(PEAK_FRACTION * FRAME_COUNT * FRONT_END.bands)
    return spectrograms.flatten(1).topk(top_count, sorted=False).values.amin(dim=1)[:, None, None]
