import numpy as np
import pytest
import soundfile
import soxr

from orca_monitor.analysis.call_types import classify_calls, compute_call_features, decide_call_type
from orca_monitor.analysis.events import UNKNOWN, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.analysis.segmentation import find_call_intervals
from orca_monitor.inference.model import BUNDLED_CALL_TYPE_MODEL, load_model
from orca_monitor.inference.model_card import CallRules
from orca_monitor.inference.model_set import load_models
from orca_monitor.simulator.orcas import synthesize_pulsed_call

RATE_HZ = 24_000


@pytest.fixture(scope="module")
def model():
    return load_model(BUNDLED_CALL_TYPE_MODEL, "call_types")


def simulate_call(seed):
    rng = np.random.default_rng(seed)
    call = np.pad(synthesize_pulsed_call(rng, RATE_HZ), RATE_HZ)
    audio = 0.02 * call + 0.01 * rng.standard_normal(len(call), np.float32)
    return audio, (1, len(call) / RATE_HZ - 1)


@pytest.mark.parametrize(
    ("probabilities", "label", "score"),
    [
        ([0.7, 0.2, 0.1], "a", 0.7),
        ([0.1, 0.35, 0.55], UNKNOWN, 0.35),
        ([0.3, 0.38, 0.32], UNKNOWN, 0.38),
    ],
)
def test_type_is_unknown_below_min_probability(model, probabilities, label, score):
    rules = CallRules(frames=1, min_probability=0.4)
    card = model.card.model_copy(update={"classes": ("a", "b", UNKNOWN), "calls": rules})
    assert decide_call_type(card, np.array(probabilities)) == (label, score)


def test_features_are_invariant_to_gain_and_rate(model):
    audio, interval = simulate_call(0)
    features = compute_call_features(model.card, audio, RATE_HZ, interval)
    converted = compute_call_features(
        model.card, soxr.resample(audio, RATE_HZ, 44_100) / 100, 44_100, interval
    )
    assert features.max() > 0.6
    assert np.abs(features - converted).mean() < 0.005


@pytest.mark.parametrize("interval", [(1, 1.1), (0, 4.5)])
def test_interval_outside_duration_limits_is_unknown(model, interval):
    audio = np.tile(simulate_call(0)[0], 2)
    (prediction,) = classify_calls(model, audio, RATE_HZ, [interval])
    assert (prediction.label, prediction.score) == (UNKNOWN, 0)
    assert prediction.embedding.any()


@pytest.mark.parametrize("level", [0, 0.1])
@pytest.mark.parametrize("sample_count", [0, 100, 3 * RATE_HZ])
def test_silence_and_noise_are_unknown(model, level, sample_count):
    audio = level * np.random.default_rng(0).standard_normal(sample_count, np.float32)
    (prediction,) = classify_calls(model, audio, RATE_HZ, [(0, 1.5)])
    assert prediction.label == UNKNOWN
    assert 0 <= prediction.score < 1


def test_synthetic_calls_are_unknown(model):
    calls = map(simulate_call, range(1_000, 1_030))
    labels = [
        classify_calls(model, audio, RATE_HZ, [interval])[0].label for audio, interval in calls
    ]
    assert labels.count(UNKNOWN) >= 27


def classify_recording(path):
    models = load_models(None, None, None)
    audio, rate_hz = soundfile.read(path, dtype="float32", always_2d=True)
    pipeline = Pipeline(models.detector, rate_hz, 1)
    return [
        prediction.label
        for event in pipeline.feed(0, audio) + pipeline.finish()
        if isinstance(event, Segment)
        for prediction in classify_calls(
            models.call_types,
            event.context_audio,
            event.audio_rate_hz,
            np.add(find_call_intervals(event), event.pre_roll_s),
        )
    ]


def test_station_recording_of_s01_calls_is_classified_as_s01(shared_directory):
    labels = classify_recording(shared_directory / "corpus/orca_recording/0038.flac")
    assert labels.count("S01") >= len(labels) / 2 > 2


def test_calls_from_an_unseen_collection_are_unknown(shared_directory):
    clips = (shared_directory / f"corpus/orca_call/{index:04}.flac" for index in range(198, 216))
    labels = [label for clip in clips for label in classify_recording(clip)]
    assert labels.count(UNKNOWN) >= 0.8 * len(labels) > 10
