"""Install the distribution outside the checkout, as users do. This needs a package index."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require_programs

CHECKOUT = Path(__file__).parents[1]
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHON"))}

pytestmark = pytest.mark.slow


def get_output(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return a new repository with the working tree's tracked and unignored files."""
    require_programs("git")
    directory = tmp_path_factory.mktemp("repository")
    names = get_output("git", "ls-files", "-coz", "--exclude-standard", cwd=CHECKOUT).split("\0")
    for name in filter(lambda name: (CHECKOUT / name).is_file(), names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, directory / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "copy"]):
        get_output("git", *step, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def venv_bin(tmp_path_factory):
    """Share one virtual environment between methods, to install dependencies only once."""
    directory = tmp_path_factory.mktemp("venv")
    get_output(sys.executable, "-m", "venv", directory, cwd=directory)
    return directory / "bin"


@pytest.mark.parametrize("method", ["wheel", "git"])
def test_installed_copy_runs_demo_and_scan_without_torch(
    method, repository, venv_bin, recording, tmp_path
):
    def run_installed(program, *args):
        return get_output(venv_bin / program, *args, cwd=tmp_path)

    package = f"git+{repository.as_uri()}"
    if method == "wheel":
        get_output(sys.executable, "-m", "build", "--wheel", "-o", tmp_path, cwd=repository)
        (package,) = tmp_path.glob("*.whl")
    run_installed("pip", "uninstall", "--yes", "orca-monitor")
    run_installed("pip", "install", "--no-compile", package)
    assert "torch" not in run_installed("pip", "list")
    events = map(json.loads, run_installed("orca-monitor", "demo", "--seconds", "7").splitlines())
    assert any(event.get("behavior") for event in events)
    assert '"event": "segment"' in run_installed(
        "orca-monitor", "scan", recording, "--format", "jsonl"
    )
