"""Print the CPU seconds per second of audio of the `paper` detector, run as its authors run it.

That is eager float32 PyTorch on one thread, over 2 s windows at a 1 s hop, as ORCA-SPOT predicts by
default. Decoding and resampling are excluded, which favors the baseline. The weights are random,
since the time does not depend on them.
"""

import statistics
import time

import numpy as np
import torch

from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.resnet import ResNetShape
from orca_models.training.bergler import FRONT_END
from orca_monitor.dsp.features import compute_clip_features

WINDOW_S, HOP_S, WINDOW_COUNT = 2, 1, 25


def measure_window_cpu_s(network, samples):
    start_s = time.process_time()
    network(torch.from_numpy(compute_clip_features(FRONT_END, samples))[None])
    return time.process_time() - start_s


if __name__ == "__main__":
    torch.set_num_threads(1)
    network = Network(NetworkSpec(trunk=ResNetShape(width=64, max_pool=False), classes=2)).eval()
    samples = np.random.default_rng(0).standard_normal(WINDOW_S * FRONT_END.rate_hz, np.float32)
    with torch.no_grad():
        costs_s = [measure_window_cpu_s(network, samples) for _ in range(WINDOW_COUNT)]
    print(statistics.median(costs_s) / HOP_S)
