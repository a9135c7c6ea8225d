"""Time each function of the Python API, without the imports."""

import time
import warnings

import orca_monitor
from benchmarks.speed.inputs import LOOP_S, make_loop
from benchmarks.speed.measurement import print_header, print_row

RATE_HZ, BLOCK_SIZE = 48_000, 1_024
FILE_S, FILE_COUNT, PERIOD_S = 60, 10, 600


def feed_stream(samples):
    stream = orca_monitor.Stream(RATE_HZ)
    for start in range(0, len(samples), BLOCK_SIZE):
        stream.feed(samples[start : start + BLOCK_SIZE])
    stream.finish()


def report_call(description, function, *arguments):
    start_s = time.process_time()
    function(*arguments)
    print_row(description, f"{time.process_time() - start_s:.2f}")


def time_api(inputs, _baseline, work_directory):
    samples, query = make_loop("background", RATE_HZ), inputs.get_recording("calls", 5)
    archive = inputs.get_archive("bouts", FILE_COUNT, FILE_S, PERIOD_S)
    warnings.simplefilter("ignore")
    orca_monitor.scan(query)  # The first call imports the libraries.
    print_header(f"From Python, on {LOOP_S} s of background.", "Call", "CPU, s")
    report_call("`scan_array`", orca_monitor.scan_array, samples, RATE_HZ)
    report_call(f"`Stream.feed`, blocks of {BLOCK_SIZE:,} samples", feed_stream, samples)
    print_header(f"From Python, on {FILE_COUNT} files of {FILE_S} s, calling.", "Call", "CPU, s")
    for name, arguments in {
        "scan": [archive],
        "compute_frame_scores": [archive],
        "compute_embeddings": [archive],
        "find_click_trains": [archive],
        "store_recordings": [archive, work_directory],
        "find_similar": [query, work_directory],
        "read_encounters": [work_directory],
        "read_presence": [work_directory],
    }.items():
        report_call(f"`{name}`", getattr(orca_monitor, name), *arguments)
