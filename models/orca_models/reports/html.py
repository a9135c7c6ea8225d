"""Templates and inline media for self-contained HTML reports."""

import base64
import io

import numpy as np
import soundfile
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.image import imsave
from numpy.typing import NDArray
from scipy.signal import butter, sosfilt

from orca_monitor.types import Floats

HIGH_PASS_HZ, PLAYBACK_PEAK = 300, 0.7


def load_template(package: str) -> Template:
    """Return the page.html of `package`, with autoescaping."""
    loader = PackageLoader(package, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html")


def encode_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def encode_image_url(levels: Floats | NDArray[np.uint8], low: float, high: float) -> str:
    """Return a JPEG data URL of `levels`, (frames, bands), colored from `low` to `high`."""
    buffer = io.BytesIO()
    imsave(buffer, levels.T[::-1], low, high, "magma", "jpeg", pil_kwargs={"quality": 60})
    return encode_data_url("image/jpeg", buffer.getvalue())


def encode_audio_url(samples: Floats, rate_hz: int) -> str:
    """Return an MP3 data URL, high-pass filtered so that low frequencies do not set the peak."""
    high_pass = butter(2, HIGH_PASS_HZ, "highpass", fs=rate_hz, output="sos")
    filtered = sosfilt(high_pass, samples - samples.mean())
    filtered *= PLAYBACK_PEAK / max(np.abs(filtered).max(), 1e-12)
    buffer = io.BytesIO()
    soundfile.write(buffer, filtered, rate_hz, format="MP3", compression_level=0.6)
    return encode_data_url("audio/mpeg", buffer.getvalue())
