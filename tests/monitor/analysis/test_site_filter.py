"""The pipeline with a fake site filter that classifies high-level tones as noise."""

from types import SimpleNamespace

import numpy as np
import pytest

from orca_monitor.analysis.encounters import (
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.analysis.events import SegmentStarted
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.inference.model import load_model
from tests.support.pipeline import filter_events
from tests.support.tone_detector import RATE_HZ, make_tone_audio

LEVEL_FILTER = SimpleNamespace(id="loud", predict_noise=lambda embeddings: embeddings[:, 1] > 9.9)


def make_audio(length_s, noise_intervals, call_intervals):
    return make_tone_audio(length_s, noise_intervals * 3 + call_intervals)


@pytest.fixture(params=[0.3, 1000], ids=["short blocks", "single block"])
def run_filtered(request, tone_detector_settings):
    def run_filtered(*channels, site_filter=lambda _: LEVEL_FILTER):
        samples = np.stack(channels, axis=1)
        pipeline = Pipeline(
            load_model(tone_detector_settings["model"]), RATE_HZ, len(channels), embed=True
        )
        events, block_size = [], round(request.param * RATE_HZ)
        for first in range(0, len(samples), block_size):
            pipeline.site_filter = site_filter(first / RATE_HZ)
            events += pipeline.feed(first, samples[first : first + block_size])
        events += pipeline.finish()
        segments = [
            (segment.start_s, segment.end_s, segment.suppressed, segment.filtered_s)
            for segment in filter_events(events)
        ]
        return [started.start_s for started in filter_events(events, SegmentStarted)], segments

    return run_filtered


def test_fully_filtered_segment_is_suppressed_without_start_event(run_filtered):
    started, segments = run_filtered(make_audio(20, [(2, 5)], [(10, 12)]))
    assert (started, segments) == ([10], [(2, 5, "loud", 3), (10, 12, None, 0)])


def test_one_retained_frame_keeps_segment_and_reports_filtered_duration(run_filtered):
    started, segments = run_filtered(make_audio(20, [(2, 8), (9, 15)], [(8.5, 8.6)]))
    assert (started, segments) == ([2], [(2, 15, None, pytest.approx(12.9))])


def test_call_on_another_channel_is_retained(run_filtered):
    assert run_filtered(make_audio(9, [(2, 6)], []), make_audio(9, [], [(3, 4)])) == (
        [2],
        [(2, 6, None, 3)],
    )


def test_each_segment_of_continuous_noise_is_filtered_independently(run_filtered):
    started, segments = run_filtered(make_audio(200, [(1, 100), (102, 195)], [(100.5, 101.5)]))
    assert started == [91]
    assert segments == [(1, 91, "loud", 90), (91, 181, None, 89), (181, 195, "loud", 14)]


def test_filter_applied_mid_segment_does_not_suppress_it(run_filtered):
    started, segments = run_filtered(
        make_audio(12, [(2, 9)], []),
        site_filter=lambda time_s: LEVEL_FILTER if time_s > 5 else None,
    )
    assert (started, segments[0][:3]) == ([2], (2, 9, None))


def test_filtered_duration_does_not_start_an_encounter():
    tracker = EncounterTracker(EncounterRule(), EncounterState())
    assert tracker.add_sound_event(SoundEvent(0, 90, 0.9, filtered_s=89), finished=True) == []
    ((event_type, encounter),) = tracker.add_sound_event(SoundEvent(92, 97, 0.9), finished=True)
    assert (event_type, encounter.sound_s) == ("encounter_started", 6)
