import pytest

from orca_monitor.reporting.note_coverage import compute_note_coverage


def compute_coverage(*days, segment_count=20):
    """Each day lists label sets by initials, such as "T FS"."""
    segments = [(str(i), frozenset(names)) for i, day in enumerate(days) for names in day.split()]
    return compute_note_coverage(segments * segment_count)


def test_segment_counts_toward_each_of_its_behaviors():
    coverage = compute_coverage("T TF", "F", segment_count=3)
    assert coverage.by_behavior == {"T": 6, "F": 6}
    assert coverage.by_day == {"0": {"T": 6, "F": 3}, "1": {"F": 3}}
    assert not coverage.is_sufficient


@pytest.mark.parametrize(
    ("days", "testable", "is_sufficient"),
    [
        ((), "", False),
        (("T F",), "", False),
        (("T", "F"), "", False),
        (("TF", "TF"), "", False),
        (("T TF", "T TF"), "T", False),
        (("T F", "T F M"), "FT", True),
        (("TF TS FS", "TF TS FS"), "FST", True),
    ],
)
def test_sufficiency_needs_two_identifiable_behaviors_without_any_one_day(
    days, testable, is_sufficient
):
    coverage = compute_coverage(*days)
    assert (coverage.testable, coverage.is_sufficient) == (list(testable), is_sufficient)
