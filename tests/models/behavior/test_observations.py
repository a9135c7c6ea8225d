from zoneinfo import ZoneInfo

import pytest

from orca_models.behavior.dataset import TrainingData
from orca_models.behavior.inputs import load_manifest_data
from orca_models.behavior.observations import LogMatcher, load_observed_data
from orca_models.labels.datetimes import TimeZones
from orca_models.labels.label_sets import format_initials
from orca_monitor.errors import OrcaError
from tests.models.behavior.fakes import write_recording

FIRST, SECOND = "20240613_140000.WAV", "20240613_140030.WAV"
PACIFIC, UTC = ZoneInfo("America/Vancouver"), ZoneInfo("UTC")
HEADER = "date,start,end,behaviors\n"


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audio")
    for name in FIRST, SECOND:
        write_recording(directory / name, 30, [3, 13, 23])
    return directory


@pytest.fixture
def match_log(tmp_path, audio):
    def match(text, directory=audio, data=None, **zones):
        (log := tmp_path / "log.csv").write_text(text)
        matcher = LogMatcher(log, directory, TimeZones(**zones), data or TrainingData(""))
        files = matcher.match_files()
        return [
            (f.path.name, *i.span, format_initials(i.behaviors)) for f in files for i in f.intervals
        ]

    return match


@pytest.mark.parametrize(
    "text",
    [
        HEADER + '2024-06-13,14:00:00,14:00:20,"traveling, foraging"',
        "Boat log\n\nDATE;Start time;End time;Behaviour\n;;;\n13.06.2024;14:00;14:00:20;T, F\n",
        HEADER + "6/13/24,2:00 PM,2:00:20 pm,Travel/Feed",
        HEADER + "13/06/2024 00:00,14:00,14:00:20,TF\n13/06/2024,14:01,14:02,out of sight",
        HEADER + "45456,14:00,14:00:20,T F",
        HEADER + "13-Jun-24,14:00,14:00:20,T+F",
        HEADER + '"Thursday, June 13, 2024",14:00,14:00:20,T F',
        "start\tend\tactivity\n2024-06-13T14:00:00\t2024/06/13 14:00:20\tT F",
        "start,end,behavior,secondary behavior\n13 June 2024 14:00,14:00:20,T,F",
        f"file,start,end,behaviors\n{FIRST},0,20.0,T F",
        f"File;Start (s);End (s);Behaviors seen\n{FIRST.lower()};0:00;0:20;T F",
    ],
)
def test_log_format_variants_are_equivalent(match_log, text):
    assert match_log(text) == [(FIRST, 0, 20, "T F")]


def test_observation_covers_every_overlapping_file(match_log):
    actual = match_log(HEADER + "2024-06-13,14:00:20,14:00:40,S")
    assert actual == [(FIRST, 20, 40, "S"), (SECOND, -10, 10, "S")]


def test_observation_may_cross_midnight(match_log, tmp_path):
    write_recording(tmp_path / "67416073.240614000100.wav", 1)
    assert match_log(HEADER + "2024-06-13,23:50,00:10,T", tmp_path)[0][1:] == (-660, 540, "T")


def test_local_time_log_matches_utc_recordings(match_log):
    expected = [(FIRST, 0, 20, "T")]
    assert match_log(HEADER + "2024-06-13,7:00,7:00:20,T", log=PACIFIC, audio=UTC) == expected
    assert match_log(HEADER + "2024-06-13,7:00 UTC-7,7:00:20,T", audio=UTC) == expected
    assert match_log("date,start (UTC),end (UTC),behavior\n2024-06-13,14:00,14:00:20,T", audio=UTC)


@pytest.mark.parametrize("hours", [(7, 14), (14,)])
def test_zones_are_required_if_another_zone_also_matches(match_log, tmp_path, hours):
    for hour in hours:
        write_recording(tmp_path / f"20240613_{hour:02}0000.wav", 20)
    text = HEADER + "2024-06-13,7:00,7:00:20,T"
    with pytest.raises(OrcaError, match=r"--log-zone .* --audio-zone"):
        match_log(text, tmp_path)
    assert match_log(text, tmp_path, log=PACIFIC, audio=UTC) == [
        ("20240613_140000.wav", 0, 20, "T")
    ]


def test_two_digit_year_is_not_in_the_future(match_log, tmp_path):
    write_recording(tmp_path / "19981226_140000.wav", 20)
    assert match_log(HEADER + "26/12/98,14:00,14:00:20,T", tmp_path)[0][1:] == (0, 20, "T")


def test_time_zone_is_required_for_both_log_and_audio(match_log, tmp_path):
    with pytest.raises(OrcaError, match="--audio-zone"):
        match_log(HEADER + "2024-06-13,14:00,14:01,T", log=PACIFIC)
    write_recording(tmp_path / "AMAR606.20240613T140000Z.wav", 1)
    with pytest.raises(OrcaError, match="--log-zone"):
        match_log(HEADER + "2024-06-13,14:00,14:01,T", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "06/07/2024,14:00,14:01,T", "line 2.*order of day and month is ambiguous"),
        (HEADER + "13 June,14:00,14:01,T", "line 2.*expected a date and a time"),
        (HEADER + "2024-06-13,1400,1401,T", "line 2.*expected a date and a time"),
        (HEADER + "2024-06-13,14:00 CST,14:01,T", "line 2.*CST.*--log-zone"),
        (HEADER + "2024-06-13,14:01,14:00,T", "line 2.*not after the start"),
        (HEADER + "2024-06-13,14:00,,T", "line 2: end is empty"),
        (HEADER + "2024-06-13,14:00,14:01,breaching", 'line 2: "breaching" is not a behavior'),
        (HEADER + "2024-06-13,14:00,14:01,", "no row has a behavior"),
        (HEADER + "2024-06-14,14:00,14:01,T", "no observation overlaps a recording"),
        ("start,end,behaviors\n14:00,14:01,T", "line 2: the row could refer to 2 recordings"),
        (
            f"file,start,end,behaviors\n{FIRST},14:00,14:01,T",
            "line 2: the start, 840 s, is past the end",
        ),
        ("file,start,end,behaviors\nabsent.wav,0,9,T", 'line 2: no recording "absent.wav"'),
    ],
)
def test_ambiguous_or_invalid_log_is_rejected(match_log, text, message):
    with pytest.raises(OrcaError, match=message):
        match_log(text)


def test_times_valid_as_clock_and_file_times_are_rejected(match_log, tmp_path):
    write_recording(tmp_path / "20240613_000500.wav", 20)
    with pytest.raises(OrcaError, match="could be clock times or minutes"):
        match_log("start,end,behaviors\n0:02,0:10,T", tmp_path)


def test_unmatched_files_and_rows_are_reported(match_log, tmp_path):
    write_recording(tmp_path / FIRST, 1), write_recording(tmp_path / "tape 3.wav", 1)
    data = TrainingData("")
    match_log(HEADER + "2024-06-13,14:00,14:01,T\n2024-06-13,15:10,15:11,F", tmp_path, data)
    assert ["tape 3.wav: the file name has no start time" in line for line in data.errors] == [True]
    assert ["line 3: no recording at that time" in line for line in data.messages] == [True]


@pytest.mark.parametrize(("cell", "simulated"), [("True", True), ("False", False), ("", False)])
def test_simulated_column_marks_data_as_simulated(match_log, cell, simulated):
    data = TrainingData("")
    match_log(f"file,start,end,behaviors,simulated\n{FIRST},0,9,T,{cell}", data=data)
    assert data.simulated is simulated


def test_segment_gets_union_of_overlapping_observations(tmp_path, audio, extractor):
    rows = [f"{FIRST},0,14,T", f"{FIRST},14,20,F", f"{SECOND},20,30,S"]
    (log := tmp_path / "log.csv").write_text("\n".join(["file,start,end,behaviors", *rows]))
    data = load_observed_data(log, audio, TimeZones(), extractor)
    assert [format_initials(example.candidates) for example in data.segments] == ["T", "T F", "S"]
    assert data.messages == ["3 segments are excluded: no observation covers them"]
    assert {example.recording for example in data.segments} == {"2024-06-13"}


def test_dated_times_that_fit_file_only_as_minutes_are_rejected(match_log, tmp_path):
    write_recording(tmp_path / "20240613_000500.wav", 20)
    with pytest.raises(OrcaError, match="could be clock times or minutes"):
        match_log(
            "date,file,start,end,behaviors\n2024-06-13,20240613_000500.wav,0:00,0:15,T", tmp_path
        )


def test_resting_is_reported_as_milling(tmp_path, extractor):
    write_recording(tmp_path / "a.wav", 1)
    (path := tmp_path / "log.csv").write_text("file,start,end,behaviors\na.wav,0,1,T/Resting\n")
    log_data = load_observed_data(path, tmp_path, TimeZones(None, None), extractor)
    path.write_text("file,behaviors\na.wav,rest\na.wav,milling\n")
    for data in log_data, load_manifest_data(path, None, extractor.front_end):
        assert 'Rows in which "resting" is read as milling: 1' in data.messages
        assert data.description.endswith('"resting" read as milling')
