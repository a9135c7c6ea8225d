import re
import shutil

import numpy as np
import psutil
import pytest
import torch
from typer.testing import CliRunner

from orca_export.export import export_model
from orca_models.cli import app
from orca_models.data.clips import prepare_clips
from orca_models.detector import job
from orca_models.detector.validation import compute_clip_log_odds
from orca_models.labels.annotations import Excerpt, Label
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.analysis.pipeline import Pipeline
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model import Model
from tests.support.command import COMMAND, BackgroundCommand
from tests.support.pipeline import (
    load_bundled_detector,
    stack_score_frames,
)
from tests.support.programs import wait_until

SMALL_OPTIONS = ("--width", "4", "--steps", "4", "--start", "random", "--validation-share", "0.3")
RECIPES = ["streaming", "paper"]


def invoke_training(directory, output, *options):
    arguments = ["detector", str(directory), "--output", str(output), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(scope="module", autouse=True)
def use_small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("orca_models.detector.streaming.dataset.ROW_SCORE_FRAMES", 24)
        patch.setattr("orca_models.detector.streaming.training.CALIBRATION_BATCHES", 1)
        yield


def run_training(directory, output, *options):
    assert invoke_training(directory, output, *options).exit_code == 0
    return load_checkpoint(output)


def run_pipeline(checkpoint, samples, rate_hz):
    model = Model(export_model(checkpoint, int8=False)[0])
    assert model.card == checkpoint.card
    pipeline = Pipeline(model, rate_hz, 1)
    return pipeline.feed(0, samples) + pipeline.finish()


@pytest.fixture(scope="module", params=RECIPES)
def finished_run(request, labeled_directory, tmp_path_factory):
    output = tmp_path_factory.mktemp("run") / "a.pt"
    return run_training(
        labeled_directory, output, "--recipe", request.param, *SMALL_OPTIONS
    ), output


@pytest.mark.slow
def test_finished_run_leaves_only_a_checkpoint_with_validation_metrics(finished_run):
    checkpoint, output = finished_run
    assert list(output.parent.iterdir()) == [output]
    assert checkpoint.card.results["validation"]["orca_clips"] == 2
    assert not checkpoint.progress


@pytest.mark.slow
def test_simulated_training_data_is_recorded_in_the_card(finished_run, labeled_directory, tmp_path):
    paths = sorted(labeled_directory.glob("*/*.wav"))
    rows = (f"{path},{path.parent.name},TRUE\n" for path in paths)
    (manifest := tmp_path / "reviews.csv").write_text("file,label,simulated\n" + "".join(rows))
    options = "--recipe", finished_run[0].card.recipe, *SMALL_OPTIONS, "--steps", "1"
    assert run_training(manifest, tmp_path / "a.pt", *options).card.simulated
    assert not finished_run[0].card.simulated


@pytest.mark.slow
def test_station_scores_match_training_scores(finished_run, labeled_directory, tmp_path):
    checkpoint, _ = finished_run
    rate_hz = checkpoint.card.front_end.rate_hz
    excerpt = Excerpt(labeled_directory / "orca_recording/bout.wav", Label.ORCA_RECORDING, "a")
    (clip,) = prepare_clips([excerpt], rate_hz, tmp_path)
    expected = 1 / (1 + np.exp(-compute_clip_log_odds(checkpoint.network, checkpoint.card, clip)))
    events = run_pipeline(checkpoint, clip.read_samples()[:, None], rate_hz)
    actual = stack_score_frames(events)[:, 2]
    np.testing.assert_allclose(actual, expected, atol=0.01)  # Training may use bfloat16.


@pytest.mark.slow
def test_interrupted_run_resumes_to_identical_weights(
    finished_run, labeled_directory, tmp_path, monkeypatch
):
    reference, _ = finished_run
    options, save = (
        ("--recipe", reference.card.recipe, *SMALL_OPTIONS),
        job.DetectorJob.save_progress,
    )

    def save_and_raise(*arguments):
        save(*arguments)
        if arguments[-1]["step"] == 2:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(job.DetectorJob, "save_progress", save_and_raise)
        patch.setattr("orca_models.training.loop.SAVE_INTERVAL_S", 0)
        with pytest.raises(MemoryError):
            run_training(labeled_directory, tmp_path / "a.pt", *options)
    with pytest.raises(UsageError, match="another run's checkpoint"):
        run_training(labeled_directory, tmp_path / "a.pt", *options, "--seed", "1")
    resumed = run_training(labeled_directory, tmp_path / "a.pt", *options)
    torch.testing.assert_close(
        resumed.network.state_dict(), reference.network.state_dict(), rtol=0, atol=0
    )


@pytest.mark.slow
def test_workers_exit_when_the_trainer_is_killed(labeled_directory, tmp_path):
    arguments = "detector", labeled_directory, "--width", 4, "--start", "random", "--workers", 2
    with BackgroundCommand(arguments, tmp_path, program=COMMAND.with_name("orca-train")) as run:
        trainer = psutil.Process(run.process.pid)

        def get_workers():
            children = trainer.children(recursive=True)
            return [child for child in children if child.name() == "pt_data_worker"]

        wait_until(lambda: len(get_workers()) == 2, "both workers")
        trainer.kill()
        wait_until(lambda: not run.get_process_ids(), "the workers to exit")


@pytest.mark.slow
def test_finished_checkpoint_is_not_overwritten(finished_run, labeled_directory):
    checkpoint, output = finished_run
    original_bytes = output.read_bytes()
    with pytest.raises(UsageError, match="a finished checkpoint"):
        run_training(labeled_directory, output, "--recipe", checkpoint.card.recipe, *SMALL_OPTIONS)
    assert output.read_bytes() == original_bytes


@pytest.mark.slow
def test_fine_tuning_the_bundled_detector_reports_before_and_after(labeled_directory, tmp_path):
    options = "--start", "shipped", "--steps", "1", "--threshold", "0.6"
    result = invoke_training(labeled_directory, tmp_path / "a.pt", *options)
    checkpoint, bundled = load_checkpoint(tmp_path / "a.pt"), load_bundled_detector()
    assert re.search(r"Before +After\nRecall, orca clips +1 of 1 \(100%\) +1 of 1", result.stdout)
    assert re.search(r"False positives, background +0 of 1 \(0%\) +0 of 1", result.stdout)
    assert bundled.card.licence in checkpoint.card.licence
    assert checkpoint.card.species
    features = checkpoint.calibration[0][None]
    with torch.no_grad():
        logits, embedding = checkpoint.network(torch.from_numpy(features))
    assert embedding.shape == bundled.compute_outputs(features)[1].shape, "the width is kept"
    difference = (
        logits.softmax(dim=-1).numpy()[..., 1] - bundled.compute_probabilities(features)[..., 1]
    )
    assert np.abs(difference).mean() < 0.05


@pytest.mark.slow
def test_teacher_changes_the_student_and_is_credited(finished_run, labeled_directory, tmp_path):
    teacher, path = finished_run
    options = *SMALL_OPTIONS, "--teacher", str(path), "--learning-rate", "6e-4", "--licence", "MIT"
    if teacher.card.recipe == "paper":
        with pytest.raises(UsageError, match="expected a detector from the streaming recipe"):
            run_training(labeled_directory, tmp_path / "a.pt", *options)
        return
    student = run_training(labeled_directory, tmp_path / "a.pt", *options)
    assert student.card.licence == "MIT; derived from weights under: not stated"
    assert not torch.equal(student.network.head.weight, teacher.network.head.weight)


def test_data_without_negative_clips_is_rejected(labeled_directory, tmp_path):
    shutil.copytree(labeled_directory / "orca_call", tmp_path / "data/orca_call")
    with pytest.raises(OrcaError, match="--unmarked background"):
        run_training(tmp_path / "data", tmp_path / "a.pt")


@pytest.mark.slow
def test_unreadable_files_are_reported_and_skipped(labeled_directory, tmp_path):
    directory = shutil.copytree(labeled_directory, tmp_path / "data")
    truncated = directory / "background/background0.wav"
    truncated.write_bytes(truncated.read_bytes()[:-100])
    (directory / "humpback/empty.wav").touch()
    result = invoke_training(directory, tmp_path / "a.pt", "--recipe", "paper", *SMALL_OPTIONS)
    assert result.exit_code == 1
    assert "background0.wav: the file is truncated" in result.stderr
    assert "empty.wav: the file is empty" in result.stderr
    assert not load_checkpoint(tmp_path / "a.pt").progress


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--start", "shiped"), "--start shiped"),
        (("--teacher", "absent.pt"), "--teacher absent.pt: expected an existing"),
        (("--learning-rate", "nan"), "--learning-rate nan: expected above 0"),
        (("--validation-split", "val"), "is also in the training data"),
    ],
)
def test_invalid_option_is_rejected_before_training(options, message, labeled_directory, tmp_path):
    with pytest.raises(UsageError, match=message):
        run_training(labeled_directory, tmp_path / "a.pt", *options)
