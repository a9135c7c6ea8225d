"""The units, as `systemd/install` installs them and systemd's own tools read them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orca_monitor.cli.systemd import SERVICE_HOME, find_settings_error
from orca_monitor.settings.schema import Settings
from tests.support.command import COMMAND
from tests.support.programs import require_programs

CHECKOUT = Path(__file__).parents[2]
UNITS = (
    "orca-detect@shore.service",
    "orca-console@shore.service",
    "orca-capture@shore:hydrophone.service",
)


def run_command(*command, **env):
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


@pytest.fixture
def run_installer(tmp_path):
    require_programs("systemctl", "systemd-analyze")
    script = CHECKOUT / "systemd/install"
    return lambda file: run_command(script, file, DESTDIR=str(tmp_path), PYTHON=sys.executable)


def get_enabled_units(root):
    return {path.name for path in root.glob("etc/systemd/system/orca-monitor.target.wants/*")}


def test_one_command_enables_valid_units_with_an_exposure_of_at_most_2_5(run_installer, tmp_path):
    assert run_installer(CHECKOUT / "configs/shore.toml").returncode == 0
    assert get_enabled_units(tmp_path) == set(UNITS)
    assert not (tmp_path / "etc/orca-monitor/shore.toml").stat().st_mode & 0o007
    unit_directory = tmp_path / "etc/systemd/system"
    for template in unit_directory.glob("*@.service"):
        text = template.read_text()
        assert {"Type=notify", "User=orca-monitor", "WatchdogSec=60"} <= set(text.splitlines())
        template.write_text(text.replace("/opt/orca-monitor/bin/orca-monitor", str(COMMAND)))
    for unit in ("orca-console@.service", "orca-detect@.service", "orca-capture@.service"):
        checked = run_command(
            "systemd-analyze", "verify", "--recursive-errors=no", unit_directory / unit
        )
        assert (checked.returncode, checked.stderr) == (0, "")
        report = run_command(
            "systemd-analyze", "security", "--offline=true", unit_directory / unit
        ).stdout
        assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5
    assert "char-alsa:rw" in report  # The capture can still reach the sound card.
    assert "Service potentially has access to hardware devices" in report


def test_capture_unit_splits_its_instance_into_station_and_source():
    unit = (CHECKOUT / "systemd/orca-capture@.service").read_text()
    line = re.search(r"^ExecStart=(.*)", unit, re.M)[1].replace("%%", "%").replace("$$", "$")
    command = shlex.split(line.replace("/opt/orca-monitor/bin/orca-monitor", "echo"))
    arguments = run_command(*command, INSTANCE="west-side:north.1").stdout
    assert arguments == "capture --config /etc/orca-monitor/west-side.toml --source north.1\n"


def test_reinstall_disables_removed_source(run_installer, tmp_path):
    for name in ("old", "new"):
        (tmp_path / "pier.toml").write_text(f'[[sources]]\nname = "{name}"\ndevice = "USB"')
        assert run_installer(tmp_path / "pier.toml").returncode == 0
    expected = "detect@pier", "console@pier", "capture@pier:new"
    assert get_enabled_units(tmp_path) == {f"orca-{name}.service" for name in expected}


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ('data_dir = "/mnt/ssd"\n[[sources]]\ndevice = "USB"', "data_dir: a service writes only"),
        ('[[sources]]\nfile = "a.wav"', "a service would repeat a source"),
        ('[[sources]]\ndevice = "USB"\n[detect]\nmodel = "mine.onnx"', "cannot read"),
        ('[[sources]]\ndevice = "USB"\n[detect]\ncall_type_model = "/home/a.onnx"', "cannot read"),
        ('data_dir = "~/../elsewhere"\n[[sources]]\ndevice = "USB"', "data_dir: a service writes"),
    ],
)
def test_settings_unsuitable_for_a_service_install_nothing(
    run_installer, tmp_path, text, expected_error
):
    (tmp_path / "pier.toml").write_text(text)
    result = run_installer(tmp_path / "pier.toml")
    assert (result.returncode, expected_error in result.stderr) == (2, True)
    assert not (tmp_path / "etc").exists()


def test_venv_of_another_python_version_is_rejected_before_any_change(run_installer, tmp_path):
    python = tmp_path / "opt/orca-monitor/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho Python 3.11.2\n")
    python.chmod(0o755)
    (tmp_path / "shore.toml").write_text("[[sources]]\nsimulator_seed = 0\n")
    result = run_installer(tmp_path / "shore.toml")
    assert result.returncode == 2
    assert f"remove {tmp_path}/opt/orca-monitor" in result.stderr
    assert not (tmp_path / "etc").exists()


@pytest.mark.parametrize("key", ["model", "behavior_model", "call_type_model"])
def test_existing_file_is_accepted_only_where_the_sandbox_can_read_it(tmp_path, key):
    settings_directory, hidden_path = tmp_path / "etc", tmp_path / "hidden.onnx"
    settings_directory.mkdir()
    hidden_path.touch(0o600)
    (settings_directory / "copy.onnx").touch(0o600)
    (settings_directory / "link.onnx").symlink_to(hidden_path)

    def find_error(path):
        table = {"data_dir": SERVICE_HOME, "sources": [{"device": "USB"}], "detect": {key: path}}
        settings = Settings.model_validate(table, context=settings_directory)
        return find_settings_error(settings, settings_directory)

    assert find_error("copy.onnx") is None
    for path in (hidden_path, "link.onnx", "../hidden.onnx"):
        assert find_error(path).startswith(f"detect.{key}: a service cannot read")
