import pickle
import subprocess
import sys
from datetime import UTC, datetime
from importlib.metadata import version

import numpy as np
import pytest
import soundfile

import orca_monitor
from tests.support.command import run_scan
from tests.support.pipeline import summarize_segments


@pytest.fixture(scope="module")
def cli_segments(recording):
    return run_scan(recording)


def test_importing_the_package_loads_no_large_dependency():
    code = "import sys, orca_monitor; print(*{'numpy', 'onnxruntime', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.slow
@pytest.mark.parametrize("package", ["orca_monitor", "orca_models", "orca_export"])
def test_help_loads_no_large_dependency(package):
    code = f"from {package}.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", code, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert modules & {"typer", "numpy", "onnxruntime", "av", "torch"} == {"typer"}


def test_version_is_the_installed_distribution_version():
    assert orca_monitor.__version__ == version("orca-monitor")


def test_scan_matches_the_command(recording, cli_segments):
    assert orca_monitor.scan(recording) == cli_segments != []


@pytest.mark.parametrize("dtype", ["float64", "int16", "int32"])
def test_scan_array_matches_the_command(recording, cli_segments, dtype):
    segments = orca_monitor.scan_array(*soundfile.read(recording, dtype=dtype))
    assert summarize_segments(segments) == summarize_segments(cli_segments)


def test_stream_returns_segments_incrementally_from_a_reused_buffer(recording, cli_segments):
    stream = orca_monitor.Stream(48_000, start_time=datetime(2024, 6, 1, tzinfo=UTC))
    blocks = soundfile.blocks(recording, out=np.empty(30_011, np.float32))
    streamed = [segment for block in blocks for segment in stream.feed(block)]
    assert streamed[0]["start_time"].startswith("2024-06-01T00:00:")
    assert summarize_segments(streamed + stream.finish()) == summarize_segments(cli_segments)


def test_scan_error_includes_partial_results(recording, cli_segments):
    with pytest.raises(orca_monitor.ScanError, match=r"absent\.wav: no such file") as raised:
        orca_monitor.scan(["absent.wav", recording])
    assert pickle.loads(pickle.dumps(raised.value)).segments == cli_segments


@pytest.mark.parametrize(
    ("paths", "jobs", "message"), [([], 1, "paths: empty"), ("a.wav", -1, "jobs")]
)
def test_empty_paths_or_invalid_jobs_are_rejected(paths, jobs, message):
    with pytest.raises(orca_monitor.OrcaError, match=message):
        orca_monitor.scan(paths, jobs=jobs)


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (np.zeros((2, 48_000)), {}, "shape"),
        (np.zeros(9, complex), {}, "complex"),
        (np.zeros(9), {"rate_hz": 48}, "rate_hz"),
        ([1000, -1000], {}, "int64"),
        (48_000, {"rate_hz": np.zeros(9)}, "rate_hz"),
        (np.zeros(9), {"device": "gpu"}, "device"),
        (np.zeros(9), {"start_time": "2024-06-01"}, "datetime"),
        (np.zeros(9), {"threshold": 70}, "threshold"),
        (np.zeros(9), {"start_time": datetime(2024, 6, 1)}, "expected a datetime with a time zone"),
    ],
)
def test_invalid_argument_is_rejected(samples, options, message):
    with pytest.raises(orca_monitor.OrcaError, match=message):
        orca_monitor.scan_array(samples, **{"rate_hz": 48_000} | options)


@pytest.mark.slow
def test_workers_of_a_threaded_script_are_not_forked(recording, cli_segments, tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import os, sys, threading, orca_monitor\n"
        "os.register_at_fork(before=lambda: print('forked'))\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "print(len(orca_monitor.scan(sys.argv[1], jobs=2)))\n"
    )
    output = subprocess.check_output([sys.executable, script, recording], text=True)
    assert output == f"{len(cli_segments)}\n"
