"""Load a model file and run inference."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from orca_monitor.errors import UsageError
from orca_monitor.inference.model_card import FORMAT_VERSION, METADATA_KEY, ModelCard, Task
from orca_monitor.inference.sessions import (
    CudaUnavailableError,
    PaddedCudaSession,
    is_cuda_installed,
    open_session,
)
from orca_monitor.types import CPU_PROVIDER, CUDA_PROVIDER, Device, Floats

BUNDLED_DETECTOR = Path(__file__).with_name("weights") / "detector.onnx"
BUNDLED_CALL_TYPE_MODEL = BUNDLED_DETECTOR.with_name("call_types.onnx")
SIMULATED_BEHAVIOR_MODEL = BUNDLED_DETECTOR.with_name("behavior_simulated.onnx")
MAX_MODEL_BYTES = 1 << 30
CPU_BATCH_FRAMES = 2_100
"""Feature frames per CPU inference call. This bounds memory; larger batches are no faster."""
CUDA_BATCH_FRAMES = 16_000


class Model:
    """A thread-safe ONNX graph from `features` (batch, frames, bands) to `logits` and `embedding`.

    A detector's outputs have shape (batch, scores, n), and a classifier's (batch, n).
    """

    def __init__(
        self, model_bytes: bytes, device: Device = "cpu", use_memory_arena: bool = True
    ) -> None:
        self._session = open_session(model_bytes, use_memory_arena)
        self.card = _parse_model_card(self._session.get_modelmeta().custom_metadata_map)
        self.hash = hashlib.sha256(model_bytes).hexdigest()[:12]
        self.provider, self.batch_frames = CPU_PROVIDER, CPU_BATCH_FRAMES
        # Classifiers stay on the CPU: CUDA's planning for each input length outweighs its speedup.
        if self.card.grid and device == "cuda":
            self._move_to_cuda(model_bytes)
        elif self.card.grid and device == "auto" and is_cuda_installed():
            with suppress(CudaUnavailableError):
                self._move_to_cuda(model_bytes)

    def compute_logits(self, features: Floats) -> Floats:
        return np.asarray(self._session.run(["logits"], {"features": features})[0])

    def compute_outputs(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the logits and the embedding."""
        logits, embedding = self._session.run(["logits", "embedding"], {"features": features})
        return logits, embedding

    def compute_probabilities(self, features: Floats) -> Floats:
        return softmax(self.compute_logits(features))

    def _move_to_cuda(self, model_bytes: bytes) -> None:
        session = PaddedCudaSession(model_bytes, self.card.require_grid())
        session.verify_inference(self.card.front_end.bands)
        self._session, self.provider, self.batch_frames = session, CUDA_PROVIDER, CUDA_BATCH_FRAMES


def softmax(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def load_model(path: Path, task: Task | None = None, device: Device = "cpu") -> Model:
    """Load a model file. If `task` is given, reject a model for any other task."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise UsageError("the file is larger than 1 GiB")
        # An arena would retain the peak memory of the longest segment's behavior inference.
        model = Model(path.read_bytes(), device, use_memory_arena=task != "behavior")
    except CudaUnavailableError:
        raise
    except OSError as error:
        raise UsageError(f"{path}: cannot read the model: {error.strerror}") from error
    except UsageError as error:
        raise UsageError(f"{path}: cannot use the model: {error}") from error
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise UsageError(
            f"{path}: invalid or truncated ONNX file; create one with orca-export"
        ) from error
    if task and model.card.task != task:
        raise UsageError(f"{path}: expected a {task} model, found a {model.card.task} model")
    return model


def _parse_model_card(metadata: dict[str, str]) -> ModelCard:
    if METADATA_KEY not in metadata:
        raise UsageError(f'metadata key "{METADATA_KEY}" is missing; create it with orca-export')
    fields = json.loads(metadata[METADATA_KEY])
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise UsageError(f"unsupported format version {version}; upgrade orca-monitor")
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        field_path = ".".join(map(str, detail["loc"])) or "model card"
        raise UsageError(f"{field_path}: {detail['msg']}") from error
