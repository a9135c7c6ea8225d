"""Classify the type of each call, or abstain."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from orca_monitor.analysis.behavior import pad_centered
from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.analysis.segmentation import TimeInterval
from orca_monitor.dsp.features import SpectrogramStream
from orca_monitor.dsp.noise_floor import estimate_noise_floor
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model import Model, softmax
from orca_monitor.inference.model_card import ModelCard
from orca_monitor.types import Floats

CALL_CONTEXT_S = 1.0
"""A call's noise floor is estimated from this much audio on each side of it."""
MIN_CLASSIFIED_S, MAX_CLASSIFIED_S = 0.25, 4.0
"""A shorter interval is a fragment of a call, and a longer one contains several calls."""
FLOOR_FRAMES = 4
FLOOR_BELOW_MEAN_DB, FLOOR_BELOW_PEAK_DB, MEAN_BANDS = 15, 40, 21
PEAK_LEVEL_DB, PEAK_FRACTION = 28, 0.003
"""A call is attenuated until only this fraction of its spectrogram exceeds this level."""


class CallTypeDecision(NamedTuple):
    """`score` is the probability of the most probable type, even if `label` is `UNKNOWN`."""

    label: str
    score: float


class CallPrediction(NamedTuple):
    """A `CallTypeDecision` with the model's embedding of the call."""

    label: str
    score: float
    embedding: Floats


def classify_calls(
    model: Model, audio: Floats, rate_hz: int, intervals: Iterable[TimeInterval]
) -> list[CallPrediction]:
    """Classify the calls at `intervals`, in seconds from the start of the mono `audio`.

    A call that is too short or too long is `UNKNOWN`, but has an embedding for search.
    """
    card, predictions = model.card, []
    for start_s, end_s in intervals:
        batch = compute_call_features(card, audio, rate_hz, (start_s, end_s))[None]
        logits, embeddings = model.compute_outputs(batch)
        label, score = UNKNOWN, 0.0
        if MIN_CLASSIFIED_S <= end_s - start_s <= MAX_CLASSIFIED_S:
            label, score = decide_call_type(card, softmax(logits[0]))
        predictions.append(CallPrediction(label, score, embeddings[0]))
    return predictions


def decide_call_type(card: ModelCard, probabilities: Floats) -> CallTypeDecision:
    """Return the most probable known type, or `UNKNOWN` below the card's minimum probability."""
    known_probabilities = np.where(np.array(card.classes) == UNKNOWN, 0, probabilities)
    label, score = card.classes[int(known_probabilities.argmax())], float(known_probabilities.max())
    is_confident = score >= card.require_call_rules().min_probability
    return CallTypeDecision(label if is_confident else UNKNOWN, score)


def compute_call_features(
    card: ModelCard, audio: Floats, rate_hz: int, interval: TimeInterval
) -> Floats:
    """Return the model's input for one call, cropped or zero-padded to the card's frame count."""
    frame_count = card.require_call_rules().frames
    levels_db, call_frames = compute_call_levels(card.front_end, audio, rate_hz, interval)
    levels_db = levels_db[call_frames][:frame_count]
    if card.front_end.reference == "floor":
        peaks_db = np.sort(levels_db[levels_db > PEAK_LEVEL_DB])[::-1]
        rank = round(PEAK_FRACTION * frame_count * card.front_end.bands)
        if len(peaks_db) > rank:
            levels_db = levels_db - (peaks_db[rank] - PEAK_LEVEL_DB)
    return pad_centered(card.front_end.scale_levels(levels_db), frame_count)


def compute_call_levels(
    front_end: FrontEnd, audio: Floats, rate_hz: int, interval: TimeInterval
) -> tuple[Floats, slice]:
    """Return the (frames, bands) levels in dB of a call with its context, and the call's frames."""
    first_sample = max(round((interval[0] - CALL_CONTEXT_S) * rate_hz), 0)
    context_audio = audio[first_sample : round((interval[1] + CALL_CONTEXT_S) * rate_hz)]
    samples = resample_audio(context_audio, rate_hz, front_end.rate_hz)
    levels_db = SpectrogramStream(front_end, 0).push(samples, flush=True)
    offset_s = first_sample / rate_hz
    start, end = (max(round((time_s - offset_s) / front_end.frame_s), 0) for time_s in interval)
    if front_end.reference == "floor":
        levels_db -= _estimate_call_noise_floor(levels_db)
    return levels_db, slice(start, end)


def _estimate_call_noise_floor(levels_db: Floats) -> Floats:
    valid_db = levels_db[~np.isnan(levels_db[:, 0])]
    if len(valid_db) < FLOOR_FRAMES:
        return np.full(levels_db.shape[1], np.nan, np.float32)
    valid_db = valid_db[: len(valid_db) // FLOOR_FRAMES * FLOOR_FRAMES]
    blocks_db = valid_db.reshape(-1, FLOOR_FRAMES, valid_db.shape[1]).mean(axis=1)
    # Denoised or band-limited audio has almost no noise: a lower bound keeps its artifacts low.
    power = np.exp((valid_db - valid_db.max()) * np.float32(np.log(10) / 10)).mean(axis=0)
    power = np.convolve(power, np.full(MEAN_BANDS, 1 / MEAN_BANDS), "same")
    mean_db = 10 * np.log10(power + 1e-20) + valid_db.max()
    # Ship and wave noise dominates the lowest third of the bands, so the peak excludes them.
    peak_db = mean_db[len(mean_db) // 3 :].max()
    min_floor_db = np.maximum(mean_db - FLOOR_BELOW_MEAN_DB, peak_db - FLOOR_BELOW_PEAK_DB)
    return np.asarray(np.maximum(estimate_noise_floor(blocks_db), min_floor_db), np.float32)
