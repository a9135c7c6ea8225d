import base64
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from onnx import TensorProto, helper, numpy_helper

from orca_models.cli import main
from orca_models.evaluation.matching import ScoreFrames
from orca_monitor.analysis.events import Scores, Segment
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.dsp.spectrogram import FrontEnd
from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL, Model
from orca_monitor.inference.model_card import METADATA_KEY, ModelCard, ScoreGrid

RATE_HZ = 8_000


def create_loudness_detector():
    """Return a predictable ONNX detector that classifies every loud frame as orca."""
    front_end = FrontEnd(
        rate_hz=RATE_HZ,
        fft_size=800,
        hop=800,
        low_hz=500,
        high_hz=1_500,
        bands=100,
        spacing="nearest",
        reference="full_scale",
        min_db=-50,
        max_db=20,
    )
    card = ModelCard(
        task="detector",
        classes=("noise", "orca"),
        front_end=front_end,
        grid=ScoreGrid(context_frames=1, hop_frames=1, threshold=0.5),
        recipe="test",
        training_data="none",
        licence="MIT",
    )
    nodes = [
        helper.make_node("ReduceMax", ["features"], ["peak"], axes=[2]),
        helper.make_node("Mul", ["peak", "gain"], ["scaled"]),
        helper.make_node("Add", ["scaled", "bias"], ["logits"]),
    ]
    value_infos = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in ("features", "logits")
    ]
    weights = [
        numpy_helper.from_array(np.array(values, np.float32), name)
        for name, values in (("gain", [0, 10]), ("bias", [0, -5]))
    ]
    graph = helper.make_graph(nodes, "loudness", value_infos[:1], value_infos[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {METADATA_KEY: card.model_dump_json()})
    return model.SerializeToString()


def make_tone_audio(duration_s, *intervals):
    time_s = np.arange(duration_s * RATE_HZ) / RATE_HZ
    is_tone = sum((start_s <= time_s) & (time_s < end_s) for start_s, end_s in intervals)
    noise = np.random.default_rng(0).normal(0, 0.002, len(time_s))
    return (noise + 0.3 * is_tone * np.sin(2 * np.pi * 1_000 * time_s)).astype(np.float32)


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch, capsys):
    """Run the command on two annotated calls (one silent) and an unannotated tone on channel 2."""
    monkeypatch.chdir(tmp_path)
    Path("loud.onnx").write_bytes(create_loudness_detector())
    soundfile.write(
        "rec.wav", np.c_[make_tone_audio(40), make_tone_audio(40, (4, 6), (31, 32))], RATE_HZ
    )
    Path("rec.txt").write_text("4\t6\torca\n14\t15\torca\n")

    def run_command(*arguments):
        monkeypatch.setattr(
            sys, "argv", ["orca-train", "evaluate", "--model", "loud.onnx", *arguments]
        )
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.mark.parametrize("threshold", [0.3, 0.9])
def test_detected_segments_equal_the_pipeline_segments(threshold):
    samples = make_tone_audio(120, (1, 1.3), (5, 6), (7.5, 8), (10, 11), (11.6, 12.5), (20, 115))
    samples[round(11.2 * RATE_HZ)] = np.nan
    model = Model(create_loudness_detector())
    pipeline = Pipeline(model, RATE_HZ, 1, threshold)
    events = pipeline.feed(0, samples[:, None]) + pipeline.finish()
    expected = [[e.start_s, e.end_s] for e in events if isinstance(e, Segment)]
    frames = ScoreFrames.from_scores((e for e in events if isinstance(e, Scores)), model.card)
    assert len(expected) == 5
    assert frames.detect_segments(threshold).tolist() == expected


def test_metrics_are_printed_and_saved(run_evaluate):
    code, stdout, stderr = run_evaluate("rec.txt", "--unmarked", "background", "--json", "out.json")
    assert (code, stderr) == (0, "")
    assert re.search(r"Recall +50\.0% .* 1 of 2", stdout)
    results = json.loads(Path("out.json").read_text())
    assert (results["precision"]["value"], results["false_alarms_per_hour"]["count"]) == (0.5, 1)
    assert results["bins"]["recall"]["value"] == pytest.approx(2 / 3)
    assert str(Path.cwd()) not in json.dumps(results), "results are embedded in distributed models"


@pytest.mark.slow
def test_positive_only_labels_give_recall_and_a_hint(run_evaluate):
    code, stdout, _ = run_evaluate("rec.txt", "--json", "out.json", "--html", "out.html")
    assert code == 0
    assert "add --unmarked background" in stdout
    assert json.loads(Path("out.json").read_text())["precision"] is None


@pytest.mark.slow
def test_report_embeds_audio_and_escapes_file_names(run_evaluate):
    Path("rec.wav").rename("<img src=x>.wav")
    Path("rec.txt").rename("<img src=x>.txt")
    assert run_evaluate(".", "--unmarked", "background", "--html", "out.html")[0] == 0
    page = Path("out.html").read_text()
    assert "&lt;img src=x&gt;.wav" in page
    assert "<img src=x>" not in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    false_alarm, _miss = re.findall(r'data:audio/wav;base64,([^"]*)', page)
    samples, rate_hz = soundfile.read(io.BytesIO(base64.b64decode(false_alarm)))
    assert np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples) == pytest.approx(1_000)


@pytest.mark.slow
def test_unreadable_recording_is_reported_and_skipped(run_evaluate):
    Path("bad.wav").write_text("not audio")
    Path("set.csv").write_text("file,label\nbad.wav,noise\nrec.wav,dolphin\n")
    code, _, stderr = run_evaluate("set.csv", "--json", "out.json", "--html", "out.html")
    results = json.loads(Path("out.json").read_text())
    assert (code, results["files"], results["failed_files"]) == (1, 1, 1)
    assert "bad.wav: not an audio file" in stderr
    assert "bad.wav: not an audio file" in Path("out.html").read_text()


def test_split_defaults_to_test(run_evaluate):
    Path("set.csv").write_text("file,label,split\nabsent.wav,orca,train\nrec.wav,ship,test\n")
    code, stdout, _ = run_evaluate("set.csv")
    assert code == 0
    assert "only false alarms are measured" in stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--model", str(SIMULATED_BEHAVIOR_MODEL)), 'is evaluated by "orca-train behavior"'),
        (("--json", "rec.txt"), "ends in .json"),
        (("--html", "absent/out.html"), "not writable"),
        (("--budget", "0"), "above 0"),
    ],
)
def test_usage_error_prints_one_line(run_evaluate, options, message):
    code, stdout, stderr = run_evaluate("rec.txt", *options)
    assert (code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


def test_existing_output_is_replaced(run_evaluate):
    Path("out.json").write_text('{"files": 7}\n')
    assert run_evaluate("rec.txt", "--json", "out.json")[0] == 0
    assert json.loads(Path("out.json").read_text())["files"] == 1
