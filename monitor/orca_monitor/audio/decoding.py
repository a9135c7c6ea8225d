"""Decode audio files of any common format, in constant memory."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from math import isqrt
from pathlib import Path
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from orca_monitor.audio.headers import (
    PatchedFile,
    find_header_patches,
    find_wav_header_fault,
    is_truncated,
)
from orca_monitor.errors import OrcaError
from orca_monitor.filesystem import is_path_missing
from orca_monitor.types import MAX_CHANNELS, MAX_RATE_HZ, MIN_RATE_HZ, Floats, is_supported_format

BLOCK_S = 20.0
_MAX_BLOCK_VALUES = 4_000_000
# A smaller jump in timestamps is rounding, and a larger one is a clock reset.
_MIN_DROPOUT_S, _MAX_DROPOUT_S = 0.05, 3600.0
_FORMATS_WITH_EXACT_LENGTH = ("flac", "aiff")
_SEEKABLE_FORMATS = ("wav", "w64", "caf", "au", *_FORMATS_WITH_EXACT_LENGTH)
_HEADER_FAULT_MESSAGES = {
    "unfinalized": "the header was not finalized",
    "truncated": "the file is truncated",
    None: None,
}


class AudioFile:
    """An open audio file. Every failure is an `OrcaError` that starts with `name`, or the path.

    If the file is `seekable`, reading can start at any sample in constant time, and
    `declared_samples` is exact unless the file is corrupt. Otherwise it is an estimate, or 0.
    """

    def __init__(self, path: Path | str, name: str | None = None) -> None:
        self.path, self._name = path, name or path
        file = Path(path).absolute()  # FFmpeg would parse a leading "name:" as a protocol.
        try:
            if cause := _diagnose_no_content(file):
                raise self._make_unreadable_error(cause)
            fault = find_wav_header_fault(file)
            is_wav = fault or file.suffix.lower() == ".wav"
            self._file, self._options = file, _get_wav_options(file) if is_wav else {}
            if fault == "unfinalized":
                self._options["ignore_length"] = "1"
            self._patches = find_header_patches(file)
            self._open_container()
            if self._patches:
                fault = "unfinalized"
            elif is_truncated(file, self._container.format.name):
                fault = "truncated"
        except (OSError, av.FFmpegError) as error:
            cause = error.strerror if isinstance(error, PermissionError) else "not an audio file"
            raise self._make_unreadable_error(str(cause)) from error
        streams = self._container.streams.audio
        if not streams or not streams[0].codec_context or not streams[0].codec_context.rate:
            self.close()
            raise self._make_unreadable_error("the file contains no audio")
        self._stream, codec = streams[0], streams[0].codec_context
        self._corruption = _HEADER_FAULT_MESSAGES[fault]
        self.rate_hz: int = codec.rate
        self.channels: int = codec.channels
        if not is_supported_format(self.rate_hz, self.channels):
            self.close()
            raise OrcaError(
                f"{self._name}: {self.channels} channels at {self.rate_hz} Hz; convert it to "
                f"at most {MAX_CHANNELS} channels at {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz"
            )
        self._samples_per_pts = float((self._stream.time_base or 0) * self.rate_hz)
        self.declared_samples = round((self._stream.duration or 0) * self._samples_per_pts)
        self.first_pts_s = (self._stream.start_time or 0) * self._samples_per_pts / self.rate_hz
        self.comment: str = self._container.metadata.get("comment", "")
        self.seekable = bool(
            self.declared_samples
            and not fault
            and self._container.format.name in _SEEKABLE_FORMATS
            and codec.name.startswith(("pcm", "flac"))
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def read_blocks(
        self, block_s: float = BLOCK_S, start: int = 0, end: int | None = None
    ) -> Iterator[Floats]:
        """Yield (samples, channels) blocks of up to about `block_s`, from sample `start` to `end`.

        An undecodable interval is NaN, so that later times do not shift.
        A corrupt file yields all recoverable audio, and then raises.
        """
        block_size = max(1, min(round(block_s * self.rate_hz), _MAX_BLOCK_VALUES // self.channels))
        if end is not None:
            block_size = max(1, min(block_size, end - start))
        position = self._seek_to_sample(start) if start and self.seekable else 0
        for block in self._assemble_blocks(block_size, position):
            if position + len(block) > start:
                yield block[max(start - position, 0) : None if end is None else end - position]
            position += len(block)
            if end is not None and position >= end:
                return self.raise_if_corrupt()
        if position == 0:
            raise self._make_unreadable_error("the file contains no audio")
        decoded_s = position / self.rate_hz
        has_exact_length = self._container.format.name in _FORMATS_WITH_EXACT_LENGTH
        if has_exact_length and decoded_s < self.declared_samples / self.rate_hz - _MIN_DROPOUT_S:
            self._corruption = _HEADER_FAULT_MESSAGES["truncated"]
        self.raise_if_corrupt(f"{decoded_s:.1f} s were recovered; ")

    def raise_if_corrupt(self, detail: str = "") -> None:
        """Raise for any corruption found so far. Call it after stopping before the end."""
        if self._corruption:
            raise OrcaError(
                f"{self._name}: {self._corruption}; {detail}copy it again if you have the original"
            )

    def _open_container(self) -> None:
        with ExitStack() as stack:
            source: Path | PatchedFile = self._file
            if self._patches:
                source = stack.enter_context(PatchedFile(self._file, self._patches))
            container = av.open(source, "r", container_options=self._options)
            self._container = stack.enter_context(container)
            self._resources = stack.pop_all()

    def _seek_to_sample(self, sample: int) -> int:
        """Seek to `sample` or earlier, and return the position. In a corrupt file it may be 0."""
        start_pts = self._stream.start_time or 0
        target_pts = start_pts + int(sample / self._samples_per_pts)
        with suppress(av.FFmpegError, StopIteration):
            self._container.seek(target_pts, stream=self._stream)
            actual_pts = next(self._container.demux(self._stream)).pts
            if actual_pts is not None and start_pts <= actual_pts <= target_pts:
                self._container.seek(target_pts, stream=self._stream)
                return round((actual_pts - start_pts) * self._samples_per_pts)
        self.close()
        self._open_container()
        self._stream = self._container.streams.audio[0]
        return 0

    def _assemble_blocks(self, block_size: int, first_sample: int) -> Iterator[Floats]:
        """Concatenate decoded frames in FFmpeg's FIFO, to avoid many small NumPy conversions."""
        fifo = av.AudioFifo()
        for missing_count, frame in self._detect_dropouts(first_sample):
            if missing_count:
                yield from _drain_fifo(fifo, block_size, flush=True)
                for offset in range(0, missing_count, block_size):
                    shape = min(block_size, missing_count - offset), self.channels
                    yield np.full(shape, np.nan, np.float32)
            try:
                fifo.write(frame)
            except ValueError:
                self._corruption = "the sample rate or channel count changes within the file"
                break
            if fifo.samples >= block_size:
                yield from _drain_fifo(fifo, block_size, flush=False)
        yield from _drain_fifo(fifo, block_size, flush=True)

    def _detect_dropouts(self, first_sample: int) -> Iterator[tuple[int, av.AudioFrame]]:
        """Yield the number of samples missing before each decoded frame, and the frame."""
        min_dropout, max_dropout = _MIN_DROPOUT_S * self.rate_hz, _MAX_DROPOUT_S * self.rate_hz
        expected_position = None
        if self.seekable:  # Its timestamps are exact, and must agree with those after a seek.
            min_dropout = 0
            expected_position = first_sample + round(
                (self._stream.start_time or 0) * self._samples_per_pts
            )
        for frame in self._decode_frames():
            missing_count = 0
            if frame.pts is not None:
                position = round(frame.pts * self._samples_per_pts)
                if (
                    expected_position is not None
                    and min_dropout < position - expected_position < max_dropout
                ):
                    missing_count = position - expected_position
                    self._corruption = "part of the audio is missing"
                expected_position = position
            if expected_position is not None:
                expected_position += frame.samples
            frame.pts = None  # The FIFO rejects discontinuous timestamps.
            yield missing_count, frame

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        decode = self._stream.codec_context.decode
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from decode(packet)
                except av.FFmpegError:
                    self._corruption = self._corruption or "part of the audio cannot be decoded"
        except av.FFmpegError as error:
            self._corruption = self._corruption or f"reading stopped early ({error.strerror})"

    def _make_unreadable_error(self, cause: str) -> OrcaError:
        return OrcaError(
            f"{self._name}: {cause}; expected a readable recording, such as WAV or FLAC"
        )


def read_audio(path: Path | str) -> tuple[Floats, int]:
    """Return a complete file as (samples, channels) audio, and its sample rate in Hz."""
    with AudioFile(path) as file:
        return np.concatenate(list(file.read_blocks())), file.rate_hz


def frame_to_floats(frame: av.AudioFrame) -> Floats:
    """Return (samples, channels) audio with a full scale of 1."""
    pcm_samples = frame.to_ndarray()
    return pcm_to_floats(
        pcm_samples.T if frame.format.is_planar else pcm_samples.reshape(frame.samples, -1)
    )


def pcm_to_floats(pcm_samples: NDArray[np.generic]) -> Floats:
    """Return a float32 copy of float or integer PCM, with a full scale of 1."""
    with np.errstate(over="ignore"):  # Overflow gives infinity, which becomes a gap.
        samples = pcm_samples.astype(np.float32, order="C")
    if pcm_samples.dtype.kind == "u":
        samples -= 128
    if pcm_samples.dtype.kind != "f":
        samples *= 2.0 ** (1 - 8 * pcm_samples.dtype.itemsize)
    return samples


def _get_wav_options(file: Path) -> dict[str, str]:
    """Return demuxer options with a packet size that suits the file's size.

    Small packets cost more in Python calls than in decoding. Large ones make opening slow, because
    FFmpeg probes the first packets (32 by default) for compressed audio labeled as PCM.
    """
    packet_bytes = min(max(8 * isqrt(file.stat().st_size), 4096), 65536)
    return {"max_size": str(packet_bytes), "max_probe_packets": "1"}


def _diagnose_no_content(file: Path) -> str | None:
    if is_path_missing(file):
        return "no such file"
    if not file.is_file():
        return "not a regular file"
    return "the file is empty" if file.stat().st_size == 0 else None


def _drain_fifo(fifo: av.AudioFifo, block_size: int, *, flush: bool) -> Iterator[Floats]:
    while (frame := fifo.read(block_size, partial=flush)) is not None:
        yield frame_to_floats(frame)
