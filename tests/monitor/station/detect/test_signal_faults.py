"""Signal faults, with the real processes and the bundled detector."""

import os
import signal

import numpy as np
import pytest
import soundfile

from orca_monitor.audio.decoding import read_audio
from orca_monitor.simulator.ambient_noise import synthesize_mains_hum
from orca_monitor.simulator.synthesis import db_to_gain, synthesize_colored_noise
from tests.support.command import get_metric_value
from tests.support.gated_capture import start_gated_capture
from tests.support.pipeline import compute_intersection_s, simulate_bouts
from tests.support.programs import wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import RATE_HZ as TONE_RATE_HZ
from tests.support.tone_detector import make_tone_audio

RATE_HZ = 24_000
SAMPLE_COUNT = 50 * RATE_HZ
"""Less than the 60 s within which a fault must be reported."""

pytestmark = pytest.mark.slow


@pytest.fixture
def analyze_sources(start_monitor, make_station, tmp_path):
    """Return a function that plays each waveform as a source, and returns detect and its URL."""

    def analyze_sources(waveforms, rate_hz=RATE_HZ, **source_options):
        for name, samples in waveforms.items():
            soundfile.write(tmp_path / f"{name}.wav", samples, rate_hz, "FLOAT")
        station = make_station(
            *(make_replay_source(f"{name}.wav", name=name, **source_options) for name in waveforms)
        )
        detect = start_monitor("detect", *station.config)
        for name in waveforms:
            assert start_monitor("capture", *station.config, "--source", name).wait_for_exit() == (
                0,
                "",
            )
        url, total_s = detect.get_metrics_url(), sum(map(len, waveforms.values())) / rate_hz
        wait_until(
            lambda: get_metric_value(url, "orca_audio_seconds_total") > total_s - 0.01, "the end"
        )
        return detect, url

    return analyze_sources


def stop_and_get_faults(detect, event, *keys):
    assert detect.process.poll() is not None or detect.wait_for_exit(signal.SIGTERM) == (0, "")
    return {tuple(record[key] for key in ("source", *keys)) for record in detect.get_events(event)}


def make_mains_hum(frequency_hz):
    seconds = np.arange(SAMPLE_COUNT) / RATE_HZ
    return sum(0.02 / n * np.sin(2 * np.pi * n * frequency_hz * seconds) for n in range(1, 40, 2))


def test_hum_flat_line_and_clipping_are_signal_faults_without_detections(analyze_sources):
    background = synthesize_colored_noise(np.random.default_rng(0), SAMPLE_COUNT, -3)
    detect, url = analyze_sources(
        {
            "hum50": make_mains_hum(49.9) + background * db_to_gain(-70),
            "hum60": make_mains_hum(60.05) + background * db_to_gain(-70),
            "flat": np.full(SAMPLE_COUNT, 0.1),
            "clipping": np.clip(background * 3, -1, 1),
        }
    )
    assert (
        get_metric_value(url, "orca_signal_fault")
        == get_metric_value(url, "orca_channel_fault")
        == 4
    )
    expected = {("hum50", "hum"), ("hum60", "hum"), ("flat", "flat"), ("clipping", "clipping")}
    assert stop_and_get_faults(detect, "signal_fault", "fault") == expected
    assert detect.get_events("segment") == []


def test_calls_are_detected_despite_one_faulty_channel(analyze_sources):
    calls, intervals = simulate_bouts(4, RATE_HZ)
    humming = synthesize_mains_hum(np.random.default_rng(1), RATE_HZ, len(calls))[
        :, None
    ] * db_to_gain(-20)
    pairs = {"dead": (0 * calls, calls), "humming": (calls, humming), "inverse": (calls, -calls)}
    detect, url = analyze_sources({name: np.hstack(pair) for name, pair in pairs.items()})
    assert get_metric_value(url, "orca_signal_fault") == 0
    flagged = {("dead", 1, "flat"), ("humming", 2, "hum"), ("inverse", 2, "inverted")}
    assert stop_and_get_faults(detect, "channel_fault", "channel", "fault") == flagged
    for name in pairs:
        detected = [
            (e["start_s"], e["end_s"]) for e in detect.get_events("segment") if e["source"] == name
        ]
        assert all(
            compute_intersection_s([interval], detected) > 0.5 * (interval[1] - interval[0])
            for interval in intervals
        )


def test_real_faulty_hydrophones_are_signal_faults_without_detections(
    analyze_sources, shared_directory
):
    paths = sorted(shared_directory.glob("samples/hls_faulty/*.ts"))
    # Whole seconds from the middle repeat without a click from the codec or a break in the hum.
    waveforms = {path.stem: np.tile(read_audio(path)[0][48_000:432_000], (6, 1)) for path in paths}
    detect, _ = analyze_sources(waveforms, 48_000)
    assert stop_and_get_faults(detect, "signal_fault") == {(name,) for name in waveforms} != set()
    assert detect.get_events("segment") == []


def test_any_fault_replaces_another_and_nan_disables_only_its_channel(
    start_monitor, make_station, tone_detector_settings, tmp_path
):
    audio = make_tone_audio(60, [(10, 14)])
    silence, invalid = np.zeros_like(audio), np.full_like(audio, np.nan)
    phases = [(audio, -audio), (silence, silence), (invalid, audio), (invalid, invalid)]
    samples = np.vstack([np.stack(channels, axis=1) for channels in [*phases, (audio, audio)]])
    soundfile.write(tmp_path / "faults.wav", samples, TONE_RATE_HZ, "FLOAT")
    station = make_station(make_replay_source("faults.wav"), detect=tone_detector_settings)
    capture, gate_path = start_gated_capture(start_monitor, station)
    detect = start_monitor("detect", *station.config)
    url = detect.get_metrics_url()

    def get_metrics_at(time_s, *names):
        os.truncate(gate_path, time_s)
        counters = "orca_audio_seconds_total", "orca_lost_seconds_total"
        wait_until(lambda: sum(get_metric_value(url, c) for c in counters) > time_s - 2, "audio")
        return [get_metric_value(url, f"orca_{name}") for name in names]

    assert get_metrics_at(59, "listening", "signal_fault", "channel_fault") == [1, 0, 1]
    assert get_metrics_at(119, "listening", "signal_fault", "channel_fault") == [0, 1, 2]
    assert get_metrics_at(179, "listening", "signal_fault", "channel_fault") == [1, 0, 1]
    assert get_metric_value(url, "orca_channel_fault", channel="1", fault="not_finite") == 1
    assert get_metrics_at(230, "listening", "lost_seconds_total") == [0, pytest.approx(50, abs=2)]
    assert detect.get_events("gap") == []
    gate_path.unlink()
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")
    assert [event["fault"] for event in detect.get_events("signal_fault")] == ["flat", "not_finite"]
    segments = [(event["start_s"], event["channel"]) for event in detect.get_events("segment")]
    assert segments == [(10, 1), (130, 2), (250, 1)]
    for gaps in (detect.get_events("gap"), station.get_rows("gaps")):
        assert [(gap["start_s"], round(gap["end_s"], 1)) for gap in gaps] == [(180, 240.1)]


def test_band_levels_are_calibrated_by_the_sensitivity(analyze_sources):
    tone = (
        np.sqrt(2) * db_to_gain(-30) * np.sin(2 * np.pi * 2_000 * np.arange(5 * RATE_HZ) / RATE_HZ)
    )
    _, url = analyze_sources({"tone": tone}, sensitivity_db=-170)
    assert get_metric_value(url, "orca_band_level_dbfs", band_hz="1000-10000") == pytest.approx(
        -30, abs=0.1
    )
    assert get_metric_value(
        url, "orca_band_level_db_re_1upa", band_hz="1000-10000"
    ) == pytest.approx(140, abs=0.1)
    assert get_metric_value(url, "orca_band_level_dbfs", band_hz="100-1000") < -100
