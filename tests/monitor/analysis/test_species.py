import numpy as np
import pytest

from orca_monitor.analysis.encounters import (
    EncounterRule,
    EncounterState,
    EncounterTracker,
    SoundEvent,
)
from orca_monitor.analysis.events import Segment, SegmentStarted
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.inference.model import load_model
from tests.support.tone_detector import RATE_HZ, make_tone_audio, write_tone_detector


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return load_model(write_tone_detector(tmp_path_factory.mktemp("model") / "m.onnx", True))


def make_song(start_s, end_s):
    return [(time_s, time_s + 3, "humpback") for time_s in range(start_s, end_s, 4)]


def make_ambiguous_unit(start_s):
    return [(start_s, start_s + 1), (start_s, start_s + 1, "humpback", 0.3)]


def run_pipeline(detector, audio, block_size=None, resume=None):
    pipeline, events = Pipeline(detector, RATE_HZ, 1, resume=resume), []
    block_size = block_size or len(audio)
    for start in range(resume.replay_from if resume else 0, len(audio), block_size):
        events += pipeline.feed(start, audio[start : start + block_size, None])
    return [e for e in events + pipeline.finish() if isinstance(e, Segment | SegmentStarted)]


def get_label_at(events, time_s):
    (segment,) = (e for e in events if isinstance(e, Segment) and e.start_s <= time_s < e.end_s)
    return segment.species.label


def test_ambiguous_unit_takes_the_species_of_its_context(detector):
    audio = make_tone_audio(
        80, [*make_song(0, 28), *make_ambiguous_unit(28), *make_ambiguous_unit(70)]
    )
    events = run_pipeline(detector, audio)
    assert [get_label_at(events, time_s) for time_s in (28.5, 70.5)] == ["humpback", "orca"]


def test_clear_call_within_song_is_orca(detector):
    events = run_pipeline(
        detector, make_tone_audio(60, [*make_song(0, 28), (28, 30), *make_song(31, 56)])
    )
    assert [get_label_at(events, time_s) for time_s in (10, 29, 40)] == [
        "humpback",
        "orca",
        "humpback",
    ]
    segments = [event for event in events if isinstance(event, Segment)]
    assert np.all(np.diff([time_s for s in segments for time_s in (s.start_s, s.end_s)]) >= 0)


def test_only_orca_segments_are_announced(detector):
    tones = [
        (2, 4, "dolphin"),
        (10, 12, "other"),
        *make_song(40, 60),
        *make_ambiguous_unit(61),
        (95, 97),
    ]
    events = run_pipeline(detector, make_tone_audio(100, tones))
    *suppressed, started, orca = events
    assert [s.species.label for s in suppressed] == ["dolphin", "humpback", "humpback"]
    assert {segment.suppressed for segment in suppressed} == {"species"}
    assert isinstance(started, SegmentStarted)
    assert (started.start_s, orca.start_s, orca.suppressed) == (95, 95, None)
    assert sum(orca.species.probabilities.values()) == pytest.approx(1, abs=1e-3)
    assert orca.evidence_s == pytest.approx(2, abs=0.15)


def test_species_delays_the_announcement_by_under_one_second(detector, tmp_path):
    audio = make_tone_audio(10, [(5, 5.7)])[:, None]

    def find_announcement_s(model):
        pipeline = Pipeline(model, RATE_HZ, 1)
        for start in range(0, len(audio), 400):
            events = pipeline.feed(start, audio[start : start + 400])
            if any(isinstance(event, SegmentStarted) for event in events):
                return start / RATE_HZ

    without_species = load_model(write_tone_detector(tmp_path / "two_classes.onnx"))
    assert 0 <= find_announcement_s(detector) - find_announcement_s(without_species) < 1


def test_detector_without_a_species_classifier_suppresses_nothing(tmp_path):
    model = load_model(write_tone_detector(tmp_path / "two_classes.onnx"))
    _, segment = run_pipeline(
        model, make_tone_audio(40, [*make_song(0, 28), *make_ambiguous_unit(28)])
    )
    assert (segment.species, segment.suppressed, segment.evidence_s) == (None, None, None)


SCENE = [
    *make_song(0, 120),
    *make_ambiguous_unit(121),
    (126, 128),
    (135, 240),
    *make_song(243, 270),
]


@pytest.mark.parametrize("block_size", [777, 30_011])
def test_species_do_not_depend_on_block_size(detector, block_size):
    audio = make_tone_audio(280, SCENE)
    assert run_pipeline(detector, audio, block_size) == run_pipeline(detector, audio)


@pytest.mark.parametrize("stop_s", [50, 100, 122, 127, 230, 250])
def test_species_are_identical_after_a_restart(detector, stop_s):
    audio = make_tone_audio(280, SCENE)
    first = Pipeline(detector, RATE_HZ, 1)
    events = first.feed(0, audio[: stop_s * RATE_HZ, None])
    events += run_pipeline(detector, audio, resume=first.get_resume_point())
    expected = [event for event in run_pipeline(detector, audio) if isinstance(event, Segment)]
    assert [event for event in events if isinstance(event, Segment)] == expected


@pytest.mark.parametrize(
    ("period_s", "has_song", "starts_encounter"),
    [(20, False, True), (20, True, False), (5, True, True)],
)
def test_song_raises_the_evidence_that_an_encounter_requires(period_s, has_song, starts_encounter):
    tracker, events = EncounterTracker(EncounterRule(), EncounterState()), []
    for time_s in range(0, 3_600, period_s):
        if has_song:
            tracker.add_other_species(SoundEvent(time_s, time_s + period_s - 2, 0.1))
        call = SoundEvent(time_s + period_s - 2, time_s + period_s - 0.5, 0.9, evidence_s=1.4)
        events += tracker.add_sound_event(call, finished=True)
    assert bool(events) == starts_encounter


def test_improbable_segments_count_less_toward_an_encounter():
    tracker = EncounterTracker(EncounterRule(), EncounterState())
    assert not tracker.add_sound_event(SoundEvent(0, 8, 0.9, evidence_s=4.5), finished=True)
    assert tracker.add_sound_event(SoundEvent(12, 14, 0.9, evidence_s=1.9), finished=True)
