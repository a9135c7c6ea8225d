"""Mix kills, stalls, disk faults and clock steps at random, and check the station's invariants.

    python -m benchmarks.endurance.randomized [--minutes 30] [--seed 0]

The station must not show "listening" without usable audio, lose an announced segment, or leave a
second unaccounted for. The exit code is 1 if it does. The seed fixes the sequence of faults.
Only this run's processes and temporary directory are affected, and the clock is simulated.
"""

import argparse
import json
import math
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from benchmarks.endurance import random_capture
from benchmarks.endurance.harness import StationHarness, has_passed_audit
from benchmarks.endurance.random_capture import PHASE_S, SPEED, USABLE_STATES, get_phase_state
from orca_monitor.transport.sockets import EventSubscriber
from tests.support.clocked_capture import BEGIN_S
from tests.support.command import get_metric_value
from tests.support.tone_detector import write_tone_detector

MAX_FAULT_DELAY_S = 60
"""In audio time: how soon a signal fault must be shown."""
MAX_OUTAGE_DELAY_S = 10
"""In wall time: how soon an absence of audio must be shown."""
POLL_INTERVAL_S = 0.5


class RandomizedRun:
    """`checks` counts the observations of `listening` by what was expected and what was shown."""

    def __init__(self, harness, seed):
        self._harness, self._seed, self._rng = harness, seed, random.Random(seed)
        self._zero_s, self._boot_count = time.monotonic(), 0
        self._audio_time_s = self._resume_time_s = self._zero_s
        self._progress_s, self._is_detect_running = 0, True
        self._subscriber = EventSubscriber(f"ipc://{harness.station.data_directory}/sockets/events")
        self.checks, self.fault_counts, self.violations = Counter(), Counter(), []

    def run_faults(self, duration_s):
        harness = self._harness
        self._set_clock(0)
        self._start_capture()
        harness.start_detect()
        self._observe_until(lambda: harness.announced_ids)
        while time.monotonic() - self._zero_s < duration_s:
            self._inject_episode()
        self._observe_until(self._has_new_audio(1))
        harness.stop_process("capture", signal.SIGTERM)
        self._observe(5)
        harness.stop_process("detect", signal.SIGTERM)
        self._subscriber.close()

    def _inject_episode(self):
        """Inject one fault, usually during a second one, and then let the station recover."""
        harness, rng = self._harness, self._rng
        conditions = {
            "nothing": nullcontext,
            "full disk": harness.fill_disk,
            "locked store": harness.lock_store,
            "stalled log": harness.stall_log,
        }
        faults = {
            "kill detect": lambda: self._restart_detect(signal.SIGKILL),
            "stop detect": lambda: self._restart_detect(signal.SIGTERM),
            "stall detect": self._stall_detect,
            "kill capture": self._restart_capture,
            "stall capture": self._stall_capture,
            "step clock": self._step_clock,
            "stale reboot": self._reboot,
            "delete store": lambda: harness.delete_store(with_directory=rng.random() < 0.5),
            "corrupt store": harness.corrupt_store,
        }
        fault, condition = rng.choice(list(faults)), rng.choice(list(conditions))
        # A power loss discards what could not be written, and the lock is on the old store.
        if fault.endswith("store") or (fault == "stale reboot" and condition != "stalled log"):
            condition = "nothing"
        self.fault_counts.update([fault, condition])
        print(f"{self._get_elapsed_s():6.0f} s: {fault} during {condition}", file=sys.stderr)
        with conditions[condition]():
            self._observe(rng.uniform(0, 5))
            faults[fault]()
            self._observe(rng.uniform(0, 5))
        self._observe_until(lambda: harness.metrics_url)
        self._observe(rng.uniform(5, 10))

    def _restart_detect(self, signal_number):
        with self._pause_checks():
            self._harness.stop_process("detect", signal_number)
            self._observe(self._rng.uniform(0, 10))
            self._harness.start_detect()

    def _stall_detect(self):
        with self._pause_checks(), self._harness.suspend_process("detect"):
            self._observe(self._rng.uniform(1, 20))

    def _restart_capture(self):
        self._harness.stop_process("capture")
        self._observe(self._rng.uniform(0, 20))
        self._start_capture()

    def _stall_capture(self):
        with self._harness.suspend_process("capture"):
            self._observe(self._rng.uniform(1, 20))

    def _step_clock(self):
        for error_s in (self._rng.choice([-3600, -30, 30, 3600]), 0):
            self._observe_until(self._has_new_audio(10))
            self._set_clock(error_s)
        self._observe_until(self._has_new_audio(10))

    def _reboot(self):
        with self._pause_checks():
            self._harness.close()
            self._boot_count += 1
            self._set_clock(-self._rng.uniform(600, 5 * 86_400) // 1, is_synchronized=False)
            self._start_capture()
            self._harness.start_detect()
        self._observe_until(self._has_new_audio(self._rng.randint(3, 40)))
        self._set_clock(0)
        self._observe_until(self._has_new_audio(3))

    def _start_capture(self):
        arguments = self._seed, self._zero_s, self._boot_count
        self._harness.start_capture(random_capture.__name__, *arguments)

    def _set_clock(self, error_s, is_synchronized=True):
        (path := self._harness.directory / "clock.tmp").write_text(
            json.dumps([error_s, is_synchronized])
        )
        path.replace(path.with_name(random_capture.CLOCK_NAME))

    def _has_new_audio(self, duration_s):
        due_s = self._get_elapsed_s() * SPEED + duration_s
        return lambda: self._progress_s >= due_s

    def _get_elapsed_s(self):
        return time.monotonic() - self._zero_s

    @contextmanager
    def _pause_checks(self):
        """Detect shows nothing while it is down. Afterward it analyzes the audio that it missed."""
        self._is_detect_running, self._resume_time_s = False, math.inf
        yield
        self._is_detect_running = True

    def _observe(self, duration_s):
        deadline_s = time.monotonic() + duration_s
        self._observe_until(lambda: time.monotonic() >= deadline_s)

    def _observe_until(self, condition):
        harness, deadline_s = self._harness, time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline_s, "the station has not recovered"
            time.sleep(POLL_INTERVAL_S)
            if (progress_s := harness.get_progress_s()) > self._progress_s:
                self._progress_s, self._audio_time_s = progress_s, time.monotonic()
            shown = self._receive_statuses()
            if self._is_detect_running:
                assert harness.processes["detect"].poll() is None, "detect has exited"
                if shown:
                    self._resume_time_s = min(self._resume_time_s, time.monotonic())
                if url := harness.metrics_url:
                    with suppress(OSError):
                        shown.append(bool(get_metric_value(url, "orca_listening")))
                for is_listening in shown:
                    self._check_listening(is_listening)

    def _receive_statuses(self):
        events = self._subscriber.receive_events()
        self._harness.announced_ids.update(
            event["id"] for event in events if event["event"] in ("segment_started", "segment")
        )
        return [event["listening"] for event in events if event["event"] == "status"]

    def _check_listening(self, is_listening):
        now_s, last_s = time.monotonic(), self._progress_s - 1
        phases = (max(last_s - MAX_FAULT_DELAY_S, 0) // PHASE_S, max(last_s, 0) // PHASE_S)
        states = [get_phase_state(self._seed, phase) for phase in phases]
        if now_s - self._resume_time_s < MAX_OUTAGE_DELAY_S:
            situation = "catching up"
        elif now_s - self._audio_time_s > MAX_OUTAGE_DELAY_S:
            situation = "no audio"
        elif not any(state in (*USABLE_STATES, "lost") for state in states):
            situation = "unusable audio"
        else:
            situation = "usable or recently usable audio"
        self.checks[f"{situation}: {'listening' if is_listening else 'not listening'}"] += 1
        if is_listening and situation in ("no audio", "unusable audio"):
            self.violations.append(f"{self._get_elapsed_s():.1f} s: listening with {situation}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        model = write_tone_detector(Path(name) / "tone.onnx", with_species=True)
        detect, source = (
            {"model": model, "call_type_model": False},
            {"simulator_seed": 0, "speed": SPEED},
        )
        with closing(StationHarness(Path(name), source, detect=detect)) as harness:
            run = RandomizedRun(harness, options.seed)
            run.run_faults(60 * options.minutes)
        first = harness.collect_rows()["listening"][0]
        elapsed_s = harness.get_progress_s() - round(first["start_ns"] / 1e9 - BEGIN_S)
        results = {
            "seed": options.seed,
            "faults": dict(run.fault_counts),
            "checks": dict(sorted(run.checks.items())),
            "violations": run.violations,
            **harness.audit_store(elapsed_s),
        }
    print(json.dumps(results, indent=2))
    sys.exit(0 if has_passed_audit(results) and not run.violations else 1)


if __name__ == "__main__":
    main()
