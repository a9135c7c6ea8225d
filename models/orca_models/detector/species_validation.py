"""Fit a trained detector's species decision, and count its segments before and after training."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from orca_models.data.clips import Clip, split_clips, subsample_clips
from orca_models.detector.species import find_segments, fit_species_classifier
from orca_models.detector.validation import MAX_CHUNK_S, compute_clip_logits
from orca_models.evaluation.matching import find_detected_chunks, get_chunk_edges
from orca_models.labels.annotations import Label
from orca_models.networks.network import Network
from orca_monitor.inference.model_card import SPECIES_CONTEXT_S, ModelCard
from orca_monitor.types import Floats

MAX_CLIPS_PER_LABEL = 300
MAX_NEGATIVE_CLIP_S = 2 * SPECIES_CONTEXT_S

type ScoredClip = tuple[Floats, Label]
"""A clip's class probabilities, of shape (score frames, classes), and its label."""


@dataclass(slots=True)
class DetectionCount:
    """Orca clips, or five-second chunks of other audio, and how many have an orca segment."""

    detected: int = 0
    total: int = 0


def fit_species_decision(
    network: Network,
    card: ModelCard,
    baseline: tuple[Network, ModelCard] | None,
    training_clips: Sequence[Clip],
    validation_clips: Sequence[Clip],
) -> ModelCard:
    """Return `card` with a fitted species classifier, and with counts in `results["segments"]`.

    The validation clips are used unless they lack orcas or negatives. `baseline` is the detector
    before fine-tuning.
    """
    is_held_out = len({clip.label.is_orca for clip in validation_clips}) == 2
    clips = _select_clips(validation_clips if is_held_out else training_clips, card)
    scored_clips = score_clips(network, card, clips)
    examples = ((probabilities, label.species) for probabilities, label in scored_clips)
    card = card.model_copy(update={"species": fit_species_classifier(examples, card)})
    stages = {"after": count_detections(scored_clips, card)}
    if baseline:
        stages = {"before": count_detections(score_clips(*baseline, clips), baseline[1])} | stages
    counts = {
        stage: {name: asdict(count) for name, count in by_name.items()}
        for stage, by_name in stages.items()
    }
    results = card.results | {"segments": {"held_out": is_held_out, "counts": counts}}
    return card.model_copy(update={"results": results})


def _select_clips(clips: Sequence[Clip], card: ModelCard) -> list[Clip]:
    """Orca clips are not split, because a part of a weakly labeled one may have no call."""
    max_length, selected_clips = MAX_NEGATIVE_CLIP_S * card.front_end.rate_hz, list[Clip]()
    for label in Label:
        chunks = [clip for clip in clips if clip.label is label]
        if not label.is_orca:
            chunks = split_clips(chunks, max_length)
        selected_clips += subsample_clips(chunks, MAX_CLIPS_PER_LABEL)
    return selected_clips


def score_clips(network: Network, card: ModelCard, clips: Sequence[Clip]) -> list[ScoredClip]:
    def compute_probabilities(clip: Clip) -> Floats:
        chunks = clip.split_into_chunks(MAX_CHUNK_S * card.front_end.rate_hz)
        logits = torch.cat([compute_clip_logits(network, card, chunk) for chunk in chunks])
        return logits.softmax(dim=-1).numpy()

    return [(compute_probabilities(clip), clip.label) for clip in clips]


def count_detections(scored: Sequence[ScoredClip], card: ModelCard) -> dict[str, DetectionCount]:
    """Count by label, after the species decision. Both orca labels are counted as "orca"."""
    frame_s = card.require_grid().hop_frames * card.front_end.frame_s
    counts: dict[str, DetectionCount] = {}
    for probabilities, label in scored:
        intervals = [s.interval for s in find_segments(probabilities, card) if not s.suppressed]
        bounds_s = (
            np.reshape([(i.start, i.end) for i in intervals], (-1, 2)) / card.front_end.rate_hz
        )
        edges_s = get_chunk_edges(0, len(probabilities) * frame_s)
        hits = [bool(intervals)] if label.is_orca else find_detected_chunks(edges_s, bounds_s)
        count = counts.setdefault("orca" if label.is_orca else label.value, DetectionCount())
        count.detected += sum(hits)
        count.total += len(hits)
    return counts
