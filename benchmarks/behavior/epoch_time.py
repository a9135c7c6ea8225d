"""Time one training epoch of each recipe, at the paper's dataset size.

The paper gives only the shortest and longest segment, so lengths are spread evenly on a log
scale between them. Spectrograms are random: their content does not affect the time.
"""

import time
from collections import Counter

import numpy as np
import typer

from benchmarks.behavior.methods import describe_hardware
from orca_models.behavior.config import DEFAULT_RECIPE, PAPER_RECIPE
from orca_models.behavior.dataset import Example
from orca_models.behavior.training import BehaviorTrainer
from orca_models.labels.label_sets import PAPER_LABEL_SET_COUNTS

LENGTHS_S = np.geomspace(0.5, 82.7, 414)


def main(epochs: int = 1) -> None:
    """The first epoch also allocates memory and plans a convolution for each shape."""
    print(describe_hardware())
    rng = np.random.default_rng(0)
    for recipe in DEFAULT_RECIPE, PAPER_RECIPE:
        frames = np.ceil(LENGTHS_S / recipe.front_end.frame_s).astype(int)
        spectrograms = [rng.random((count, recipe.front_end.bands), np.float32) for count in frames]
        label_sets = Counter(PAPER_LABEL_SET_COUNTS).elements()
        examples = [Example(*pair, "") for pair in zip(spectrograms, label_sets, strict=False)]
        trainer = BehaviorTrainer(
            recipe, examples, int(frames.max()) if recipe.pad_segments else 0, 0
        )
        for epoch in range(1, epochs + 1):
            start_s, start_cpu_s = time.perf_counter(), time.process_time()
            trainer.train_epoch()
            print(
                f"{recipe.name}, epoch {epoch}: {time.perf_counter() - start_s:.2f} s, "
                f"{time.process_time() - start_cpu_s:.2f} s of CPU",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
