"""Cross-validate the exported detector on the corpus, with folds grouped by source.

    python benchmarks/detector/cross_validation.py CORPUS --steps 700
    python benchmarks/detector/cross_validation.py CORPUS --recipe paper --steps 330 --folds a

A fold with a finished checkpoint is only evaluated. The test split is never read.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from orca_models.data.splits import split_excerpts_by_pattern
from orca_models.evaluation.runner import run_evaluation
from orca_models.labels.reader import read_labels
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.inference.model_set import load_models

FOLDS = {
    # Faint station calls, Alaskan and Northern Resident dialects, most of the humpback song.
    "a": r"^(orcacnn|orcasound_lab|orca_party|sanctsound|glacier|freesound_1[0-3]|librosa_[3Ks]"
    r"|mfn_[DH]|ee376|lcc|someCalls)",
    # Bigg's, the denoised clips, ships, the remaining seals and humpbacks.
    "b": r"^(riptide|zhang|j_pod|example|mbari|reef|deepship|gulf|mfn_[^DH]|osmose|silbido"
    r"|orcasound_humpback|puerto|freesound_[3-9]|librosa_[5H])",
}


def run_timed(command, *arguments):
    before = os.times()
    subprocess.run([Path(sys.executable).with_name(command), *map(str, arguments)], check=True)
    after = os.times()
    cpu_time_s = after.children_user + after.children_system
    cpu_time_s -= before.children_user + before.children_system
    print(f"{command}: {cpu_time_s / 60:.1f} minutes of CPU", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--recipe", default="streaming")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--folds", default="".join(FOLDS))
    parser.add_argument("--threshold", type=float, help="override each fold's threshold")
    parser.add_argument("--runs", type=Path, default=Path("runs/folds"))
    args = parser.parse_args()
    excerpts = read_labels([args.corpus], split="train")
    for fold in args.folds:
        model = args.runs / f"{args.recipe}-{args.steps}-{fold}.onnx"
        checkpoint = model.with_suffix(".pt")
        if not checkpoint.exists() or load_checkpoint(checkpoint).progress:
            settings = "--recipe", args.recipe, "--steps", args.steps, "--hold-out", FOLDS[fold]
            run_timed("orca-train", "detector", args.corpus, "--output", checkpoint, *settings)
        # Export as float: after a short run, `--int8` can fail its parity check.
        run_timed("orca-export", checkpoint, "--output", model)
        held_out = split_excerpts_by_pattern(excerpts, FOLDS[fold])[1]
        models = load_models(model, args.threshold, None)
        metadata = {"model": model.name, "labels": f"fold {fold}"}
        run_evaluation(held_out, models, metadata, 1.0, model.with_suffix(".json"), None)


if __name__ == "__main__":
    main()
