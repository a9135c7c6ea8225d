"""Measure the time and memory of commands, and print Markdown tables."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
# A process inherits its parent's peak memory, so a minimal launcher must start the command.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=open(sys.argv[1], "w"), flush=True)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    """`cpu_s` is summed over the command's processes, and `peak_mb` is their maximum."""

    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def measure_command(program, *arguments, cwd=None):
    with tempfile.NamedTemporaryFile("r") as usage:
        command = [
            sys.executable,
            "-S",
            "-c",
            LAUNCHER,
            usage.name,
            BIN_DIRECTORY / program,
            *arguments,
        ]
        start_s = time.perf_counter()
        result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
        wall_s = time.perf_counter() - start_s
        if result.returncode:
            sys.exit(f"{program} {arguments} failed:\n{result.stdout[-2000:]}{result.stderr}")
        cpu_s, peak_kib = map(float, usage.read().split())
    return Cost(wall_s, cpu_s, peak_kib * 1024 / 1e6, result.stdout)


def measure_median(*command, runs=3, **options):
    costs = (measure_command(*command, **options) for _ in range(runs))
    return sorted(costs, key=lambda cost: cost.wall_s)[runs // 2]


class Baseline:
    """The cost of `benchmarks.speed.baseline`, measured on first use."""

    @cached_property
    def ms(self):
        return 1000 * float(measure_command("python", "-m", "benchmarks.speed.baseline").output)

    def __str__(self):
        return f"The `paper` detector took {self.ms:.1f} ms/s."

    def format_speedup(self, ms):
        return f"{self.ms / ms:.1f}"


def read_cpu_s(processes):
    """Return the CPU time of live threads from schedstat; the usual counters are 100 Hz."""
    task_directories = (Path(f"/proc/{process.pid}/task") for process in processes)
    threads = (path for directory in task_directories for path in directory.glob("*/schedstat"))
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def read_pss_mb(processes):
    """Return the total PSS as if no other process shared the mapped libraries."""
    anonymous_bytes, mapped = 0, defaultdict(int)
    for process in processes:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text().split()
        anonymous_bytes += 1024 * int(rollup[rollup.index("Pss_Anon:") + 1])
        for mapping in process.memory_maps():
            mapped[mapping.path] = max(mapped[mapping.path], mapping.rss - mapping.anonymous)
    return (anonymous_bytes + sum(mapped.values())) / 1e6


def print_header(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
