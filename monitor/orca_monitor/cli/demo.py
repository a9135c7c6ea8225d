"""Run a simulated station in a temporary directory, with a live view on a terminal."""

import json
import os
import select
import sys
import tempfile
import threading
from collections import deque
from contextlib import chdir, closing

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from orca_monitor.console.child import run_console_subprocess
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from orca_monitor.lifecycle import StopFlag, install_stop_handlers
from orca_monitor.output.formats import format_behavior
from orca_monitor.output.records import JsonObject
from orca_monitor.settings.loading import load_settings
from orca_monitor.settings.schema import Settings
from orca_monitor.station.supervisor import run_station
from orca_monitor.transport.sockets import EVENTS_ADDRESS, EventSubscriber

SEED = 0
TITLE = "A simulated station: the audio and the behavior labels are synthetic. Ctrl-C stops it."
_BARS = "▁▂▃▄▅▆▇█"
_TRACE_LENGTH = 64


def run_demo(duration_s: float | None, metrics_port: int, console_port: int) -> None:
    stop = install_stop_handlers()
    with tempfile.TemporaryDirectory(prefix="orca-demo-") as directory, chdir(directory):
        settings = load_settings(
            None,
            data_dir=directory,
            sources=[{"name": "simulator", "simulator_seed": SEED, "duration_s": duration_s}],
            detect={"behavior_model": SIMULATED_BEHAVIOR_MODEL},
            metrics={"port": metrics_port},
        )
        with run_console_subprocess(settings.data_dir, console_port, "simulator") as url:
            print(f"Console: {url}", file=sys.stderr, flush=True)
            if sys.stdout.isatty():
                _run_with_live_view(settings, stop)
            else:
                threading.Thread(target=_stop_when_output_closes, args=(stop,), daemon=True).start()
                run_station(settings, stop)


def _stop_when_output_closes(stop: StopFlag) -> None:
    """Request `stop` when standard output closes, because the log is a demo's only output."""
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    poller.poll()
    stop.request()


class LiveView:
    """Prints finished segments above a trace of the latest scores."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._scores: deque[float] = deque([0.0] * _TRACE_LENGTH, _TRACE_LENGTH)
        self._threshold, self._analyzed_s = 1.0, 0.0
        self._is_segment_open = False

    def handle_event(self, event: JsonObject) -> None:
        match event["event"]:
            case "detect_started":
                self._threshold = event["threshold"]
                self._console.print(f"Metrics: {event['metrics']}\n")
            case "scores":
                self._scores.extend(event["scores"])
                self._analyzed_s = event["end_s"][-1]
            case "segment_started":
                self._is_segment_open = True
            case "segment":
                self._is_segment_open = False
                self._console.print(
                    Text.assemble(
                        ("orca", "bold cyan"),
                        f" {event['start_s']:6.1f} to {event['end_s']:6.1f} s",
                        f"   score {event['score']:.2f}   behavior: {format_behavior(event)}",
                    )
                )
            case "gap":
                self._console.print(f"gap  {event['start_s']:6.1f} to {event['end_s']:6.1f} s")

    def render_status(self) -> Group:
        trace = Text("orca score ")
        for score in list(self._scores):
            bar = _BARS[min(int(score * len(_BARS)), len(_BARS) - 1)]
            trace.append(bar, "cyan" if score >= self._threshold else "dim")
        state = ("orcas calling", "bold cyan") if self._is_segment_open else ("listening", "dim")
        return Group(trace, Text.assemble(f"{self._analyzed_s:8.0f} s ", state))


def _run_with_live_view(settings: Settings, stop: StopFlag) -> None:
    """Show the view instead of the log. The working directory must be the data directory."""
    console = Console(markup=False, highlight=False)
    console.print(TITLE, style="bold")
    view = LiveView(console)
    read_fd, write_fd = os.pipe()

    def read_log() -> None:
        with os.fdopen(read_fd) as lines:
            for line in lines:
                view.handle_event(json.loads(line))

    with closing(EventSubscriber(EVENTS_ADDRESS)) as subscriber:
        lock = threading.Lock()  # Rich renders from several threads; a socket is not thread-safe.

        def render_view() -> Group:
            with lock:
                for event in subscriber.receive_events():
                    if event["event"] == "scores":  # The log has the other events, losslessly.
                        view.handle_event(event)
            return view.render_status()

        with Live(
            console=console, get_renderable=render_view, refresh_per_second=4, transient=True
        ):
            log_reader = threading.Thread(target=read_log)
            log_reader.start()
            try:
                run_station(settings, stop, write_fd)
            finally:
                os.close(write_fd)
                log_reader.join()
