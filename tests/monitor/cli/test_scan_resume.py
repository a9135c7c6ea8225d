import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.command import run_monitor
from tests.support.programs import is_port_open, reserve_port, run_in_background, wait_until
from tests.support.tone_detector import make_call_intervals, write_tone_audio

pytestmark = pytest.mark.slow

OUTPUT_NAMES = "found.txt", "scores.csv"
COPY_COUNT = 6


@pytest.fixture(scope="module")
def archive(tmp_path_factory, tone_detector_settings):
    """An empty file, a sequence with 40 minutes of continuous tone, and standalone files."""
    directory = tmp_path_factory.mktemp("archive")
    (directory / "0 empty.wav").touch()
    write_tone_audio(directory / "20240601_120000.wav", 600, [(0, 600)])
    for minute in "123":
        (directory / f"20240601_12{minute}000.wav").hardlink_to(directory / "20240601_120000.wav")
    write_tone_audio(directory / "20240601_124000.wav", 600, make_call_intervals(0, 600, 30))
    write_tone_audio(directory / "tape 0.wav", 3000, make_call_intervals(0, 3000, 30))
    for index in range(1, COPY_COUNT):
        (directory / f"tape {index}.wav").hardlink_to(directory / "tape 0.wav")
    return directory


@pytest.fixture(scope="module")
def command(archive, tone_detector_settings):
    models = "--model", tone_detector_settings["model"], "--call-type-model", "none"
    return (
        "scan",
        archive,
        *models,
        "--format",
        "raven",
        "--output",
        OUTPUT_NAMES[0],
        "--scores",
        OUTPUT_NAMES[1],
    )


@pytest.fixture(scope="module")
def expected_hashes(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("uninterrupted")
    assert run_monitor(*command, cwd=directory).returncode == 1
    return hash_files(directory)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hash_files(directory=Path()):
    return {path.name: hash(path.read_bytes()) for path in directory.iterdir() if path.is_file()}


def count_journal_entries():
    journal = Path("found.txt.resume")
    return journal.read_bytes().count(b"\n") if journal.exists() else 0


def interrupt_scan(scan, signal_number=signal.SIGKILL):
    before = count_journal_entries()
    wait_until(lambda: count_journal_entries() > before, "a journal entry")
    scan.process.send_signal(signal_number)
    result = scan.wait_for_exit()
    wait_until(lambda: not scan.get_process_ids(), "the workers to exit")
    return result


def set_elapsed_time_to_one_hour():
    journal = Path("found.txt.resume")
    lines = [json.loads(line) | {"worked_s": 3600} for line in journal.read_text().splitlines()]
    journal.write_text("".join(json.dumps(line) + "\n" for line in lines))


def test_killed_scan_resumes_to_identical_output_with_any_job_count(
    start_monitor, command, expected_hashes
):
    interrupt_scan(start_monitor(*command, "--jobs", 2))
    for name in (*OUTPUT_NAMES, "found.txt.resume"):
        with Path(name).open("a") as file:
            file.write('{"half a li')
    result = run_monitor(*command)
    assert "resuming" in result.stderr
    assert (result.returncode, result.stderr.count("0 empty.wav")) == (1, 1)
    assert hash_files() == expected_hashes


def test_earlier_result_is_kept_until_scan_completes(start_monitor, command, expected_hashes):
    Path("found.txt").write_text("earlier results")
    exit_code, stderr = interrupt_scan(start_monitor(*command), signal.SIGINT)
    assert (exit_code, Path("found.txt").read_text()) == (130, "earlier results")
    assert "found.txt.partial" in stderr
    assert "resuming" in run_monitor(*command, "--jobs", 3).stderr
    assert hash_files() == expected_hashes


def test_discarding_long_scan_requires_overwrite_and_never_mixes_settings(
    start_monitor, command, archive
):
    interrupt_scan(start_monitor(*command))
    set_elapsed_time_to_one_hour()
    before = hash_files()
    other_command = "scan", archive / "tape 0.wav", *command[2:], "--threshold", 1
    result = run_monitor(*other_command)
    assert (result.returncode, "--overwrite" in result.stderr, hash_files()) == (2, True, before)
    assert run_monitor("scan", "unplugged.wav", *command[2:]).returncode == 1
    assert hash_files() == before
    assert run_monitor(*other_command, "--overwrite").returncode == 0
    assert (Path("found.txt").read_text().count("\n"), set(hash_files())) == (1, set(OUTPUT_NAMES))


@pytest.mark.parametrize("modified_name", ["first.wav", "found.txt"])
def test_modified_recording_or_output_is_rescanned(start_monitor, command, archive, modified_name):
    shutil.copy(archive / "20240601_124000.wav", "first.wav")
    command = "scan", "first.wav", *command[1:]
    interrupt_scan(start_monitor(*command))
    if modified_name == "first.wav":
        write_tone_audio("first.wav", 600, [(5, 6)])
    else:
        Path("found.txt").write_text(Path("found.txt").read_text().replace("orca", "seal"))
    result = run_monitor("scan", "first.wav", *command[3:])
    assert "redoing" in result.stderr
    text = Path("found.txt").read_text()
    assert (text.count("\torca\t"), "seal" in text) == (
        1 if modified_name == "first.wav" else 20,
        False,
    )


def test_concurrent_scans_cannot_write_the_same_output(start_monitor, command):
    first = start_monitor(*command)
    wait_until(count_journal_entries, "a journal entry")
    first.process.send_signal(signal.SIGSTOP)
    result = run_monitor(*command)
    assert (result.returncode, "another scan" in result.stderr) == (2, True)


def test_killed_local_worker_fails_scan_and_keeps_journal(start_monitor, command):
    scan = start_monitor(*command, "--jobs", 2)
    wait_until(count_journal_entries, "a journal entry")
    os.kill(max(set(scan.get_process_ids()) - {scan.process.pid}), signal.SIGKILL)
    exit_code, stderr = scan.wait_for_exit()
    assert (exit_code, "a worker was killed" in stderr, "Traceback" in stderr) == (1, True, False)
    assert count_journal_entries()


def test_cluster_output_is_identical_after_worker_is_killed(
    start_monitor, command, expected_hashes, tmp_path_factory
):
    port, dask = reserve_port(), Path(sys.executable).with_name("dask")
    address, cluster_directory = f"tcp://127.0.0.1:{port}", tmp_path_factory.mktemp("cluster")
    loopback_options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker = dask, "worker", address, *loopback_options, "--nthreads", 1, "--no-nanny"
    with (
        run_in_background(
            dask, "scheduler", *loopback_options, "--port", port, cwd=cluster_directory
        ),
        run_in_background(*worker, cwd=cluster_directory) as first_worker,
    ):
        wait_until(lambda: is_port_open(port), "the scheduler")
        scan = start_monitor(*command, "--scheduler", address)
        wait_until(count_journal_entries, "a journal entry")
        first_worker.kill()
        assert scan.process.poll() is None
        with run_in_background(*worker, cwd=cluster_directory):
            exit_code, stderr = scan.wait_for_exit()
    assert (exit_code, stderr.count("error:"), hash_files()) == (1, 1, expected_hashes), stderr
