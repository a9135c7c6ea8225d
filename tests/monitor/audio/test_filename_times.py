from pathlib import PurePath

import pytest

from orca_monitor.audio.filename_times import FilenameTimeParser
from orca_monitor.errors import UsageError
from orca_monitor.timestamps import format_iso_time


def parse_start_times(name, pattern=None, zone=None):
    parser = FilenameTimeParser(pattern, zone)
    parsed = parser.parse_path(PurePath(name))
    return (
        [format_iso_time(start) for start in parser.resolve_start_times_ns(parsed)]
        if parsed
        else []
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("67416073.210610033655.wav", "2021-06-10T03:36:55.000Z"),
        ("reef_5146.210610033655_ch1.wav", "2021-06-10T03:36:55.000Z"),
        ("20210610_033655.WAV", "2021-06-10T03:36:55.000Z"),
        ("24F3190361DA539A_20210610_033655.WAV", "2021-06-10T03:36:55.000Z"),
        ("ICLISTENHF1353_20180710T183452.152Z.wav", "2018-07-10T18:34:52.152Z"),
        ("AMAR606.20190704T023111Z.wav", "2019-07-04T02:31:11.000Z"),
        ("AMAR606.1.20190704T023111Z.wav", "2019-07-04T02:31:11.000Z"),
        ("PAM_20210610_033655_120.wav", "2021-06-10T03:36:55.120Z"),
        ("2021-06-10_03-36-55_node-48000-2.flac", "2021-06-10T03:36:55.000Z"),
        ("rpi-node_2026_04_21_22_34_59_PDT.wav", "2026-04-22T05:34:59.000Z"),
        ("rpi-node_2026_07_21_22_34_59_PST.wav", "2026-07-22T05:34:59.000Z"),
        ("rpi-node_2026_01_21_22_34_59_PST.wav", "2026-01-22T06:34:59.000Z"),
        ("rpi-node_2026_11_01_01_30_00_PDT.wav", "2026-11-01T08:30:00.000Z"),
        ("boat 2021-06-10T03:36:55-07:00.wav", "2021-06-10T10:36:55.000Z"),
        ("20210610_033655-0100.wav", "2021-06-10T03:36:55.000Z"),
        ("20210610_033655+0200.wav", "2021-06-10T01:36:55.000Z"),
        ("20210610_033655_UTC-7.wav", "2021-06-10T10:36:55.000Z"),
        ("20210610_033655_GMT+05:30.wav", "2021-06-09T22:06:55.000Z"),
        ("20210610T033655123Z.wav", "2021-06-10T03:36:55.123Z"),
        ("2021-06-10 03.36.55 PM.wav", "2021-06-10T15:36:55.000Z"),
        ("2021-06-10 12.36.55 AM.wav", "2021-06-10T00:36:55.000Z"),
        ("GLIDER_210610_033655.wav", "2021-06-10T03:36:55.000Z"),
        ("sg000_X_Jun2021_210610-033655.038.wav", "2021-06-10T03:36:55.038Z"),
        ("SITE_210610_033655.d20.x.wav", "2021-06-10T03:36:55.000Z"),
        ("unit_671234_210610_033655.wav", "2021-06-10T03:36:55.000Z"),
        ("Survey_01_5555_210610033655.wav", "2021-06-10T03:36:55.000Z"),
        ("Survey_01_5555_200610033655.wav", "2020-06-10T03:36:55.000Z"),
        ("tape_981226_101500.wav", "1998-12-26T10:15:00.000Z"),
        ("SITE-01_20210610$033655.wav", "2021-06-10T03:36:55.000Z"),
        ("60C188D7.WAV", "2021-06-10T03:36:55.000Z"),
        ("1623296215.wav", "2021-06-10T03:36:55.000Z"),
        ("20210610T033655-07.wav", "2021-06-10T10:36:55.000Z"),
        ("20210610T033655+02.wav", "2021-06-10T01:36:55.000Z"),
        ("2021-06-10T03-36-55+05-45.wav", "2021-06-09T21:51:55.000Z"),
        ("2021-06-10T03_36_55,5-03_30.wav", "2021-06-10T07:06:55.500Z"),
        ("2021-06-10 03:36:55-07:00.wav", "2021-06-10T10:36:55.000Z"),
        ("2021-06-10T03:36-07:00.wav", "2021-06-10T10:36:00.000Z"),
        ("20210610T0336Z.wav", "2021-06-10T03:36:00.000Z"),
        ("2021_06_10_03_36_55_250000-0700.wav", "2021-06-10T10:36:55.250Z"),
        ("site2019_2021-06-10_03-36-55.wav", "2021-06-10T03:36:55.000Z"),
        ("20210610_033655_estuary.wav", "2021-06-10T03:36:55.000Z"),
        ("20270102T112119.250Z_north-0000000001-00000000000480.flac", "2027-01-02T11:21:19.250Z"),
    ],
)
def test_recorder_filename_gives_start_time(name, expected):
    assert parse_start_times(name) == [expected]


@pytest.mark.parametrize(
    "name",
    [
        "20210610_033655/a.wav",
        "lab_20170927.wav",
        "20211310_033655.wav",
        "19700101_000012.WAV",
        "67416073.wav",
        "10062021_033655.wav",
        "20210610_033655_EST.wav",
        "20210610_033655_IST.wav",
    ],
)
def test_ambiguous_filename_gives_no_time(name):
    assert parse_start_times(name) == []


@pytest.mark.parametrize("zone", ["America/Vancouver", "-07:00", "UTC-7", "-0700"])
def test_time_zone_applies_only_to_naive_filenames(zone):
    for name in ("20210610_033655.WAV", "2021-06-10_03-36-55_node-48000-2.flac"):
        assert parse_start_times(name, zone=zone) == ["2021-06-10T10:36:55.000Z"]
    assert parse_start_times("20210610T033655Z.wav", zone=zone) == ["2021-06-10T03:36:55.000Z"]


def test_repeated_hour_has_two_times_and_skipped_hour_none():
    assert len(parse_start_times("20241103_013000.wav", zone="America/Los_Angeles")) == 2
    assert parse_start_times("20240310_023000.wav", zone="America/Los_Angeles") == []


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("tape7 10-06-2021_0336.wav", "%d-%m-%Y_%H%M"),
        ("10Jun21 at 3h36.wav", "%d%b%y at %Hh%M.wav"),
        ("2021/161/north_033600.wav", "%Y/%j/*_%H%M%S"),
        ("ST5146_10062021_0336_1.wav", "_%d%m%Y_%H%M_"),
        ("09062021_2036_PDT.wav", "%d%m%Y_%H%M"),
        ("09062021_0836PM_PDT.wav", "%d%m%Y_%I%M%p_PDT"),
        ("a(1)2021-06-10 0536+0200.wav", "(1)%Y-%m-%d %H%M%z"),
    ],
)
def test_pattern_matches_anywhere_in_the_path(name, pattern):
    assert parse_start_times(name, pattern) == ["2021-06-10T03:36:00.000Z"]
    assert parse_start_times("20210610_033655.wav", pattern) == []


@pytest.mark.parametrize(
    "pattern", ["%H%M%S", "yyyymmdd", "%Y%m%d%H%m", "%Y%m%d%H%Q", "%Y%j%H%", "%Y%j%I", "%Y%j%H%p"]
)
def test_incomplete_or_invalid_pattern_is_rejected(pattern):
    with pytest.raises(UsageError, match="--time-pattern"):
        FilenameTimeParser(pattern)
