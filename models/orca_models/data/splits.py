"""Split excerpts into training and validation sets without leaking a recording across them."""

import re
from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from orca_models.labels.annotations import Excerpt
from orca_monitor.errors import UsageError

Split = tuple[list[Excerpt], list[Excerpt]]
"""The training excerpts and the validation excerpts."""


def split_excerpts_by_fraction(
    excerpts: Sequence[Excerpt],
    validation_fraction: float,
    seed: int,
    get_class: Callable[[Excerpt], str] = lambda excerpt: excerpt.label,
) -> Split:
    """Hold out about `validation_fraction` of each class's excerpts, and at most half."""
    groups = assign_connected_groups(excerpts)
    order = np.random.default_rng(seed).permutation(groups.max() + 1)
    classes = sorted({get_class(excerpt) for excerpt in excerpts})
    counts = np.zeros((len(order), len(classes)))
    for group, excerpt in zip(groups, excerpts, strict=True):
        counts[group, classes.index(get_class(excerpt))] += 1
    fractions = counts / counts.sum(axis=0)
    validation_groups, held_out_fractions = [], np.zeros(len(classes))
    for group in order:
        candidate_fractions = held_out_fractions + fractions[group]
        adds_class = validation_fraction and not held_out_fractions[fractions[group] > 0].all()
        current_error = np.abs(held_out_fractions - validation_fraction).sum()
        is_closer = np.abs(candidate_fractions - validation_fraction).sum() < current_error
        if (is_closer or adds_class) and candidate_fractions.max() <= 0.5:
            validation_groups.append(group)
            held_out_fractions = candidate_fractions
    return _partition_excerpts(excerpts, np.isin(groups, validation_groups))


def split_excerpts_by_pattern(excerpts: Sequence[Excerpt], pattern: str) -> Split:
    """Hold out the connected groups in which a group name matches the regular expression."""
    try:
        matches = [bool(re.search(pattern, excerpt.group)) for excerpt in excerpts]
    except re.error as error:
        raise UsageError(f"--hold-out {pattern}: invalid regular expression: {error}") from error
    if not any(matches):
        raise UsageError(
            f'--hold-out {pattern}: no group matches; an example group is "{excerpts[0].group}"'
        )
    groups = assign_connected_groups(excerpts)
    return _partition_excerpts(excerpts, np.isin(groups, groups[matches]))


def assign_connected_groups(excerpts: Sequence[Excerpt]) -> np.ndarray:
    """Return each excerpt's component index, connecting equal `path`, `group` or `sound_id`."""
    components = DisjointSet()
    for excerpt in excerpts:
        keys = [("group", excerpt.group), ("file", str(excerpt.path))]
        if excerpt.sound_id:
            keys.append(("sound", excerpt.sound_id))
        for key in keys:
            components.add(key)
            components.merge(keys[0], key)
    indices: dict[object, int] = {}
    roots = (components["group", excerpt.group] for excerpt in excerpts)
    return np.array([indices.setdefault(root, len(indices)) for root in roots])


def _partition_excerpts(excerpts: Sequence[Excerpt], is_validation: np.ndarray) -> Split:
    return list(compress(excerpts, ~is_validation)), list(compress(excerpts, is_validation))
