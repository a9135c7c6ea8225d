from collections import Counter

import pytest

from orca_models.labels.label_sets import (
    PAPER_LABEL_SET_COUNTS,
    compute_baseline_accuracies,
    estimate_set_likelihoods,
    find_unidentifiable_behaviors,
    format_initials,
    parse_label_set,
)


def parse_sets(*texts):
    return [parse_label_set(text) for text in texts]


def test_baseline_accuracies_of_table_1_match_table_2():
    accuracy = compute_baseline_accuracies(list(Counter(PAPER_LABEL_SET_COUNTS).elements()))
    assert {baseline: round(100 * value, 1) for baseline, value in accuracy.items()} == {
        "random": 55.0,
        "traveling": 76.4,
        "foraging": 74.7,
        "socializing": 36.1,
        "milling": 32.8,
    }


def test_milling_is_unidentifiable_in_table_1():
    assert find_unidentifiable_behaviors(PAPER_LABEL_SET_COUNTS) == {
        "milling": {"traveling", "foraging"}
    }


def test_co_occurring_or_absent_behaviors_are_unidentifiable():
    assert find_unidentifiable_behaviors(parse_sets("T", "FS")) == {
        "foraging": {"socializing"},
        "socializing": {"foraging"},
        "milling": set(),
    }


def test_label_set_likelihoods_of_a_behavior_sum_to_one():
    likelihoods = estimate_set_likelihoods(parse_sets("T", "TF", "TF", "F", "F", "F"))
    assert likelihoods[[0, 1, 3], :2].flatten() == pytest.approx([0.5, 0, 0.5, 0.25, 0, 0.75])


@pytest.mark.parametrize(
    "text", ["T F", "ft", "{T,F}", "Travelling and FEEDING", " forage; travel. ", "T/F", "t+f"]
)
def test_label_set_spellings_are_accepted(text):
    assert format_initials(parse_label_set(text)) == "T F"


@pytest.mark.parametrize("text", ["breaching", "not foraging", "T?", "", "ff"])
def test_invalid_label_set_error_lists_valid_behaviors(text):
    with pytest.raises(ValueError, match="expected traveling, foraging"):
        parse_label_set(text)
