import pytest

from orca_models.data.extraction import extract_segments
from orca_models.discovery.extraction import CallExtractor
from orca_models.discovery.inputs import InputFile
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.inference.model_set import load_models
from tests.support.tone_detector import write_tone_audio, write_tone_detector


@pytest.fixture
def models(tmp_path):
    return load_models(write_tone_detector(tmp_path / "tone.onnx", True), None, None, False)


@pytest.fixture
def song_path(tmp_path):
    """Humpback song whose last unit has an orca score above the threshold."""
    intervals = [(0, 20, "humpback"), (24, 26, "humpback"), (24, 26, "orca", 1.1)]
    return write_tone_audio(tmp_path / "song.wav", 30, intervals)


def test_other_species_are_extracted_only_on_request(models, song_path):
    assert not list(extract_segments(song_path, models))
    segments = extract_segments(song_path, models, keep_suppressed=True)
    assert [segment.start_s for segment in segments] == pytest.approx([0, 24], abs=0.2)


@pytest.mark.parametrize(("is_unlabeled", "expected_starts_s"), [(True, []), (False, [24])])
def test_orca_label_overrides_the_species_decision(
    is_unlabeled, expected_starts_s, models, song_path, tmp_path
):
    excerpts = [Excerpt(song_path, Label.ORCA_RECORDING, "a")]
    file = InputFile(song_path, excerpts, is_unlabeled=is_unlabeled)
    calls = CallExtractor(models, 0, tmp_path / "cache").extract_calls([file]).calls
    assert [call.start_s for call in calls] == pytest.approx(expected_starts_s, abs=0.2)
