"""Upgrade and run a station under real systemd: `make test-systemd`.

The file's name keeps it out of `make test`. Its tests share one virtual machine, in order.
"""

import json
import shlex
import time

import pytest

from tests.support import programs
from tests.systemd.guest import POSTS_PATH, WEBHOOK_PORT
from tests.systemd.virtual_machine import RATE_HZ, VirtualMachine

TIMEOUT_S = 400
PYTHON = "/opt/orca-monitor/bin/python"
DATA_DIRECTORY = "/var/lib/orca-monitor/pier"
UNITS = "orca-capture@pier:hydrophone orca-detect@pier orca-console@pier"
SETTINGS = f"""
data_dir = "~/pier"
sources = [{{device = "hw:0,1", rate_hz = {RATE_HZ}}}]
detect = {{model = "tone.onnx", call_type_model = false}}
encounters = {{min_sound_s = 3, within_s = 10, quiet_s = 10}}
notify = [{{url = "json://127.0.0.1:{WEBHOOK_PORT}"}}]
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    directory = tmp_path_factory.mktemp("systemd")
    machine = VirtualMachine(directory)
    try:
        machine.power_on()
        yield machine
    finally:
        machine.cut_power()
        (directory / "disk.img").unlink()


def wait_until(condition, description):
    """Poll slowly, since a condition may start a process in the guest."""
    return programs.wait_until(lambda: condition() or time.sleep(1), description, TIMEOUT_S)


def wait_for_next_event(machine, name):
    count = len(machine.get_events(name))
    return programs.wait_until(lambda: machine.get_events(name)[count:], name, TIMEOUT_S)[0]


def select_rows(machine, query):
    """Query as the service's user, so that SQLite creates no file that belongs to root."""
    code = (
        f"import json, sqlite3; store = sqlite3.connect('{DATA_DIRECTORY}/station.sqlite');"
        f"print(json.dumps(store.execute({query!r}).fetchall()))"
    )
    command = f"runuser -u orca-monitor -- {PYTHON} -c {shlex.quote(code)}"
    return set(map(tuple, json.loads(machine.run_command(command))))


def fetch_url(machine, url):
    code = f"import urllib.request; print(urllib.request.urlopen({url!r}).read().decode())"
    return machine.run_command(f"{PYTHON} -c {shlex.quote(code)}")


def get_posts(machine):
    return list(map(json.loads, machine.run_command(f"cat {POSTS_PATH}").splitlines()))


def get_unit_property(machine, name):
    return machine.run_command(f"systemctl show --value --property {name} {UNITS}").split()


def test_upgrade_keeps_the_records_and_delivers_the_outbox(machine):
    machine.run_command(f"echo {shlex.quote(SETTINGS)} >/srv/pier.toml")
    machine.run_command("/srv/previous/systemd/install /srv/pier.toml")
    wait_until(lambda: len(machine.get_events("segment")) >= 2, "segments")
    wait_until(lambda: machine.get_events("notice_delayed"), "an undelivered notification")
    queries = (
        "SELECT id, start_ns, end_ns, score FROM segments JOIN (SELECT id FROM clips) USING (id)",
        "SELECT id, path, bytes FROM clips",
        "SELECT id, start_ns FROM encounters",
    )
    rows_before = [select_rows(machine, query) for query in queries]
    outbox = select_rows(machine, "SELECT title, body FROM outbox")
    ((version,),) = select_rows(machine, "PRAGMA user_version")

    machine.run_command("/srv/current/systemd/install /srv/pier.toml")

    assert get_unit_property(machine, "ActiveState") == ["active"] * 3
    assert min(select_rows(machine, "PRAGMA user_version")) > (version,)
    for query, rows in zip(queries, rows_before, strict=True):
        assert set() < rows <= select_rows(machine, query)
    machine.run_command(f"touch {POSTS_PATH}")
    assert outbox
    wait_until(
        lambda: outbox <= {(post["title"], post["message"]) for post in get_posts(machine)},
        "the previous release's notifications",
    )


def test_calls_played_into_the_card_are_notified_with_evidence(machine):
    posts = wait_until(
        lambda: [post for post in get_posts(machine) if post["attachments"]], "an attachment"
    )
    assert posts[0]["attachments"] == ["image/jpeg", "audio/mpeg"]
    assert not (posts[0]["event"]["simulated"] or posts[0]["event"]["recording"])
    keys = [post["idempotency_key"] for post in get_posts(machine)]
    assert len(keys) == len(set(keys))


def test_sandboxed_services_reach_the_card_the_clock_and_each_other(machine):
    for pid in get_unit_property(machine, "MainPID"):
        assert "Seccomp:\t2" in machine.run_command(f"cat /proc/{pid}/status")
    assert machine.get_events("capture_started")[-1]["clock_synchronized"] is False
    assert "<html" in fetch_url(machine, "http://127.0.0.1:8470/")

    def is_console_live():  # The status comes from detect, and the waterfall from capture.
        url = "http://127.0.0.1:8470/api/live?source=hydrophone&column=0"
        live = json.loads(fetch_url(machine, url))
        return live["sources"][0]["listening"] and live["waterfall"]

    wait_until(is_console_live, "a listening console")
    assert get_unit_property(machine, "NRestarts") == ["0"] * 3


def test_watchdog_replaces_a_stopped_process(machine):
    machine.run_command("systemctl kill --signal STOP orca-detect@pier")
    wait_for_next_event(machine, "detect_started")
    wait_for_next_event(machine, "segment")
    assert sum("Watchdog timeout" in line for line in machine.read_log_lines()) == 1
    assert get_unit_property(machine, "NRestarts") == ["0", "1", "0"]


def test_power_cut_loses_nothing_that_was_announced(machine):
    wait_for_next_event(machine, "segment")
    machine.cut_power()
    started, segments = machine.get_events("segment_started"), machine.get_events("segment")
    encounters = machine.get_events("encounter_started")

    machine.power_on()

    wait_for_next_event(machine, "segment")
    assert select_rows(machine, "PRAGMA integrity_check") == {("ok",)}
    for table, events in (("segments", started), ("clips", segments), ("encounters", encounters)):
        ids = {(event["id"],) for event in events}
        assert set() < ids <= select_rows(machine, f"SELECT id FROM {table}")
    code = (
        "import soundfile, sys; assert all(len(soundfile.read(path)[0]) for path in sys.argv[1:])"
    )
    paths = shlex.join(event["clip"] for event in segments)
    machine.run_command(f"cd {DATA_DIRECTORY} && {PYTHON} -c {shlex.quote(code)} {paths}")
    assert get_unit_property(machine, "ActiveState") == ["active"] * 3
