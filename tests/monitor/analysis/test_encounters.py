import numpy as np

from orca_monitor.analysis.encounters import (
    BehaviorBudget,
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.analysis.events import Behavior


def create_tracker():
    return EncounterTracker(EncounterRule(), EncounterState())


def track_encounters(intervals):
    tracker = create_tracker()
    events = [
        event
        for interval in intervals
        for event in tracker.add_sound_event(SoundEvent(*interval[:2], 0.9, *interval[2:]), True)
    ]
    return events + tracker.advance_watermark(float("inf"))


def test_continuous_calling_starts_encounter_during_open_segment():
    tracker = create_tracker()
    started = [
        end_s for end_s in range(1, 90) if tracker.add_sound_event(SoundEvent(0, end_s, 0.9), False)
    ]
    assert started == [6]


def test_short_call_every_5_s_starts_encounter_within_30_s():
    assert track_encounters([(time_s, time_s + 1) for time_s in range(0, 30, 5)])


def test_isolated_detections_rarely_start_an_encounter():
    day_count = 200
    starts_s = np.cumsum(np.random.default_rng(0).exponential(359, day_count * 240) + 1).tolist()
    events = track_encounters([(time_s, time_s + 1) for time_s in starts_s])
    assert sum(name == "encounter_started" for name, _ in events) / day_count < 0.05


def test_isolated_detections_count_only_if_calling_resumes():
    isolated = [(time_s, time_s + 1) for time_s in range(300, 3600, 300)]
    (*_, (_, ended_early)), (*_, (_, resumed)) = (
        track_encounters([(0, 10), *later]) for later in (isolated, [isolated[0], (800, 810)])
    )
    assert (ended_early.end_s, ended_early.segments, resumed.end_s, resumed.segments) == (
        10,
        1,
        810,
        3,
    )


def test_updates_are_rate_limited():
    names = [
        name
        for name, _ in track_encounters([(time_s, time_s + 5) for time_s in range(0, 7000, 10)])
    ]
    assert names == ["encounter_started", *["encounter_updated"] * 3, "encounter_ended"]


def test_budget_includes_initial_and_unknown_segments():
    foraging, unsure = Behavior("foraging", {}, True), Behavior("unknown", {}, True, "unsure")
    *_, (_, ended) = track_encounters(
        [(0, 3, foraging), (10, 13, foraging), (20, 21, unsure), (30, 31)]
    )
    assert (ended.budget.fractions, ended.budget.simulated) == (
        {"foraging": 0.75, "unknown": 0.25},
        True,
    )


def test_open_segment_is_counted_once_if_its_end_is_lost():
    tracker = create_tracker()
    for end_s in (7, 8, 9):
        tracker.add_sound_event(SoundEvent(0, end_s, 0.9), False)
    tracker.finalize_open_segment()
    ((_, ended),) = tracker.end_encounter()
    assert (ended.segments, ended.sound_s) == (1, 9)


def test_segment_interrupted_by_outage_does_not_restart_encounter():
    tracker = create_tracker()
    events = tracker.add_sound_event(SoundEvent(0, 10, 0.9), False) + tracker.advance_watermark(
        2000
    )
    assert [name for name, _ in events] == ["encounter_started", "encounter_ended"]
    assert tracker.finalize_open_segment() == []


def test_unknown_and_unscored_segments_count_in_budget_fractions():
    budget = BehaviorBudget()
    budget.add_segment(Behavior("foraging", {}, simulated=False), 2)
    budget.add_segment(Behavior("unknown", {}, simulated=False, doubt="unsure"), 5)
    budget.add_segment(None, 1)
    assert budget.seconds == {"foraging": 2, "unknown": 6}
    assert list(budget.fractions.items()) == [("unknown", 0.75), ("foraging", 0.25)]
    assert not budget.simulated


def test_one_simulated_prediction_marks_budget_simulated():
    budget = BehaviorBudget()
    assert budget.fractions == {}
    budget.add_segment(Behavior("milling", {}, simulated=True), 1)
    budget.add_segment(None, 1)
    assert budget.simulated
