import tracemalloc

import numpy as np
import pytest
import soundfile

from orca_models.data.clips import prepare_clips
from orca_models.labels.annotations import Excerpt, Label
from orca_monitor.errors import OrcaError


@pytest.fixture
def stereo_recording(tmp_path):
    """Return a 2 s file with DC on the left and low-level noise on the right, and that noise."""
    right = 1e-5 * np.random.default_rng(0).standard_normal(48_000)
    soundfile.write(tmp_path / "a.wav", np.c_[np.full(48_000, 0.5), right], 24_000, "FLOAT")
    return tmp_path / "a.wav", right


def test_clip_is_the_annotated_interval_of_the_most_variable_channel(stereo_recording, tmp_path):
    (clip,) = prepare_clips(
        [Excerpt(stereo_recording[0], Label.ORCA_CALL, "a", 0.5, 1.5)], 24_000, tmp_path
    )
    np.testing.assert_allclose(
        clip.read_samples(), stereo_recording[1][12_000:36_000], rtol=1e-3, atol=1e-10
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"start_s": 9, "end_s": 10}, "starts at 9 s"), ({"channel": 3}, "channel 3")],
)
def test_annotation_outside_the_file_is_an_error(stereo_recording, tmp_path, fields, message):
    with pytest.raises(OrcaError, match=message):
        prepare_clips(
            [Excerpt(stereo_recording[0], Label.ORCA_CALL, "a", **fields)], 24_000, tmp_path
        )


def test_channel_selection_ignores_stationary_noise_and_leading_silence(tmp_path):
    rng = np.random.default_rng(0)
    signal = 0.001 * rng.standard_normal(200_000) * np.repeat(rng.uniform(1, 4, 100), 2_000)
    samples = np.c_[0.1 * rng.standard_normal(len(signal)), signal]
    soundfile.write(tmp_path / "a.wav", np.pad(samples, ((200_000, 0), (0, 0))), 8_000, "FLOAT")
    (clip,) = prepare_clips([Excerpt(tmp_path / "a.wav", Label.ORCA_CALL, "a")], 8_000, tmp_path)
    np.testing.assert_allclose(clip.read_samples()[200_000:], signal, rtol=1e-3, atol=1e-9)


def test_float_samples_at_integer_scale_are_rejected(tmp_path):
    soundfile.write(tmp_path / "a.wav", 9_000 * np.sin(np.arange(8_000)), 8_000, "FLOAT")
    with pytest.raises(OrcaError, match="normalize to"):
        prepare_clips([Excerpt(tmp_path / "a.wav", Label.ORCA_CALL, "a")], 8_000, tmp_path)


def test_truncation_is_reported_again_on_a_cache_hit(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.ones(8_000, np.int16), 8_000)
    path.write_bytes(path.read_bytes()[:-4_000])
    excerpts, errors = [Excerpt(path, Label.BACKGROUND, "a")], []
    for _ in range(2):
        (clip,) = prepare_clips(excerpts, 8_000, tmp_path, errors.append)
        assert len(clip) == 6_000
    assert ["truncated" in str(error) for error in errors] == [True, True]
    with pytest.raises(OrcaError, match="truncated"):
        prepare_clips(excerpts, 8_000, tmp_path)


@pytest.mark.slow
def test_peak_memory_is_independent_of_duration(tmp_path):
    peaks = []
    for minutes in (2, 20):
        path = tmp_path / f"{minutes}.wav"
        soundfile.write(path, np.ones(minutes * 60 * 16_000, np.int16), 16_000)
        tracemalloc.start()
        (clip,) = prepare_clips([Excerpt(path, Label.BACKGROUND, "a")], 24_000, tmp_path)
        assert len(clip.split_into_chunks(72_000)[-1].read_samples()) == 72_000
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
