"""Compare CUDA with the CPU: the scores, the network at several batch sizes, and whole scans."""

import time

import numpy as np

from benchmarks.speed.inputs import make_loop
from benchmarks.speed.measurement import measure_command, print_header, print_row
from benchmarks.speed.scans import HOUR_S, parse_segments
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.inference.model import BUNDLED_DETECTOR, load_model

DEVICES = "cpu", "cuda"


def time_gpu(inputs, _baseline, _work_directory):
    models = [load_model(BUNDLED_DETECTOR, device=device) for device in DEVICES]
    card = models[0].card
    grid, front_end, orca = card.grid, card.front_end, card.classes.index("orca")
    features = compute_clip_features(front_end, make_loop("bouts", front_end.rate_hz))
    on_cpu, on_gpu = (model.compute_probabilities(features[None])[0, :, orca] for model in models)
    differences = np.abs(on_cpu - on_gpu)
    changed = np.count_nonzero((on_cpu >= grid.threshold) != (on_gpu >= grid.threshold))
    print_header(
        "Orca scores on CUDA against the CPU's.", "Mean difference", "Maximum", "Decisions changed"
    )
    print_row(
        f"{differences.mean():.5f}", f"{differences.max():.4f}", f"{changed} of {differences.size}"
    )

    print_header("The network alone, in ms per second of one channel.", "Batch", *DEVICES)
    for channels, score_count in ((1, 9), (1, 62), (1, 250), (4, 250), (8, 250), (1, 2_000)):
        shape = channels, len(grid.get_input_frames(0, score_count)), front_end.bands
        seconds = score_count * grid.hop_frames * front_end.frame_s
        costs = (
            measure_inference_s(model, np.resize(features, shape)) / channels / seconds
            for model in models
        )
        print_row(f"{channels} of {seconds:.1f} s", *(f"{1000 * cost:.3f}" for cost in costs))

    print_header("Scans, start to exit, in seconds.", "Input", "Jobs", *DEVICES, "Segments")
    for name, path, jobs in (
        ("5 s", inputs.get_recording("background", 5), 1),
        ("2 hours of background", inputs.get_recording("background", 2 * HOUR_S), 1),
        (
            "20 minutes of calling, four channels",
            inputs.get_recording("bouts", 1_200, channels=4),
            1,
        ),
        ("2 hours of background", inputs.get_recording("background", 2 * HOUR_S), 3),
    ):
        scan = "orca-monitor", "scan", path, "--format", "jsonl", "--jobs", jobs, "--device"
        costs = [measure_command(*scan, device) for device in DEVICES]
        counts = " and ".join(str(len(parse_segments(cost))) for cost in costs)
        print_row(name, jobs, *(f"{cost.wall_s:.1f}" for cost in costs), counts)


def measure_inference_s(model, batch):
    """Return the median of seven calls, so that the first call's planning is excluded."""
    times_s = []
    for _ in range(7):
        start_s = time.perf_counter()
        model.compute_logits(batch)
        times_s.append(time.perf_counter() - start_s)
    return np.median(times_s)
