"""Check daily presence and effort on a simulated deployment, from its card to its report.

    python -m benchmarks.deployment.run ORCA_LABELS HUMPBACK_LABELS [--days N] [--overhead]

The recorder runs one minute in ten at 48 kHz. The sea noise is simulated. Real orca calls (the
`val` split) are mixed in for one hour of every fifth day, and real humpback song (`train`) for four
hours of the next day. One day is dead, and one has 25 hours. This checks the path from files to
presence, not the detector's accuracy. The exit code is 1 if any day is wrong.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

from benchmarks.deployment.simulation import TIME_ZONE, write_deployment
from benchmarks.speed.measurement import measure_command, print_header, print_row

PRESENCE_VALUES = {"true": True, "false": False, "": None}


def check_days(expected_days, report_csv):
    """Print each day, and return the number that are wrong."""
    rows = {row["start_time"][:10]: row for row in csv.DictReader(report_csv.splitlines())}
    columns = "effort_s", "segment_count", "humpback_count", "orca_present"
    print_header("Days", "Day", "Simulated", *columns, "Correct")
    wrong_count = 0
    for expected in expected_days:
        row = rows.pop(str(expected.day))
        actual = float(row["effort_s"]), PRESENCE_VALUES[row["orca_present"]]
        is_correct = actual == (expected.effort_s, expected.orca_present)
        wrong_count += not is_correct
        print_row(expected.day, expected.kind, *(row[column] for column in columns), is_correct)
    return wrong_count + len(rows)


def measure_deployment(directory, with_overhead, job_count):
    """Return the cost of each command, by description."""
    scan = "scan", "card", "--device", "cpu", "--jobs", job_count
    report = "report", "--data-dir", "data", "--bin", "day", "--time-zone", TIME_ZONE
    commands = {
        "scan": scan,
        "scan --data-dir": (*scan, "--data-dir", "data"),
        "scan --data-dir, repeated": (*scan, "--data-dir", "data"),
        "report --format csv": (*report, "--format", "csv"),
        "report --format html": (*report, "--format", "html", "--output", "report.html"),
    }
    return {
        name: measure_command("orca-monitor", *arguments, cwd=directory)
        for name, arguments in commands.items()
        if with_overhead or name != "scan"
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("orca_labels", type=Path, help="A manifest with orca_call rows.")
    parser.add_argument("humpback_labels", type=Path, help="A manifest with humpback rows.")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--overhead", action="store_true", help="Also scan without --data-dir.")
    parser.add_argument("--keep", type=Path, help="Create and keep the files in this directory.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = args.keep or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        days = write_deployment(directory, args.days, args.orca_labels, args.humpback_labels)
        costs = measure_deployment(directory, args.overhead, args.jobs)
    wrong_count = check_days(days, costs["report --format csv"].output)
    print_header("Cost", "Command", "CPU, s", "Wall, s", "Peak memory, MB")
    for name, cost in costs.items():
        print_row(name, f"{cost.cpu_s:.1f}", f"{cost.wall_s:.1f}", f"{cost.peak_mb:.0f}")
    if args.overhead:
        print(
            f"\n--data-dir adds {costs['scan --data-dir'].cpu_s / costs['scan'].cpu_s - 1:.0%} CPU."
        )
    print(f"\n{len(days) - wrong_count} of {len(days)} days have the right presence and effort.")
    sys.exit(bool(wrong_count))


if __name__ == "__main__":
    main()
