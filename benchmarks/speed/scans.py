"""Time `scan`."""

import json
from functools import partial

from benchmarks.speed.measurement import measure_command, measure_median, print_header, print_row

HOUR_S = 3_600


def time_scans(inputs, baseline, work_directory):
    def report_scan(name, audio_s, path, *options, runs=1):
        for file in path.iterdir() if path.is_dir() else [path]:
            file.read_bytes()  # Fill the page cache, to exclude disk time.
        cost = measure_median(
            "orca-monitor", "scan", path, "--format", "jsonl", *options, runs=runs
        )
        ms = 1000 * cost.cpu_s / audio_s
        segments = parse_segments(cost)
        fraction = sum(end_s - start_s for _, start_s, end_s, _ in segments) / audio_s
        cells = (
            f"{cost.wall_s:.2f}",
            f"{ms:.2f}",
            baseline.format_speedup(ms),
            f"{cost.peak_mb:.0f}",
        )
        print_row(name, f"{fraction:.0%}", *cells)
        return cost

    background, bouts = (
        partial(inputs.get_recording, "background"),
        partial(inputs.get_recording, "bouts"),
    )
    columns = "In segments", "Start to exit, s", "CPU, ms/s", "Speedup", "Peak MB"
    print_header(f"Scans. {baseline}", "Input", *columns)
    report_scan("5 s", 5, background(5), runs=3)
    report_scan("1 hour of background", HOUR_S, background(HOUR_S))
    report_scan("10 minutes of background", 600, background(600))
    report_scan("10 minutes of calling", 600, bouts(600))
    report_scan("10 minutes, FLAC", 600, background(600, suffix="flac"))
    report_scan(
        "10 minutes of snapping shrimp, with `--clicks`",
        600,
        inputs.get_recording("shrimp", 600),
        "--clicks",
        work_directory / "clicks.csv",
    )
    report_scan("10 minutes of a nearby ship", 600, inputs.get_recording("ship", 600))
    report_scan(
        "10 files of a minute, calling, with `--data-dir`",
        600,
        inputs.get_archive("bouts", 10, 60, 600),
        "--data-dir",
        work_directory / "data",
    )
    report_scan("2 minutes of four channels at 192 kHz", 120, background(120, 192_000, 4))
    report_scan("200 files of 5 s", 1_000, inputs.get_archive("background", 200, 5))


def time_jobs(inputs, _baseline, _work_directory):
    """Use three pairs of runs, because a shared host's speed drifts by more than the effect."""
    print_header("Two jobs.", "Input", "Speedup, median", "Min, max", "Same output")
    for name, path in {
        "24 files of 5 minutes, calling": inputs.get_archive("bouts", 24, 300),
        "One file of 2 hours, calling": inputs.get_recording("bouts", 2 * HOUR_S),
    }.items():
        command = "orca-monitor", "scan", path, "--format", "jsonl", "--jobs"
        pairs = [(measure_command(*command, 1), measure_command(*command, 2)) for _ in range(3)]
        minimum, median, maximum = sorted(f"{one.wall_s / two.wall_s:.2f}" for one, two in pairs)
        is_same = all(one.output == two.output for one, two in pairs)
        verdict = f"{'yes' if is_same else 'NO'}, {len(parse_segments(pairs[0][0]))} segments"
        print_row(name, median, f"{minimum}, {maximum}", verdict)


def parse_segments(cost):
    segments = map(json.loads, cost.output.splitlines())
    return [
        tuple(segment[key] for key in ("file", "start_s", "end_s", "score")) for segment in segments
    ]
