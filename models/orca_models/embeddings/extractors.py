"""Embed calls with a similarity model, a detector, a call-type model or an autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from rich.progress import track
from scipy.signal import butter, sosfilt
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from orca_models.data.clips import TRAINING_RATE_HZ, Clip
from orca_models.data.extraction import open_thread_pool
from orca_models.embeddings.autoencoder import compute_autoencoder_input, load_autoencoder
from orca_models.networks.network import NetworkSpec
from orca_models.networks.pretrained import SPEC_KEY
from orca_models.progress import console
from orca_models.training.device import get_training_device
from orca_monitor.analysis.call_types import compute_call_features
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.errors import UsageError
from orca_monitor.inference.model import BUNDLED_DETECTOR, Model, load_model, softmax
from orca_monitor.inference.sessions import open_session
from orca_monitor.text import print_error
from orca_monitor.types import Floats

BUNDLED_SIMILARITY_MODEL = Path(__file__).with_name("similarity.onnx")
DEFAULT_MODEL_PATHS = (BUNDLED_DETECTOR, BUNDLED_SIMILARITY_MODEL)
"""Their errors differ, so the concatenated embeddings cluster better than either."""
MAX_DIMENSION_COUNT, PCA_BATCH_SIZE = 64, 3_000

THIRD_STAGE_WEIGHT_NAME = "trunk.layer3.0.conv1.weight"
"""Export preserves weight names, so this locates the output of the second stage."""
POOLING_WINDOW_COUNT, MAX_POOLED_FRAME_COUNT, MAX_INPUT_S = 3, 16, 6
NOISE_PRE_ROLL_S, RELATIVE_NOISE_AMPLITUDE = 1, 0.5
_HIGH_PASS = butter(2, 800, "highpass", fs=TRAINING_RATE_HZ, output="sos")


class Embedder(Protocol):
    def embed_samples(self, samples: Floats) -> Floats:
        """Return the embedding of one call, from mono samples at `TRAINING_RATE_HZ`."""


@dataclass(frozen=True, slots=True)
class SimilarityEmbedder:
    model: Model

    def embed_samples(self, samples: Floats) -> Floats:
        card = self.model.card
        front_end, frame_count = card.front_end, card.require_call_rules().frames
        samples = resample_audio(samples, TRAINING_RATE_HZ, front_end.rate_hz)
        features = compute_clip_features(front_end, samples[: frame_count * front_end.hop])
        features = np.pad(features, ((0, frame_count - len(features)), (0, 0)))
        return np.asarray(self.model.compute_logits(features[None])[0])


@dataclass(frozen=True, slots=True)
class CallTypeEmbedder:
    model: Model

    def embed_samples(self, samples: Floats) -> Floats:
        interval = 0, len(samples) / TRAINING_RATE_HZ
        features = compute_call_features(self.model.card, samples, TRAINING_RATE_HZ, interval)
        return np.asarray(self.model.compute_outputs(features[None])[1][0])


class AutoencoderEmbedder:
    """Embeds a call as the 512 values of the bottleneck."""

    def __init__(self, path: Path) -> None:
        checkpoint, self._device = load_autoencoder(path), get_training_device()
        self._network, self._recipe = checkpoint.network.to(self._device), checkpoint.recipe
        if checkpoint.progress:
            print_error(f"warning: {path}: training is not finished; repeat its command to resume")

    @torch.inference_mode()
    def embed_samples(self, samples: Floats) -> Floats:
        return np.asarray(self._network.encode(self._compute_input(samples)).flatten().cpu())

    @torch.inference_mode()
    def reconstruct_spectrogram(self, samples: Floats) -> tuple[Floats, Floats]:
        """Return the network's input and output, each (frames, bands) from 0 to 1."""
        batch = self._compute_input(samples)
        return np.asarray(batch[0].cpu()), np.asarray(self._network(batch)[0].cpu())

    def _compute_input(self, samples: Floats) -> torch.Tensor:
        features = compute_autoencoder_input(samples, self._recipe)
        return torch.from_numpy(features)[None].to(self._device)


class DetectorEmbedder:
    """Pools the second stage's activations above their median over each third of the first call.

    Later stages encode only whether a sound is an orca. The second still encodes the slope and
    spacing of harmonics at each frequency, which distinguish call types.
    """

    def __init__(self, path: Path, model: Model) -> None:
        self._card, self._grid = model.card, model.card.require_grid()
        proto = onnx.load(path)
        spec = {entry.key: entry.value for entry in proto.metadata_props}.get(SPEC_KEY)
        if not (spec and NetworkSpec.model_validate_json(spec).trunk.streaming):
            raise UsageError(f"--features {path}: expected a detector of the streaming recipe")
        self._output_name = next(
            node.input[0]
            for node in proto.graph.node
            if node.op_type == "Conv" and THIRD_STAGE_WEIGHT_NAME in node.input[1]
        )
        proto.graph.output.add(name=self._output_name)
        self._session = open_session(proto.SerializeToString())

    def embed_samples(self, samples: Floats) -> Floats:
        front_end = self._card.front_end
        samples = _add_white_noise(samples[: MAX_INPUT_S * TRAINING_RATE_HZ])
        samples = resample_audio(samples, TRAINING_RATE_HZ, front_end.rate_hz)
        features = compute_clip_features(front_end, samples)
        score_count = -(-len(features) // self._grid.hop_frames)
        frames = self._grid.get_input_frames(0, score_count)
        batch = np.pad(features, ((-frames.start, frames.stop - len(features)), (0, 0)))[None]
        logits, activations = self._session.run(["logits", self._output_name], {"features": batch})
        scores = softmax(logits[0])[:, self._card.classes.index("orca")]
        activations = activations[0].swapaxes(0, 1)
        activations = activations[(len(activations) - score_count) // 2 :][:score_count]
        excess = np.maximum(activations - np.median(activations, axis=0), 0)
        pooled = np.tensordot(_compute_pooling_weights(scores), excess, 1)
        return np.asarray(pooled.ravel(), np.float32)


def _add_white_noise(samples: Floats) -> Floats:
    """Add the same noise to every call, which would otherwise cluster by recording quality.

    The noise begins before the call, so that the noise floor estimate has converged.
    """
    padded = np.pad(samples - samples.mean(), (NOISE_PRE_ROLL_S * TRAINING_RATE_HZ, 0))
    noise = np.random.default_rng(0).standard_normal(len(padded))
    signal_rms = sosfilt(_HIGH_PASS, padded)[-len(samples) :].std()
    return np.asarray(padded + noise * RELATIVE_NOISE_AMPLITUDE * signal_rms, np.float32)


def _compute_pooling_weights(scores: Floats) -> NDArray[np.float64]:
    """Return (windows, score frames): overlapping Gaussians along the first run of high scores."""
    is_high = scores >= min(0.5, 0.7 * scores.max())
    start = is_high.argmax()
    length = min(int(np.append(is_high[start:], False).argmin()), MAX_POOLED_FRAME_COUNT)
    centers = start - 0.5 + (np.arange(POOLING_WINDOW_COUNT) + 0.5) * length / POOLING_WINDOW_COUNT
    sigma = max(length / POOLING_WINDOW_COUNT / 2, 1)
    weights = np.exp(-(((np.arange(len(scores)) - centers[:, None]) / sigma) ** 2) / 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def load_embedder(path: Path) -> Embedder:
    if path.suffix.lower() == ".pt":
        return AutoencoderEmbedder(path)
    model = load_model(path)
    match model.card.task:
        case "similarity":
            return SimilarityEmbedder(model)
        case "detector":
            return DetectorEmbedder(path, model)
        case "call_types":
            return CallTypeEmbedder(model)
    raise UsageError(f"--features {path}: a behavior model cannot embed calls; omit the option")


def embed_clips(clips: Sequence[Clip], embedders: Sequence[Embedder]) -> Floats:
    """Return a unit vector for each clip, in which all `embedders` have equal weight."""
    embeddings = [_compute_reduced_embeddings(clips, embedder) for embedder in embedders]
    return np.asarray(normalize(np.hstack(embeddings)))


def _compute_reduced_embeddings(clips: Sequence[Clip], embedder: Embedder) -> Floats:
    """Return unit vectors, reduced by PCA. It is fitted on one random batch, to bound memory."""
    order = np.random.default_rng(0).permutation(len(clips))
    batches, pca = [], None
    with open_thread_pool() as pool:
        vectors = pool.map(lambda index: embedder.embed_samples(clips[index].read_samples()), order)
        progress = track(vectors, "Embedding calls", len(clips), console=console)
        for rows in batched(progress, PCA_BATCH_SIZE, strict=False):
            batch = normalize(np.stack(rows))
            if batch.shape[1] > MAX_DIMENSION_COUNT:
                pca = pca or PCA(min(MAX_DIMENSION_COUNT, len(batch)), random_state=0).fit(batch)
                batch = pca.transform(batch)
            batches.append(batch)
    return np.asarray(normalize(np.concatenate(batches))[order.argsort()])
