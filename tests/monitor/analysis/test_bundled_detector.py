"""Acceptance tests of the bundled detector, on simulated audio and real recordings."""

import numpy as np
import pytest
import soundfile

from orca_monitor.audio.decoding import read_audio
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator import ambient_noise, confusers, orcas
from orca_monitor.simulator.synthesis import db_to_gain, synthesize_colored_noise
from tests.support.pipeline import (
    compute_intersection_s,
    compute_iou,
    count_detected_annotations,
    filter_events,
    get_segment_intervals,
    load_bundled_detector,
    run_pipeline,
    simulate_bouts,
)

RATE_HZ = 48_000
MINUTE_SAMPLES = 60 * RATE_HZ


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture(params=["simulated", "real"])
def recording(request):
    """Return mono audio with calls, and its sample rate."""
    if request.param == "simulated":
        return simulate_bouts(3)[0][:, 0], RATE_HZ
    path = request.getfixturevalue("shared_directory") / "samples/orcasound_lab_20170927.wav"
    samples, rate_hz = read_audio(path)
    return samples[:, 0], rate_hz


def test_annotated_calls_are_detected_and_background_is_not(shared_directory):
    detected = get_segment_intervals(
        run_pipeline(*read_audio(shared_directory / "samples/orcasound_lab_20170927.wav"))
    )
    assert count_detected_annotations(shared_directory, detected) >= 8
    assert compute_intersection_s(detected, [(4, 21)]) <= 2


@pytest.mark.parametrize(("rate_hz", "min_count"), [(8_000, 6), (11_025, 8)])
def test_low_passed_calls_are_still_orca(shared_directory, rate_hz, min_count):
    """Faint calls lose most of their energy at 8 kHz, so fewer are expected there."""
    samples, original_hz = read_audio(shared_directory / "samples/orcasound_lab_20170927.wav")
    segments = filter_events(
        run_pipeline(resample_audio(samples[:, 0], original_hz, rate_hz), rate_hz)
    )
    detected = [(segment.start_s, segment.end_s) for segment in segments if not segment.suppressed]
    assert count_detected_annotations(shared_directory, detected) >= min_count


@pytest.mark.parametrize("threshold", [0.2, 1e-3])
def test_lower_threshold_loses_no_orca_time(threshold):
    samples, true_intervals = simulate_bouts(2)
    segments = filter_events(run_pipeline(samples, RATE_HZ, threshold=threshold))
    detected = [(segment.start_s, segment.end_s) for segment in segments if not segment.suppressed]
    total_s = sum(end_s - start_s for start_s, end_s in true_intervals)
    assert compute_intersection_s(detected, true_intervals) >= 0.95 * total_s


@pytest.mark.parametrize("name", ["hls_working", "hls_faulty"])
def test_real_background_and_hum_give_no_segment(shared_directory, name):
    paths = sorted((shared_directory / "samples" / name).glob("*.ts"))
    actual = {path.name: get_segment_intervals(run_pipeline(*read_audio(path))) for path in paths}
    assert actual == {path.name: [] for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["dead", "humming", "inverted"])
def test_faulty_channel_does_not_mask_calls(recording, rng, fault):
    healthy, rate_hz = recording
    faulty = {
        "dead": 0 * healthy,
        "humming": 0.3 * ambient_noise.synthesize_mains_hum(rng, rate_hz, len(healthy)),
        "inverted": -healthy,
    }
    events = run_pipeline(np.c_[faulty[fault], healthy], rate_hz)
    assert (
        get_segment_intervals(events) == get_segment_intervals(run_pipeline(healthy, rate_hz)) != []
    )
    assert fault == "inverted" or {segment.channel for segment in filter_events(events)} == {2}


@pytest.mark.parametrize("suffix", ["wav", "mp3"])
def test_real_whistle_is_detected_with_a_dead_channel(shared_directory, suffix):
    events = run_pipeline(
        *read_audio(shared_directory / f"samples/whistle_dead_left_channel.{suffix}")
    )
    assert {segment.channel for segment in filter_events(events)} == {2}


@pytest.mark.slow
@pytest.mark.parametrize("db_per_octave", [0, -3])
@pytest.mark.parametrize("dbfs", [-90, -70, -45, -20])
def test_noise_gives_no_segment(rng, dbfs, db_per_octave):
    samples = synthesize_colored_noise(rng, MINUTE_SAMPLES, db_per_octave) * db_to_gain(dbfs)
    assert not filter_events(run_pipeline(np.round(samples * 32_768) / 32_768, RATE_HZ))


def test_zeros_and_dither_give_no_segment(rng):
    dither = rng.integers(-1, 2, MINUTE_SAMPLES // 2) / 32_768
    assert not filter_events(
        run_pipeline(np.r_[np.zeros(MINUTE_SAMPLES // 2), dither, np.zeros(RATE_HZ)], RATE_HZ)
    )


@pytest.mark.slow
@pytest.mark.parametrize("step_db", [-70, -20, 6, 20, 40, 70])
def test_gain_step_gives_no_segment(rng, step_db):
    samples = synthesize_colored_noise(rng, MINUTE_SAMPLES // 2, -3)
    samples[12 * RATE_HZ + 777 :] *= db_to_gain(step_db)
    assert not filter_events(run_pipeline(samples / np.abs(samples).max(), RATE_HZ))


@pytest.mark.slow
@pytest.mark.parametrize(
    "synthesize",
    [
        ambient_noise.synthesize_sea_noise,
        ambient_noise.synthesize_mains_hum,
        ambient_noise.synthesize_ship_noise,
    ],
)
def test_startup_on_stationary_noise_gives_no_segment(rng, synthesize):
    runs = [run_pipeline(0.05 * synthesize(rng, RATE_HZ, 5 * RATE_HZ), RATE_HZ) for _ in range(15)]
    assert [get_segment_intervals(events) for events in runs] == [[]] * 15


@pytest.mark.slow
def test_clicks_and_squeaks_give_no_segment(rng):
    squeaks = confusers.repeat_waveform(
        rng, confusers.synthesize_squeak(rng, RATE_HZ), MINUTE_SAMPLES, (RATE_HZ, 2 * RATE_HZ)
    )
    for waveform in (squeaks, orcas.synthesize_click_train(rng, RATE_HZ, 60)):
        noise = ambient_noise.synthesize_sea_noise(rng, RATE_HZ, MINUTE_SAMPLES)
        assert not filter_events(run_pipeline(0.01 * (waveform + noise), RATE_HZ))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["quieter", "mp3", "96 kHz", "stereo"])
def test_results_are_robust_to_gain_codec_rate_and_channels(recording, tmp_path, change):
    samples, rate_hz = recording
    original = run_pipeline(samples, rate_hz)
    path = tmp_path / ("copy.mp3" if change == "mp3" else "copy.flac")
    new_hz = {"96 kHz": 96_000, "mp3": 44_100}.get(change, rate_hz)
    copy = resample_audio(samples, rate_hz, new_hz) * db_to_gain(-40 if change == "quieter" else 0)
    subtype = None if change == "mp3" else "PCM_24"
    soundfile.write(path, np.c_[copy, copy] if change == "stereo" else copy, new_hz, subtype)
    detected = get_segment_intervals(run_pipeline(*read_audio(path)))
    assert compute_iou(detected, get_segment_intervals(original)) >= 0.8
    confident_score = (1 + load_bundled_detector().card.grid.threshold) / 2
    for segment in filter_events(original):
        assert (
            segment.score < confident_score
            or compute_intersection_s(detected, [(segment.start_s, segment.end_s)]) > 0
        )
