"""Clip scoring and validation metrics for a PyTorch detector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from orca_models.data.clips import Clip, split_clips, subsample_clips
from orca_models.evaluation.statistics import Ranking
from orca_models.networks.network import Network
from orca_models.training.device import use_mixed_precision
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats

MAX_CHUNK_S = 30
NEGATIVE_CHUNK_S = 5
MIN_CHUNK_COUNT, MAX_CHUNK_COUNT = 50, 5_000
THRESHOLD_RANGE = (0.5, 0.98)


@dataclass(frozen=True, slots=True)
class ValidationMetrics:
    """Stored in the model card under these field names.

    `threshold` gives a false-positive rate of 2% on the `other_pieces` negative chunks, and is
    clipped to `THRESHOLD_RANGE`.
    """

    auroc: float
    threshold: float | None
    orca_clips: int
    other_pieces: int


def compute_orca_log_odds(logits: torch.Tensor, orca_index: int) -> torch.Tensor:
    other_logits = torch.cat([logits[..., :orca_index], logits[..., orca_index + 1 :]], dim=-1)
    return logits[..., orca_index] - other_logits.logsumexp(dim=-1)


def compute_clip_log_odds(network: Network, card: ModelCard, clip: Clip) -> Floats:
    """Return the orca log-odds per score frame."""
    logits = compute_clip_logits(network, card, clip)
    return np.asarray(compute_orca_log_odds(logits, card.classes.index("orca")))


def compute_clip_logits(network: Network, card: ModelCard, clip: Clip) -> torch.Tensor:
    """Return the logits, (score frames, classes), of a clip of at most about `MAX_CHUNK_S`."""
    grid, device = card.require_grid(), network.head.weight.device
    features = compute_clip_features(card.front_end, clip.read_samples())
    frames = grid.get_input_frames(0, -(-len(features) // grid.hop_frames))
    padded = np.pad(features, ((-frames.start, frames.stop - len(features)), (0, 0)))
    with torch.inference_mode(), use_mixed_precision(device):
        logits, _ = network(torch.from_numpy(padded[None]).to(device))
    return torch.as_tensor(logits[0]).cpu()


def validate_detector(
    network: Network, card: ModelCard, clips: Sequence[Clip]
) -> ValidationMetrics | None:
    """Rank orca clips against negative chunks by peak score. Return None if either is missing."""
    rate_hz = card.front_end.rate_hz
    chunk_length = NEGATIVE_CHUNK_S * rate_hz

    def compute_peak(clip: Clip) -> float:
        chunks = clip.split_into_chunks(MAX_CHUNK_S * rate_hz)
        return max(float(compute_clip_log_odds(network, card, chunk).max()) for chunk in chunks)

    positives = subsample_clips([clip for clip in clips if clip.label.is_orca], MAX_CHUNK_COUNT)
    other_clips = (clip for clip in clips if not clip.label.is_orca)
    negatives = subsample_clips(split_clips(other_clips, chunk_length), MAX_CHUNK_COUNT)
    if not positives or not negatives:
        return None
    peaks = [compute_peak(clip) for clip in (*positives, *negatives)]
    ranking = Ranking(peaks, np.arange(len(peaks)) < len(positives), np.zeros(len(peaks)))
    chunk_counts = [max(len(clip) // chunk_length, 1) for clip in positives]
    auroc = ranking.compute_auroc(np.ones(1), chunk_counts)
    threshold = None
    if len(negatives) >= MIN_CHUNK_COUNT:
        quantile = expit(np.quantile(peaks[len(positives) :], 0.98))
        threshold = round(float(np.clip(quantile, *THRESHOLD_RANGE)), 2)
    return ValidationMetrics(round(auroc, 4), threshold, len(positives), len(negatives))
