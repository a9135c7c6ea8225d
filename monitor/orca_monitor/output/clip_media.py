"""Encode a mono clip for review: a labeled JPEG spectrogram, and MP3 audio."""

import io

import numpy as np
import soundfile

from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.output.spectrogram_image import MAX_FREQUENCY_HZ, render_spectrogram
from orca_monitor.types import Floats

MP3_RATE_HZ = 24_000
_COLOR_STOPS = np.array([(0, 0, 4), (81, 18, 124), (183, 55, 121), (252, 137, 97), (252, 253, 191)])
_TARGET_PEAK, _MAX_GAIN = 0.5, 3_000.0
_MIN_LABEL_SPACING_PX = 40


def encode_spectrogram_jpeg(
    samples: Floats, rate_hz: int, width: int = 640, quality: int = 70
) -> bytes:
    from PIL import Image, ImageDraw

    height, duration_s = width * 3 // 8, len(samples) / rate_hz
    levels = render_spectrogram(np.nan_to_num(samples), rate_hz, hop_s=duration_s / width)
    positions = np.linspace(0, 255, len(_COLOR_STOPS))
    colors = np.stack([np.interp(levels.T[::-1], positions, band) for band in _COLOR_STOPS.T], -1)
    image = Image.fromarray(colors.astype(np.uint8)).resize((width, height))
    canvas = ImageDraw.Draw(image)
    for frequency_hz in range(2_000, MAX_FREQUENCY_HZ, 2_000):
        y = height * (1 - frequency_hz / MAX_FREQUENCY_HZ)
        canvas.text((2, y), f"{frequency_hz // 1000} kHz", anchor="lm")
    step_s = int(duration_s * _MIN_LABEL_SPACING_PX / width) + 1
    for time_s in range(step_s, round(duration_s), step_s):
        canvas.text((width * time_s / duration_s, height - 2), f"{time_s} s", anchor="mb")
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality, optimize=True)
    return content.getvalue()


def encode_mp3(samples: Floats, rate_hz: int, compression: float = 0.8) -> bytes:
    """Return normalized audio. `compression` from 0 to 0.99 gives 160 to 8 kbit/s."""
    samples = normalize_audio(resample_audio(np.nan_to_num(samples), rate_hz, MP3_RATE_HZ))
    content = io.BytesIO()
    options = {"format": "MP3", "compression_level": compression, "bitrate_mode": "CONSTANT"}
    soundfile.write(content, samples, MP3_RATE_HZ, **options)
    return content.getvalue()


def normalize_audio(samples: Floats) -> Floats:
    """Amplify `samples`, since hydrophone levels are inaudible on a phone.

    The gain is set by the 99.9th percentile, so an echolocation click may clip.
    """
    samples = samples - samples.mean()
    peak = float(np.percentile(np.abs(samples[::7]), 99.9))
    return np.clip(samples * (_TARGET_PEAK / max(peak, _TARGET_PEAK / _MAX_GAIN)), -1, 1)
