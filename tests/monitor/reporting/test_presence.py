import pytest

from orca_monitor.errors import UsageError
from orca_monitor.reporting.presence import PRESENCE_COLUMNS, read_presence
from tests.support.records import RecordWriter, invoke_report, read_report_rows

HOUR_S, DAY_S = 3_600, 86_400


def select_columns(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


def test_duty_cycled_days_across_a_daylight_saving_change(tmp_path):
    """One minute in ten for five local days, of which the second has 25 h and the third is flat."""
    day_starts_s = [hours * HOUR_S for hours in (0, 24, 49, 73, 97, 121)]
    with RecordWriter(tmp_path, "2025-11-01T00:00-07:00") as writer:
        for start_s in range(0, day_starts_s[-1], 600):
            if day_starts_s[2] <= start_s < day_starts_s[3]:
                writer.add_effort(start_s, start_s + 60, "flat")
            else:
                writer.add_recording(f"/{start_s}.wav", start_s, start_s + 60)
        writer.add_review(writer.add_encounter(0)[0], "confirmed")
        writer.add_encounter(day_starts_s[2] - 600)
        writer.add_segment(day_starts_s[3], "humpback")
        writer.add_segment(day_starts_s[3] + 600)
        for segment_id in writer.add_encounter(day_starts_s[4]):
            writer.add_review(segment_id, "rejected", "dolphin")

    rows = read_report_rows(tmp_path, "--bin", "day", "--time-zone", "America/Los_Angeles")

    assert tuple(rows[0]) == PRESENCE_COLUMNS
    assert select_columns(rows, *PRESENCE_COLUMNS[1:8]) == [
        ("2025-11-01T00:00:00-07:00", "8640.0", "5", "true", "confirmed", "0", "0"),
        ("2025-11-02T00:00:00-07:00", "9000.0", "5", "true", "unreviewed", "0", "0"),
        ("2025-11-03T00:00:00-08:00", "0.0", "0", "", "", "0", "0"),
        ("2025-11-04T00:00:00-08:00", "8640.0", "1", "false", "", "1", "0"),
        ("2025-11-05T00:00:00-08:00", "8640.0", "0", "false", "", "0", "5"),
    ]
    text = invoke_report(tmp_path, "--bin", "day", "--time-zone", "America/Los_Angeles").stdout
    assert "2025-11-02T00:00:00-07:00   2 h 30 min  present, unreviewed" in text


@pytest.mark.parametrize(
    ("time_zone", "day", "next_day", "duration_h", "bin_count"),
    [
        ("America/Los_Angeles", "2025-03-09", "2025-03-10", 23, 23),
        ("America/Los_Angeles", "2025-11-02", "2025-11-03", 25, 25),
        ("America/Santiago", "2025-09-07", "2025-09-08", 23, 23),  # Midnight is skipped.
        ("America/Havana", "2025-11-02", "2025-11-03", 25, 25),  # Midnight is repeated.
        ("Australia/Lord_Howe", "2025-04-06", "2025-04-07", 24.5, 25),
        ("Pacific/Chatham", "2025-06-01", "2025-06-02", 24, 24),  # The offset is +12:45.
    ],
)
def test_bins_cover_a_local_day_once(tmp_path, time_zone, day, next_day, duration_h, bin_count):
    with RecordWriter(tmp_path, f"{day}T00:00Z") as writer:
        writer.add_effort(-DAY_S, 2 * DAY_S)
        for start_s in range(-DAY_S, 2 * DAY_S, 900):
            writer.add_segment(start_s)

    for bin_size, expected_count in ("day", 1), ("hour", bin_count):
        rows = read_presence([tmp_path], bin_size, time_zone, day, next_day)
        assert len({row["start_time"] for row in rows}) == len(rows) == expected_count
        assert sum(row["effort_s"] for row in rows) == duration_h * HOUR_S
        assert all(row["segment_count"] == row["effort_s"] / 900 for row in rows)


def test_encounter_marks_only_the_bins_with_its_segments(tmp_path):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        writer.add_recording("/a.wav", 0, 4 * HOUR_S)
        writer.add_encounter(0, end_s=2 * HOUR_S + 2)
        writer.add_segment(2 * HOUR_S)
        writer.add_review(writer.add_segment(3 * HOUR_S, "dolphin"), "confirmed")

    assert select_columns(read_presence([tmp_path], "hour"), "orca_present", "review") == [
        *((True, "unreviewed"), (False, None), (True, "unreviewed"), (True, "confirmed"))
    ]


def test_partial_bin_counts_only_the_period(tmp_path):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        writer.add_effort(0, HOUR_S)
        writer.add_encounter(50)

    (row,) = read_presence([tmp_path], "hour", "UTC", "2026-06-01T00:01", "2026-06-01T00:02")
    assert select_columns([row], *PRESENCE_COLUMNS[1:4]) == [("2026-06-01T00:00:00Z", 60, 3)]


def test_successive_deployments_merge_and_simultaneous_ones_do_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, start_s in ("first", 0), ("second", 1_800), ("parallel", 300):
        with RecordWriter(tmp_path / name, "2026-06-01T00:00Z") as writer:
            writer.add_recording("/a.wav", start_s, start_s + 600)
            writer.add_encounter(start_s)

    def read_rows(*options):
        rows = read_report_rows("first", *options, "--bin", "hour")
        return select_columns(rows, "source", "effort_s", "segment_count")

    assert read_rows("--data-dir", "second") == read_rows("second") == [("north", "1200.0", "10")]
    assert read_rows("--data-dir", tmp_path / "first") == [("north", "600.0", "5")]
    assert read_rows("parallel") == [
        ("first/north", "600.0", "5"),
        ("parallel/north", "600.0", "5"),
    ]
    assert read_rows("parallel", "--source", "first/north") == [("first/north", "600.0", "5")]


def test_default_source_name_does_not_merge_deployments(tmp_path):
    directories = [tmp_path / "first", tmp_path / "second"]
    for index, directory in enumerate(directories):
        with RecordWriter(directory, f"2026-06-01T0{index}:00Z", "hydrophone") as writer:
            writer.add_recording("/a.wav", 0, 60)

    sources = [row["source"] for row in read_presence(directories, "day")]
    assert sources == [f"{directory}/hydrophone" for directory in directories]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--bin", "day", "--time-zone", "Mars/Olympus"], "unknown time zone"),
        (["--bin", "hour", "--from", "1900-01-01"], "at most 60 years"),
        (["--bin", "day", "--format", "raven"], "not available with --format raven"),
        (["--bin", "day", "--format", "csv", "--segments"], "write a separate report"),
    ],
)
def test_invalid_options_preserve_an_earlier_report(tmp_path, options, expected_message):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        writer.add_effort(0, 60)
    output = tmp_path / "report.txt"
    output.write_text("earlier")

    with pytest.raises(UsageError, match=expected_message):
        invoke_report(tmp_path, *options, "--output", output)
    assert output.read_text() == "earlier"
    invoke_report(tmp_path, "--output", output)
    assert output.read_text().startswith("From 2026-06-01")
