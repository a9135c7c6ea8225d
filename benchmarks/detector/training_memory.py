"""Measure the peak memory of `orca-train detector` on 1 and on --hours hours of simulated audio.

    python benchmarks/detector/training_memory.py [--hours 100]

Each hour is a hard link to one recording, but is decoded separately and needs 173 MB of disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from orca_monitor.simulator import ambient_noise, orcas
from orca_monitor.simulator.synthesis import mix_waveform

RATE_HZ, CALL_INTERVAL_S, CALL_S = 24_000, 12, 2
STARTS_S = range(0, 3_600, CALL_INTERVAL_S)
SETTINGS = "--width", "4", "--start", "random", "--steps", "150", "--validation-share", "0"


def write_recording(path):
    rng = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE_HZ, 1) as file:
        for _ in STARTS_S:
            samples = ambient_noise.synthesize_sea_noise(rng, RATE_HZ, CALL_INTERVAL_S * RATE_HZ)
            mix_waveform(samples, orcas.synthesize_pulsed_call(rng, RATE_HZ), 0)
            file.write(0.02 * samples)


def measure_peak_memory_mb(directory, recording, hours):
    directory.mkdir()
    rows = ["file,start_s,end_s,label,simulated"]
    for index in range(hours):
        (directory / f"{index}.wav").hardlink_to(recording)
        for start_s in STARTS_S:
            rows.append(f"{index}.wav,{start_s},{start_s + CALL_S},orca,true")
            rows.append(
                f"{index}.wav,{start_s + CALL_S},{start_s + CALL_INTERVAL_S},background,true"
            )
    (manifest := directory / "manifest.csv").write_text("\n".join(rows))
    command = Path(sys.executable).with_name("orca-train"), "detector", manifest
    process = subprocess.Popen([*command, "--output", directory / "detector.pt", *SETTINGS])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"orca-train failed with wait status {status}")
    return usage.ru_maxrss / 1_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hours", type=int, default=100)
    max_hours = parser.parse_args().hours
    with tempfile.TemporaryDirectory() as directory:
        write_recording(recording := Path(directory, "hour.wav"))
        for hours in sorted({1, max_hours}):
            memory_mb = measure_peak_memory_mb(Path(directory, str(hours)), recording, hours)
            print(f"{hours} h: {memory_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
