import os
import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import mean

import pytest
from hypothesis import HealthCheck, settings

from tests.support.command import BackgroundCommand
from tests.support.pipeline import write_simulated_recording
from tests.support.programs import TIMEOUT_S, require_programs
from tests.support.sound_server import SoundServer
from tests.support.stations import Station
from tests.support.web import Webhook, serve_http

# Timings are unreliable on a loaded machine. In CI, the examples depend only on the commit.
settings.register_profile(
    "orca_monitor",
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    derandomize=bool(os.environ.get("CI")),
)
settings.load_profile("orca_monitor")
# Requests to the tests' own servers must not go through a proxy.
os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Run the files with the highest share of slow tests first, so that workers finish together."""
    slow_flags = defaultdict(list)
    for item in items:
        slow_flags[item.path].append(item.get_closest_marker("slow") is not None)
    slow_shares = {path: mean(flags) for path, flags in slow_flags.items()}
    items.sort(key=lambda item: -slow_shares[item.path])


@pytest.fixture(scope="session")
def shared_directory():
    """Return the directory of real recordings, which cannot be committed."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "samples").is_dir():
        pytest.skip("needs the real recordings in ../shared")
    return directory


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """Return the path of a 48 kHz WAV file with two simulated bouts of calls."""
    return write_simulated_recording(tmp_path_factory.mktemp("recording") / "bouts.wav")


@pytest.fixture
def start_monitor(tmp_path):
    """Yield a function that starts `orca-monitor` in the background, until teardown."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            BackgroundCommand(args, tmp_path, **options)
        )


@pytest.fixture
def make_station(tmp_path):
    """Return a function that writes the settings file of a station with the given sources."""
    return lambda *sources, name="station", **tables: Station(tmp_path, name, *sources, **tables)


@pytest.fixture(scope="session")
def tone_detector_settings(tmp_path_factory):
    """Return the `[detect]` table for a detector that responds only to the test tone."""
    from tests.support.tone_detector import write_tone_detector

    model = write_tone_detector(tmp_path_factory.mktemp("tone_detector") / "detector.onnx")
    return {"model": model, "call_type_model": False}


@pytest.fixture
def webhook():
    webhook = Webhook()
    with serve_http(webhook) as webhook.address:
        yield webhook


@pytest.fixture
def sound_server():
    with SoundServer() as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """Yield Chromium, or Firefox under `make test-firefox`."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=1_000 * TIMEOUT_S)
    with sync_playwright() as playwright:
        if os.environ.get("ORCA_BROWSER") == "firefox":
            require_programs("firefox-esr")
            with SoundServer() as server:  # Without an output device, Firefox plays no audio.
                path, env = shutil.which("firefox-esr"), server.env
                yield playwright.firefox.launch(
                    channel="moz-firefox", executable_path=path, env=env
                )
            return
        # A tab costs far less CPU time in the headless shell.
        program = shutil.which("chromium-headless-shell") or "chromium"
        require_programs(program)
        # Emulating a GPU would take more CPU time than the pages do.
        arguments = ["--disable-gpu", "--disable-software-rasterizer"]
        yield playwright.chromium.launch(executable_path=shutil.which(program), args=arguments)
