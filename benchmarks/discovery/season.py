"""Time and memory of `orca-train discover` on a season of simulated calls of 20 types.

    python benchmarks/discovery/season.py DIRECTORY [--calls 20000]

DIRECTORY requires 5 GB for 20,000 calls.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

from orca_models.discovery.analysis import match_clusters
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.simulator.orcas import synthesize_pulsed_call
from orca_monitor.simulator.synthesis import db_to_gain, mix_waveform, synthesize_colored_noise

RATE_HZ, TYPE_COUNT, CALL_PERIOD_S, CALLS_PER_FILE = 24_000, 20, 3, 100


def write_recordings(directory, calls):
    """Return each file's types, in order. Common types are six times as common as rare ones."""
    rng = np.random.default_rng(0)
    catalog = [synthesize_pulsed_call(rng, RATE_HZ) for _ in range(TYPE_COUNT)]
    weights = np.geomspace(6, 1, TYPE_COUNT)
    types_by_file = {}
    for file_index in range(calls // CALLS_PER_FILE):
        samples = synthesize_colored_noise(
            rng, CALLS_PER_FILE * CALL_PERIOD_S * RATE_HZ, rng.uniform(-4, -1)
        )
        types_by_file[name := f"{file_index:04}.wav"] = rng.choice(
            TYPE_COUNT, CALLS_PER_FILE, p=weights / weights.sum()
        )
        for call_index, call_type in enumerate(types_by_file[name]):
            call = resample_audio(
                catalog[call_type], round(RATE_HZ * rng.normal(1, 0.04), -2), RATE_HZ
            )
            mix_waveform(
                samples,
                call * db_to_gain(rng.uniform(-10, 6)),
                round((call_index * CALL_PERIOD_S + 0.7) * RATE_HZ),
            )
        soundfile.write(directory / name, samples * 0.02, RATE_HZ)
    return types_by_file


def measure_command(*args):
    start_s = time.monotonic()
    process = subprocess.Popen([Path(sys.executable).with_name("orca-train"), *args])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return (
        f"{time.monotonic() - start_s:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU-seconds, "
        f"{usage.ru_maxrss / 1024:.0f} MB peak"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--calls", type=int, default=20_000)
    args = parser.parse_args()
    recordings, output = args.directory / "recordings", args.directory / "output"
    recordings.mkdir(parents=True)
    types_by_file = write_recordings(recordings, args.calls)
    print(measure_command("discover", recordings, "--output", output), flush=True)
    with (output / "calls.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    middles_s = [(float(row["start_s"]) + float(row["end_s"])) / 2 for row in rows]
    types = [
        str(types_by_file[Path(row["file"]).name][int(middle_s // CALL_PERIOD_S)])
        for row, middle_s in zip(rows, middles_s, strict=True)
    ]
    matrix = match_clusters(types, [row["cluster"] for row in rows])
    print(f"accuracy {matrix.accuracy:.1%}, purity {matrix.purity:.1%}")
    print(f"report: {(output / 'report.html').stat().st_size / 1e6:.0f} MB")
    shutil.rmtree(recordings)


if __name__ == "__main__":
    main()
