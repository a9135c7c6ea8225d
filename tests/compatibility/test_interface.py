"""Everything that the user documentation of 0.3.0 shows still exists. Additions are permitted."""

import csv
import inspect
import json
import re
import signal
from contextlib import closing
from enum import EnumType
from pathlib import Path
from typing import get_args

import pytest
import zmq
from typer.main import get_command
from typer.testing import CliRunner

import orca_monitor as package
from orca_export.cli import app as export_app
from orca_models.cli import app as train_app
from orca_monitor.cli.app import app as monitor_app
from tests.support.command import http_get, run_monitor
from tests.support.programs import wait_until
from tests.support.tone_detector import (
    RATE_HZ,
    make_call_intervals,
    make_tone_audio,
    write_tone_audio,
)

INTERFACE = json.loads((Path(__file__).parent / "samples/interface-0.3.0.json").read_text())
latest_samples = pytest.mark.parametrize("release", ["0.3.0"])
MODEL_OPTIONS = (
    *("--model", "tone.onnx", "--behavior-model", "behavior.onnx"),
    *("--call-type-model", "call_types.onnx"),
)
EVERY_SETTING = """
data_dir = "data"
secret_key = "host.secret"
watchdog_s = 60
encounters = {min_sound_s = 6, within_s = 120, quiet_s = 900, update_s = 1800}
notify = [{name = "phone", url = "json://127.0.0.1/"}]
records = {clips_gb = 10, clips_days = 30, keep_days = 365}
metrics = {host = "127.0.0.1", port = 9470}
console = {host = "127.0.0.1", port = 8470, token = "0123456789abcdef"}
[detect]
model = "tone.onnx"
threshold = 0.5
behavior_model = "behavior.onnx"
call_type_model = "none"
device = "cpu"
[[sources]]
name = "hydrophone"
device = "Scarlett"
rate_hz = 48000
channels = 2
wait = false
duration_s = 60
ring_s = 300
metrics_port = 9480
listen = "127.0.0.1:9500"
allowed_keys = ["host.key"]
gpsd = "127.0.0.1:2947"
flat_dbfs = -70
sensitivity_db = -170
[[sources]]
name = "stream"
url = "http://127.0.0.1/live.m3u8"
timeout_s = 10
[[sources]]
name = "remote"
remote = "127.0.0.1:9600"
remote_key = "host.key"
[[sources]]
name = "playback"
file = "input.wav"
unpaced = true
start_time = 2026-06-01T12:00:00Z
[[sources]]
name = "simulator"
simulator_seed = 0
speed = 2
"""


def assert_includes(section, names):
    """Assert that `names` includes every name that 0.3.0 had in `section`."""
    missing_names = set(INTERFACE[section]) - set(names)
    assert not missing_names, f"{section}: missing {sorted(missing_names)}"


def iterate_key_paths(value, prefix=""):
    """Yield the dotted path of every key in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from iterate_key_paths(item, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from iterate_key_paths(item, prefix)


def iterate_options(command, prefix):
    """Yield each command, option and enumerated value, as the user types it."""
    yield prefix
    for parameter in command.params:
        for option in (*parameter.opts, *parameter.secondary_opts):
            if option.startswith("--"):
                annotation = parameter.type_descriptor.annotation
                choices = annotation if isinstance(annotation, EnumType) else get_args(annotation)
                yield from (f"{prefix} {option} {choice}".rstrip() for choice in ("", *choices))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iterate_options(subcommand, f"{prefix} {name}")


def read_header(text, delimiter=","):
    return next(csv.reader(text.splitlines(), delimiter=delimiter))


@pytest.mark.parametrize(
    ("name", "app"),
    [("orca-monitor", monitor_app), ("orca-train", train_app), ("orca-export", export_app)],
)
def test_commands_and_options(name, app):
    assert_includes(name, iterate_options(get_command(app), name))


@latest_samples
def test_toml_keys(sample_directory):
    Path("station.toml").write_text(EVERY_SETTING)
    result = run_monitor("report", "--config", "station.toml")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
@latest_samples
def test_scan_and_report_fields(sample_directory):
    scan = "scan", write_tone_audio(Path("input.wav"), 10, [(4, 6)]), *MODEL_OPTIONS
    report = "report", "--data-dir", "data", "--segments"
    for command in scan, report:
        for output_format, delimiter in ("csv", ","), ("raven", "\t"):
            text = run_monitor(*command, "--format", output_format).stdout
            assert_includes(f"{command[0]} {output_format}", read_header(text, delimiter))
    text = run_monitor(*scan, "--format", "jsonl", "--scores", "scores.csv").stdout
    assert_includes("scan jsonl", iterate_key_paths(json.loads(text)))
    assert_includes("scan scores", read_header(Path("scores.csv").read_text()))


@pytest.mark.slow
@latest_samples
def test_station_events_and_metrics(sample_directory, start_monitor, webhook):
    Path("data/teaching/filter.npz").unlink()
    write_tone_audio(Path("input.wav"), 1_500, make_call_intervals(5, 1_500))
    Path("station.toml").write_text(f"""
        data_dir = "data"
        metrics = {{port = 0}}
        detect.model = "tone.onnx"
        detect.behavior_model = "behavior.onnx"
        detect.call_type_model = "call_types.onnx"
        notify = [{{url = "json://{webhook.address}/"}}]
        sources = [{{file = "input.wav", speed = 15, start_time = "2026-06-02T12:00:00Z"}}]
    """)
    detect = start_monitor("detect", "--config", "station.toml")
    detect_url, socket_events = detect.get_metrics_url(), {}
    with zmq.Context() as context, closing(context.socket(zmq.SUB)) as socket:
        socket.subscribe("")
        socket.connect("ipc://data/sockets/events")

        def receive_event(name):
            while socket.poll(0):
                event = socket.recv_json()
                socket_events[event["event"]] = event
            return name in socket_events

        wait_until(lambda: receive_event("status"), "a status event")
        capture = start_monitor("capture", "--config", "station.toml")
        exposition = http_get(capture.get_metrics_url("capture"))
        wait_until(lambda: receive_event("segment"), "a segment event")
    detect.wait_for_event("encounter_started")
    assert capture.wait_for_exit(signal.SIGTERM) == (0, "")
    detect.wait_for_event("notice_sent")
    exposition += http_get(detect_url)
    assert detect.wait_for_exit(signal.SIGTERM) == (0, "")

    events = [
        *capture.get_events(),
        *detect.get_events(),
        socket_events["status"],
        socket_events["scores"],
    ]
    assert_includes("events", iterate_key_paths([{event["event"]: event} for event in events]))
    assert_includes("metrics", re.findall(r"^# TYPE (orca_\w+ \w+)", exposition, re.MULTILINE))
    series = re.findall(r"^(orca_\w+)\{(.*)\}", exposition, re.MULTILINE)
    labels = (f"{name} {key}" for name, text in series for key in re.findall(r'(\w+)="', text))
    assert_includes("metric labels", labels)


@latest_samples
def test_evaluate_and_discover_fields(sample_directory):
    write_tone_audio(Path("input.wav"), 80, make_call_intervals(5, 55))
    rows = [
        f"input.wav,orca_call,{start_s},{end_s}" for start_s, end_s in make_call_intervals(5, 55)
    ]
    rows = ["path,label,start_s,end_s", *rows, "input.wav,background,60,80"]
    Path("manifest.csv").write_text("\n".join(rows))
    for command in (
        "evaluate manifest.csv --model tone.onnx --budget 10 --json metrics.json",
        "discover manifest.csv --features call_types.onnx --clusters 2 --output clusters",
    ):
        assert CliRunner().invoke(train_app, command, catch_exceptions=False).exit_code == 0

    json_paths = {"evaluate json": "metrics.json", "discover json": "clusters/summary.json"}
    for section, path in json_paths.items():
        assert_includes(section, iterate_key_paths(json.loads(Path(path).read_text())))
    assert_includes("discover csv", read_header(Path("clusters/calls.csv").read_text("utf-8-sig")))


@latest_samples
def test_python_api(sample_directory):
    options = {"threshold": 0.5, "model": "tone.onnx", "device": "cpu"}
    options |= {"behavior_model": "behavior.onnx", "call_type_model": "call_types.onnx"}
    samples, path = make_tone_audio(10, [(4, 6)]), write_tone_audio(Path("input.wav"), 10, [(4, 6)])
    for function, expected in (
        (package.scan, ["paths"]),
        (package.scan_array, ["samples", "rate_hz"]),
        (package.Stream, ["rate_hz"]),
    ):
        assert list(inspect.signature(function).parameters)[: len(expected)] == expected

    with pytest.raises(package.ScanError) as raised:
        package.scan([path, "missing.wav"], jobs=1, time_pattern=None, time_zone=None, **options)
    assert isinstance(raised.value, package.OrcaError)
    assert len(raised.value.problems) == 1
    assert_includes("scan jsonl", iterate_key_paths(raised.value.segments))

    segments = package.scan_array(samples, RATE_HZ, start_time=None, **options)
    assert_includes("scan_array", iterate_key_paths(segments))
    stream = package.Stream(RATE_HZ, start_time=None, source="stream", **options)
    assert_includes("scan_array", iterate_key_paths(stream.feed(samples=samples) + stream.finish()))
