import numpy as np
import pytest

from orca_monitor.analysis.events import Segment, SegmentStarted
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.inference.model import load_model
from tests.support.pipeline import filter_events
from tests.support.tone_detector import RATE_HZ, make_tone_audio, write_tone_detector


@pytest.mark.parametrize("with_species", [False, True])
def test_higher_threshold_keeps_exactly_the_segments_that_reach_it(tmp_path, with_species):
    detector = load_model(write_tone_detector(tmp_path / "tone.onnx", with_species), "detector")
    # Only 0.2 s of the second call is loud, which is less than the minimum duration.
    tones = [(2, 4, "orca", 0.5), (8, 10, "orca", 0.5), (9, 9.2, "orca", 2), (14, 16, "orca", 2)]
    samples = make_tone_audio(60, [*tones, (55, 57, "humpback")])[:, np.newaxis]

    def detect(threshold):
        pipeline = Pipeline(detector, RATE_HZ, 1, threshold)
        return pipeline.feed(0, samples) + pipeline.finish()

    segments = filter_events(detect(None), Segment)
    events = detect(segments[2].score)
    assert filter_events(events, Segment) == segments[1:]
    assert [event.start_s for event in filter_events(events, SegmentStarted)] == [8, 14]
