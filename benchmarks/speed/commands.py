"""Time the other commands, from start to exit, on a small input and a large one."""

import subprocess
import time
from functools import partial

from benchmarks.console.synthetic_database import create_database
from benchmarks.speed.measurement import BIN_DIRECTORY, measure_command, print_header, print_row
from tests.support.command import http_get

COLUMNS = "Command", "Start to exit, s", "CPU, s", "Peak MB"


def report_cost(work_directory, name, *command):
    cost = measure_command(*command, cwd=work_directory)
    print_row(name, f"{cost.wall_s:.2f}", f"{cost.cpu_s:.2f}", f"{cost.peak_mb:.0f}")


def time_commands(inputs, _baseline, work_directory):
    report_command = partial(report_cost, work_directory)
    print_header("Other commands.", *COLUMNS)
    recording = inputs.get_recording("bouts", 300)
    settings = f'data_dir = "data"\nmetrics.port = 0\n[[sources]]\nfile = "{recording}"\n'
    (work_directory / "station.toml").write_text(f"{settings}unpaced = true")
    report_command("`--help`", "orca-monitor", "--help")
    report_command("`devices`", "orca-monitor", "devices")
    report_command("`keys`", "orca-monitor", "keys", "host")
    report_command("`doctor`", "orca-monitor", "doctor", "--config", "station.toml")
    report_command("`demo --seconds 2`", "orca-monitor", "demo", "--seconds", 2)
    report_command(
        "`run`, unpaced, 5 minutes of calling", "orca-monitor", "run", "--config", "station.toml"
    )
    store = "--data-dir", work_directory / "data"
    report_command(
        "`search` in that run", "orca-monitor", "search", inputs.get_recording("calls", 5), *store
    )
    report_command("`backup` of it", "orca-monitor", "backup", *store, "--output", "backup")
    create_database(work_directory / "month", 100_000)
    for name, data_directory in (
        ("that run", work_directory / "data"),
        ("100,000 segments", work_directory / "month"),
    ):
        report = "orca-monitor", "report", "--data-dir", data_directory, "--from", "32d"
        report_command(f"`report` on {name}", *report)
        report_command(
            "The same as CSV, with every segment", *report, "--segments", "--format", "csv"
        )
        startup_s = measure_console_startup_s(data_directory)
        print_row("`console` on it, to its first page", f"{startup_s:.2f}", "", "")


def time_training(inputs, _baseline, work_directory):
    def report_training(command, *arguments, steps):
        """Report the cost per step as the difference between a short and a longer run."""
        train = "orca-train", command, *arguments, "--steps"
        short, long = (
            measure_command(
                *train, step_count, "--output", f"{command}{step_count}.pt", cwd=work_directory
            )
            for step_count in (1, 1 + steps)
        )
        cells = f"{short.wall_s:.2f}", f"{short.cpu_s:.2f}", f"{short.peak_mb:.0f}"
        print_row(f"`orca-train {command}`, one step", *cells)
        step = (long.wall_s - short.wall_s) / steps, (long.cpu_s - short.cpu_s) / steps
        print_row(
            "Each further step", *(f"{seconds:.2f}" for seconds in step), f"{long.peak_mb:.0f}"
        )

    report_command = partial(report_cost, work_directory)
    print_header("Training commands.", *COLUMNS)
    recording = inputs.get_recording("bouts", 1_200)
    small, large = inputs.get_labeled_clips(6), inputs.get_labeled_clips(100)
    report_training("detector", small, steps=10)
    export = "orca-export", "detector1.pt", "--output"
    report_command("`orca-export` of that detector", *export, "float.onnx")
    report_command("The same with `--int8`", *export, "int8.onnx", "--int8")
    for clips, labels in ((18, small), (300, large)):
        report_command(f"`orca-train evaluate`, {clips} clips", "orca-train", "evaluate", labels)
    report_training("call-types", inputs.get_catalog(8), "--start", "random", steps=10)
    report_training("autoencoder", inputs.get_recording("calls", 120), "--width", 16, steps=5)
    behavior = "orca-train", "behavior", "--simulate", "--start", "random", "--segments", 40
    single_run = "--epochs", 1, "--repeats", 1, "--folds", 0
    report_command("`orca-train behavior`, one epoch of 40 segments", *behavior, *single_run)
    report_command(
        "`orca-train discover`, 20 minutes of calling", "orca-train", "discover", recording
    )


def measure_console_startup_s(data_directory):
    command = BIN_DIRECTORY / "orca-monitor", "console", "--data-dir", data_directory, "--port", "0"
    start_s = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as console:
        try:
            http_get(console.stderr.readline().split()[-1])
            return time.perf_counter() - start_s
        finally:
            console.terminate()
