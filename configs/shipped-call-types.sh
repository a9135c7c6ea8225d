#!/usr/bin/env bash
# Train and export the bundled call-type model: configs/shipped-call-types.sh AUDIO [DIRECTORY]
# AUDIO holds the files that configs/corpus.csv lists. BACKBONE may name a trained model, which
# skips the first stage; the bundled weights used the call-type model of release 0.3.0.
set -euo pipefail
audio=${1:?expected AUDIO, the directory that contains the files of configs/corpus.csv}
directory=${2:-runs/shipped}
backbone=${BACKBONE:-$directory/backbone.pt}
southern_types=S01,S02,S04,S10,S18,S19,S36,S44
northern_types=N01,N02,N03,N04,N05,N07,N09,N12,N47

train_call_types() {
    orca-train call-types "$(dirname "$0")/corpus.csv" --audio "$audio" --split train \
        --validation-share 0 --seed 0 --licence "CC BY-NC-SA 4.0 (non-commercial)" \
        --about "the public recordings of configs/corpus.csv, credited in docs/model-cards/detector.md; some state no license" \
        "$@"
}

[[ -e $backbone ]] || train_call_types --types "$southern_types" --output "$backbone"
train_call_types --types "$northern_types,$southern_types" --start "$backbone" --steps 1000 \
    --output "$directory/call_types.pt"
orca-export "$directory/call_types.pt" --int8 --output "$directory/call_types.onnx"
