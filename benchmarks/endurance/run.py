"""Replay days of audio through the real capture and detect processes, with faults injected.

    python -m benchmarks.endurance.run [--days 7] [--model FILE] [--threshold X]

Processes are killed only in the first hour, because a later restart would hide a leak.
The exit code is 1 if a second is unaccounted for, or a segment or notification is missing.
"""

import argparse
import json
import os
import resource
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from benchmarks.endurance import week_capture
from benchmarks.endurance.harness import StationHarness, has_passed_audit
from benchmarks.endurance.week_capture import CYCLE_S, RATE_HZ, STALE_BOOT_ID, get_state_at
from orca_monitor.inference.model import BUNDLED_DETECTOR, SIMULATED_BEHAVIOR_MODEL, load_model
from tests.support.clocked_capture import BEGIN_S
from tests.support.programs import wait_until
from tests.support.web import Webhook, serve_http

HOUR_S = 3600
DOWNTIME_S = 150


def measure_usage(process):
    """Return the resident memory in MB and the number of open file descriptors."""
    directory = Path(f"/proc/{process.pid}")
    pages = int((directory / "statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6, len(list((directory / "fd").iterdir()))


class EnduranceRun:
    """`usage` has each process's resource usage by hour of audio."""

    def __init__(self, harness, webhook, total_s):
        self._harness, self._webhook, self._total_s = harness, webhook, total_s
        self.usage = {role: defaultdict(list) for role in ("capture", "detect")}

    def run_script(self):
        harness = self._harness
        harness.start_capture(week_capture.__name__, 0, self._total_s, "first")
        harness.start_detect()
        self._restart_processes()
        for cycle, start_s in enumerate(range(0, self._total_s, CYCLE_S)):
            self._inject_cycle_faults(cycle, start_s)
            print(f"cycle {cycle + 1}: {dict(harness.event_counts)}", file=sys.stderr, flush=True)
        self._play_until(self._total_s)
        assert harness.processes["capture"].wait() == 0
        wait_until(lambda: not harness.station.get_rows("outbox", "id"), "delivery", timeout_s=180)
        harness.stop_process("detect", signal.SIGTERM)

    def _restart_processes(self):
        harness = self._harness
        self._play_until(100)
        harness.stop_process("detect")
        harness.start_detect(read_log=False)
        self._play_until(250)  # Then a power loss, and a boot with a stale clock.
        harness.close()
        resume_s = harness.get_progress_s() + DOWNTIME_S
        harness.start_capture(week_capture.__name__, resume_s, self._total_s, STALE_BOOT_ID)
        harness.start_detect()
        self._play_until(750)
        with harness.lock_store():
            self._play_until(850)
            harness.stop_process("detect", signal.SIGTERM)
        harness.start_detect()
        self._play_until(950)
        harness.stop_process("detect")
        harness.start_detect()

    def _inject_cycle_faults(self, cycle, start_s):
        """Inject the faults in an encounter. The signal and clock faults are in the capture."""
        harness = self._harness
        self._webhook.is_available = cycle % 2 == 0
        for offset_s, fault in (
            (1050, harness.fill_disk),
            (1250, harness.lock_store),
            (1450, harness.stall_log),
        ):
            self._play_until(start_s + offset_s)
            with fault():
                self._play_until(start_s + offset_s + 150)
        with harness.suspend_process("detect"):
            time.sleep(1)
        self._play_until(start_s + 1850)
        if cycle % 2 == 0:
            harness.corrupt_store()
        else:
            harness.delete_store(with_directory=cycle % 4 == 1)
        self._play_until(start_s + CYCLE_S // 2)
        self._webhook.is_available = True

    def _play_until(self, time_s):
        processes = self._harness.processes
        while (now_s := self._harness.get_progress_s()) < min(time_s, self._total_s):
            for role, process in processes.items():
                assert process.poll() is None, f"{role} exited at {now_s} s"
                self.usage[role][now_s // HOUR_S].append(measure_usage(process))
            time.sleep(0.05 if time_s - now_s < 500 else 0.5)


def summarize_usage(by_hour, total_s):
    hours = [by_hour[hour] for hour in sorted(by_hour) if 1 <= hour < total_s // HOUR_S]
    memory = [statistics.median(mb for mb, _ in hour) for hour in hours]
    return {
        "second_hour_mb": round(memory[0], 1),
        "last_hour_mb": round(memory[-1], 1),
        "worst_hour_mb": round(max(memory), 1),
        "descriptors": [statistics.median(n for _, n in hours[index]) for index in (0, -1)],
    }


def summarize_run(harness, webhook, total_s):
    states = Counter(map(get_state_at, range(total_s)))
    offsets_s = [row["start_ns"] / 1e9 - BEGIN_S for row in harness.collect_rows()["segments"]]
    return harness.audit_store(total_s) | {
        "injected_s": {state: states[state] for state in ("lost", "nan")},
        "segments_left_on_stale_clock": sum(offset_s < -HOUR_S for offset_s in offsets_s),
        "expected_encounters": -(-total_s // CYCLE_S),
        "start_notifications": sum("Orcas heard" in title for title in webhook.titles),
        "end_notifications": sum("Encounter ended" in title for title in webhook.titles),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--model", type=Path, default=BUNDLED_DETECTOR)
    parser.add_argument("--threshold", type=float)
    options = parser.parse_args()
    total_s = round(options.days * 24 * HOUR_S)
    if total_s < 3 * HOUR_S:
        parser.error("--days must be at least 0.125, so that there are two hours to compare")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    detect = {"model": options.model.absolute(), "behavior_model": SIMULATED_BEHAVIOR_MODEL}
    detect |= {"threshold": options.threshold} if options.threshold else {}
    source, webhook, start_s = {"simulator_seed": 0, "unpaced": True}, Webhook(), time.monotonic()
    with tempfile.TemporaryDirectory() as name, serve_http(webhook) as webhook.address:
        settings = {"detect": detect, "notify": webhook.channel, "records": {"clips_gb": 0.2}}
        with closing(StationHarness(Path(name), source, **settings)) as harness:
            run = EnduranceRun(harness, webhook, total_s)
            run.run_script()
        results = {
            "model": load_model(options.model).hash,
            "rate_hz": RATE_HZ,
            "times_real_time": round(total_s / (time.monotonic() - start_s)),
            "cpu_ms_per_s": round(1000 * sum(os.times()[2:4]) / total_s, 2),
            **summarize_run(harness, webhook, total_s),
            **{role: summarize_usage(hours, total_s) for role, hours in run.usage.items()},
        }
    print(json.dumps(results, indent=2))
    keys = "expected_encounters", "encounters", "start_notifications", "end_notifications"
    is_consistent = len({results[key] for key in keys}) == 1
    has_passed = has_passed_audit(results) and not results["segments_left_on_stale_clock"]
    sys.exit(0 if has_passed and is_consistent else 1)


if __name__ == "__main__":
    main()
