import numpy as np
import pytest
import soundfile
import torch
from torch.nn.functional import normalize

from orca_models.embeddings.contrastive import SimilarityConfig
from orca_models.embeddings.extractors import BUNDLED_SIMILARITY_MODEL
from orca_models.embeddings.synthetic_calls import render_augmented_views, sample_call_types
from orca_models.training.checkpoint import Checkpoint, load_checkpoint
from orca_monitor.inference.model import load_model
from tests.support.catalog import run_orca_train


def test_bundled_model_matches_views_of_unseen_call_types():
    torch.manual_seed(12_345)
    calls = sample_call_types(16).duplicate_rows()
    views = render_augmented_views(calls, 3 * torch.randn(2, 256, 128))
    outputs = load_model(BUNDLED_SIMILARITY_MODEL).compute_logits(views.numpy())
    embeddings = normalize(torch.from_numpy(outputs))
    assert ((embeddings[:16] @ embeddings[16:].T).argmax(dim=1) == torch.arange(16)).sum() >= 11


def test_job_hash_input_matches_release_0_3_0():
    settings = SimilarityConfig(2, 3, 4, None, "CC0").format_settings()
    assert settings == "Plan(steps=2, types=3, seed=4, start=None, licence='CC0')"


@pytest.mark.slow
def test_interrupted_run_resumes_to_identical_weights(tmp_path, monkeypatch):
    (tmp_path / "noise").mkdir()
    soundfile.write(tmp_path / "noise/a.wav", np.random.default_rng(0).random(96_000), 24_000)
    command = "similarity", tmp_path, "--steps", 2, "--batch", 2, "--start", "random", "--output"
    assert run_orca_train(*command, tmp_path / "reference.pt") == 0
    save = Checkpoint.save

    def save_and_raise(checkpoint, path):
        save(checkpoint, path)
        raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr("orca_models.training.loop.SAVE_INTERVAL_S", 0)
        patch.setattr(Checkpoint, "save", save_and_raise)
        assert run_orca_train(*command, tmp_path / "resumed.pt") == 1
    assert run_orca_train(*command, tmp_path / "resumed.pt") == 0
    reference = load_checkpoint(tmp_path / "reference.pt").network
    resumed = load_checkpoint(tmp_path / "resumed.pt").network
    assert torch.equal(reference.head.weight, resumed.head.weight)
    assert run_orca_train(*command, tmp_path / "resumed.pt") == 2
