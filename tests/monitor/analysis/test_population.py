"""An encounter's population, from the types of its calls."""

from collections import Counter

import numpy as np
import pytest

from orca_monitor.analysis.population import decide_population

SOUTHERN, NORTHERN, UNKNOWN = "southern_resident", "northern_resident", "unknown"


@pytest.mark.parametrize(
    ("call_types", "reviewed_types", "population", "stray_labels"),
    [
        ({}, {}, UNKNOWN, ""),
        ({"S01": 40, "S02ii": 9, "N04": 2, UNKNOWN: 20}, {}, SOUTHERN, "N04"),
        ({"N09i": 9, "S01": 1, UNKNOWN: 40}, {}, NORTHERN, "S01"),
        ({"S01": 3}, {}, SOUTHERN, ""),
        ({"S01": 2, UNKNOWN: 2}, {}, UNKNOWN, ""),
        ({"S01": 1, UNKNOWN: 1}, {}, UNKNOWN, "S01"),
        ({"S01": 2, "N04": 2}, {}, UNKNOWN, "S01 N04"),
        ({"S01": 3, "N04": 1, UNKNOWN: 60}, {}, UNKNOWN, "S01 N04"),
        ({"S01": 60, UNKNOWN: 940}, {}, UNKNOWN, "S01"),
        ({"S01": 30, "N04": 20, UNKNOWN: 20}, {}, UNKNOWN, ""),
        ({"N04": 1, "S01": 4, UNKNOWN: 80}, {"N04": 1}, NORTHERN, "S01"),
        ({"S01": 80, "N04": 1}, {"N04": 1}, SOUTHERN, ""),
        ({"T01": 2, "S01": 1, UNKNOWN: 20}, {"T01": 2}, UNKNOWN, "S01"),
        ({"N1": 9, "N12": 4, UNKNOWN: 2}, {}, UNKNOWN, ""),
        ({"whup": 1, UNKNOWN: 90}, {}, UNKNOWN, ""),
    ],
    ids=[
        *(
            "no-calls",
            "southern",
            "faint",
            "three-calls",
            "too-few",
            "single",
            "tied",
            "other-ocean",
        ),
        *("repeated-error", "both", "reviewed", "reviewed-minority", "reviewed-other-catalog"),
        *("own-catalog", "own-model"),
    ],
)
def test_population_and_strays(call_types, reviewed_types, population, stray_labels):
    expected_types = Counter()
    for label, call_count in call_types.items():
        expected_types[UNKNOWN if label in stray_labels.split() else label] += call_count
    assert decide_population(call_types, reviewed_types) == (population, expected_types)


@pytest.mark.parametrize(
    ("rates", "call_count", "min_fraction", "max_fraction"),
    [((0.6, 0.02), 10, 0.9, 1), ((0.15, 0.01), 100, 0.95, 1), ((0.03, 0), 40, 0, 0.02)],
    ids=["resident", "faint", "other-ocean"],
)
def test_simulated_encounters(rates, call_count, min_fraction, max_fraction):
    draws = np.random.default_rng(0).multinomial(call_count, [*rates, 1 - sum(rates)], 500)
    populations = Counter(
        decide_population(dict(zip(("S01", "N01", UNKNOWN), counts, strict=True)), {}).population
        for counts in draws.tolist()
    )
    assert populations[NORTHERN] == 0
    assert min_fraction <= populations[SOUTHERN] / len(draws) <= max_fraction
