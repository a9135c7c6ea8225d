"""A baseline that predicts behavior from a segment's rates of calls, whistles and click trains."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from orca_models.behavior.dataset import ActivityRates, Split
from orca_models.labels.label_sets import BEHAVIORS, build_candidate_mask
from orca_monitor.analysis.acoustics import AcousticMeter
from orca_monitor.analysis.clicks import ClickTrain
from orca_monitor.analysis.segmentation import TimeInterval
from orca_monitor.audio.decoding import AudioFile
from orca_monitor.types import Floats


def compute_activity_rates(counts: Sequence[int], duration_s: float) -> ActivityRates:
    """`counts` are of pulsed calls, whistles, click trains and buzzes."""
    return tuple(60 * count / duration_s for count in counts)


def measure_click_trains(path: Path) -> list[ClickTrain]:
    with AudioFile(path) as file:
        meter = AcousticMeter(file.rate_hz, file.channels, with_levels=False)
        measurements, position = [], 0
        for block in file.read_blocks():
            measurements += meter.feed(position, block)
            position += len(block)
    return [m.result for m in measurements + meter.flush() if isinstance(m.result, ClickTrain)]


def count_trains_in_span(trains: Sequence[ClickTrain], span: TimeInterval) -> tuple[int, int]:
    """Return the number of trains that end in `span`, as the store counts, and of their buzzes."""
    kinds = [train.kind for train in trains if span[0] < train.end_s <= span[1]]
    return len(kinds), kinds.count("buzz")


def predict_from_activity(split: Split) -> Floats:
    """Return the (test examples, behaviors) probabilities of a logistic regression on log rates.

    A training example's weight is divided equally among its candidates.
    """
    train, test = (np.log1p(np.array([e.activity for e in p])) for p in (split.train, split.test))
    mask = build_candidate_mask(example.candidates for example in split.train)
    rows, labels = np.nonzero(mask)
    probabilities = np.zeros((len(test), len(BEHAVIORS)), np.float32)
    if len(set(labels)) == 1:
        probabilities[:, labels[0]] = 1
        return probabilities
    scaler, weights = StandardScaler().fit(train), 1 / mask.sum(axis=1)[rows]
    model = LogisticRegression().fit(scaler.transform(train)[rows], labels, sample_weight=weights)
    probabilities[:, model.classes_] = model.predict_proba(scaler.transform(test))
    return probabilities
