"""Classify a segment's species from the detector's class probabilities in and around it.

One call is often ambiguous, but its context rarely is: a humpback's few orca-like units lie
among many that are clearly humpback. The classifier is linear in log probabilities, so a clear
orca call still outweighs a song around it.
"""

import numpy as np
from numpy.typing import NDArray

from orca_monitor.analysis.events import Species
from orca_monitor.inference.model import softmax
from orca_monitor.inference.model_card import SPECIES, SpeciesClassifier
from orca_monitor.types import Floats

MIN_PROBABILITY = 1e-3
"""Added before taking a logarithm, because smaller values are mostly quantization error."""


def compute_species_features(probabilities: Floats, is_detected: NDArray[np.bool_]) -> Floats:
    """Return the classifier's input for a context window of shape (frames, `SPECIES`).

    `is_detected` marks the segment's own detected frames. The features are the mean log probability
    of each species in those frames, then the log of each one's total in the whole window.
    """
    segment_features = np.log(probabilities[is_detected] + MIN_PROBABILITY).mean(axis=0)
    return np.concatenate([segment_features, np.log1p(probabilities.sum(axis=0))])


def classify_species(classifier: SpeciesClassifier, features: Floats, allow_orca: bool) -> Species:
    logits = np.array(classifier.weights) @ features + classifier.biases
    if not allow_orca:
        logits[SPECIES.index("orca")] = -np.inf
    probabilities = dict(zip(SPECIES, softmax(logits).round(4).tolist(), strict=True))
    return Species(SPECIES[int(logits.argmax())], probabilities)
