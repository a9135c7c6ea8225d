"""Encounters and totals follow the reviews, without a running station."""

from contextlib import closing
from dataclasses import asdict

import pytest

from orca_monitor.analysis.encounters import EncounterRule
from orca_monitor.storage.encounters import get_reviewed_encounter
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.tallies import SLOT_WIDTHS_NS
from orca_monitor.storage.writer import StoreWriter
from tests.support.stations import NOON_NS
from tests.support.stores import make_segment_row, set_reviews

ENCOUNTER_ID = "a-0000000001-e000000010000"
STARTS_S = 10, 15, 20, 25, 30
SEGMENT_IDS = [make_segment_row(start_s)["id"] for start_s in STARTS_S]
HUMPBACK = {"label": "humpback", "probabilities": {"orca": 0.0, "humpback": 1.0}}


def write_encounter(directory, length_s=2, step_s=0, **columns):
    """Store five segments and their encounter, as timed after a clock step of `step_s`."""
    with closing(StoreWriter(directory / STORE_NAME)) as store:
        for start_s in STARTS_S:
            calls = [{"start_s": start_s, "end_s": start_s + 1, "label": "S01"}]
            store.upsert_row("segments", make_segment_row(start_s, length_s, calls=calls))
        row = {"id": ENCOUNTER_ID, "source": "a", "stream": 1, "simulated": 0, "score": 0.9}
        row |= {"segments": 5, "sound_s": 5 * length_s, "rule": asdict(EncounterRule())}
        row["start_ns"] = NOON_NS + (10 + step_s) * 10**9
        row["end_ns"] = NOON_NS + (30 + length_s + step_s) * 10**9
        store.upsert_row("encounters", row | columns)


def read_encounter(directory):
    with open_snapshot(directory) as store:
        return get_reviewed_encounter(store, ENCOUNTER_ID)


@pytest.mark.parametrize("step_s", [0, -3600])
def test_rejections_shrink_then_retract_an_encounter_and_can_be_undone(tmp_path, step_s):
    write_encounter(tmp_path, step_s=step_s)
    original = read_encounter(tmp_path)
    set_reviews(tmp_path, SEGMENT_IDS[:2], "rejected")
    encounter = read_encounter(tmp_path)
    assert (encounter["review"], encounter["segments"], encounter["sound_s"]) == (None, 3, 6)
    assert encounter["call_types"] == {"S01": 3}
    assert encounter["start_ns"] == original["start_ns"] + 10 * 10**9
    assert encounter["revision"] == original["revision"] + 2

    set_reviews(tmp_path, SEGMENT_IDS[2:3], "rejected")
    assert read_encounter(tmp_path)["review"] == "retracted"
    set_reviews(tmp_path, SEGMENT_IDS[4:], "confirmed")
    assert read_encounter(tmp_path)["review"] == "confirmed"
    set_reviews(tmp_path, SEGMENT_IDS[:4], None)
    set_reviews(tmp_path, SEGMENT_IDS[4:], "unsure")
    assert read_encounter(tmp_path) | {"revision": 0} == original | {"revision": 0}


@pytest.mark.parametrize(
    ("rule", "retracting_count"), [(asdict(EncounterRule(min_sound_s=3)), 3), (None, 5)]
)
def test_lenient_rule_is_respected_whether_or_not_it_was_stored(tmp_path, rule, retracting_count):
    write_encounter(tmp_path, length_s=1, rule=rule)
    set_reviews(tmp_path, SEGMENT_IDS[: retracting_count - 1], "rejected")
    assert read_encounter(tmp_path)["review"] is None
    set_reviews(tmp_path, SEGMENT_IDS[:retracting_count], "rejected")
    assert read_encounter(tmp_path)["review"] == "retracted"


@pytest.mark.parametrize("stored_population", ["southern_resident", None])
def test_reviewed_call_types_decide_the_population(tmp_path, stored_population):
    write_encounter(tmp_path, population=stored_population)
    set_reviews(tmp_path, SEGMENT_IDS[:1], "confirmed")
    assert read_encounter(tmp_path)["population"] == (stored_population or "unknown")
    for segment_id, start_s in zip(SEGMENT_IDS[:2], STARTS_S, strict=False):
        calls = [{"start_s": start_s, "label": "N04"}]
        set_reviews(tmp_path, [segment_id], "confirmed", calls=calls)
    encounter, stray_label = read_encounter(tmp_path), "unknown" if stored_population else "S01"
    assert encounter["population"] == "northern_resident"
    assert encounter["call_types"] == {stray_label: 3, "N04": 2}


def test_tallies_count_each_segment_once_by_its_review(tmp_path):
    def read_tallies():
        with open_snapshot(tmp_path) as store:
            query = "SELECT kind || ' ' || label, amount FROM tallies WHERE slot_ns = ?"
            first, *others = (dict(store.execute(query, [w]).fetchall()) for w in SLOT_WIDTHS_NS)
        assert all(totals == first for totals in others)
        return first

    write_encounter(tmp_path)
    with closing(StoreWriter(tmp_path / STORE_NAME)) as store:
        store.upsert_row("segments", make_segment_row(40, suppressed="species", species=HUMPBACK))
        store.upsert_row("segments", make_segment_row(50, suppressed="filter-id"))
    unreviewed = read_tallies()
    others = {"species humpback": 1, "segments suppressed": 1}
    assert unreviewed == {"segments counted": 5, "calls S01": 5, **others}

    set_reviews(tmp_path, SEGMENT_IDS[:3], "rejected", "boat")
    set_reviews(tmp_path, SEGMENT_IDS[1:2], "rejected", "dolphin")
    set_reviews(tmp_path, SEGMENT_IDS[2:3], "confirmed", calls=[{"start_s": 20, "label": "S04"}])
    assert read_tallies() == {
        **{"segments counted": 3, "segments rejected": 1, "species dolphin": 1},
        **{"calls S01": 2, "calls S04": 1, **others},
    }
    set_reviews(tmp_path, SEGMENT_IDS, None)
    assert read_tallies() == unreviewed
