"""The detector recipe of Bergler et al. (Interspeech 2019)."""

from collections.abc import Sequence
from functools import partial

import torch

from orca_models.data.clips import Clip, split_clips, subsample_clips
from orca_models.detector.job import DetectorJob
from orca_models.detector.validation import MAX_CHUNK_COUNT
from orca_models.labels.annotations import Label
from orca_models.networks.network import Network, NetworkSpec, SlidingWindow
from orca_models.networks.resnet import ResNetShape
from orca_models.training.bergler import (
    CLIP_FRAMES,
    FRONT_END,
    ClipDataset,
    compute_accuracy,
    compute_calibration_features,
    compute_classification_loss,
)
from orca_models.training.loop import LEARNING_RATE, EpochConfig, train_network_by_epochs
from orca_monitor.errors import UsageError
from orca_monitor.inference.model_card import ModelCard, ScoreGrid

CLASSES = ("noise", "orca")
GRID = ScoreGrid(context_frames=CLIP_FRAMES, hop_frames=48, threshold=0.5)
"""The paper specifies no hop. This one is under 0.5 s, so a single window is never a segment."""
MAX_CHUNK_SAMPLES = 4 * FRONT_END.rate_hz
CALIBRATION_COUNT = 64


def train_paper_detector(job: DetectorJob) -> ModelCard:
    if job.start not in (None, "random"):
        raise UsageError(f"--start {job.start}: the paper recipe requires random weights; omit it")
    if job.teacher:
        raise UsageError(f"--teacher {job.teacher}: the paper recipe has no distillation; omit it")
    resumed = job.load_unfinished_checkpoint(CLASSES)
    training_clips, validation_clips = job.load_clips(FRONT_END.rate_hz)
    chunks = _split_annotated_clips(training_clips)
    validation_chunks = subsample_clips(_split_annotated_clips(validation_clips), MAX_CHUNK_COUNT)
    if not validation_chunks or not any(chunk.label.is_orca for chunk in chunks):
        raise UsageError(
            "--recipe paper: requires annotated calls, and validation audio for early stopping"
        )
    noises = [chunk for chunk in chunks if chunk.label == Label.BACKGROUND]
    card = job.create_card(classes=CLASSES, front_end=FRONT_END, grid=GRID)
    calibration = compute_calibration_features(chunks, CALIBRATION_COUNT)
    torch.manual_seed(job.seed)
    shape = ResNetShape(width=job.width or 64, max_pool=False)
    windows = SlidingWindow(frames=CLIP_FRAMES, hop_frames=GRID.hop_frames)
    spec = NetworkSpec(trunk=shape, classes=2, windows=windows)
    network, state = (resumed.network, resumed.progress) if resumed else (Network(spec), None)
    config = EpochConfig(
        len(chunks),
        partial(ClipDataset, chunks, noises),
        compute_classification_loss,
        partial(compute_accuracy, dataset=ClipDataset(validation_chunks)),
        learning_rate=job.learning_rate or LEARNING_RATE,
    )
    save_state = partial(job.save_progress, network, card, calibration)
    train_network_by_epochs(
        network, config, job.seed, job.steps, job.worker_count, state, save_state
    )
    card = job.choose_threshold(network, card, validation_clips)
    return job.finish_training(network, card, calibration)


def _split_annotated_clips(clips: Sequence[Clip]) -> list[Clip]:
    """Split clips into chunks, omitting weakly labeled recordings, which the paper does not use."""
    annotated = (clip for clip in clips if clip.label != Label.ORCA_RECORDING)
    return split_clips(annotated, MAX_CHUNK_SAMPLES)
