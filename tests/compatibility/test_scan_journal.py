"""A scan that an earlier release left unfinished resumes."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support.command import run_monitor
from tests.support.tone_detector import make_call_intervals, write_tone_audio

pytestmark = pytest.mark.usefixtures("sample_directory")

OUTPUT_PATH, JOURNAL_PATH = Path("segments.csv"), Path("segments.csv.resume")
SAMPLE_COUNTS = {"damaged.wav": 0, "long.wav": 600 * 4_000}


def compute_digests():
    """Yield the digests of 0.2.0 and 0.3.0, which cover absolute paths and modification times."""
    model_hash = hashlib.sha256(Path("tone.onnx").read_bytes()).hexdigest()[:12]
    header = OUTPUT_PATH.read_text(newline="").splitlines(keepends=True)[0]
    models = (model_hash, None, None), 0.5, "CPUExecutionProvider"
    layout = "csv", header, [OUTPUT_PATH.resolve()], True
    digest = hashlib.sha256(ascii((models, layout)).encode())
    for name, sample_count in SAMPLE_COUNTS.items():
        path, stat = Path(name).absolute(), Path(name).stat()
        version = stat.st_size, stat.st_mtime_ns
        digest.update(ascii((name, str(path), version, (), sample_count, True)).encode())
        yield digest.hexdigest()[:24]


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_scan_resumes_from_the_journal():
    Path("damaged.wav").write_bytes(b"not audio")
    write_tone_audio(Path("long.wav"), 600, make_call_intervals(5, 600, 50, 2))
    entries = [json.loads(line) for line in JOURNAL_PATH.read_text().splitlines()]
    for entry, digest in zip(entries, compute_digests(), strict=True):
        entry["digest"] = digest
    JOURNAL_PATH.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    partial_output = OUTPUT_PATH.read_text()
    options = "--model", "tone.onnx", "--call-type-model", "none", "--device", "cpu"

    result = run_monitor("scan", *SAMPLE_COUNTS, "--output", OUTPUT_PATH, *options)

    assert result.returncode == 1
    assert entries[0]["troubles"][0]["error"] in result.stderr
    # The first row's id is a hash of its original path, so a rescan would have changed it.
    assert OUTPUT_PATH.read_text().startswith(partial_output)
    assert len(OUTPUT_PATH.read_text().splitlines()) == 1 + 12
    assert len({line.count(",") for line in OUTPUT_PATH.read_text().splitlines()}) == 1
    assert not JOURNAL_PATH.exists()
