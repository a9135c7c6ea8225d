"""Recordings of a site noise that any detector reports: one simulated call, repeated."""

import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import soundfile

from orca_monitor.simulator import orcas
from orca_monitor.simulator.synthesis import db_to_gain, mix_waveform
from orca_monitor.storage.reviews import save_review
from tests.support.pipeline import filter_events, run_pipeline

RATE_HZ, SOUND_PERIOD_S = 24_000, 6


def make_recording(sounds, seed=0):
    """Return white noise in which sound `i` starts at `(i + 1) * SOUND_PERIOD_S`."""
    rng = np.random.default_rng(seed)
    samples = rng.standard_normal((len(sounds) + 1) * SOUND_PERIOD_S * RATE_HZ, np.float32)
    for index, sound in enumerate(sounds, 1):
        mix_waveform(
            samples, sound * db_to_gain(rng.uniform(4, 8)), index * SOUND_PERIOD_S * RATE_HZ
        )
    return 0.01 * samples


@cache
def get_detectable_calls():
    """Return distinct calls that the bundled detector finds at nearly their full duration."""
    rng = np.random.default_rng(8)
    calls = [
        call for _ in range(16) if len(call := orcas.synthesize_pulsed_call(rng, RATE_HZ)) > RATE_HZ
    ]
    segments = [
        segment
        for segment in filter_events(run_pipeline(make_recording(calls), RATE_HZ))
        if segment.end_s - segment.start_s > 0.9
    ]
    return [calls[round(segment.start_s / SOUND_PERIOD_S) - 1] for segment in segments]


def write_site_recording(path, pattern, seed=0):
    """`pattern` has "n" for the noise, and "c" for a distinct call."""
    noise, *calls = get_detectable_calls()
    sounds = [noise if letter == "n" else calls.pop() for letter in pattern]
    soundfile.write(path, make_recording(sounds, seed), RATE_HZ, "PCM_16")
    return path


def review_segments(station, verdict, segments):
    with (
        closing(sqlite3.connect(station.data_directory / "station.sqlite")) as connection,
        connection,
    ):
        for segment in segments:
            save_review(connection, segment | {"calls": None, "corrections": None}, verdict, [])
