from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orca_models.data.splits import split_excerpts_by_fraction, split_excerpts_by_pattern
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.errors import UsageError

NAMES = st.integers(0, 30).map(str)
EXCERPTS = st.builds(
    Excerpt, NAMES.map(Path), st.sampled_from(Label), NAMES, sound_id=st.just("") | NAMES
)


@settings(deadline=None)
@given(st.lists(EXCERPTS, min_size=1, max_size=30), st.floats(0, 0.5), st.integers(0, 9))
def test_split_has_no_leakage_and_trains_on_every_label(excerpts, fraction, seed):
    training, validation = split_excerpts_by_fraction(excerpts, fraction, seed)
    assert len(training) + len(validation) == len(excerpts)
    for field in ("path", "group", "sound_id"):
        assert {getattr(e, field) for e in training} & {getattr(e, field) for e in validation} <= {
            ""
        }
    assert {e.label for e in training} == {e.label for e in excerpts}


@pytest.mark.parametrize(("fraction", "expected_count"), [(0.2, 4), (0, 0), (0.01, 1)])
def test_each_label_is_held_out_at_the_requested_fraction(fraction, expected_count):
    excerpts = [Excerpt(Path(f"{k}{n}"), k, f"{k}{n}") for k in Label for n in range(20)]
    validation = split_excerpts_by_fraction(excerpts, fraction, seed=0)[1]
    assert [sum(e.label == label for e in validation) for label in Label] == [expected_count] * len(
        Label
    )


def test_pattern_holds_out_connected_groups():
    a, b, c = (
        Excerpt(Path(name), Label.ORCA_CALL, name, sound_id=sound_id)
        for name, sound_id in (("a", "x"), ("b", "x"), ("c", ""))
    )
    assert split_excerpts_by_pattern([a, b, c], "^a") == ([c], [a, b])
    with pytest.raises(UsageError, match="no group matches"):
        split_excerpts_by_pattern([a], "z")
