"""Run `orca-monitor run`, and measure its CPU time, memory and event latency."""

import json
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import closing
from datetime import datetime

import psutil

from benchmarks.speed.measurement import BIN_DIRECTORY, read_cpu_s, read_pss_mb
from orca_monitor.analysis.segmentation import MIN_SEGMENT_S, SEGMENT_GAP_S
from orca_monitor.transport.sockets import EVENTS_ADDRESS, EventSubscriber

STARTUP_TIMEOUT_S = 120
PROGRAM = BIN_DIRECTORY / "orca-monitor"


class Station:
    def __init__(self, directory, sources, detect=None, environment=None, program=PROGRAM):
        directory.mkdir()
        lines = ['data_dir = "."', "metrics.port = 0", "[detect]", *_format_toml(detect or {})]
        for index, source in enumerate(sources):
            lines += ["[[sources]]", *_format_toml({"name": f"source{index}"} | source)]
        (directory / "station.toml").write_text("\n".join(lines))
        self._directory, self._source_count = directory, len(sources)
        self._process = subprocess.Popen(
            [program, "run", "--config", directory / "station.toml"],
            stdout=subprocess.PIPE,
            env=environment,
        )
        self._log, self._scores, self._is_running = [], [], True
        self._threads = [
            threading.Thread(target=target) for target in (self._read_log, self._receive_scores)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self):
        """Wait until every source is being scored."""
        deadline_s = time.monotonic() + STARTUP_TIMEOUT_S
        while len({event["source"] for event in self._scores}) < self._source_count:
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                self.__exit__()
                raise SystemExit(f"the station did not start: {self._log[-3:]}")
            time.sleep(0.2)
        time.sleep(3)
        self._steady_s = time.time()
        return self

    def __exit__(self, *_):
        self._is_running = False
        self._process.terminate()
        for thread in self._threads:
            thread.join()
        self._process.wait()

    @property
    def processes(self):
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    @property
    def pss_mb(self):
        return read_pss_mb(self.processes)

    @property
    def scored_s(self):
        return self._scores[-1]["end_s"][-1]

    @property
    def lost_s(self):
        return sum(gap["end_s"] - gap["start_s"] for _, gap in self._get_events("gap"))

    def measure_cpu_ms(self, seconds):
        """Return the mean CPU milliseconds per second over the next `seconds`."""
        before_s, start_s = read_cpu_s(self.processes), time.monotonic()
        time.sleep(seconds)
        return 1000 * (read_cpu_s(self.processes) - before_s) / (time.monotonic() - start_s)

    def compute_delays_s(self):
        """Return the latencies of the `segment_started` and the `segment` log events."""
        threshold = self._get_events("detect_started")[0][1]["threshold"]
        detection_ends_s = defaultdict(list)
        for event in list(self._scores):
            frames = zip(event["end_s"], event["scores"], strict=True)
            detection_ends_s[event["source"]] += [
                end_s for end_s, score in frames if score >= threshold
            ]

        def get_qualified_s(segment):
            """Return the time at which `segment` exceeded the minimum duration."""
            min_end_s = segment["start_s"] + MIN_SEGMENT_S
            return next(end_s for end_s in detection_ends_s[segment["source"]] if end_s > min_end_s)

        def compute_delays(name, get_due_s):
            return [
                read_s - (_parse_unix_s(event["start_time"]) - event["start_s"] + get_due_s(event))
                for read_s, event in self._get_events(name)
                if self._steady_s < _parse_unix_s(event["start_time"]) and read_s < until_s
            ]

        until_s = time.time() - 1  # The scores of later segments may not have arrived.
        start_delays_s = compute_delays("segment_started", get_qualified_s)
        return start_delays_s, compute_delays("segment", _get_gap_end_s)

    def _get_events(self, name):
        return [(read_s, event) for read_s, event in list(self._log) if event["event"] == name]

    def _read_log(self):
        for line in self._process.stdout:
            self._log.append((time.time(), json.loads(line)))

    def _receive_scores(self):
        address = EVENTS_ADDRESS.replace("//", f"//{self._directory}/")
        with closing(EventSubscriber(address)) as events:
            while self._is_running:
                time.sleep(0.5)
                self._scores += [
                    event for event in events.receive_events() if event["event"] == "scores"
                ]


def _format_toml(fields):
    return [f"{key} = {json.dumps(value, default=str)}" for key, value in fields.items()]


def _parse_unix_s(text):
    return datetime.fromisoformat(text).timestamp()


def _get_gap_end_s(segment):
    return segment["end_s"] + SEGMENT_GAP_S
