"""The console on a store that `scan` wrote, and on a station that is running."""

import signal

import crowsetta
import pytest
from playwright.sync_api import expect

from orca_monitor import store_recordings
from tests.support.console import run_console
from tests.support.pages import FIRST_HOUR_ROUTE, get_button, wait_for_drawing
from tests.support.programs import wait_until
from tests.support.stations import make_replay_source
from tests.support.tone_detector import make_call_intervals, write_tone_audio

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore:.*(time|Hz)")
def test_scanned_files_are_reviewed_with_or_without_a_time(
    tmp_path, tone_detector_settings, open_device
):
    page = open_device()
    for source, name in ("mooring", "site_20240601_120000.wav"), ("tape", "side_a.wav"):
        path = write_tone_audio(tmp_path / name, 95, make_call_intervals(60, 90))
        store_recordings(path, tmp_path / "data", source=source, **tone_detector_settings)
    with run_console(tmp_path / "data") as console:
        page.goto(f"{console.url}#now?source=mooring")
        expect(page.get_by_role("heading", level=1)).to_have_text("Recordings")
        page.get_by_role("link", name="History").click()
        expect(page.locator(".statistics")).to_contain_text("1encounter6orca segments")
        with page.expect_download() as download:
            page.get_by_role("link", name="Raven").click()
        table = crowsetta.formats.bbox.Raven.from_file(
            download.value.path().copy(tmp_path / "raven.txt")
        )
        assert [box.onset for box in table.to_bbox()] == pytest.approx(range(60, 90, 5), abs=0.2)
        assert "site_20240601_120000.wav" in (tmp_path / "raven.txt").read_text()
        get_button(page, "tape").click()
        expect(page.get_by_text("These recordings have no times")).to_be_visible()
        page.get_by_role("link", name="Review", exact=True).click()
        expect(page.locator(".player h3")).to_contain_text("side_a.wav, 1:2")
        wait_for_drawing(page.get_by_role("img", name="Spectrogram of the segment"), 50)
        get_button(page, "Bird").click()
        expect(page.locator(".row .badge")).to_have_text("Not orca: bird")


def test_open_history_follows_a_station_which_a_suspended_console_does_not_block(
    make_station, start_monitor, tone_detector_settings, tmp_path, open_device
):
    page = open_device()
    path = write_tone_audio(tmp_path / "calls.wav", 1_800, make_call_intervals(5, 30))
    source = make_replay_source(path, unpaced=False, speed=8)
    station = make_station(source, detect=tone_detector_settings)
    status = page.locator("#status-indicator")
    with run_console(station.data_directory, *station.config) as console:
        page.goto(f"{console.url}#{FIRST_HOUR_ROUTE}")
        expect(page.get_by_text("No segments are on record")).to_be_visible()
        start_monitor("run", *station.config)
        expect(page.locator(".listing .row", has_not_text="not ended")).to_have_count(5)
        expect(status).to_have_text("Orcas present")
        expect(page.get_by_text("replays a recording")).to_be_visible()
        page.locator(".encounter-list .row").click()
        expect(page.get_by_text("The verdict applies to 5 segments")).to_be_visible()
        get_button(page, "Humpback").click()
        expect(status).to_have_text("No orcas heard")
        get_button(page, "Undo").click()
        expect(status).to_have_text("Orcas present")
        page.close()

        assert console.get("live", column=0).json()["waterfall"]  # It subscribes to the audio.
        console.command.process.send_signal(signal.SIGSTOP)
        effort_s = station.get_total_duration_s("listening")
        wait_until(
            lambda: station.get_total_duration_s("listening") > effort_s + 60,
            "another 60 s of effort",
        )
        console.command.process.send_signal(signal.SIGCONT)
        assert console.command.wait_for_exit(signal.SIGTERM) == (0, "")
