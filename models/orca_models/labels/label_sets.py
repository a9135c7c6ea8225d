"""Label sets: the behaviors observed during a recording, one of which is a segment's label."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

BEHAVIORS = ("traveling", "foraging", "socializing", "milling")
LabelSet = frozenset[str]

_SYNONYMS = {
    "traveling": "t travel travels traveling travelling",
    "foraging": "f forage foraging feed feeding",
    "socializing": "s social socialize socialise socializing socialising",
    "milling": "m mill milling rest resting",
}
_BEHAVIOR_BY_TOKEN = {token: name for name, text in _SYNONYMS.items() for token in text.split()}
_EXPECTED = f"expected {', '.join(BEHAVIORS)} or T F S M"


def parse_label_set(text: str) -> LabelSet:
    """Parse "T F", "TF" or "Travelling, feeding". Raise `ValueError` for any other token."""
    behaviors: set[str] = set()
    for token in re.findall(r"[^\s,;/+&|.{}()\[\]]+", text):
        normalized = token.casefold()
        if normalized in _BEHAVIOR_BY_TOKEN:
            behaviors.add(_BEHAVIOR_BY_TOKEN[normalized])
        elif set(normalized) <= set("tfsm") and len(set(token)) == len(token):
            behaviors.update(_BEHAVIOR_BY_TOKEN[letter] for letter in normalized)
        elif normalized != "and":
            raise ValueError(f'"{token}" is not a behavior; {_EXPECTED}')
    if not behaviors:
        raise ValueError(f'"{text}" contains no behavior; {_EXPECTED}')
    return frozenset(behaviors)


def mentions_resting(text: str) -> bool:
    """Return whether `text` names resting, which is read as milling, as in the paper."""
    return bool(re.search(r"\brest(ing)?\b", text, re.IGNORECASE))


PAPER_LABEL_SET_COUNTS = {
    parse_label_set(text): count
    for text, count in {"T": 124, "FS": 122, "TS": 7, "TF": 95, "TFM": 112, "TFSM": 58}.items()
}
"""Sandholm's Table 1: the number of segments with each label set."""


def format_initials(label_set: LabelSet) -> str:
    return " ".join(behavior[0].upper() for behavior in BEHAVIORS if behavior in label_set)


def format_label_set_counts(label_sets: Iterable[LabelSet]) -> str:
    """Return, for example, "{T} 124, {F S} 122"."""
    counts = Counter(map(format_initials, label_sets)).most_common()
    return ", ".join(f"{{{name}}} {count}" for name, count in counts) or "none"


def build_candidate_mask(label_sets: Iterable[LabelSet]) -> NDArray[np.bool_]:
    """Return (segments, behaviors): whether each behavior is a candidate."""
    rows = [[behavior in label_set for behavior in BEHAVIORS] for label_set in label_sets]
    return np.array(rows, bool).reshape(-1, len(BEHAVIORS))


def compute_baseline_accuracies(label_sets: Sequence[LabelSet]) -> dict[str, float]:
    """Return the candidate accuracy of random and constant predictions (Sandholm's Table 2)."""
    mask = build_candidate_mask(label_sets)
    constant = dict(zip(BEHAVIORS, map(float, mask.mean(axis=0)), strict=True))
    return {"random": float(mask.mean()), **constant}


def find_unidentifiable_behaviors(label_sets: Iterable[LabelSet]) -> dict[str, LabelSet]:
    """Map each behavior that always co-occurs with others to those others.

    A behavior that is in no label set maps to the empty set.
    """
    unique_sets, unidentifiable = set(label_sets), dict[str, LabelSet]()
    for behavior in BEHAVIORS:
        supersets = [label_set for label_set in unique_sets if behavior in label_set]
        co_occurring = frozenset.intersection(*supersets) - {behavior} if supersets else frozenset()
        if co_occurring or not supersets:
            unidentifiable[behavior] = co_occurring
    return unidentifiable


def estimate_set_likelihoods(label_sets: Sequence[LabelSet]) -> NDArray[np.float32]:
    """Return (segments, behaviors): the probability of each label set, given each behavior.

    The estimate counts each segment equally toward each of its candidates.
    """
    mask = build_candidate_mask(label_sets)
    _, set_indices, counts = np.unique(mask, axis=0, return_inverse=True, return_counts=True)
    fractions = mask / mask.sum(axis=1, keepdims=True)
    totals = np.maximum(fractions.sum(axis=0), 1e-9)
    return np.asarray(fractions * counts[set_indices, None] / totals, np.float32)
