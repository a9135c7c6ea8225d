"""Inaccessible files are not reported as missing, and a read-only store can be read."""

import os
import subprocess
import sys

import pytest

from orca_monitor.errors import OrcaError
from orca_monitor.storage import queries
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter
from tests.support.command import COMMAND
from tests.support.programs import TIMEOUT_S

DROP_PRIVILEGES = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
IMPORTS = """
from pathlib import Path
from orca_monitor.console.context import ConsoleContext
from orca_monitor.storage.queries import open_transaction
"""


@pytest.fixture
def run_unprivileged(tmp_path):
    def run_command(*command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": TIMEOUT_S}
        return subprocess.run(
            [*DROP_PRIVILEGES, *command], cwd=tmp_path, text=True, **options
        ).stdout

    (tmp_path / "locked/data").mkdir(parents=True)
    for name in ("a.wav", "data/station.sqlite"):
        (tmp_path / "locked" / name).touch()
    (tmp_path / "locked").chmod(0)
    yield run_command
    (tmp_path / "locked").chmod(0o700)


def test_scan_reports_permission_denied(run_unprivileged):
    assert "a.wav: Permission denied" in run_unprivileged(COMMAND, "scan", "locked/a.wav")


def test_doctor_suggests_the_station_user_instead_of_another_directory(run_unprivileged):
    text = run_unprivileged(
        COMMAND, "doctor", "--data-dir", "locked/data", "--input", "locked/a.wav"
    )
    assert "station's user" in text
    assert "another data_dir" not in text


@pytest.mark.parametrize(
    "statement",
    [
        "print(ConsoleContext(Path('locked/data'), []).startup_error)",
        "open_transaction(Path('locked/data')).__enter__()",
    ],
)
def test_console_does_not_treat_inaccessible_database_as_empty(run_unprivileged, statement):
    last_line = run_unprivileged(sys.executable, "-c", IMPORTS + statement).splitlines()[-1]
    assert "Permission denied" in last_line
    assert "station's user" in last_line


def test_report_reads_a_read_only_store(run_unprivileged, tmp_path):
    data_dir = tmp_path / "archive"
    data_dir.mkdir()
    StoreWriter(data_dir / STORE_NAME).close()
    (data_dir / STORE_NAME).chmod(0o444)
    data_dir.chmod(0o555)
    text = run_unprivileged(COMMAND, "report", "--data-dir", data_dir, "--format", "csv")
    data_dir.chmod(0o755)
    assert text.startswith("kind,")


def test_unlocked_read_fails_if_the_store_is_modified(tmp_path, monkeypatch):
    StoreWriter(tmp_path / STORE_NAME).close()
    monkeypatch.setattr(queries, "is_store_read_only", lambda _: True)
    with pytest.raises(OrcaError, match="modified by another"), queries.open_snapshot(tmp_path):
        os.utime(tmp_path / STORE_NAME, (0, 0))
