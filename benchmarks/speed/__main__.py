"""Time the commands, and print the results as Markdown tables. It takes under 10 minutes.

    python -m benchmarks.speed [--keep DIRECTORY] [SUITE]...

Speedups are over the `paper` detector; see baseline.py.
Needs Linux, 2 GB of disk, and PulseAudio for the sound card's rows. Run nothing else meanwhile.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.speed.api import time_api
from benchmarks.speed.commands import time_commands, time_training
from benchmarks.speed.gpu import time_gpu
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.live import time_stations
from benchmarks.speed.measurement import Baseline
from benchmarks.speed.reports import time_reports
from benchmarks.speed.scans import time_jobs, time_scans
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model

SUITES = {
    "scan": time_scans,
    "api": time_api,
    "live": time_stations,
    "commands": time_commands,
    "reports": time_reports,
    "jobs": time_jobs,
    "training": time_training,
    "gpu": time_gpu,
}
DEFAULT_SUITES = "scan", "api", "live", "commands", "reports"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "suites", nargs="*", help=f"Any of {', '.join(SUITES)}. Default: the first five."
    )
    parser.add_argument("--keep", type=Path, help="Cache the inputs in this directory.")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()}; expected one of {', '.join(SUITES)}")
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.partition(": ")[2] for line in lines if "model name" in line), "CPU")
    print(f"{cpu}, {os.cpu_count()} cores; detector {load_model(BUNDLED_DETECTOR).hash}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs((options.keep or Path(scratch, "inputs")).absolute())
        baseline = Baseline()
        for suite in options.suites or DEFAULT_SUITES:
            work_directory = Path(tempfile.mkdtemp(dir=scratch))
            SUITES[suite](inputs, baseline, work_directory)


main()
