import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.command import COMMAND, run_monitor


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("orca-monitor scan a.wav --treshold 1", "--threshold"),
        ("orca-monitor scan", "PATH"),
        ("orca-monitor scan a.wav --format xml", "jsonl"),
        ("orca-monitor detect", "--config"),
        ("orca-monitor listen", "listen"),
        ("orca-monitor run rtsp://me:hunter2@127.0.0.1", "extra argument"),
        pytest.param("orca-train evaluate --nonsense", "--nonsense", marks=pytest.mark.slow),
        pytest.param("orca-export --nonsense", "--nonsense", marks=pytest.mark.slow),
    ],
)
def test_usage_error_is_one_line_that_refers_to_help(arguments, expected_message):
    program, *program_arguments = arguments.split()
    result = subprocess.run(
        [COMMAND.with_name(program), *program_arguments], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert all(
        part in result.stderr for part in ("error: ", expected_message, f'see "{program}', "--help")
    )
    assert "hunter2" not in result.stderr


def test_no_arguments_prints_help():
    assert "doctor" in run_monitor().stdout


def test_version_option_prints_installed_version():
    result = run_monitor("--version")
    assert (result.returncode, result.stdout) == (0, f"orca-monitor {version('orca-monitor')}\n")


@pytest.mark.parametrize("arguments", [["--help"], ["scan", "--help"], ["--version"]])
def test_help_and_version_do_not_import_heavy_libraries(arguments):
    command = [sys.executable, "-X", "importtime", COMMAND, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in modules
    assert not modules & {"av", "numpy", "onnxruntime"}


def test_directory_as_input_is_named_as_the_cause(tmp_path):
    result = run_monitor("run", "--input", tmp_path)
    assert result.returncode == 2
    assert "found a directory" in result.stderr
