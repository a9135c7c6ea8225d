"""Verdicts, their history, undo and the validation sample, through the HTTP API."""

import csv
import io
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from orca_monitor.filter_training.examples import select_clips
from orca_monitor.storage.queries import open_snapshot
from orca_monitor.storage.schema import migrate_schema
from orca_monitor.storage.validation_samples import draw_sample
from tests.support.console import HOUR_MS, NOON_MS, TONE_SOURCE
from tests.support.stores import set_reviews

CAUSES = ["humpback", "dolphin", "bird", "boat", "other"]


def post_undo(console, request_id):
    return console.client.post(f"api/requests/{request_id}/undo", json={})


def get_history(console):
    return console.get("history", source=TONE_SOURCE, start=NOON_MS, end=NOON_MS + HOUR_MS).json()


@pytest.mark.slow
def test_causes_are_filtered_and_exported_as_labels(console):
    *rejected, unsure, plain = console.get_segments(source=TONE_SOURCE, view="unreviewed")[:7]
    for segment, cause in zip(rejected, CAUSES, strict=True):
        console.put_review(segment, "rejected", cause=cause)
    console.put_review(unsure, "unsure")
    console.put_review(plain, "rejected")
    (boat,) = console.get_segments(source=TONE_SOURCE, view="rejected", cause="boat")
    assert boat["id"] == rejected[3]["id"]
    rows = csv.DictReader(io.StringIO(console.get("reviews.csv").content.decode("utf-8-sig")))
    assert [row["label"] for row in rows] == ["not_orca", *CAUSES[::-1]]


@pytest.mark.slow
def test_other_species_are_not_site_filter_results_or_examples(console):
    rescued, rejected, unreviewed = console.get_segments(source=TONE_SOURCE, view="species")
    assert console.get_segments(source=TONE_SOURCE, view="suppressed") == []
    console.put_review(rescued, "confirmed")
    console.put_review(rejected, "rejected", cause="humpback")
    with open_snapshot(console.data_directory) as connection:
        assert [clip["id"] for clip in select_clips(connection, "confirmed")] == [rescued["id"]]
        assert select_clips(connection, "rejected") == []
        assert unreviewed["id"] not in [clip["id"] for clip in select_clips(connection, None)]
    history = get_history(console)
    assert (history["segments"], history["species"]) == (56, {"humpback": 2})


@pytest.mark.slow
def test_repeated_request_is_applied_once_and_stale_version_is_a_conflict(console):
    segment = console.get_segments()[0]
    first = console.put_review(segment, "confirmed", version=0, request_id="repeated").json()
    assert console.put_review(segment, "rejected", version=0).status_code == 409
    console.put_review(segment, "unsure", version=first["versions"][segment["id"]])
    retry = console.put_review(segment, "confirmed", version=0, request_id="repeated").json()
    assert retry["versions"] == first["versions"]
    history = console.get(f"segments/{segment['id']}/review-history").json()
    assert [change["verdict"] for change in history] == ["unsure", "confirmed"]


@pytest.mark.slow
def test_undo_restores_earlier_reviews_but_never_reverts_a_later_change(console):
    segment = console.get_segments()[0]
    console.put_review(segment, "confirmed", "S19", request_id="first")
    console.put_review(segment, "rejected", cause="boat", request_id="second")
    assert post_undo(console, "first").status_code == 409
    for _ in range(2):
        (restored,) = post_undo(console, "second").json()["segments"]
        assert (restored["review"]["verdict"], restored["review"]["types"][0]) == (
            "confirmed",
            "S19",
        )
    post_undo(console, "first")
    assert console.get_reviews() == {}
    assert len(console.get(f"segments/{segment['id']}/review-history").json()) == 4


@pytest.mark.slow
def test_undo_restores_a_review_that_has_no_history(console):
    segment = console.get_segments()[0]
    set_reviews(console.data_directory, [segment["id"]], "rejected", "bird")
    console.put_review(segment, "confirmed", version=0, request_id="overwrite")
    post_undo(console, "overwrite")
    assert console.get_reviews() == {segment["id"]: ("rejected", "bird")}


@pytest.mark.slow
def test_encounter_review_is_atomic_and_covers_only_the_segments_shown(console):
    (encounter,) = get_history(console)["spans"]
    path = f"api/encounters/{encounter['id']}/review"
    body = {"verdict": "rejected", "version": 0, "end": encounter["end"]}
    console.put_review(console.get_segments(source=TONE_SOURCE, view="unreviewed")[0], "unsure")
    assert console.client.put(path, json=body).status_code == 409
    assert len(console.get_reviews()) == 1
    response = console.client.put(path, json=body | {"end": encounter["start"] + 18_000})
    assert len(response.json()["segments"]) == 4


def test_sample_is_reproducible_stratified_and_extended_by_a_larger_one(tmp_path):
    scores = [0.55] * 4 + [0.92] * 100 + [1.0] * 900
    with closing(sqlite3.connect(":memory:")) as connection:
        migrate_schema(connection, tmp_path)
        connection.executemany(
            "INSERT INTO segments (id, source, stream, start_ns, end_ns, start_s, end_s, channel, "
            "score, continues, simulated, model) VALUES (?, 'a', 1, 0, 0, 0, 0, 1, ?, 0, 0, '')",
            enumerate(scores),
        )
        connection.executescript("""
            INSERT INTO clips SELECT id, source, 1, 0, 0, '', 0, 0, 0 FROM segments;
            UPDATE segments SET suppressed = 'species' WHERE id = '0';
        """)
        sample = draw_sample(connection, "a", 42)
        assert draw_sample(connection, "a", 100)[:42] == sample
    strata = Counter((segment.min_score, segment.population_count) for segment in sample)
    assert strata == {(0.5, 3): 2, (0.9, 100): 10, (0.99, 900): 30}
