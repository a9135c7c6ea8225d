"""The capture process of the randomized run: seeded signal faults, paced by the monotonic clock.

Its arguments are SEED, the monotonic time of second 0, and BOOT_ID. `CLOCK_NAME` has the
simulated system clock's error and whether it is synchronized, as a JSON list.
"""

import json
import random
import sys
import time
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.endurance.scripted_capture import (
    ScriptedSecond,
    create_fault_waveforms,
    publish_seconds,
    slice_second,
)
from tests.support.tone_detector import RATE_HZ, make_call_intervals, make_tone_audio

SPEED = 3
PHASE_S = 120
CLOCK_NAME = "clock.json"
USABLE_STATES = "calls calls", "calls inverse", "nan calls", "calls flat"
UNUSABLE_STATES = "flat flat", "hum flat", "clipping clipping", "nan nan", "lost"


@cache
def get_phase_state(seed, phase):
    """Return the names of the channels' waveforms, separated by spaces."""
    rng = random.Random(f"{seed} {phase}")
    return rng.choice(UNUSABLE_STATES if phase and rng.random() < 0.4 else USABLE_STATES)


def generate_seconds(seed, zero_s, clock_path):
    background = make_tone_audio(61, [])
    calls = make_tone_audio(61, [*make_call_intervals(1, 30), (33, 45), (50, 54, "humpback")])
    waveforms = {"calls": calls, "inverse": -calls} | create_fault_waveforms(background, RATE_HZ)
    for second in count(int((time.monotonic() - zero_s) * SPEED) + 1):
        time.sleep(max(zero_s + (second + 1) / SPEED - time.monotonic(), 0))
        samples = None
        if (state := get_phase_state(seed, second // PHASE_S)) != "lost":
            channels = [slice_second(waveforms[name], second, RATE_HZ) for name in state.split()]
            samples = np.stack(channels, axis=1)
        yield ScriptedSecond(second, samples, *json.loads(clock_path.read_text()))


def main():
    seed, zero_s, boot_id = sys.argv[1:]
    publish_seconds(
        generate_seconds(int(seed), float(zero_s), Path(CLOCK_NAME).absolute()), boot_id
    )
