"""Classify a segment's behavior, or abstain with a reason."""

import numpy as np

from orca_monitor.analysis.events import UNKNOWN, AbstentionReason, Behavior
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model import Model, softmax
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats


def compute_behavior_features(front_end: FrontEnd, audio: Floats, rate_hz: int) -> Floats:
    """Return a segment's log-mel spectrogram, (frames, bands), with at least one frame."""
    samples = resample_audio(audio, rate_hz, front_end.rate_hz)
    return compute_clip_features(front_end, samples if len(samples) else np.zeros(1, np.float32))


def compute_padding(length: int, min_length: int) -> tuple[int, int]:
    """Return the leading and trailing padding that centers `length` frames in `min_length`."""
    total_padding = max(min_length - length, 0)
    return total_padding // 2, total_padding - total_padding // 2


def pad_centered(features: Floats, min_length: int) -> Floats:
    """Zero-pad `features` equally on both sides to `min_length` frames. Never crop."""
    return np.pad(features, (compute_padding(len(features), min_length), (0, 0)))


def compute_ood_features(features: Floats, embedding: Floats) -> dict[str, Floats]:
    """Return the vectors for out-of-distribution detection, by their keys in the model card.

    The embedding alone is invariant to many anomalies. "spectrum" has each band's median and 95th
    percentile. "water" is the background spectrum: the 10th percentile, which calls barely affect.
    """
    return {
        "embedding": embedding / (np.linalg.norm(embedding) + np.float32(1e-12)),
        "spectrum": np.quantile(features, [0.5, 0.95], axis=0).ravel().astype(np.float32),
        "water": np.quantile(features, 0.1, axis=0).astype(np.float32),
    }


def classify_behavior(model: Model, audio: Floats, rate_hz: int) -> Behavior:
    features = compute_behavior_features(model.card.front_end, audio, rate_hz)
    padded = pad_centered(features, model.card.behavior.pad_frames)
    logits, embedding = model.compute_outputs(padded[None])
    return decide_behavior(model.card, features, logits[0], embedding[0])


def has_failed_validation(card: ModelCard) -> bool:
    """Return whether training found the model no better than the chance baselines.

    The test on held-out recordings decides, or the random splits if no recording was held out.
    """
    accuracy = card.results.get("recordings_held_out") or card.results.get("candidate_accuracy")
    return isinstance(accuracy, dict) and accuracy.get("beats_guessing") is False


def decide_behavior(
    card: ModelCard, features: Floats, logits: Floats, embedding: Floats
) -> Behavior:
    """Return the most probable class, unless one of the card's abstention rules applies."""
    rules, probabilities = card.behavior, softmax(logits)
    label = card.classes[int(probabilities.argmax())]
    ood_features = compute_ood_features(features, embedding)
    reason: AbstentionReason | None = None
    if has_failed_validation(card):
        reason = "unvalidated"
    elif any(
        ood_model.compute_distance(ood_features[name]) > rules.max_distances[name]
        for name, ood_model in rules.ood_models.items()
    ):
        reason = "unfamiliar"
    elif probabilities.max() < rules.min_probability:
        reason = "unsure"
    elif label in rules.unidentifiable:
        reason = "unidentifiable"
    class_probabilities = dict(zip(card.classes, map(float, probabilities), strict=True))
    return Behavior(UNKNOWN if reason else label, class_probabilities, card.simulated, reason)
