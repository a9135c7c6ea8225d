"""Fill a data directory with synthetic records for one month at the maximum segment rate.

It also has a year of band levels from two channels, and a click train every 13 s of the month.
"""

import json
import sqlite3
import time
from collections import Counter
from contextlib import closing
from itertools import product

import numpy as np
import soundfile

from orca_monitor.dsp.band_levels import sum_call_band_db
from orca_monitor.simulator.scene import BEHAVIOR_PROFILES, simulate_scene
from orca_monitor.storage.schema import AGGREGATES_MIGRATION, MIGRATIONS, STORE_NAME, migrate_schema

SOURCE, STREAM, RATE_HZ = "hydrophone", 1, 48_000
DAY_S = 86_400
CLICK_TRAIN_COUNT, BAND_LEVEL_DAYS, BAND_COUNT = 200_000, 365, 31
NOTE_COUNT = 2_000
CLIP_PERCENTAGE, REVIEW_PERCENTAGE = 5, 2
"""These shares of the segments, the latest ones, have a clip and a review."""
MIN_SEGMENT_COUNT = 1_000
"""With fewer, the last hour would have no segment to show."""
CALL_TYPES = [f"S{index:02}" for index in range(1, 25)] + ["unknown"]
BEHAVIORS = [*BEHAVIOR_PROFILES, "unknown"]


def make_segment_id(start_s):
    return f"{SOURCE}-{STREAM:010}-{round(start_s * RATE_HZ):014}"


def insert_rows(connection, table, rows):
    rows = iter(rows)
    if first_row := next(rows, None):
        statement = (
            f"INSERT INTO {table} ({', '.join(first_row)}) VALUES (:{', :'.join(first_row)})"
        )
        connection.execute(statement, first_row)
        connection.executemany(statement, rows)


class RowFactory:
    """Creates rows of one stream that started `duration_s` ago."""

    def __init__(self, duration_s):
        self.origin_ns, self.rng = time.time_ns() - duration_s * 10**9, np.random.default_rng(0)

    def make_row(self, start_s, end_s, /, **columns):
        start_ns, end_ns = (self.origin_ns + round(time_s * 1e9) for time_s in (start_s, end_s))
        return {
            "source": SOURCE,
            "stream": STREAM,
            "start_ns": start_ns,
            "end_ns": end_ns,
        } | columns

    def make_interval(self, start_s, end_s, **columns):
        return self.make_row(start_s, end_s, start_s=start_s, end_s=end_s, **columns)

    def make_segment(self, start_s, duration_s, behavior, types, suppressed=None):
        probabilities = dict.fromkeys(BEHAVIOR_PROFILES, 0.25)
        step_s = duration_s / len(types)
        calls = [
            {
                "start_s": call_start_s,
                "end_s": call_start_s + 0.8 * step_s,
                "label": label,
                "score": 0.9,
            }
            for index, label in enumerate(types)
            for call_start_s in [start_s + index * step_s]
        ]
        return self.make_interval(
            *(start_s, start_s + duration_s),
            id=make_segment_id(start_s),
            **{"channel": 1, "score": self.rng.uniform(0.6, 1), "continues": 0, "simulated": 1},
            behavior=json.dumps(
                {"label": behavior, "probabilities": probabilities, "simulated": True}
            ),
            **{"model": "simulated", "calls": json.dumps(calls), "suppressed": suppressed},
        )

    def make_encounter(self, start_s, end_s, segments, fractions):
        return self.make_row(
            *(start_s, end_s),
            id=f"{SOURCE}-{STREAM:010}-e{round(start_s * 1000):012}",
            **{"segments": segments, "sound_s": 4 * segments, "score": 0.99, "simulated": 1},
            behavior=json.dumps({"shares": fractions, "seconds": {}, "simulated": True}),
            call_types=json.dumps(Counter(self.rng.choice(CALL_TYPES, 2 * segments).tolist())),
            end_reason="quiet",
        )

    def make_clip(self, start_s, name):
        file_columns = {"path": f"clips/{name}.flac", "bytes": 1, "offset_s": 2.0}
        return self.make_row(start_s - 2, start_s + 8, id=make_segment_id(start_s), **file_columns)


def write_clips(data_directory):
    """Write a typical clip (10 s) and one of the maximum duration (94 s), as a station does."""
    (data_directory / "clips").mkdir(parents=True)
    samples = simulate_scene(np.random.default_rng(1), RATE_HZ, "socializing").samples[RATE_HZ:, 0]
    for name, seconds in ("typical", 10), ("longest", 94):
        clip_samples = np.resize(samples, seconds * RATE_HZ)
        path = data_directory / f"clips/{name}.flac"
        soundfile.write(path, clip_samples, RATE_HZ, "PCM_24", compression_level=0)


def add_measurements(connection, factory, duration_s):
    """Add the rows and columns that the schema before the migration does not have."""
    spectra_db = factory.rng.normal(-70, 6, (1_000, BAND_COUNT)).round(1).tolist()
    levels = [
        {"levels_dbfs": json.dumps(spectrum), "call_band_dbfs": sum_call_band_db(spectrum)}
        for spectrum in spectra_db
    ]
    minutes = (
        factory.make_interval(time_s, time_s + 60, channel=channel, **levels[index % len(levels)])
        for index, (time_s, channel) in enumerate(
            product(range(duration_s - BAND_LEVEL_DAYS * DAY_S, duration_s, 60), (1, 2))
        )
    )
    insert_rows(connection, "band_levels", minutes)
    train = {"channel": 1, "click_count": 20, "median_interval_s": 0.1}
    trains = (
        factory.make_interval(time_s, time_s + 2, kind=("slow", "fast", "buzz")[index % 3], **train)
        for index, time_s in enumerate(np.linspace(0, duration_s, CLICK_TRAIN_COUNT).tolist())
    )
    insert_rows(connection, "click_trains", trains)
    rates = {"calls_per_minute": 20, "whistles_per_minute": 20}
    connection.execute(
        "UPDATE encounters SET population = 'southern_resident', activity = ?",
        [json.dumps(rates | {"click_train_count": 80, "buzz_count": 27})],
    )
    connection.execute(
        "UPDATE segments SET pulsed_call_count = 1, whistle_count = 1, bearing_deg = rowid % 180, "
        "bearing_error_deg = 2 WHERE id IN (SELECT id FROM clips)"
    )


def create_database(data_directory, segment_count):
    """Return the duration in seconds of the schema migration that adds the aggregates."""
    write_clips(data_directory)
    duration_s = 31 * DAY_S
    factory, starts = (
        RowFactory(duration_s),
        np.linspace(10, duration_s - 10, segment_count).tolist(),
    )
    clip_count, review_count = (
        segment_count * percentage // 100 for percentage in (CLIP_PERCENTAGE, REVIEW_PERCENTAGE)
    )
    behaviors = factory.rng.choice(BEHAVIORS, segment_count).tolist()
    types = factory.rng.choice(CALL_TYPES, (segment_count, 2)).tolist()
    segments = (
        factory.make_segment(
            start_s, 0.6, behaviors[index], types[index], None if index % 10 else "filter"
        )
        for index, start_s in enumerate(starts)
    )
    reviews = (
        {"id": make_segment_id(start_s), "verdict": "confirmed" if index % 9 else "rejected"}
        for index, start_s in enumerate(starts[-review_count:])
    )
    notes = (
        factory.make_row(time_s, time_s + 600)
        for time_s in np.linspace(0, duration_s - 900, NOTE_COUNT).tolist()
    )
    interval_starts_s, fractions = range(0, duration_s, 1_200), dict.fromkeys(BEHAVIORS, 0.2)
    previous_version = MIGRATIONS.index(AGGREGATES_MIGRATION)
    with closing(sqlite3.connect(data_directory / STORE_NAME)) as connection:
        connection.executescript(
            f"{''.join(MIGRATIONS[:previous_version])} PRAGMA user_version = {previous_version};"
        )
        with connection:
            insert_rows(connection, "segments", segments)
            insert_rows(
                connection,
                "clips",
                (factory.make_clip(time_s, "typical") for time_s in starts[-clip_count:]),
            )
            insert_rows(connection, "clips", [factory.make_clip(starts[0], "longest")])
            insert_rows(connection, "reviews", (review | {"reviewed_ns": 0} for review in reviews))
            insert_rows(
                connection,
                "encounters",
                (
                    factory.make_encounter(time_s, time_s + 290, 99, fractions)
                    for time_s in interval_starts_s
                ),
            )
            effort_columns = {"fault": None, "simulated": 1}
            insert_rows(
                connection,
                "listening",
                (
                    factory.make_interval(time_s, time_s + 1_190, **effort_columns)
                    for time_s in interval_starts_s
                ),
            )
            gaps = (
                factory.make_interval(time_s + 1_190, time_s + 1_200, cause="lost")
                for time_s in interval_starts_s
            )
            insert_rows(connection, "gaps", gaps)
            connection.executemany(
                "INSERT INTO notes (source, start_ns, end_ns, behaviors) "
                "VALUES (:source, :start_ns, :end_ns, 'milling')",
                notes,
            )
            insert_rows(connection, "checkpoints", [{"source": SOURCE, "state": "{}"}])
        connection.execute("PRAGMA journal_mode = WAL")
        migration_start_s = time.perf_counter()
        migrate_schema(connection, data_directory)
        migration_s = time.perf_counter() - migration_start_s
        with connection:
            add_measurements(connection, factory, duration_s)
    return migration_s
