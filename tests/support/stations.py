"""Write a station's settings, and read its store."""

import json
import sqlite3
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
NOON = "2026-06-01T12:00:00Z"
NOON_NS = int(datetime.fromisoformat(NOON).timestamp()) * 10**9


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(value, default=str)


class Station:
    """A settings file and data directory, isolated from every other station."""

    def __init__(self, directory, name, *sources, **settings):
        self.data_directory = directory / name
        self.config = "--config", directory / f"{name}.toml"
        table = {
            "data_dir": self.data_directory,
            "metrics": {"port": 0},
            "sources": list(sources),
        } | settings
        self.config[1].write_text("".join(f"{k} = {format_toml(v)}\n" for k, v in table.items()))

    def get_rows(self, table, order="start_ns"):
        """Return the table's rows, or an empty list until detect has created the store."""
        uri = f"file:{self.data_directory}/station.sqlite?mode=ro"
        with (
            suppress(sqlite3.OperationalError),
            closing(sqlite3.connect(uri, uri=True)) as store,
        ):
            store.row_factory = sqlite3.Row
            return [dict(row) for row in store.execute(f"SELECT * FROM {table} ORDER BY {order}")]
        return []

    def get_total_duration_s(self, table):
        return sum(row["end_s"] - row["start_s"] for row in self.get_rows(table))

    def is_store_intact(self):
        with closing(sqlite3.connect(self.data_directory / "station.sqlite")) as store:
            return store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def make_replay_source(file, **options):
    """Return an unpaced source that plays `file` with timestamps that start at `NOON`."""
    return {"file": file, "unpaced": True, "start_time": NOON} | options
