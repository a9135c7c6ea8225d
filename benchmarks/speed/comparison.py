"""Compare CPU time with that of another release, on the same recordings.

    python -m benchmarks.speed.comparison OTHER_BIN_DIRECTORY BACKGROUND CALLING

The recordings must last a minute or more. A shared host's speed drifts, so the scans alternate
and the stations run at the same time.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.speed.measurement import BIN_DIRECTORY, measure_command, print_header, print_row
from benchmarks.speed.station import Station

PAIR_COUNT, STATION_S = 3, 40


def report_ratio(name, own_s, other_s):
    print_row(name, f"{own_s:.2f}", f"{other_s:.2f}", f"{own_s / other_s:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "other_bin_directory", "background", "calling":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    args = parser.parse_args()
    programs = [path / "orca-monitor" for path in (BIN_DIRECTORY, args.other_bin_directory)]
    print_header("CPU time.", "Command", "This release, s", "The other, s", "Ratio")
    for name, path in ("background", args.background), ("calling", args.calling):
        pairs = [
            [measure_command(program, "scan", path).cpu_s for program in programs]
            for _ in range(PAIR_COUNT)
        ]
        report_ratio(f"`scan`, {name}", *map(median, zip(*pairs, strict=True)))
    sources = [{"file": args.background}]
    with (
        TemporaryDirectory() as directory,
        Station(Path(directory, "own"), sources, program=programs[0]) as own,
        Station(Path(directory, "other"), sources, program=programs[1]) as other,
        ThreadPoolExecutor() as pool,
    ):
        costs_ms = pool.map(lambda station: station.measure_cpu_ms(STATION_S), (own, other))
        report_ratio(f"`run`, {STATION_S} s", *(ms * STATION_S / 1_000 for ms in costs_ms))


if __name__ == "__main__":
    main()
