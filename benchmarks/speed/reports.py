"""Time `report` on a synthetic year from a duty-cycled recorder."""

import numpy as np

from benchmarks.speed.measurement import measure_median, print_header, print_row
from orca_monitor.simulator.scene import simulate_scene
from tests.support.records import RecordWriter

RATE_HZ, DAY_S = 48_000, 86_400
RECORDING_S, CYCLE_S = 60, 600
CALLS_PER_RECORDING = 10


def create_year(data_directory):
    """Record one minute in ten, with 12 h of orcas on a third of the days and some humpbacks."""
    rng = np.random.default_rng(0)
    samples = simulate_scene(rng, RATE_HZ, "socializing").samples[: 8 * RATE_HZ, 0]
    with RecordWriter(data_directory, "2025-01-01T00:00-08:00") as writer:
        for day_s in range(0, 365 * DAY_S, DAY_S):
            species = rng.choice(["orca", "humpback", "none"])
            onset_s = day_s + CYCLE_S * int(rng.integers(72))
            for start_s in range(day_s, day_s + DAY_S, CYCLE_S):
                writer.add_recording(f"/{start_s}.wav", start_s, start_s + RECORDING_S)
                writer.add_gap(start_s + RECORDING_S, start_s + CYCLE_S, "not_recording")
                if species == "orca" and 0 <= start_s - onset_s < DAY_S / 2:
                    call_type = f"S{rng.geometric(0.3):02}"
                    ids = writer.add_encounter(start_s, CALLS_PER_RECORDING, call_type=call_type)
                    if start_s == onset_s:
                        writer.add_clip(ids[0], start_s, samples, RATE_HZ)
                        writer.add_review(ids[0], "confirmed")
                elif species == "humpback" and 0 <= start_s - onset_s < DAY_S / 2:
                    for index in range(CALLS_PER_RECORDING):
                        writer.add_segment(start_s + 5 * index, "humpback")
            writer.commit()


def time_reports(_inputs, _baseline, work_directory):
    create_year(work_directory)
    print_header("A synthetic year.", "`report` with", "Start to exit, s", "CPU, s", "Peak MB")
    report = "report", "--data-dir", work_directory, "--time-zone", "America/Vancouver"
    for options in "--format table", "--bin hour --format csv", "--format html":
        cost = measure_median("orca-monitor", *report, *options.split())
        print_row(f"`{options}`", f"{cost.wall_s:.2f}", f"{cost.cpu_s:.2f}", f"{cost.peak_mb:.0f}")
