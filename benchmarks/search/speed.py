"""Time `orca-monitor search` over a million stored calls, from process start to exit.

    python benchmarks/search/speed.py [--data-dir DIR] [--call-count N] [--calls-per-segment N]

The embeddings are random, with the bundled model's dimensions, and are stored as a station stores
them. The queries are a simulated call and a segment id. An existing `--data-dir` is reused.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from orca_monitor.analysis.call_types import classify_calls
from orca_monitor.analysis.similarity import encode_embeddings
from orca_monitor.output.records import Origin
from orca_monitor.search.searcher import load_search_model
from orca_monitor.simulator.orcas import CallStyle, synthesize_pulsed_call
from orca_monitor.storage.schema import STORE_NAME
from orca_monitor.storage.writer import StoreWriter

RATE_HZ, RUN_COUNT, SEGMENT_PERIOD_S = 48_000, 7, 30
ORIGIN = Origin.from_stream("hydrophone", 1, True, 1_767_225_600 * 10**9)


def write_query(path):
    rng = np.random.default_rng(0)
    style = CallStyle((1.2, 1.3), (900, 1_000), (2, 2), (0.3, 0.5), (0.02, 0.03), 0)
    call = np.pad(synthesize_pulsed_call(rng, RATE_HZ, style), RATE_HZ)
    samples = np.float32(0.1 * call / np.abs(call).max() + 0.003 * rng.standard_normal(len(call)))
    soundfile.write(path, samples, RATE_HZ)
    return samples


def write_store(data_dir, model_hash, dimension_count, segment_count, calls_per_segment):
    data_dir.mkdir(parents=True)
    store, rng = StoreWriter(data_dir / STORE_NAME), np.random.default_rng(0)
    for index in range(segment_count):
        start_s = index * SEGMENT_PERIOD_S
        embeddings = rng.standard_normal((calls_per_segment, dimension_count), np.float32)
        calls = [
            {"start_s": time_s, "end_s": time_s + 1.5, "label": "unknown", "score": 0.1}
            for time_s in range(start_s, start_s + 2 * calls_per_segment, 2)
        ]
        segment = {
            **{"id": format_id(index), "start_s": start_s, "end_s": calls[-1]["end_s"]},
            **{"channel": 1, "score": 0.9, "continues": False, "simulated": True, "model": "0"},
            **{"calls": calls, "calls_model": model_hash},
            "call_embeddings": encode_embeddings(list(embeddings)),
        }
        store.upsert_segment(ORIGIN, segment)
        if store.pending_count >= 20_000:
            assert store.commit(), store.failure
    store.close()


def format_id(index):
    return f"{ORIGIN.id_prefix}-{index * SEGMENT_PERIOD_S * RATE_HZ:014}"


def measure_search(query, data_dir):
    """Return the wall time, the CPU time and the peak resident memory in MB."""
    command = [Path(sys.executable).with_name("orca-monitor"), "search", query]
    start_s = time.perf_counter()
    with subprocess.Popen([*command, "--data-dir", data_dir], stdout=subprocess.PIPE) as process:
        line_count = len(process.stdout.readlines())
        _, status, usage = os.wait4(process.pid, 0)
    assert (status, line_count) == (0, 11)
    return time.perf_counter() - start_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--call-count", type=int, default=1_000_000)
    parser.add_argument("--calls-per-segment", type=int, default=4)
    args = parser.parse_args()
    with TemporaryDirectory() as directory:
        data_dir, query_path = args.data_dir or Path(directory, "data"), Path(directory, "call.wav")
        model = load_search_model(None)
        (prediction,) = classify_calls(model, write_query(query_path), RATE_HZ, [(1, 2)])
        dimension_count = len(prediction.embedding)
        if not data_dir.exists():
            shape = args.call_count // args.calls_per_segment, args.calls_per_segment
            write_store(data_dir, model.hash, dimension_count, *shape)
        size_mb = (data_dir / STORE_NAME).stat().st_size / 1e6
        print(f"{dimension_count} dimensions, store of {size_mb:.0f} MB")
        for kind, query in {"file": query_path, "segment id": format_id(0)}.items():
            runs = [measure_search(query, data_dir) for _ in range(RUN_COUNT)]
            wall_s, cpu_s, memory_mb = zip(*runs, strict=True)
            print(
                f"by {kind}: median {median(wall_s):.2f} s (first {wall_s[0]:.2f} s, "
                f"CPU {median(cpu_s):.2f} s), peak memory {max(memory_mb):.0f} MB"
            )


if __name__ == "__main__":
    main()
