"""Decode a network stream's packets into chunks of contiguous audio."""

from collections.abc import Iterator
from dataclasses import dataclass

import av
import numpy as np

from orca_monitor.audio.decoding import frame_to_floats
from orca_monitor.errors import OrcaError
from orca_monitor.sources.source import BLOCK_DURATION_S
from orca_monitor.types import Floats, is_supported_format

NO_PROTOCOLS = {"protocol_whitelist": "none"}
"""FFmpeg options that prevent a server's data from opening a file or another URL."""
_MIN_GAP_S, _MAX_GAP_S = 0.05, 3600.0


@dataclass(frozen=True, slots=True, eq=False)
class AudioChunk:
    """`samples` has shape (n, channels), and follows a gap of `lost_s` (None if unknown).

    The server already has `backlog_s` of later audio. A stream that `is_recording` is finite.
    """

    samples: Floats
    rate_hz: int
    lost_s: float | None = 0.0
    backlog_s: float = 0.0
    is_recording: bool = False


def get_audio_stream(container: av.container.InputContainer) -> av.AudioStream:
    if not container.streams.audio or not container.streams.audio[0].codec_context:
        raise OrcaError("the container has no audio stream")
    return container.streams.audio[0]


def decode_chunks(stream: av.AudioStream, codec: av.AudioCodecContext) -> Iterator[AudioChunk]:
    """Concatenate decoded frames into chunks, split at each timestamp gap or format change."""
    time_base_s = float(stream.time_base or 0)
    pending: list[Floats] = []
    rate_hz, lost_s, expected_s = 0, 0.0, None
    for frame in _decode_frames(stream, codec):
        samples = frame_to_floats(frame)
        start_s = expected_s if frame.pts is None else frame.pts * time_base_s
        gap_s = 0.0 if start_s is None or expected_s is None else start_s - expected_s
        gap_s = gap_s if _MIN_GAP_S < gap_s < _MAX_GAP_S else 0.0
        if pending and (gap_s or (frame.rate, samples.shape[1]) != (rate_hz, pending[0].shape[1])):
            yield AudioChunk(np.concatenate(pending), rate_hz, lost_s)
            pending = []
        if not pending:
            rate_hz, lost_s = frame.rate, gap_s
        pending.append(samples)
        expected_s = None if start_s is None else start_s + len(samples) / rate_hz
        if sum(map(len, pending)) >= BLOCK_DURATION_S * rate_hz:
            yield AudioChunk(np.concatenate(pending), rate_hz, lost_s)
            pending = []
    if pending:
        yield AudioChunk(np.concatenate(pending), rate_hz, lost_s)


def _decode_frames(stream: av.AudioStream, codec: av.AudioCodecContext) -> Iterator[av.AudioFrame]:
    """A corrupt packet is skipped, which leaves a gap in the timestamps."""
    assert isinstance(stream.container, av.container.InputContainer)
    for packet in stream.container.demux(stream):
        if packet.size:  # An empty packet would flush the decoder, which HLS reuses.
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                continue
            for frame in frames:
                if not is_supported_format(frame.rate, channels := frame.layout.nb_channels):
                    raise OrcaError(f"unsupported format: {channels} channel(s) at {frame.rate} Hz")
                yield frame
