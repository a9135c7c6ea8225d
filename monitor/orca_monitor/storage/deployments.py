"""Derive a scanned source's pauses and encounters from its stored recordings and segments.

They are rebuilt after each scan, so they do not depend on the order in which files were added.
"""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from orca_monitor.analysis.duty_cycle import MIN_PAUSE_NS, RecordedTimeline, find_encounters
from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.analysis.events import SUPPRESSED_BY_SPECIES
from orca_monitor.output.activity import create_activity_record
from orca_monitor.storage.encounters import create_sound_event, summarize_totals
from orca_monitor.storage.measurements import count_click_trains
from orca_monitor.storage.queries import Period, decode_row, open_transaction
from orca_monitor.storage.recordings import StoredRecording, get_recordings
from orca_monitor.storage.schema import Row
from orca_monitor.storage.writer import make_interval_row
from orca_monitor.timestamps import NS_PER_MS, NS_PER_S

NOT_RECORDING = "not_recording"
_SELECT_SEGMENTS = f"""
    SELECT s.*, NULL AS corrections FROM segments s CROSS JOIN recordings r USING (source, stream)
    WHERE s.source = ? AND r.has_time AND ifnull(s.suppressed = '{SUPPRESSED_BY_SPECIES}', true)
    ORDER BY s.start_ns
"""
_SELECT_TOTALS = """
    SELECT
        (SELECT count(DISTINCT path) FROM recordings WHERE source = ?1 AND scanned_s > 0),
        (SELECT total(end_s - start_s) FROM listening WHERE source = ?1 AND fault IS NULL),
        (SELECT count(*) FROM segments WHERE source = ?1 AND suppressed IS NULL),
        (SELECT count(*) FROM encounters WHERE source = ?1)
"""


class DeploymentTotals(NamedTuple):
    file_count: int
    effort_s: float
    segment_count: int
    encounter_count: int


def rebuild_deployment(data_dir: Path, source: str, rule: EncounterRule) -> DeploymentTotals:
    with open_transaction(data_dir) as store:
        recordings = [r for r in get_recordings(store) if r.source == source and r.has_time]
        encounters = list(_compute_encounters(store, recordings, rule)) if recordings else []
        store.execute("DELETE FROM gaps WHERE source = ? AND cause = ?", (source, NOT_RECORDING))
        store.execute("DELETE FROM encounters WHERE source = ?", [source])
        _insert_rows(store, "gaps", list(_find_pauses(recordings)))
        _insert_rows(store, "encounters", encounters)
        return DeploymentTotals(*store.execute(_SELECT_TOTALS, [source]).fetchone())


def _find_pauses(recordings: list[StoredRecording]) -> Iterator[Row]:
    latest_recording = None
    for recording in recordings:
        if latest_recording and recording.start_ns - latest_recording.end_ns >= MIN_PAUSE_NS:
            bounds_ns = (
                latest_recording.end_ns - latest_recording.start_ns,
                recording.start_ns - latest_recording.start_ns,
            )
            start_s, end_s = (bound_ns / NS_PER_S for bound_ns in bounds_ns)
            yield make_interval_row(latest_recording.origin, start_s, end_s, cause=NOT_RECORDING)
        if not latest_recording or recording.end_ns > latest_recording.end_ns:
            latest_recording = recording


def _compute_encounters(
    store: sqlite3.Connection, recordings: list[StoredRecording], rule: EncounterRule
) -> Iterator[Row]:
    source, last_ns = recordings[0].source, max(recording.end_ns for recording in recordings)
    timeline = RecordedTimeline((recording.start_ns, recording.end_ns) for recording in recordings)
    segments = (
        (
            create_sound_event(row, timeline.convert_to_recorded_s(row["start_ns"])),
            not row["suppressed"],
        )
        for row in map(decode_row, store.execute(_SELECT_SEGMENTS, [source]))
    )
    for encounter in find_encounters(segments, rule, timeline):
        start_ns, end_ns = map(timeline.convert_to_time_ns, (encounter.start_s, encounter.end_s))
        query = (
            "SELECT * FROM segments WHERE source = ? AND start_ns >= ? ORDER BY start_ns LIMIT 1"
        )
        first_row = decode_row(store.execute(query, (source, start_ns - NS_PER_MS)).fetchone())
        end_reason, session_end_ns = "quiet", timeline.get_session_end_ns(start_ns)
        if session_end_ns - end_ns < rule.quiet_s * NS_PER_S:
            end_reason = "source_ended" if session_end_ns == last_ns else "not_listening"
        # As on a station, click trains count until the encounter closes.
        open_period = Period(start_ns, min(end_ns + round(rule.quiet_s * NS_PER_S), session_end_ns))
        encounter.click_train_count, encounter.buzz_count = count_click_trains(
            store, source, open_period
        )
        behavior = first_row["behavior"] and {"simulated": encounter.budget.simulated}
        yield summarize_totals(encounter, behavior) | {
            "id": f"{source}-{first_row['stream']:010}-e{round(first_row['start_s'] * 1000):012}",
            "source": source,
            "stream": first_row["stream"],
            "start_ns": first_row["start_ns"],
            "end_ns": end_ns,
            "simulated": False,
            "end_reason": end_reason,
            "rule": asdict(rule),
            "activity": create_activity_record(encounter),
        }


def _insert_rows(store: sqlite3.Connection, table: str, rows: list[Row]) -> None:
    if rows:
        columns = f"({', '.join(rows[0])}) VALUES ({', '.join('?' * len(rows[0]))})"
        values = ([json.dumps(v) if isinstance(v, dict) else v for v in r.values()] for r in rows)
        store.executemany(f"INSERT OR REPLACE INTO {table} {columns}", values)
