import fcntl
import os
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from tests.support.command import BackgroundCommand
from tests.support.console import SOURCE, TONE_SOURCE, run_console
from tests.support.pages import wait_for_saves
from tests.support.programs import TIMEOUT_S
from tests.support.stations import NOON, Station, make_replay_source
from tests.support.tone_detector import make_call_intervals, write_tone_audio, write_tone_detector

SIMULATED_DURATION_S = 130
BROWSER_SETTINGS = {
    "timezone_id": "America/Vancouver",
    "locale": "en-GB",
    "reduced_motion": "reduce",
}
RESET_PAGE_SCRIPT = """(source) => {
    sessionStorage.clear();
    for (const button of document.querySelectorAll("[aria-label=Dismiss]")) button.click();
    location.hash = `similar?source=${source}`;
}"""
"""Without an example, the "Find similar" page is empty and sends no request."""


@pytest.fixture(scope="session")
def species_detector_settings(tmp_path_factory):
    path = tmp_path_factory.mktemp("species_detector") / "detector.onnx"
    return {"model": write_tone_detector(path, with_species=True), "call_type_model": False}


def write_store(directory, species_detector_settings):
    """Return the data directory of two real station runs that start at noon.

    `SOURCE` has simulated bouts. `TONE_SOURCE` has an encounter of 55 segments, and 3 humpback
    segments after it.
    """
    humpbacks = [(*interval, "humpback") for interval in make_call_intervals(400, 415)]
    tones = write_tone_audio(directory / "tones.wav", 430, make_call_intervals(10, 285) + humpbacks)
    simulator = {"simulator_seed": 0, "rate_hz": 24_000, "duration_s": SIMULATED_DURATION_S}
    for source, detect_settings in [
        (make_replay_source(tones, name=TONE_SOURCE), species_detector_settings),
        (
            simulator | {"unpaced": True, "start_time": NOON},
            {"behavior_model": SIMULATED_BEHAVIOR_MODEL},
        ),
    ]:
        station = Station(directory, "data", source, detect=detect_settings)
        with BackgroundCommand(("run", *station.config), directory) as run:
            assert run.wait_for_exit(timeout_s=4 * TIMEOUT_S) == (0, "")
    return station.data_directory


@pytest.fixture(scope="session")
def session_console(tmp_path_factory, species_detector_settings):
    """A console on a copy of the store of `write_store`, which only the first worker calls."""
    root = tmp_path_factory.getbasetemp()
    original = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "console_store"
    with original.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not original.exists():
            write_store(tmp_path_factory.mktemp("runs"), species_detector_settings).rename(original)
    data_directory = tmp_path_factory.mktemp("console") / "data"
    shutil.copytree(original, data_directory, ignore=shutil.ignore_patterns("sockets"))
    with run_console(data_directory) as console:
        yield console


@pytest.fixture
def console(session_console):
    """The session's console, without the reviews, notes and sample of earlier tests."""
    for table in "reviews", "review_changes", "notes", "validation_samples":
        session_console.execute_sql(f"DELETE FROM {table}")
    return session_console


@contextmanager
def open_page(browser, **settings):
    """Yield a tab in a new browser context, which must have no script error or policy violation."""
    errors = []
    with browser.new_context(**BROWSER_SETTINGS | settings) as context:
        context.set_default_timeout(1_000 * TIMEOUT_S)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda log: "Content Security" in log.text and errors.append(log))
        yield page
    assert errors == []


@pytest.fixture
def open_device(browser):
    """Yield a function that opens a tab in a new browser context, as another device would."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(open_page(browser, **settings))


@pytest.fixture(scope="module")
def module_page(browser):
    with open_page(browser) as page:
        yield page


@pytest.fixture
def page(module_page):
    """The module's tab, in which the console stays loaded, since loading it dominates a test.

    A test that adds a script, route or listener, or stops its console, uses `open_device` instead.
    """
    yield module_page
    wait_for_saves(module_page)
    module_page.evaluate(RESET_PAGE_SCRIPT, SOURCE)
    expect(module_page.get_by_text("Choose an example")).to_be_visible()
