"""Map a source's channels to those of its clips, which keep the source's order."""

from contextlib import suppress
from pathlib import Path

import soundfile

from orca_monitor.types import Floats

MAX_CLIP_CHANNELS = 8
"""FLAC's limit. Of a larger array, a clip has the group of 8 with the segment's channel."""


def select_clip_channel(samples: Floats, channel: int) -> Floats:
    """Return a segment's `channel` of its (samples, channels) clip."""
    return samples[:, _get_clip_column(channel, samples.shape[1])]


def find_clip_channel(path: Path, channel: int) -> int:
    """Return the 1-based channel of the clip file that holds its segment's `channel`."""
    with suppress(soundfile.SoundFileError):
        return _get_clip_column(channel, soundfile.info(path).channels) + 1 if channel > 1 else 1
    return 1


def _get_clip_column(channel: int, channel_count: int) -> int:
    """Up to release 0.3.0, a clip had only its segment's channel."""
    return min((channel - 1) % MAX_CLIP_CHANNELS, channel_count - 1)


def select_clip_group(samples: Floats, channel: int) -> Floats:
    """Return the columns of a source's audio that the clip of a segment in `channel` keeps."""
    first_column = (channel - 1) // MAX_CLIP_CHANNELS * MAX_CLIP_CHANNELS
    return samples[:, first_column : first_column + MAX_CLIP_CHANNELS]
