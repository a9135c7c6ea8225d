"""Load the active detector's embeddings of the detected frames of stored segments."""

import math
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from orca_monitor.analysis.scoring import Scorer
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.filter_training.fitting import subsample_frames
from orca_monitor.inference.model import Model
from orca_monitor.storage.clip_channels import select_clip_channel
from orca_monitor.storage.clips import (
    MARGIN_S,
    read_embeddings,
    resolve_clip_path,
)
from orca_monitor.storage.reviews import Verdict
from orca_monitor.storage.segments import get_reviewed_clips, get_unreviewed_clips
from orca_monitor.types import Floats

MAX_SEGMENT_COUNTS: dict[Verdict | None, int] = {"rejected": 200, "confirmed": 500, None: 500}
MAX_FRAME_COUNT, MAX_INFERENCE_AUDIO_S = 15_000, 1_500.0
"""Limits per verdict, which bound fitting to seconds and to a single-board computer's memory."""
WARM_UP_S, BOUNDARY_TOLERANCE_S = 6.0, 0.4
AUGMENTATION_SPEEDS, MAX_AUGMENTED_DURATION_S = (0.92, 0.96, 1.003, 1.04, 1.08), 12.0
AUGMENTATION_THRESHOLD_RATIO = 0.3
"""One unfiltered frame retains a whole segment, so frames below the threshold are also needed."""


def select_clips(connection: sqlite3.Connection, verdict: Verdict | None) -> list[sqlite3.Row]:
    """Return the clips of segments with `verdict` (None for unreviewed), newest first."""
    max_count = MAX_SEGMENT_COUNTS[verdict]
    if not verdict:
        return get_unreviewed_clips(connection, max_count)
    clips, half_count = get_reviewed_clips(connection, verdict), max_count // 2
    # Half are sampled evenly from older reviews, so that a new noise does not evict an old one.
    older_clips = clips[half_count:][::-1]
    return clips[:half_count] + older_clips[:: math.ceil(len(older_clips) / half_count) or 1][::-1]


class ExampleLoader:
    """Segments whose clip is missing, or in which the detector finds no frame, are skipped."""

    def __init__(self, data_dir: Path, detector: Model, threshold: float) -> None:
        self._data_dir, self._detector, self._threshold = data_dir, detector, threshold
        self._cache: dict[str, Floats | None] = {}

    def iter_embeddings(
        self, clips: list[sqlite3.Row], max_frame_count: float = math.inf
    ) -> Iterator[tuple[str, Floats]]:
        """Yield (segment ID, embeddings), recomputed unless this detector's are stored."""
        frame_count, inference_audio_s = 0, 0.0
        for clip in clips:
            if frame_count >= max_frame_count or not resolve_clip_path(
                self._data_dir, clip["path"]
            ):
                continue
            segment_id, duration_s = clip["id"], clip["duration_s"]
            frames = read_embeddings(self._data_dir / clip["path"], self._detector.hash)
            if frames is None and inference_audio_s < MAX_INFERENCE_AUDIO_S:
                if segment_id not in self._cache:
                    self._cache[segment_id] = self._embed_clip(clip, duration_s, self._threshold)
                frames = self._cache[segment_id]
                inference_audio_s += WARM_UP_S + duration_s
            if frames is not None:
                frame_count += len(frames)
                yield segment_id, frames

    def sample_embeddings(self, clips: list[sqlite3.Row]) -> dict[str, Floats]:
        """Divide `MAX_FRAME_COUNT` equally among the clips, so that long ones do not dominate."""
        return {
            segment_id: subsample_frames(frames, MAX_FRAME_COUNT // len(clips))
            for segment_id, frames in self.iter_embeddings(clips)
        }

    def augment_embeddings(
        self, clips: list[sqlite3.Row], embeddings: dict[str, Floats]
    ) -> list[Floats]:
        """Return each value of `embeddings`, extended with frames of its clip at other speeds."""
        augmented, inference_audio_s = dict(embeddings), 0.0
        threshold = AUGMENTATION_THRESHOLD_RATIO * self._threshold
        for clip in (clip for clip in clips if clip["id"] in embeddings):
            duration_s = min(clip["duration_s"], MAX_AUGMENTED_DURATION_S)
            inference_audio_s += len(AUGMENTATION_SPEEDS) * (WARM_UP_S + duration_s)
            if inference_audio_s > MAX_INFERENCE_AUDIO_S:
                break
            frames = self._embed_clip(clip, duration_s, threshold, AUGMENTATION_SPEEDS)
            if frames is not None:
                augmented[clip["id"]] = np.concatenate([embeddings[clip["id"]], frames])
        return list(augmented.values())

    def _embed_clip(
        self,
        clip: sqlite3.Row,
        duration_s: float,
        threshold: float,
        speeds: tuple[float, ...] = (1,),
    ) -> Floats | None:
        """Return the embeddings of the segment's frames that score at least `threshold`."""
        try:
            with soundfile.SoundFile(self._data_dir / clip["path"]) as file:
                rate_hz, start = file.samplerate, round(clip["offset_s"] * file.samplerate)
                sample_count = start + round((duration_s + MARGIN_S) * rate_hz)
                samples = file.read(sample_count, "float32", always_2d=True)
        except soundfile.SoundFileError:
            return None
        samples = select_clip_channel(samples, clip["channel"])
        # Mirror-padding the pre-roll lets the noise floor estimate converge, as it had when live.
        pre_roll = samples[: 3 * start // 4]
        warm_up = np.resize(np.r_[pre_roll, pre_roll[::-1]], round(WARM_UP_S * rate_hz) - start)
        padded = np.r_[warm_up[::-1], samples] if len(pre_roll) else samples
        center_s = (len(padded) - len(samples) + start) / rate_hz + duration_s / 2
        model_rate_hz, embeddings = self._detector.card.front_end.rate_hz, []
        for speed in speeds:
            resampled = resample_audio(padded, round(rate_hz * speed / 10) * 10, model_rate_hz)
            frames = Scorer(self._detector, 1, 0, embed=True).push(resampled[:, None], flush=True)
            if frames.embeddings is not None:
                times_s = (frames.edges[:-1] + frames.edges[1:]) / 2 / model_rate_hz * speed
                in_segment = np.abs(times_s - center_s) <= duration_s / 2 + BOUNDARY_TOLERANCE_S
                is_detected = frames.scores[:, 0] >= threshold
                embeddings += list(frames.embeddings[in_segment & is_detected, 0])
        return np.array(embeddings) if embeddings else None
