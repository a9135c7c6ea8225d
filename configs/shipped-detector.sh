#!/usr/bin/env bash
# Train and export the bundled detector: configs/shipped-detector.sh AUDIO [DIRECTORY]
# AUDIO holds the files that configs/corpus.csv lists. Run the script again to resume.
set -euo pipefail
audio=${1:?expected AUDIO, the directory that contains the files of configs/corpus.csv}
directory=${2:-runs/shipped}
labels=("$(dirname "$0")/corpus.csv" --audio "$audio")
teacher_steps=${TEACHER_STEPS:-13000}
student_steps=${STUDENT_STEPS:-13000}
fine_tuning_steps=${FINE_TUNING_STEPS:-1300}

# Usage: train_detector NAME OPTION...
# The species classifier is fitted on the validation split. NAME.done marks a finished run.
train_detector() {
    local path=$directory/$1
    [[ -e $path.done ]] && return
    orca-train detector "${labels[@]}" --split train --validation-split val --threshold 0.75 \
        --rehearse 28 --seed 0 --output "$path.pt" --licence "CC BY-NC-SA 4.0 (non-commercial)" \
        --about "the public recordings of configs/corpus.csv, credited in docs/model-cards/detector.md; some state no license" \
        "${@:2}"
    touch "$path.done"
}

train_detector teacher --width 64 --steps "$teacher_steps"
train_detector student --width 16 --steps "$student_steps" --start random \
    --teacher "$directory/teacher.pt"
train_detector detector --steps "$fine_tuning_steps" --start "$directory/student.pt" \
    --learning-rate 3e-4 --rehearse 4

# The second export differs only in that it embeds the evaluation results.
export_command=(orca-export "$directory/detector.pt" --int8 --output "$directory/detector.onnx")
"${export_command[@]}"
orca-train evaluate "${labels[@]}" --split test --model "$directory/detector.onnx" \
    --json "$directory/corpus_test.json"
"${export_command[@]}" --results "$directory/corpus_test.json"
