"""A station in a temporary directory, and faults that affect only its processes and files."""

import fcntl
import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

from benchmarks.endurance.scripted_capture import PROGRESS_NAME, SETTINGS_NAME
from orca_monitor.storage.schema import PRIMARY_KEYS, STORE_NAME
from tests.support.command import COMMAND
from tests.support.stations import REPOSITORY_ROOT, Station
from tests.support.stores import zero_root_page

EXIT_TIMEOUT_S = 120
PIPE_BYTES = 4096
AUDITED_TABLES = "segments", "encounters", "listening", "gaps"


class StationHarness:
    """Runs capture and detect as a service manager would, and reads detect's log."""

    def __init__(self, directory, source, **settings):
        self.directory, self.processes, self.metrics_url = directory, {}, None
        self.station = Station(directory, SETTINGS_NAME.removesuffix(".toml"), source, **settings)
        self.store_path = self.station.data_directory / STORE_NAME
        self.event_counts, self.announced_ids = Counter(), set()
        self._rows = {table: {} for table in AUDITED_TABLES}
        self._is_disk_full, self._is_log_read = False, threading.Event()
        self._is_log_read.set()

    def start_capture(self, module, *arguments):
        main = f"import sys; sys.path[0] = {str(REPOSITORY_ROOT)!r}; import {module} as m; m.main()"
        command = [sys.executable, "-c", main, *map(str, arguments)]
        process = subprocess.Popen(command, cwd=self.directory, stdout=subprocess.DEVNULL)
        self.processes["capture"] = process

    def start_detect(self, read_log=True):
        """Without `read_log`, the log's reader has already exited."""
        process = subprocess.Popen(
            [COMMAND, "detect", *self.station.config], stdout=subprocess.PIPE
        )
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.processes["detect"], self.metrics_url = process, None
        self._apply_file_size_limit()
        if read_log:
            threading.Thread(target=self._read_log, args=(process,), daemon=True).start()
        else:
            process.stdout.close()

    def stop_process(self, role, signal_number=signal.SIGKILL):
        process = self.processes[role]
        process.send_signal(signal_number)
        exit_code = process.wait(EXIT_TIMEOUT_S)
        assert signal_number == signal.SIGKILL or exit_code == 0, f"{role}: {exit_code=}"

    def close(self):
        for role in self.processes:
            self.stop_process(role)

    def get_progress_s(self):
        """Return the true time up to which audio has been published."""
        with suppress(OSError, ValueError):
            return int((self.directory / PROGRESS_NAME).read_bytes())
        return 0

    @contextmanager
    def suspend_process(self, role):
        self.processes[role].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[role].send_signal(signal.SIGCONT)

    @contextmanager
    def fill_disk(self):
        """Make every file write of detect fail."""
        self._is_disk_full = True
        self._apply_file_size_limit()
        yield
        self._is_disk_full = False
        self._apply_file_size_limit()

    @contextmanager
    def lock_store(self):
        with closing(sqlite3.connect(self.store_path, timeout=60)) as store:
            store.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def stall_log(self):
        self._is_log_read.clear()
        yield
        self._is_log_read.set()

    def delete_store(self, with_directory=False):
        """The rows that the deletion itself removes still count as stored."""
        with self.suspend_process("detect"):
            time.sleep(0.1)  # Let a system call in progress finish.
            self.collect_rows()
            if with_directory:  # In one step, since capture recreates it within a second.
                shutil.rmtree(self.station.data_directory.rename(self.directory / "deleted"))
            for path in self.station.data_directory.glob(f"{STORE_NAME}*"):
                path.unlink()

    def corrupt_store(self):
        """Zero a page of an index, so that every row can be salvaged."""
        zero_root_page(self.store_path, "segments_by_time")

    def collect_rows(self):
        """Return the rows of each audited table, including those of deleted stores."""
        for table, rows in self._rows.items():
            for row in self.station.get_rows(table, "rowid"):
                rows[tuple(row[column] for column in PRIMARY_KEYS[table])] = row
        return {table: list(rows.values()) for table, rows in self._rows.items()}

    def audit_store(self, elapsed_s):
        """Compare the stored rows with the elapsed time and the announcements."""
        rows, gaps_s = self.collect_rows(), Counter()
        for row in rows["gaps"]:
            gaps_s[row["cause"]] += row["end_s"] - row["start_s"]
        analyzed_s = sum(row["end_s"] - row["start_s"] for row in rows["listening"])
        return {
            "elapsed_s": elapsed_s,
            "analyzed_s": round(analyzed_s, 3),
            "gaps_by_cause_s": {cause: round(total_s, 3) for cause, total_s in gaps_s.items()},
            "unaccounted_s": round(elapsed_s - analyzed_s - gaps_s.total(), 3),
            "segments": len(rows["segments"]),
            "announced_segments": len(self.announced_ids),
            "lost_segments": sorted(self.announced_ids - {row["id"] for row in rows["segments"]}),
            "encounters": len(rows["encounters"]),
            "encounters_without_duration": sum(
                row["end_ns"] <= row["start_ns"] for row in rows["encounters"]
            ),
            "is_store_intact": self.station.is_store_intact(),
            "events": dict(sorted(self.event_counts.items())),
        }

    def _apply_file_size_limit(self):
        limits = 1 if self._is_disk_full else resource.RLIM_INFINITY, resource.RLIM_INFINITY
        resource.prlimit(self.processes["detect"].pid, resource.RLIMIT_FSIZE, limits)

    def _read_log(self, process):
        with process.stdout as lines:
            for line in lines:
                if not line.endswith(b"\n"):  # The process was killed inside a write.
                    return
                event = json.loads(line)
                self.event_counts[event["event"]] += 1
                if event["event"] == "detect_started" and process is self.processes["detect"]:
                    self.metrics_url = event["metrics"]
                elif event["event"] in ("segment_started", "segment"):
                    self.announced_ids.add(event["id"])
                self._is_log_read.wait()


def has_passed_audit(results):
    is_complete = abs(results["unaccounted_s"]) < 0.01 and not results["lost_segments"]
    return is_complete and results["is_store_intact"] and not results["encounters_without_duration"]
