"""Measure the CPU time and memory of call classification."""

import time

import numpy as np
import psutil

from orca_monitor.analysis.call_types import classify_calls
from orca_monitor.inference.model import BUNDLED_CALL_TYPE_MODEL, BUNDLED_DETECTOR, load_model

RATE_HZ, CALL_COUNT = 24_000, 100


def main():
    audio = np.random.default_rng(0).standard_normal(6 * RATE_HZ, np.float32)
    detector = load_model(BUNDLED_DETECTOR)  # A station has already loaded the runtime.
    detector.compute_logits(np.zeros((1, 200, detector.card.front_end.bands), np.float32))
    initial_rss = psutil.Process().memory_info().rss
    model = load_model(BUNDLED_CALL_TYPE_MODEL, "call_types")
    for length_s in (0.6, 1.2, 2.4):
        start_s = time.process_time()
        classify_calls(model, audio, RATE_HZ, [(1, 1 + length_s)] * CALL_COUNT)
        print(
            f"a call of {length_s} s: {(time.process_time() - start_s) / CALL_COUNT * 1e3:.1f} ms"
        )
    print(f"memory: {(psutil.Process().memory_info().rss - initial_rss) / 1e6:.0f} MB more")


if __name__ == "__main__":
    main()
