"""The capture process of the endurance benchmark: a script that repeats every 12 hours.

Its arguments are FROM_S, TO_S and BOOT_ID.
"""

import sys
from itertools import islice

import numpy as np

from benchmarks.endurance.scripted_capture import (
    ScriptedSecond,
    create_fault_waveforms,
    publish_seconds,
    slice_second,
)
from orca_monitor.simulator.scene import BACKGROUND_DBFS, simulate_scenes
from orca_monitor.simulator.synthesis import db_to_gain, synthesize_colored_noise

RATE_HZ = 24_000
CYCLE_S = 12 * 3600
STALE_BOOT_ID, STALE_ERROR_S, SYNCHRONIZED_S = "stale", -5 * 86_400, 1_700
"""After this boot the clock is wrong until `SYNCHRONIZED_S`, which is in the first encounter."""
STEP_BACK_S = range(2_000, 2_600)
"""From inside each encounter, the synchronized clock is an hour behind."""
# The intervals of each state in a cycle, as (start, end) in seconds. The first match applies.
SCRIPT = {
    "lost": [(900, 903), (2700, 2760), (20_000, 20_600)],
    "nan": [(1200, 1202), (2800, 2805), (15_000, 15_600)],
    "flat": [(2900, 3000), (25_000, 25_600)],
    "hum": [(3100, 3200), (30_000, 30_600)],
    "clipping": [(3300, 3400), (35_000, 35_600)],
    "calls": [(600, 2400)],
    "background inverse": [(10_000, 10_100)],
    "flat flat": [(10_100, 10_200)],
    "nan background": [(10_200, 10_300)],
}


def get_state_at(second):
    """Return the names of the channels' waveforms, separated by spaces."""
    active_states = (
        name
        for name, intervals in SCRIPT.items()
        if any(start <= second % CYCLE_S < end for start, end in intervals)
    )
    return next(active_states, "background")


def generate_seconds(from_s, to_s, boot_id):
    noise = synthesize_colored_noise(np.random.default_rng(0), 61 * RATE_HZ, -3)
    background = noise * db_to_gain(BACKGROUND_DBFS)
    calls = np.concatenate(
        [scene.samples[:, 0] for scene in islice(simulate_scenes(0, RATE_HZ), 8)]
    )
    waveforms = {"background": background, "inverse": -background, "calls": calls}
    waveforms |= create_fault_waveforms(background, RATE_HZ)
    for second in range(from_s, to_s):
        samples = None
        if (state := get_state_at(second)) != "lost":
            channels = [slice_second(waveforms[name], second, RATE_HZ) for name in state.split()]
            samples = np.stack(channels, axis=1)
        is_stale = boot_id == STALE_BOOT_ID and second < SYNCHRONIZED_S
        error_s = STALE_ERROR_S if is_stale else -3600 * (second % CYCLE_S in STEP_BACK_S)
        yield ScriptedSecond(second, samples, error_s, not is_stale)


def main():
    from_s, to_s, boot_id = sys.argv[1:]
    publish_seconds(generate_seconds(int(from_s), int(to_s), boot_id), boot_id)
