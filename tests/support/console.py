"""A console process with an HTTP client, and a fake of the station's event publisher."""

import sqlite3
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import httpx

from orca_monitor.transport.sockets import EventPublisher
from tests.support.command import BackgroundCommand
from tests.support.stations import NOON_NS

NOON_MS = NOON_NS // 10**6
HOUR_MS = 3_600_000
SOURCE, TONE_SOURCE = "hydrophone", "south"
IDLE_STATUS = {
    **{"event": "status", "source": SOURCE, "listening": True, "fault": None, "lag_s": 0.2},
    **{"simulated": False, "threshold": 0.5, "model": "0", "position": None, "encounter": None},
    **{"calling": False, "store_failing": False, "call_types": []},
    "channels": [{"level_dbfs": -40.0, "fault": None}],
}
"""The status event of a healthy source without detections."""


def read_console_url(command):
    line = command.process.stderr.readline()
    assert line.startswith("Console: http://"), line
    return line.split()[1]


class Console:
    def __init__(self, command, data_directory):
        self.command, self.data_directory = command, data_directory
        self.port = urlsplit(read_console_url(command)).port
        self.url = f"http://127.0.0.1:{self.port}/"
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=90)

    def get(self, path, **query):
        return self.client.get(f"api/{path}", params={"source": SOURCE} | query).raise_for_status()

    def get_segments(self, **query):
        return self.get("segments", **query).json()["segments"]

    def put_review(self, segment, verdict, *types, **fields):
        body = {"verdict": verdict, "types": types} | fields
        return self.client.put(f"api/segments/{segment['id']}/review", json=body)

    def get_reviews(self):
        """Return the verdict and cause of each reviewed segment, by ID."""
        rows = self.execute_sql("SELECT id, verdict, cause FROM reviews")
        return {segment_id: (verdict, cause) for segment_id, verdict, cause in rows}

    def post_note(self, start, end, *behaviors, **fields):
        body = {"source": SOURCE, "start": start, "end": end, "behaviors": behaviors}
        return self.client.post("api/notes", json=body | fields)

    def execute_sql(self, statement, *parameters):
        with (
            closing(
                sqlite3.connect(self.data_directory / "station.sqlite", timeout=30)
            ) as connection,
            connection,
        ):
            return connection.execute(statement, parameters).fetchall()


@contextmanager
def run_console(data_directory, *options, **command_options):
    arguments = "console", "--port", 0, *(options or ("--data-dir", data_directory))
    with BackgroundCommand(arguments, data_directory.parent, **command_options) as command:
        console = Console(command, data_directory)
        with console.client:
            yield console


@contextmanager
def publish_events(data_directory):
    """Yield a mutable list of events, which a thread publishes every 0.1 s."""
    events, stop_event = [], threading.Event()
    (data_directory / "sockets").mkdir(parents=True, exist_ok=True)

    def publish_until_stopped():
        with closing(EventPublisher(f"ipc://{data_directory}/sockets/events")) as publisher:
            while not stop_event.wait(0.1):
                for event in list(events):
                    publisher.publish_event(event)

    thread = threading.Thread(target=publish_until_stopped)
    thread.start()
    try:
        yield events
    finally:
        stop_event.set()
        thread.join()
