import numpy as np
import pytest
import torch

from orca_models.augmentation.stft import (
    whiten_audio,
)
from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.detector.streaming.config import CLASSES, GRID, SCORE_FRAME_SAMPLES, Target
from orca_models.detector.streaming.dataset import MAX_SHIFT_BANDS, ReplayBuffer, SceneBatches
from orca_models.detector.streaming.initialization import copy_network_with_all_classes
from orca_models.detector.streaming.mining import mine_examples
from orca_models.detector.streaming.pools import ClipPools
from orca_models.detector.streaming.targets import MARGIN_SCORE_FRAMES, FrameSnr, compute_frame_snr
from orca_models.detector.streaming.training import (
    compute_detection_loss,
    compute_distillation_loss,
)
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.pretrained import load_network_from_onnx
from orca_models.networks.resnet import ResNetShape
from orca_monitor.inference.model import BUNDLED_DETECTOR
from orca_monitor.simulator import orcas
from tests.support.pipeline import compute_intersection_s, load_bundled_detector, simulate_bouts


def test_receptive_field_equals_the_score_context():
    network = Network(NetworkSpec(trunk=ResNetShape(width=16, streaming=True), classes=2)).eval()
    features = torch.rand(16, len(GRID.get_input_frames(0, 5)), 128, requires_grad=True)
    logits, _ = network(features)
    logits[:, 2].sum().backward()
    used_frames = features.grad.abs().sum(dim=(0, 2)).nonzero().flatten().tolist()
    assert logits.shape[1] == 5
    assert used_frames == list(
        range(2 * GRID.hop_frames, 2 * GRID.hop_frames + GRID.context_frames)
    )


@pytest.mark.slow
def test_batch_is_determined_by_seed_and_index(clips):
    features, targets = SceneBatches(ClipPools(clips), seed=1)[7]
    assert torch.equal(features, SceneBatches(ClipPools(clips), seed=1)[7][0])
    assert not torch.equal(features, SceneBatches(ClipPools(clips), seed=2)[7][0])
    assert 0 <= features.min() < features.max() <= 1
    assert set(targets.unique().tolist()) >= set(Target) - {Target.DOLPHIN}


def test_replayed_rows_retain_their_targets_and_approximate_pitch():
    torch.manual_seed(0)
    replay_buffer = ReplayBuffer(row_count=40)
    for band in (20, 60, 100):
        batch = torch.zeros(2, 50, 128)
        batch[:, :, band] = 0.7
        features, targets = replay_buffer.extend_batch(batch, torch.full((2, 5), band))
    assert torch.equal(features[:2], batch)
    assert targets[2:].unique().tolist() == [20, 60, 100]
    shifts = features[2:].mean(dim=1).argmax(dim=1) - targets[2:, 0]
    assert 0 < shifts.abs().max() <= MAX_SHIFT_BANDS


def test_call_targets_match_the_call_interval():
    rng = np.random.default_rng(0)
    call = np.pad(orcas.synthesize_pulsed_call(rng, TRAINING_RATE_HZ), 10 * SCORE_FRAME_SAMPLES)
    snr = compute_frame_snr(whiten_audio(call + rng.standard_normal(len(call), "f")))
    targets = snr.compute_call_targets(1)
    call_frames = np.flatnonzero(targets == Target.ORCA)
    first_frame = 10 - MARGIN_SCORE_FRAMES
    np.testing.assert_allclose(
        call_frames[[0, -1]], [first_frame, len(targets) - first_frame - 1], atol=1
    )
    assert (targets[: first_frame - 2] == Target.NOISE).all()


def test_only_an_adjacent_buzz_is_labeled_as_part_of_a_call():
    tonal, broadband = np.zeros((2, 50), np.float32)
    tonal[10:20], broadband[6:20], broadband[35:40] = 100, 100, 100
    targets = FrameSnr(tonal, broadband).compute_call_targets(1)
    call_frames = np.flatnonzero(targets == Target.ORCA).tolist()
    assert call_frames == list(range(6 - MARGIN_SCORE_FRAMES, 20 + MARGIN_SCORE_FRAMES))
    assert (targets[35:40] == Target.IGNORE).all()


def test_loss_gradient_is_zero_for_ignored_frames_and_follows_other_targets():
    logits = torch.zeros(1, 3, 4, requires_grad=True)
    targets = torch.tensor([[Target.IGNORE, Target.ORCA, Target.HUMPBACK]])
    compute_detection_loss(logits, targets).backward()
    ignored, orca, humpback = logits.grad[0]
    assert not ignored.any()
    assert orca[Target.ORCA] < 0 < humpback[Target.ORCA]
    assert humpback.argmin() == Target.HUMPBACK


def test_distillation_moves_the_student_toward_the_teacher():
    teacher_logits, logits = (
        torch.tensor([[[0.0, 4, -4]]]),
        torch.zeros(1, 1, 3, requires_grad=True),
    )
    compute_distillation_loss(logits, teacher_logits).backward()
    expected = 2 * (1 / 3 - (teacher_logits / 2).softmax(dim=-1))
    torch.testing.assert_close(logits.grad, expected)


def test_added_dolphin_class_takes_half_of_other():
    base = Network(NetworkSpec(trunk=ResNetShape(width=4, streaming=True), classes=4)).eval()
    features = torch.rand(1, GRID.context_frames, 128)
    extended = copy_network_with_all_classes(base).eval()
    before, after = (network(features)[0].flatten().softmax(0) for network in (base, extended))
    assert CLASSES == ("noise", "orca", "humpback", "other", "dolphin")
    torch.testing.assert_close(after, torch.cat([before[:3], before[3].repeat(2) / 2]))


@pytest.mark.slow
def test_mining_pseudo_labels_calls_and_background(clips):
    network = load_network_from_onnx(BUNDLED_DETECTOR, SceneBatches(ClipPools(clips), 0)[0][0][:1])
    result = mine_examples(network, load_bundled_detector().card, clips, [0])
    calls, background = [], []
    for _, start, end, is_call in result.found:
        (calls if is_call else background).append(
            (start / TRAINING_RATE_HZ, end / TRAINING_RATE_HZ)
        )
    ((start_s, end_s),) = truth = simulate_bouts(1, TRAINING_RATE_HZ)[1]
    assert compute_intersection_s(calls, truth) > 0.6 * (end_s - start_s)
    assert background
    assert compute_intersection_s(background, truth) == 0
