import base64
import json
import sqlite3
from collections import Counter

import numpy as np
import pytest

from orca_monitor.console.history import summarize_history
from orca_monitor.console.noise import get_latest_noise
from orca_monitor.storage.queries import Period
from orca_monitor.storage.schema import migrate_schema
from tests.support.stations import NOON_NS

HOUR_NS = 3_600 * 10**9


@pytest.fixture
def connection(tmp_path):
    connection = sqlite3.connect(":memory:")
    migrate_schema(connection, tmp_path)
    connection.row_factory = sqlite3.Row
    yield connection
    connection.close()


def insert_segment(connection, index, start_ns, behavior=None, calls=None, suppressed=None):
    connection.execute(
        "INSERT INTO segments (id, source, stream, start_ns, end_ns, start_s, end_s, channel, "
        "score, continues, simulated, model, behavior, calls, suppressed) "
        "VALUES (?, 'a', 1, ?, ?, 0, 2, 1, 1, 0, 0, '', ?, ?, ?)",
        (index, start_ns, start_ns + 2 * 10**9, behavior, calls, suppressed),
    )


def insert_minutes(connection, minutes, level_dbfs, channel=1, sensitivity_db=None, band_count=3):
    levels = json.dumps([level_dbfs] * band_count)
    connection.executemany(
        "INSERT INTO band_levels VALUES ('a', 1, ?1, 0, ?1, ?1 + 60000000000, ?2, ?3, ?4, ?5)",
        [
            (NOON_NS + minute * HOUR_NS // 60, channel, levels, level_dbfs, sensitivity_db)
            for minute in minutes
        ],
    )


def summarize_hours(connection, start_hour, end_hour):
    period = Period(NOON_NS + start_hour * HOUR_NS, NOON_NS + end_hour * HOUR_NS)
    return summarize_history(connection, "a", period, period.end_ns)


def sum_bins(history, kind):
    return sum((Counter(time_bin.get(kind, {})) for time_bin in history["bins"]), Counter())


@pytest.mark.parametrize("hours", [1, 6, 24, 168, 720])
def test_totals_are_exact_after_segments_are_updated_reviewed_and_deleted(connection, hours):
    rng = np.random.default_rng(0)
    for index, start_ns in enumerate(rng.integers(0, 30 * HOUR_NS, 600).tolist()):
        behavior = json.dumps({"label": f"b{index % 3}", "simulated": False})
        calls = json.dumps([{"label": f"S{index % 4}"}] * 2)
        insert_segment(connection, index, NOON_NS + start_ns, behavior, calls)
    connection.executescript(f"""
        UPDATE segments SET suppressed = 'filter' WHERE id % 5 = 0;
        UPDATE segments SET start_ns = start_ns + {HOUR_NS}, end_ns = end_ns + {HOUR_NS}
            WHERE id % 7 = 0;
        INSERT INTO reviews (id, verdict, reviewed_ns)
            SELECT id, 'rejected', 0 FROM segments WHERE id % 13 = 0 AND suppressed IS NULL;
        REPLACE INTO reviews SELECT id, 'unsure', NULL, 0, NULL FROM reviews;
        DELETE FROM segments WHERE id % 11 = 0;
    """)
    period = Period(NOON_NS + HOUR_NS // 7, NOON_NS + HOUR_NS // 7 + hours * HOUR_NS)
    rows = connection.execute(
        "SELECT * FROM segments WHERE start_ns BETWEEN ? AND ?", period
    ).fetchall()
    counted = [int(row["id"]) for row in rows if not row["suppressed"]]
    history = summarize_history(connection, "a", period, period.end_ns)
    assert (history["segments"], history["suppressed"]) == (len(counted), len(rows) - len(counted))
    assert sum_bins(history, "behavior") == Counter(f"b{index % 3}" for index in 2 * counted)
    assert sum_bins(history, "calls") == Counter(f"S{index % 4}" for index in 2 * counted)


@pytest.mark.parametrize("hours", [1, 6, 720])
def test_click_train_counts_are_exact_after_updates_and_deletions(connection, hours):
    connection.executemany(
        "INSERT INTO click_trains VALUES ('a', 1, ?1, 0, ?2, ?2, 1, 9, 0.1, 'slow')",
        [(index, NOON_NS + index * HOUR_NS // 17) for index in range(500)],
    )
    connection.executescript(f"""
        UPDATE click_trains SET kind = 'buzz', end_ns = end_ns + {HOUR_NS} WHERE start_s % 3 = 0;
        DELETE FROM click_trains WHERE start_s % 5 = 0;
    """)
    period = Period(NOON_NS + HOUR_NS // 7, NOON_NS + HOUR_NS // 7 + hours * HOUR_NS)
    query = "SELECT kind FROM click_trains WHERE end_ns >= ? AND end_ns < ?"
    expected_counts = Counter(row["kind"] for row in connection.execute(query, period))
    history = summarize_history(connection, "a", period, period.end_ns)
    assert sum_bins(history, "click_trains") == expected_counts


def test_invalid_json_does_not_prevent_segment_insertion(connection):
    insert_segment(connection, 1, NOON_NS, '{"label": NaN', "[NaN")
    period = Period(NOON_NS, NOON_NS + 24 * HOUR_NS)
    assert summarize_history(connection, "a", period, period.end_ns)["segments"] == 1


def test_faults_gaps_and_unrecorded_time_are_outages_but_future_time_is_not(connection):
    def to_timestamps(*hours):
        return [NOON_NS + hour * HOUR_NS for hour in hours]

    connection.execute(
        "INSERT INTO listening VALUES ('a', 1, 0, 0, ?, ?, NULL, 0, 0)", to_timestamps(1, 2)
    )
    connection.execute(
        "INSERT INTO listening VALUES ('a', 1, 1, 0, ?, ?, 'flat', 0, 0)", to_timestamps(2, 3)
    )
    connection.execute(
        "INSERT INTO listening VALUES ('a', 1, 2, 0, ?, ?, NULL, 0, 0)", to_timestamps(3, 4)
    )
    connection.execute("INSERT INTO gaps VALUES ('a', 1, 3, 0, ?, ?, 'lost')", to_timestamps(4, 5))
    history = summarize_history(connection, "a", Period(*to_timestamps(0, 6)), *to_timestamps(5))
    assert (history["listening_s"], history["deaf_s"]) == (2 * 3_600, 3 * 3_600)
    causes = [outage["cause"] for outage in history["deaf"]]
    assert causes == ["off or without audio", "flat line", "source lost"]


def test_brief_gaps_are_merged_into_one_outage_with_their_fraction(connection):
    for minute in range(600):
        edges = [NOON_NS + (60 * minute + second) * 10**9 for second in (0, 54, 60)]
        connection.execute(
            "INSERT INTO listening VALUES ('a', 1, ?1, 0, ?1, ?2, NULL, 0, 0)", edges[:2]
        )
        connection.execute("INSERT INTO gaps VALUES ('a', 1, ?1, 0, ?1, ?2, 'lost')", edges[1:])
    period = Period(NOON_NS, NOON_NS + 24 * HOUR_NS)
    intermittent, continuous = summarize_history(connection, "a", period, period.end_ns)["deaf"]
    assert (intermittent["share"], continuous["share"]) == (pytest.approx(0.1, abs=0.001), 1)


def test_noisy_day_is_compared_with_earlier_days_on_the_loudest_channel(connection):
    insert_minutes(connection, range(-2 * 1_440, 0), -60, sensitivity_db=-170)
    insert_minutes(connection, range(1_440), -45, sensitivity_db=-170)
    insert_minutes(connection, range(1_440), -200, channel=2, sensitivity_db=-170)
    noise = summarize_hours(connection, 0, 24)["noise"]
    assert (noise["unit"], noise["usual_db"], noise["median_db"]) == ("dB re 1 µPa", 110, 125)
    assert [time_bin["level_db"] for time_bin in noise["bins"]] == [125] * 48
    month = summarize_hours(connection, 24 - 720, 24)["noise"]
    assert [time_bin["level_db"] for time_bin in month["bins"]] == [110] * 8 + [125] * 4
    latest = get_latest_noise(connection, "a", NOON_NS + 24 * HOUR_NS)
    assert latest == {"unit": "dB re 1 µPa", "usual_db": 110, "level_db": 125}
    assert get_latest_noise(connection, "a", NOON_NS + 25 * HOUR_NS) is None


def test_noise_omits_signal_faults_and_spans_a_change_of_recorder(connection):
    insert_minutes(connection, range(20), -60, sensitivity_db=-170, band_count=2)
    insert_minutes(connection, range(20, 50), -200)
    insert_minutes(connection, range(50, 60), -40)
    fault = NOON_NS + HOUR_NS // 3, NOON_NS + 5 * HOUR_NS // 6
    connection.execute("INSERT INTO listening VALUES ('a', 1, 0, 0, ?, ?, 'flat', 0, 0)", fault)
    noise = summarize_hours(connection, 0, 1)["noise"]
    assert (noise["unit"], noise["usual_db"]) == ("dBFS", -40)
    assert [time_bin["level_db"] for time_bin in noise["bins"]] == [-60] * 20 + [-40] * 10
    pixels = np.frombuffer(base64.b64decode(noise["bands"]["levels"]), np.uint8).reshape(60, 3)
    assert pixels[[0, 20, 59]].tolist() == [[85, 85, 0], [0, 0, 0], [255, 255, 255]]


def test_call_types_of_another_population_are_unknown_within_an_encounter(connection):
    for index, hour in enumerate([0, 5]):
        calls = json.dumps([{"label": label, "start_s": label} for label in ("S01", "N04")])
        insert_segment(connection, index, NOON_NS + hour * HOUR_NS, calls=calls)
    connection.execute(
        "INSERT INTO encounters (id, source, stream, start_ns, end_ns, segments, sound_s, score, "
        "simulated, call_types) VALUES ('e', 'a', 1, ?1, ?1 + 1, 1, 2, 1, 0, ?2)",
        (NOON_NS, json.dumps({"S01": 1, "unknown": 1})),
    )
    counts = sum_bins(summarize_hours(connection, 0, 24), "calls")
    assert counts == {"S01": 2, "N04": 1, "unknown": 1}
    connection.execute(
        "INSERT INTO reviews (id, verdict, calls, reviewed_ns) VALUES (0, 'confirmed', ?, 0)",
        [json.dumps([{"label": "N07", "start_s": "N04"}])],
    )
    assert sum_bins(summarize_hours(connection, 0, 1), "calls") == {"S01": 1, "N07": 1}
