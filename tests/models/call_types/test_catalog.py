from pathlib import Path

import pytest

from orca_models.call_types.catalog import build_catalog
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.errors import OrcaError, UsageError


def make_calls(count, call_type="", population="SRKW", label=Label.ORCA_CALL):
    return [
        Excerpt(Path(f"{index}.wav"), label, str(index), call_type=call_type, population=population)
        for index in range(count)
    ]


TWO_TYPES = make_calls(3, "S01") + make_calls(4, "S04")


def test_rare_type_trains_unknown_class():
    catalog = build_catalog(TWO_TYPES + make_calls(2, "S07"), [], 0)
    assert (catalog.types, len(catalog.excerpts)) == (("S01", "S04"), 9)


def test_untyped_call_is_used_only_if_from_another_population():
    other_population, noise = (
        make_calls(2, population="Biggs"),
        make_calls(1, label=Label.BACKGROUND),
    )
    catalog = build_catalog(
        TWO_TYPES + make_calls(5) + make_calls(6, population="") + other_population + noise, [], 0
    )
    assert (list(catalog.excerpts), catalog.unused_count) == (
        TWO_TYPES + other_population + noise,
        11,
    )


@pytest.mark.parametrize("population", ["srkw", "Southern Residents", "southern resident orca"])
def test_untyped_call_is_skipped_under_any_name_of_its_population(population):
    assert build_catalog(TWO_TYPES + make_calls(2, population=population), [], 0).unused_count == 2


def test_types_are_selected_in_any_spelling():
    assert build_catalog(TWO_TYPES + make_calls(1, "S07"), ["s7, S01"], 0).types == ("S01", "S07")


def test_missing_type_error_lists_available_types():
    with pytest.raises(UsageError, match=r'"S99".*S04 \(4\), S01 \(3\)'):
        build_catalog(TWO_TYPES, ["S01,S99"], 0)


def test_single_type_is_rejected():
    with pytest.raises(OrcaError, match="needs two call types"):
        build_catalog(make_calls(9, "S01"), [], 0)
