"""Find an encounter's best call, and encode it as a spectrogram and an MP3 clip."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from orca_monitor.errors import OrcaError
from orca_monitor.output.clip_media import encode_mp3, encode_spectrogram_jpeg
from orca_monitor.output.events import EncounterRecord
from orca_monitor.storage.clip_channels import select_clip_channel
from orca_monitor.storage.clips import Clip, resolve_clip_path
from orca_monitor.storage.queries import Period, open_snapshot
from orca_monitor.storage.schema import Row
from orca_monitor.storage.segments import get_overlapping_orca_segments
from orca_monitor.timestamps import datetime_to_ns

EXCERPT_S = 6.0
_QUALITY_LEVELS = ((640, 70, 0.8), (400, 45, 0.93), (240, 30, 0.99))
"""Image width, JPEG quality and MP3 compression level (about 40, 16 and 8 kbit/s)."""


@dataclass(frozen=True, slots=True)
class SegmentAudio:
    """An excerpt of the segment `id`."""

    id: str
    score: float
    clip: Clip


class Attachment(NamedTuple):
    name: str
    media_type: str
    content: bytes


def find_best_call(
    data_dir: Path, encounter: EncounterRecord, open_segment: SegmentAudio | None
) -> SegmentAudio | None:
    """Return a confirmed segment if there is one, and otherwise that with the highest score.

    `open_segment` is ranked with the stored clips, since it has none until it ends.
    """
    times = encounter["start_time"], encounter["end_time"]
    period = Period(*(datetime_to_ns(datetime.fromisoformat(time)) for time in times))
    rows: list[Row] = []
    with suppress(OrcaError), open_snapshot(data_dir) as connection:
        rows = get_overlapping_orca_segments(connection, encounter["source"], period)
    for row in sorted(rows, key=lambda row: (row["review"] != "confirmed", -row["score"])):
        if open_segment and row["review"] != "confirmed" and row["score"] < open_segment.score:
            break
        if path := resolve_clip_path(data_dir, row["clip"]):
            with suppress(OSError, soundfile.SoundFileError):  # It may just have been evicted.
                return SegmentAudio(row["id"], row["score"], _read_excerpt(path, row))
    return open_segment


def encode_attachments(audio: SegmentAudio, max_bytes: int) -> list[Attachment]:
    """Return the image and the clip at the best quality that fits, or else only an image."""
    samples, rate_hz = np.concatenate(audio.clip.blocks), audio.clip.rate_hz
    images = []
    for width, quality, compression in _QUALITY_LEVELS:
        image = encode_spectrogram_jpeg(samples, rate_hz, width, quality)
        images.append(Attachment(f"{audio.id}.jpg", "image/jpeg", image))
        clip = Attachment(
            f"{audio.id}.mp3", "audio/mpeg", encode_mp3(samples, rate_hz, compression)
        )
        if len(image) + len(clip.content) <= max_bytes:
            return [images[-1], clip]
    return [image for image in images if len(image.content) <= max_bytes][:1]


def _read_excerpt(path: Path, segment: Row) -> Clip:
    """Read `EXCERPT_S` around the call whose type is most certain, or from the segment's start."""
    center_s = segment["offset_s"] + min(segment["end_s"] - segment["start_s"], EXCERPT_S - 1) / 2
    if call := max(segment["calls"] or (), key=lambda call: call["score"], default=None):
        call_center_s = call["start_s"] + min(call["end_s"] - call["start_s"], EXCERPT_S - 1) / 2
        center_s = segment["offset_s"] + call_center_s - segment["start_s"]
    with soundfile.SoundFile(path) as file:
        rate_hz, sample_count = file.samplerate, round(EXCERPT_S * file.samplerate)
        first_sample = round(center_s * rate_hz) - sample_count // 2
        first_sample = file.seek(max(min(first_sample, file.frames - sample_count), 0))
        start_s = segment["start_s"] - segment["offset_s"] + first_sample / rate_hz
        samples = file.read(sample_count, "float32", always_2d=True)
        return Clip([select_clip_channel(samples, segment["channel"])], rate_hz, start_s)
