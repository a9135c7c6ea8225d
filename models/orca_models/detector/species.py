"""Fit a detector's species classifier to labeled clips."""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from orca_monitor.analysis.scoring import ScoreFrames, ScoreHistory
from orca_monitor.analysis.segmentation import Segmenter
from orca_monitor.analysis.tracking import SegmentFinished, SegmentTracker
from orca_monitor.inference.model_card import SPECIES, ModelCard, SpeciesClassifier, SpeciesLabel
from orca_monitor.types import Floats

DEFAULT_CLASSIFIER = SpeciesClassifier(
    weights=np.kron([1, 1.5], np.eye(len(SPECIES))).tolist(), biases=[-3, 0, 0, 0]
)
"""Weights the context more than the segment, and offsets the fact that frames were selected for
their high orca score. Both were tuned on the validation split of the bundled detector's data."""
WEIGHT_STD, BIAS_STD = 0.1, 2.0
"""The prior. A few hundred segments can fit the biases, but would overfit the weights."""


def fit_species_classifier(
    examples: Iterable[tuple[Floats, SpeciesLabel]], card: ModelCard
) -> SpeciesClassifier:
    """Return the maximum a posteriori classifier, with the prior centered on `card.species`.

    Each example is a clip's probabilities, of shape (frames, `card.classes`), and its label.
    Orca and the other labels have equal total weight. Without both, the prior is returned.
    """
    prior = card.species or DEFAULT_CLASSIFIER
    card = card.model_copy(update={"species": prior})
    rows = [
        ([*segment.species_features[-1], 1], SPECIES.index(label))
        for probabilities, label in examples
        for segment in find_segments(probabilities, card)
        # A recording of orcas may contain other whales too.
        if segment.interval.is_orca_like or label != "orca"
    ]
    inputs, targets = np.array([row[0] for row in rows]), np.array([row[1] for row in rows])
    is_orca = targets == SPECIES.index("orca")
    if is_orca.all() or not is_orca.any():
        return prior
    sample_weights = np.where(is_orca, 0.5 / is_orca.mean(), 0.5 / (1 - is_orca.mean()))
    mean = np.column_stack([prior.weights, prior.biases])
    std = np.array([WEIGHT_STD] * (mean.shape[1] - 1) + [BIAS_STD])

    def compute_loss(offsets: Floats) -> float:
        logits = inputs @ (mean + std * offsets.reshape(mean.shape)).T
        log_likelihoods = log_softmax(logits, axis=1)[np.arange(len(targets)), targets]
        return float(offsets @ offsets / 2 - sample_weights @ log_likelihoods)

    offsets = minimize(compute_loss, np.zeros(mean.size), method="L-BFGS-B").x
    coefficients = (mean + std * offsets.reshape(mean.shape)).round(3)
    return SpeciesClassifier(
        weights=coefficients[:, :-1].tolist(), biases=coefficients[:, -1].tolist()
    )


def find_segments(probabilities: Floats, card: ModelCard) -> list[SegmentFinished]:
    """Return the segments that a station would form from one clip's `probabilities`."""
    grid, columns = card.require_grid(), [card.classes.index(c) for c in card.scored_classes]
    edges = np.arange(len(probabilities) + 1) * grid.hop_frames * card.front_end.hop
    frames = ScoreFrames(edges, probabilities[:, None, columns])
    history = ScoreHistory(card, 1, grid.get_frame_threshold(grid.threshold))
    history.add_frames(frames, None)
    tracker = SegmentTracker(card, grid.threshold, history, Segmenter(card.front_end.rate_hz))
    events = tracker.add_frames(frames) + tracker.close_segment(int(edges[-1]))
    return [event for event in events if isinstance(event, SegmentFinished)]
