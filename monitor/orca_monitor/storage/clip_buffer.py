"""Retain a stream's recent audio at its own rate, and extract each segment's clip from it."""

from dataclasses import replace

from orca_monitor.analysis.call_types import CALL_CONTEXT_S
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES, Segment, SegmentStarted
from orca_monitor.analysis.pipeline import MAX_CONTEXT_S
from orca_monitor.analysis.segmentation import MAX_SEGMENT_S
from orca_monitor.dsp.buffer import StreamBuffer
from orca_monitor.storage.clip_channels import select_clip_group
from orca_monitor.storage.clips import MARGIN_S, Clip
from orca_monitor.types import Floats


class ClipBuffer:
    def __init__(self, rate_hz: int, channels: int) -> None:
        self._rate_hz, self._channels = rate_hz, channels
        self._audio = StreamBuffer(0, (channels,))

    def append(self, first_sample: int, samples: Floats) -> None:
        """Add (samples, channels) audio. After a gap, the earlier audio is discarded."""
        if self._audio.end != first_sample:
            self._audio = StreamBuffer(first_sample, (self._channels,))
        self._audio.append(samples)

    def extract_clip(self, segment: Segment) -> Clip:
        end_s = segment.end_s + _get_post_roll_s(segment)
        clip = self._slice_audio(segment.start_s - MARGIN_S, end_s)
        return replace(clip, blocks=[select_clip_group(b, segment.channel) for b in clip.blocks])

    def extract_excerpt(self, segment: SegmentStarted, end_s: float, max_duration_s: float) -> Clip:
        """Return the end of an open segment's channel, whose latest sound ends at `end_s`."""
        end_s = min(max(end_s, segment.start_s) + MARGIN_S, self._audio.end / self._rate_hz)
        clip = self._slice_audio(max(segment.start_s - MARGIN_S, end_s - max_duration_s), end_s)
        return replace(clip, blocks=[block[:, segment.channel - 1] for block in clip.blocks])

    def discard_before(self, resume_s: float) -> None:
        """Discard the audio that no segment from the pipeline's resume point on needs."""
        # Invalid samples stall the resume point, so the buffer needs its own bound.
        oldest_s = self._audio.end / self._rate_hz - MAX_SEGMENT_S - MAX_CONTEXT_S
        self._audio.discard_before(round((max(resume_s, oldest_s) - MARGIN_S) * self._rate_hz))

    def _slice_audio(self, start_s: float, end_s: float) -> Clip:
        audio, rate_hz = self._audio, self._rate_hz
        start = max(round(start_s * rate_hz), audio.start)
        blocks = audio.get_views(start, round(end_s * rate_hz)) or [audio.read(start, start)]
        return Clip(blocks, rate_hz, start / rate_hz)


def _get_post_roll_s(segment: Segment) -> float:
    """A split or an orca can close a segment early. How much audio follows depends on blocks."""
    context_s = (len(segment.context_audio) - len(segment.audio)) / segment.audio_rate_hz
    available_s = context_s - segment.pre_roll_s
    is_early = available_s < CALL_CONTEXT_S - 1e-3 or segment.suppressed == SUPPRESSED_BY_SPECIES
    return available_s if is_early else MARGIN_S
