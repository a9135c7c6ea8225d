"""Robustness to mislabeled rejections, using the bundled embeddings of real calls."""

import numpy as np
import pytest

from orca_monitor.filter_training.fitting import CallFrames, FilterFitter
from orca_monitor.filter_training.reference_calls import (
    BUNDLED_REFERENCE_CALLS_PATH,
    load_reference_calls,
)
from tests.support.pipeline import load_bundled_detector


@pytest.fixture(scope="module")
def split_calls():
    """A fitter for half of the recordings, the held-out calls, and ten of those as rejections."""
    calls = load_reference_calls(BUNDLED_REFERENCE_CALLS_PATH, load_bundled_detector())
    frames, groups = (
        np.split(calls.embeddings, calls.call_starts[1:]),
        calls.group_indices[calls.call_starts],
    )
    is_training, is_real = groups % 8 < 4, calls.is_real[calls.call_starts]
    fitter = FilterFitter(
        CallFrames.from_calls(
            [frames[index] for index in np.flatnonzero(is_training)], groups[is_training]
        )
    )
    held_out = [frames[index] for index in np.flatnonzero(is_real & ~is_training)]
    return fitter, held_out, held_out[:: len(held_out) // 10][:10]


def test_mislabeled_orca_calls_are_often_flagged(split_calls):
    fitter, _, mislabeled = split_calls
    assert sum(fitter.flag_orca_like_rejections(mislabeled, mislabeled)) >= 3


def test_filter_fitted_only_to_orca_calls_preserves_most_other_calls(split_calls):
    fitter, held_out, mislabeled = split_calls
    site_filter = fitter.fit(mislabeled, conservative=False)
    assert np.mean([site_filter.predict_noise(frames).all() for frames in held_out]) < 0.15
