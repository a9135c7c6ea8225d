"""The real download is not available to the tests; they use its documented layout."""

from dataclasses import replace
from pathlib import Path

import pytest

from orca_models.behavior import wellard
from orca_models.behavior.wellard import ENCOUNTERS, assign_encounters, load_wellard_data
from orca_models.labels.label_sets import PAPER_LABEL_SET_COUNTS, format_initials, parse_label_set
from orca_monitor.errors import UsageError
from tests.models.behavior.fakes import write_recording


def make_file_name(day, number=1, file=1):
    return f"0001MM_{day}_S{number:02}_TypeC_file{file}.wav"


def assign_label_sets(durations_s):
    results = assign_encounters(list(map(Path, durations_s)), lambda path: durations_s[str(path)])
    return [getattr(results[Path(path)], "behaviors", results[Path(path)]) for path in durations_s]


def test_encounters_match_paper_label_sets_and_duration():
    assert {parse_label_set(encounter.behaviors) for encounter in ENCOUNTERS} == set(
        PAPER_LABEL_SET_COUNTS
    )
    assert sum(encounter.duration_s for encounter in ENCOUNTERS) / 3600 == pytest.approx(
        3.5, abs=0.1
    )


def test_date_with_one_encounter_matches_in_any_case():
    assert assign_label_sets(
        {make_file_name("26-Dec-12"): 1, make_file_name("09-JAN-13").upper(): 1}
    ) == ["F S", "T F M"]


@pytest.mark.parametrize("numbers", [(1, 2), (2, 1)])
def test_date_with_two_encounters_matches_by_total_duration(numbers):
    long, short = numbers
    files = {make_file_name("11-Jan-13", long): 2460, make_file_name("11-Jan-13", long, 2): 728}
    assert assign_label_sets(files | {make_file_name("11-Jan-13", short): 783}) == [
        "T",
        "T",
        "T F S M",
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"hydrophone.wav": 916}, "expected an encounter's date"),
        ({make_file_name("05-Jan-13"): 916}, "expected an encounter's date"),
        ({"0001MM_08-Jan-13_file1.wav": 916}, "no S number"),
        ({make_file_name("08-Jan-13"): 1100}, "total 1100 s, expected 916 s or 1326 s"),
        (
            {make_file_name("08-Jan-13", 1): 916, make_file_name("08-Jan-13", 2): 910},
            "two S numbers",
        ),
    ],
)
def test_unassignable_file_is_reported(files, message, monkeypatch, extractor):
    monkeypatch.setattr(wellard, "list_files", lambda _: list(map(Path, files)))
    monkeypatch.setattr(wellard, "measure_duration_s", lambda path: files[str(path)])
    errors = load_wellard_data(Path(), extractor).errors
    for path, line in zip(files, errors, strict=True):
        assert line.startswith(f"{path}: ")
        assert message in line


def test_duplicate_file_is_not_counted_twice():
    first, second = assign_label_sets(
        {f"a/{make_file_name('08-Jan-13')}": 916, f"b/{make_file_name('08-Jan-13')}": 916}
    )
    assert first == "T"
    assert "duplicate name of a/" in second


@pytest.mark.slow
def test_fake_download_is_extracted_and_compared_with_table_1(tmp_path, monkeypatch, extractor):
    shorter = [
        replace(encounter, duration_s=10 + 2 * index) for index, encounter in enumerate(ENCOUNTERS)
    ]
    monkeypatch.setattr(wellard, "ENCOUNTERS", shorter)
    for index, encounter in enumerate(shorter):
        file = tmp_path / "inner" / make_file_name(f"{encounter.day:%d-%b-%y}", index)
        write_recording(file, encounter.duration_s, [3], channels=2)
    write_recording(tmp_path / "test tone.wav", 1)
    (tmp_path / make_file_name("03-Jan-13", 9)).write_bytes(b"RIFF")
    (tmp_path / "README.txt").write_text("Not audio.")

    data = load_wellard_data(tmp_path, extractor)

    assert {(e.recording, format_initials(e.candidates)) for e in data.segments} == {
        (encounter.name, encounter.behaviors) for encounter in ENCOUNTERS
    }
    assert {e.recording for e in data.backgrounds} == {e.recording for e in data.segments}
    assert ["{T}", "124", "2"] in [line.split() for line in data.messages]
    assert data.messages[-1].split() == ["Total", "518", "9"]
    skipped = {Path(line.split(": ")[0]).name for line in data.errors}
    assert skipped == {"test tone.wav", make_file_name("03-Jan-13", 9)}


def test_directory_without_recordings_is_rejected(tmp_path, extractor):
    with pytest.raises(UsageError, match="found no audio files"):
        load_wellard_data(tmp_path, extractor)
