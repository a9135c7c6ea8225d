"""The site filter workflow, from reviews to suppression in a running station."""

import csv
import io
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from orca_monitor.errors import OrcaError
from orca_monitor.filter_training import examples, reference_calls, state, workflow
from tests.support.command import get_metric_value, run_monitor
from tests.support.pipeline import load_bundled_detector
from tests.support.programs import wait_until
from tests.support.site_filter import review_segments, write_site_recording
from tests.support.stations import Station, make_replay_source

pytestmark = pytest.mark.slow

INITIAL_PATTERN = "nnnnnnccnnc"
"""The first six are rejected, and the next is confirmed."""
DETECTOR_ONLY = {"call_type_model": False}


@pytest.fixture(scope="module")
def reviewed_station(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    station = Station(
        directory,
        "station",
        make_replay_source(write_site_recording(directory / "site.wav", INITIAL_PATTERN)),
        detect=DETECTOR_ONLY,
    )
    assert run_monitor("run", *station.config).returncode == 0
    segments = station.get_rows("segments")
    assert len(segments) == len(INITIAL_PATTERN)
    review_segments(station, "rejected", segments[:6])
    review_segments(station, "confirmed", segments[6:7])
    return station


@pytest.fixture
def copy_station(reviewed_station, make_station, tmp_path):
    """A factory for a copy of the reviewed station, whose source plays `pattern` a day later."""

    def create_copy(pattern="n", **settings):
        write_site_recording(tmp_path / "next.wav", pattern, seed=1)
        source = make_replay_source("next.wav", start_time="2026-06-02T12:00:00Z", ring_s=200)
        station = make_station(source, **{"detect": DETECTOR_ONLY} | settings)
        if not station.data_directory.exists():
            shutil.copytree(
                reviewed_station.data_directory,
                station.data_directory,
                ignore=shutil.ignore_patterns("sockets"),
            )
        return station

    return create_copy


def fit_and_apply_filter(station):
    return workflow.apply_filter(
        station.data_directory, workflow.propose_filter(station.data_directory).id
    )


def test_bundled_reference_calls_match_the_bundled_detector():
    calls = reference_calls.load_reference_calls(
        reference_calls.BUNDLED_REFERENCE_CALLS_PATH, load_bundled_detector()
    )
    assert calls, "run benchmarks.site_filter.reference_calls for the new detector"
    assert len(calls.call_starts) > 500


@pytest.mark.parametrize("stored_embeddings", [True, False])
def test_preview_lists_suppressed_segments_without_applying_the_filter(
    copy_station, stored_embeddings
):
    station = copy_station()
    if not stored_embeddings:
        shutil.rmtree(station.data_directory / "frames")
    ids, preview = (
        [row["id"] for row in station.get_rows("segments")],
        workflow.propose_filter(station.data_directory),
    )
    assert (preview.rejected.total_count, sorted(preview.rejected.suppressed_ids)) == (6, ids[:6])
    assert preview.confirmed == workflow.SuppressionSummary(1, [])
    assert preview.others == workflow.SuppressionSummary(4, [ids[9], ids[8]])
    assert workflow.get_filter_status(station.data_directory).state == "none"


def test_frame_limit_excludes_no_reviewed_segment(copy_station, monkeypatch):
    monkeypatch.setattr(examples, "MAX_FRAME_COUNT", 40)
    station = copy_station()
    segments = station.get_rows("segments")
    review_segments(station, "confirmed", [segments[7], *segments[9:]])
    preview = workflow.propose_filter(station.data_directory)
    assert (preview.rejected.total_count, preview.confirmed.total_count) == (6, 4)
    assert workflow.apply_filter(station.data_directory, preview.id).example_count == 6


def test_segment_limit_retains_early_rejections_and_warns(copy_station, monkeypatch):
    monkeypatch.setitem(examples.MAX_SEGMENT_COUNTS, "rejected", 4)
    station = copy_station()
    preview = workflow.propose_filter(station.data_directory)
    assert station.get_rows("segments")[0]["id"] in preview.rejected.suppressed_ids
    assert "Fitting used 4 of the 6 rejected segments" in preview.warnings[0]


def test_running_station_reloads_an_applied_or_removed_filter(copy_station, start_monitor, webhook):
    station = copy_station("nnnnnnnc", notify=webhook.channel)
    detect = start_monitor("detect", *station.config)
    url = detect.get_metrics_url()
    status = fit_and_apply_filter(station)
    assert detect.wait_for_event("site_filter_applied")["id"] == status.id
    assert start_monitor("capture", *station.config).wait_for_exit() == (0, "")
    wait_until(
        lambda: get_metric_value(url, "orca_suppressed_segments_total") == 7,
        "7 suppressed segments",
    )
    detect.wait_for_event("segment")
    assert (
        get_metric_value(url, "orca_segments_total")
        == get_metric_value(url, "orca_site_filter", state="active")
        == 1
    )
    # The reviews behind the filter confirm the earlier encounter, which is announced separately.
    titles = [title for title in webhook.titles if "confirmed" not in title]
    assert (detect.get_events("encounter_started"), titles) == ([], [])
    assert [row["suppressed"] for row in station.get_rows("segments")[-8:]] == [status.id] * 7 + [
        None
    ]

    def get_report_kinds(option):
        result = run_monitor(
            "report", *station.config, "--from", "2026-06-02", "--format", "csv", option
        )
        return [row["kind"] for row in csv.DictReader(io.StringIO(result.stdout))]

    assert (
        get_report_kinds("--segments").count("segment"),
        get_report_kinds("--suppressed").count("segment"),
    ) == (1, 8)
    assert "suppressed     7 segments" in run_monitor("report", *station.config).stdout

    assert workflow.remove_filter(station.data_directory).state == "none"
    detect.wait_for_event("site_filter_removed")
    assert start_monitor("capture", *station.config).wait_for_exit() == (0, "")
    detect.wait_for_event("encounter_started")
    assert len(detect.get_events("segment_suppressed")) == 7


def test_suppression_is_unchanged_by_a_detect_restart(copy_station, start_monitor):
    station = copy_station("nnnnnncnnnnnn")
    fit_and_apply_filter(station)
    capture = start_monitor("capture", *station.config)
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("segment_suppressed", 2)
    detect.wait_for_exit(signal.SIGKILL)
    detect = start_monitor("detect", *station.config)
    detect.wait_for_event("detect_started")
    wait_until(
        lambda: len(station.get_rows("clips")) == len(INITIAL_PATTERN) + 13, "the remaining clips"
    )
    assert capture.wait_for_exit() == detect.wait_for_exit(signal.SIGTERM) == (0, "")
    new_segments = station.get_rows("segments")[len(INITIAL_PATTERN) :]
    assert "".join("n" if row["suppressed"] else "c" for row in new_segments) == "nnnnnncnnnnnn"
    assert len(station.get_rows("encounters")) == 1


def test_changed_detector_disables_the_filter_and_notifies_once(
    copy_station, start_monitor, tone_detector_settings, webhook
):
    station = copy_station(detect=tone_detector_settings, notify=webhook.channel)
    status = fit_and_apply_filter(station)
    for _ in range(2):
        run = start_monitor("run", *station.config)
        assert run.wait_for_exit() == (0, "")
        assert [event["id"] for event in run.get_events("site_filter_set_aside")] == [status.id]
    assert webhook.titles == ["Site filter set aside"]
    assert "The detector has changed" in workflow.get_filter_status(station.data_directory).notice
    with pytest.raises(OrcaError, match="detector has changed"):
        workflow.apply_filter(station.data_directory, status.id)


def test_corrupt_filter_is_disabled(copy_station):
    station = copy_station()
    fit_and_apply_filter(station)
    path = station.data_directory / state.APPLIED_FILTER_PATH
    path.write_bytes(path.read_bytes()[:-99])
    status, site_filter = state.load_applied_filter(station.data_directory, None)
    assert (status.state, site_filter) == ("set_aside", None)


def test_only_the_latest_proposal_can_be_applied(copy_station):
    station = copy_station()
    first_preview = workflow.propose_filter(station.data_directory)
    review_segments(station, "rejected", station.get_rows("segments")[8:10])
    assert workflow.propose_filter(station.data_directory).id != first_preview.id
    with pytest.raises(OrcaError, match="no longer the latest"):
        workflow.apply_filter(station.data_directory, first_preview.id)


def test_too_few_rejections_raise_an_error(copy_station):
    station = copy_station()
    with (
        closing(sqlite3.connect(station.data_directory / "station.sqlite")) as connection,
        connection,
    ):
        connection.execute("DELETE FROM reviews WHERE rowid > 2")
    with pytest.raises(OrcaError, match=r"needs 3 rejected segments .* has 2"):
        workflow.propose_filter(station.data_directory)


def test_detector_without_reference_calls_gets_a_conservative_filter(
    copy_station, monkeypatch, tmp_path
):
    monkeypatch.setattr(reference_calls, "BUNDLED_REFERENCE_CALLS_PATH", tmp_path / "none.npz")
    monkeypatch.setattr(reference_calls, "SIMULATED_CALL_COUNT", 48)
    preview = workflow.propose_filter(copy_station().data_directory)
    assert (len(preview.rejected.suppressed_ids), preview.confirmed.suppressed_ids) == (6, [])
    assert "conservative" in preview.warnings[-1]
