"""Count the noted segments by behavior and by day, and decide whether a day can be held out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MIN_TRAINING_SEGMENT_COUNT = 20
MIN_TESTABLE_BEHAVIOR_COUNT = 2

DatedLabelSet = tuple[str, frozenset[str]]
"""A segment's day and its behaviors."""


@dataclass(frozen=True, slots=True)
class NoteCoverage:
    """Segment counts. A segment counts toward each of its behaviors.

    A behavior is `testable` if, whichever day is held out, the other days have
    `min_segment_count` segments with it, and no second behavior accompanies all of those.
    """

    by_behavior: dict[str, int]
    by_day: dict[str, dict[str, int]]
    testable: list[str]
    is_sufficient: bool
    min_segment_count: int = MIN_TRAINING_SEGMENT_COUNT


def compute_note_coverage(segments: Iterable[DatedLabelSet]) -> NoteCoverage:
    counts = Counter(segments)
    by_day: dict[str, Counter[str]] = defaultdict(Counter)
    for (day, behaviors), segment_count in counts.items():
        by_day[day].update(dict.fromkeys(behaviors, segment_count))
    totals = sum(by_day.values(), Counter[str]())
    testable = [
        name
        for name in sorted(totals)
        if all(
            totals[name] - day_counts[name] >= MIN_TRAINING_SEGMENT_COUNT
            and _is_identifiable(name, list(counts), day)
            for day, day_counts in by_day.items()
        )
    ]
    days = {day: dict(by_day[day]) for day in sorted(by_day)}
    return NoteCoverage(dict(totals), days, testable, len(testable) >= MIN_TESTABLE_BEHAVIOR_COUNT)


def _is_identifiable(name: str, label_sets: Sequence[DatedLabelSet], held_out_day: str) -> bool:
    matching_sets = [names for day, names in label_sets if day != held_out_day and name in names]
    return frozenset.intersection(*matching_sets) == {name}
