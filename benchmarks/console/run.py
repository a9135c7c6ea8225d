"""Measure console latency on a database of a million segments, and its effect on detection delay.

    python benchmarks/console/run.py [--segments N] [--only requests|pages|delay] [--keep DIR]

It needs Chromium on the PATH, and 2 GB of disk. `--keep` reuses the database between runs.
"""

import argparse
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import get_args

import httpx
import numpy as np
import psutil
from playwright.sync_api import sync_playwright
from synthetic_database import MIN_SEGMENT_COUNT, SOURCE, create_database

from orca_monitor.storage.segments import SegmentView

COMMAND = Path(sys.executable).with_name("orca-monitor")
HOURS = {"1 h": 1, "6 h": 6, "24 h": 24, "7 days": 168, "30 days": 720}
PAGE_SELECTORS = {
    "now": ".latest .row",
    **{
        f"history?length={length}": "main:has(.encounter-list .row) .listing .segment-marker"
        for length in HOURS
    },
    "overview": ".source-card .timeline",
    "review": ".review-panel .segment-marker",
    "notes": ".rows .row",
    "teach": ".filter-state h1",
}
"""Each page's route, and the selector of the last element that it renders."""
CACHED_PATHS = "summary", "encounters"
"""A review precedes each of these requests, so that it misses the console's cache."""
CONCURRENT_ROUTES = [*["now"] * 6, "history?length=30 days", "notes", "teach", "review"]
REVIEW_LOOP_SCRIPT = 'void setInterval(() => document.querySelector(".confirmed").click(), 1000)'
RENDER_TIME_SCRIPT = """([route, selector]) => new Promise((resolve) => {
    const startMs = performance.now();
    const observer = new MutationObserver(() => {
        if (!document.querySelector(selector)) return;
        observer.disconnect();
        requestAnimationFrame(() => resolve(performance.now() - startMs));
    });
    observer.observe(document.body, {childList: true, subtree: true});
    location.hash = route;
})"""


@contextmanager
def run_command(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def run_console(data_directory):
    with run_command("console", "--data-dir", data_directory, "--port", 0) as process:
        yield process.stderr.readline().split()[1], psutil.Process(process.pid)


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def get_cpu_time_ms():
    """Return the CPU time of all child processes, which is insensitive to system load."""
    return 1_000 * sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(True))


def print_timings(name, times_ms, cpu_ms=None):
    cpu_text = "" if cpu_ms is None else f", CPU {cpu_ms / len(times_ms):4.0f} ms"
    statistics = f"median {np.median(times_ms):5.0f} ms, worst {max(times_ms):5.0f} ms{cpu_text}"
    print(f"{name:58} {statistics}", flush=True)


def get_effort_end_ms(data_directory):
    with closing(sqlite3.connect(data_directory / "station.sqlite")) as connection:
        query = "SELECT max(end_ns) / 1000000 FROM listening WHERE stream = 1"
        return connection.execute(query).fetchone()[0]


def iter_requests(data_directory):
    with closing(sqlite3.connect(data_directory / "station.sqlite")) as connection:
        from_clause = "FROM clips WHERE stream = 1"
        longest_id, typical_id = connection.execute(
            f"SELECT min(id), max(id) {from_clause}"
        ).fetchone()
        (encounter_id,) = connection.execute("SELECT max(id) FROM encounters").fetchone()
    end = get_effort_end_ms(data_directory)

    def get_period(hours):
        return {"start": end - hours * 3_600_000, "end": end}

    for path in ("live", "summary", "reviews", "notes", "filter"):
        yield path, "GET", path, {}
    for name, hours in HOURS.items():
        yield f"history, {name}", "GET", "history", get_period(hours)
    yield "encounters, 30 days", "GET", "encounters", get_period(720)
    yield "an encounter's activity", "GET", f"encounters/{encounter_id}", {}
    for view in get_args(SegmentView):
        yield f"segments, {view}", "GET", "segments", {"view": view}
    yield (
        "segments, 30 days, a later page",
        "GET",
        "segments",
        get_period(720) | {"before": typical_id},
    )
    for name, segment_id in ("10 s", typical_id), ("94 s", longest_id):
        for part in ("spectrogram", "sound", "clip"):
            yield f"{part}, {name}", "GET", f"segments/{segment_id}/{part}", {}
        yield f"zoom, {name}", "GET", f"segments/{segment_id}/spectrogram", {"start_s": 5}
    yield "save a review", "PUT", f"segments/{typical_id}/review", {}
    yield "review an encounter", "PUT", f"encounters/{encounter_id}/review", {"end": end}
    yield "save a note", "POST", "notes/now", {"source": SOURCE}
    for path in ("report.csv", "report.txt", "reviews.zip", "notes.zip"):
        yield f"{path}, to its first rows", "GET", path, get_period(720)


def make_change(path, index):
    """Return alternating values, since a write that changes nothing is skipped."""
    if path == "notes/now":
        return {"time": time.time_ns() // 10**6, ("started", "stopped")[index % 2]: ["milling"]}
    return {"verdict": ("rejected", "confirmed")[index % 2]}


def time_requests(data_directory, repeats=20):
    with (
        run_console(data_directory) as (url, _),
        httpx.Client(base_url=f"{url}api/", trust_env=False) as client,
    ):
        latest = client.get("summary", params={"source": SOURCE}, timeout=60).json()["segments"][0]
        review_path = f"segments/{latest['id']}/review"
        for name, method, path, values in iter_requests(data_directory):
            times_ms, cpu_ms = [], 0
            for index in range(repeats):
                if path.startswith(CACHED_PATHS):
                    client.put(review_path, json=make_change(path, index)).raise_for_status()
                if name.startswith("spectrogram"):  # A modified clip is decoded again.
                    for clip_path in data_directory.glob("clips/*.flac"):
                        clip_path.touch()
                request_options = {"params": values | {"source": SOURCE}}
                if method != "GET":
                    request_options = {"json": values | make_change(path, index)}
                cpu_ms -= get_cpu_time_ms()
                start_s = time.perf_counter()
                with client.stream(method, path, timeout=60, **request_options) as response:
                    response.raise_for_status()
                    list(islice(response.iter_lines(), 3)) if "." in path else response.read()
                times_ms.append(1_000 * (time.perf_counter() - start_s))
                cpu_ms += get_cpu_time_ms()
            print_timings(name, times_ms, cpu_ms)


def time_pages(data_directory, repeats=10):
    """Measure the time from navigation to the first complete frame, including rendering."""
    with run_console(data_directory) as (url, _), launch_chromium() as browser:
        page = browser.new_page()
        page.goto(url)
        page.wait_for_selector(PAGE_SELECTORS["now"])
        for route, selector in PAGE_SELECTORS.items():
            times_ms, cpu_ms = [], 0
            link = f"{route}&until={get_effort_end_ms(data_directory)}" if "?" in route else route
            for _ in range(repeats):
                other_route = "notes" if route == "teach" else "teach"
                page.goto(f"{url}#{other_route}")
                page.wait_for_selector(PAGE_SELECTORS[other_route])
                cpu_ms -= get_cpu_time_ms()
                times_ms.append(page.evaluate(RENDER_TIME_SCRIPT, [link, selector]))
                cpu_ms += get_cpu_time_ms()
            print_timings(f"page {route}", times_ms, cpu_ms)


def measure_delays_ms(data_directory, seconds):
    """Return the delay from each segment's start to its `segment_started` event, on fixed audio."""
    settings = data_directory / "station.toml"
    source = f'name = "{SOURCE}"\nsimulator_seed = 0\nduration_s = {seconds}'
    settings.write_text(f'data_dir = "."\nmetrics.port = 0\n[[sources]]\n{source}')
    with run_command("run", "--config", settings) as station:
        events = list(map(json.loads, station.stdout))
    started = [event for event in events if event["event"] == "segment_started"]
    times = [
        [datetime.fromisoformat(event[key]) for key in ("start_time", "time")] for event in started
    ]
    # The first delay includes the station's startup time.
    return [1_000 * (emit_time - start_time).total_seconds() for start_time, emit_time in times[1:]]


def time_delay(data_directory, rounds=2, seconds=80):
    baseline_ms, loaded_ms, cpu_percentages = [], [], []
    for _ in range(rounds):
        baseline_ms += measure_delays_ms(data_directory, seconds)
        with run_console(data_directory) as (url, process), launch_chromium() as browser:
            for route in CONCURRENT_ROUTES:
                page = browser.new_page()
                page.goto(f"{url}#{route}")
            page.evaluate(REVIEW_LOOP_SCRIPT)
            process.cpu_percent()
            loaded_ms += measure_delays_ms(data_directory, seconds)
            cpu_percentages.append(process.cpu_percent())
            memory_mb = process.memory_info().rss / 1e6
    print_timings(f"delay of {len(baseline_ms)} detections, no console", baseline_ms)
    print_timings("the same, with ten pages open and a review each second", loaded_ms)
    print_timings("the difference, detection by detection", np.subtract(loaded_ms, baseline_ms))
    print(f"the console meanwhile: {np.mean(cpu_percentages):.1f}% of a core, {memory_mb:.0f} MB")


def main():
    benchmarks = {"requests": time_requests, "pages": time_pages, "delay": time_delay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--segments", type=int, default=1_000_000)
    parser.add_argument("--only", choices=benchmarks)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if options.segments < MIN_SEGMENT_COUNT:
        parser.error(f"--segments {options.segments}: expected at least {MIN_SEGMENT_COUNT}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = (options.keep or Path(temporary_directory)).absolute()
        if not (data_directory / "station.sqlite").exists():
            migration_s = create_database(data_directory, options.segments)
            print(f"migrating a database without aggregates: {migration_s:.1f} s")
        for name in [options.only] if options.only else benchmarks:
            benchmarks[name](data_directory)


if __name__ == "__main__":
    main()
