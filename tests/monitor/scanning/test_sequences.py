from dataclasses import replace

import pytest

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.scanning.recordings import parse_file_names
from orca_monitor.scanning.sequences import build_sequences
from orca_monitor.timestamps import format_iso_time


def group_files(*paths, duration_s=60, time_zone=None, pattern=None, warn=pytest.fail):
    parser = FilenameTimeParser(pattern, time_zone)
    files = parse_file_names(list(paths), parser, False)
    files = [replace(file, rate_hz=1000, sample_count=round(duration_s * 1000)) for file in files]
    return [sequence.files for sequence in build_sequences(files, parser, warn)]


def group_indices(*paths, **options):
    return [[paths.index(file.path) for file in files] for files in group_files(*paths, **options)]


@pytest.mark.parametrize(
    ("duration_s", "count"), [(57, 2), (59, 2), (59.1, 1), (60, 1), (60.9, 1), (61, 2)]
)
def test_files_are_joined_within_the_resolution_of_their_names(duration_s, count):
    assert (
        len(group_indices("20240601_120000.wav", "20240601_120100.wav", duration_s=duration_s))
        == count
    )


@pytest.mark.parametrize(("duration_s", "count"), [(59.89, 2), (59.9, 1), (60.1, 1), (60.11, 2)])
def test_names_with_milliseconds_are_joined_within_a_tenth_of_a_second(duration_s, count):
    names = "20240601T120000.000Z.wav", "20240601T120100.000Z.wav"
    assert len(group_indices(*names, duration_s=duration_s)) == count


def test_truncated_names_get_the_end_time_of_the_previous_file():
    (files,) = group_files(
        *(f"20240601_12{t}.wav" for t in ("0000", "0059", "0159")), duration_s=59.6
    )
    times = [format_iso_time(file.start_ns)[14:23] for file in files]
    assert times == ["00:00.000", "00:59.600", "01:59.200"]


@pytest.mark.parametrize(
    ("minutes", "duration_s", "count"), [("0134", 90, 1), ("0123", 55, 4), ("0137", 90, 2)]
)
def test_names_without_seconds_are_joined_only_if_evidently_truncated(minutes, duration_s, count):
    names = [f"20240601_120{minute}.wav" for minute in minutes]
    assert len(group_indices(*names, duration_s=duration_s, pattern="%Y%m%d_%H%M")) == count


def test_every_file_without_a_time_is_counted_in_a_warning():
    warnings = []
    group_files(
        "a.wav", "20240601_120000.wav", "b.wav", "19700101_000012.WAV", warn=warnings.append
    )
    (warning,) = warnings
    assert warning.startswith("a.wav and 2 more: no start time") and "--time-pattern" in warning


@pytest.mark.parametrize(
    ("name", "message"), [("a_210610_033655.wav", "YYMMDD"), ("20210610_033655-0700.wav", "offset")]
)
def test_name_with_another_possible_reading_gives_a_warning(name, message):
    warnings = []
    group_files(name, warn=warnings.append)
    assert message in warnings[0]


def test_files_are_joined_in_time_order_regardless_of_input_order():
    names = "20240601_120200.wav", "tape.wav", "20240601_120000.wav", "20240601_120100.WAV"
    assert group_indices(*names, warn=print) == [[1], [2, 3, 0]]


def test_two_recorders_in_one_directory_are_not_joined():
    names = "11.240601120000.wav", "22.240601120100.wav", "11.240601120100.wav"
    assert group_indices(*names) == [[0, 2], [1]]


def test_wildcard_pattern_does_not_merge_recorders():
    names = "north_01062024_1200.wav", "south_01062024_1201.wav", "south_01062024_1202.wav"
    assert group_indices(*names, pattern="*_%d%m%Y_%H%M") == [[0], [1, 2]]


@pytest.mark.parametrize(
    "suffixes",
    [("_0009", "_0010"), ("_file9", "_file10"), ("_20240601T120100Z", "_20240601T120200Z")],
)
def test_counter_or_end_time_suffix_does_not_split_a_recorder(suffixes):
    assert group_indices(
        f"20240601T120000Z{suffixes[0]}.wav", f"20240601T120100Z{suffixes[1]}.wav"
    ) == [[0, 1]]


def test_alternating_numbered_recorders_are_not_joined():
    names = [f"20240601_120{minute}00_{minute % 2}.wav" for minute in range(4)]
    assert len(group_indices(*names)) == 4


def test_each_site_continues_into_its_own_next_directory():
    days = "1/{}/20240601_235900.wav", "2/{}/20240602_000000.wav"
    names = [day.format(site) for site in ("north", "south") for day in days]
    assert group_indices(names[0], names[3], names[2], names[1]) == [[0, 3], [2, 1]]


def test_alternating_sites_are_not_joined():
    names = [f"{'ab'[minute % 2]}/20240601_120{minute}00.wav" for minute in range(4)]
    assert len(group_indices(*names)) == 4


def test_copies_in_two_formats_are_not_joined():
    names = [f"20240601_120{minute}00.{suffix}" for minute in "01" for suffix in ("flac", "wav")]
    assert group_indices(*names) == [[0, 2], [1, 3]]


def test_sequence_spans_both_daylight_saving_transitions():
    time_zone = "America/Los_Angeles"
    assert group_indices("20240310_015900.wav", "20240310_030000.wav", time_zone=time_zone) == [
        [0, 1]
    ]
    names = [f"20241103_{time}00.wav" for time in ("0050", "0130", "0110", "0150", "0230")]
    (files,) = group_files(*names, duration_s=2400, time_zone=time_zone)
    times = [format_iso_time(file.start_ns)[11:16] for file in files]
    assert times == ["07:50", "08:30", "09:10", "09:50", "10:30"]


def test_ambiguous_time_in_repeated_hour_gives_no_start_time():
    names, warnings = [f"n_2024_11_03_0{hour}_00_00_PST.wav" for hour in "012"], []
    groups = group_files(*names, duration_s=3600, warn=warnings.append)
    assert [files[0].start_ns is None for files in groups] == [False, True, False]
    assert names[1] in warnings[0]
