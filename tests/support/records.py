"""Write synthetic records to a data directory, without running a detector."""

import csv
import io
from datetime import datetime

from typer.testing import CliRunner

from orca_monitor.cli.app import app
from orca_monitor.storage.clips import Clip, encode_flac, write_clip_files
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from orca_monitor.timestamps import NS_PER_S, datetime_to_ns

SEGMENT_S, SEGMENT_INTERVAL_S = 2, 5


class RecordWriter:
    """Times are seconds after `start_time`. Rows belong to the last added recording, if any."""

    def __init__(self, directory, start_time, source="north"):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.store = directory, StoreWriter(directory / STORE_NAME)
        self._zero_ns = datetime_to_ns(datetime.fromisoformat(start_time))
        self._source, self._stream, self._stream_start_s = source, 0, 0
        self.store.upsert_row("checkpoints", {"source": source, "state": "{}"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.commit()
        self.store.close()

    def commit(self):
        assert self.store.commit(), self.store.failure

    def insert_row(self, table, **columns):
        statement = f"INSERT INTO {table} ({', '.join(columns)}) "
        placeholders = ", ".join("?" * len(columns))
        self.store.queue_statement(f"{statement} VALUES ({placeholders})", *columns.values())

    def add_recording(self, path, start_s, end_s, offset_s=0, has_time=True):
        self._stream, self._stream_start_s = self._stream + 1, start_s
        row = self._make_times(start_s, end_s) | {"path": path, "offset_s": offset_s}
        row |= {"rate_hz": 48_000, "fingerprint": "", "settings": "", "scanned_s": end_s - start_s}
        self.insert_row("recordings", has_time=has_time, **row)
        if has_time:
            self.add_effort(start_s, end_s)

    def add_effort(self, start_s, end_s, fault=None):
        row = self._make_interval(start_s, end_s) | {"fault": fault, "simulated": False}
        self.store.upsert_row("listening", row)

    def add_gap(self, start_s, end_s, cause):
        self.store.upsert_row("gaps", self._make_interval(start_s, end_s) | {"cause": cause})

    def add_band_levels(self, start_s, level_dbfs):
        row = self._make_interval(start_s, start_s + 60) | {"channel": 1, "levels_dbfs": []}
        self.store.upsert_row("band_levels", row | {"call_band_dbfs": level_dbfs})

    def add_segment(self, start_s, species="orca", score=0.9, **columns):
        """Return the segment's id."""
        row = self._make_interval(start_s, start_s + SEGMENT_S)
        row |= {"id": f"{self._source}-{row['start_ns']}", "channel": 1, "score": score}
        row |= {"continues": False, "simulated": False, "model": "synthetic"}
        row["species"] = {"label": species, "probabilities": {"orca": 0.0, species: 1.0}}
        row["suppressed"] = None if species == "orca" else "species"
        self.store.upsert_row("segments", row | columns)
        return row["id"]

    def add_encounter(self, start_s, segment_count=5, end_s=None, call_type="S01"):
        """Add an encounter with its segments, and return their ids."""
        starts_s = [start_s + index * SEGMENT_INTERVAL_S for index in range(segment_count)]
        row = self._make_times(start_s, starts_s[-1] + SEGMENT_S if end_s is None else end_s)
        row |= {"id": f"{self._source}-e{start_s}", "score": 0.9, "end_reason": "quiet"}
        row |= {"segments": segment_count, "sound_s": SEGMENT_S * segment_count, "simulated": False}
        self.store.upsert_row("encounters", row | {"call_types": {call_type: segment_count}})
        segment_ids = []
        for time_s in starts_s:
            offset_s = time_s - self._stream_start_s
            call = {"start_s": offset_s, "end_s": offset_s + 1, "label": call_type, "score": 0.9}
            segment_ids.append(self.add_segment(time_s, calls=[call]))
        return segment_ids

    def add_clip(self, segment_id, start_s, samples, rate_hz):
        row = self._make_times(start_s, start_s + len(samples) / rate_hz)
        row |= {"id": segment_id, "offset_s": 0.0}
        flac = encode_flac(Clip([samples], rate_hz, start_s))
        self.store.upsert_row("clips", write_clip_files(self.directory, row, flac, b""))

    def add_review(self, segment_id, verdict, cause=None):
        self.insert_row("reviews", id=segment_id, verdict=verdict, cause=cause, reviewed_ns=0)

    def add_stratum(self, min_score, population_count, verdicts):
        """Add a row of the validation sample for each verdict, where None is unreviewed."""
        for index, verdict in enumerate(verdicts):
            row = {"id": f"{self._source}-{min_score}-{index}", "source": self._source}
            row |= {"position": index, "min_score": min_score, "max_score": 1}
            self.insert_row("validation_samples", population_count=population_count, **row)
            if verdict:
                self.add_review(row["id"], verdict)

    def _make_times(self, start_s, end_s):
        start_ns, end_ns = (self._zero_ns + round(time_s * NS_PER_S) for time_s in (start_s, end_s))
        stream = {"source": self._source, "stream": self._stream}
        return stream | {"start_ns": start_ns, "end_ns": end_ns}

    def _make_interval(self, start_s, end_s):
        offsets = {"start_s": start_s - self._stream_start_s, "end_s": end_s - self._stream_start_s}
        return self._make_times(start_s, end_s) | offsets


def invoke_report(directory, *options):
    """Run `orca-monitor report` in this process, where its errors are exceptions."""
    arguments = list(map(str, ("report", "--data-dir", directory, *options)))
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_report_rows(directory, *options, format_name="csv"):
    text = invoke_report(directory, "--format", format_name, *options).stdout
    return list(csv.DictReader(io.StringIO(text), delimiter="," if format_name == "csv" else "\t"))
