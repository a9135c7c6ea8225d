"""Create onnxruntime sessions for the CPU and for CUDA."""

import io
from contextlib import redirect_stdout
from functools import cache, lru_cache

import numpy as np
import onnxruntime

from orca_monitor.errors import UsageError
from orca_monitor.inference.model_card import ScoreGrid
from orca_monitor.types import CPU_PROVIDER, CUDA_PROVIDER, Floats

type Session = onnxruntime.InferenceSession

MIN_PADDED_SCORES = 16
MAX_CACHED_SESSIONS = 16
_CUDA_OPTIONS = {
    # The default benchmarks every algorithm for each new shape, and is not deterministic.
    "cudnn_conv_algo_search": "HEURISTIC",
    # TF32 has a 10-bit mantissa, too short to quantize activations as the CPU does.
    "use_tf32": "0",
}


class CudaUnavailableError(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(f'device "cuda": {cause}, or choose the device "cpu"')


def is_cuda_installed() -> bool:
    return CUDA_PROVIDER in onnxruntime.get_available_providers()


def create_session_options(dequantize: bool = False) -> onnxruntime.SessionOptions:
    """Return single-threaded options. `dequantize` converts int8 weights to floats, for CUDA.

    Activations are still rounded to their int8 steps, so scores and thresholds stay valid.
    """
    options = onnxruntime.SessionOptions()
    # A thread pool would spin while idle, and uses more CPU time for the same work.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    if dequantize:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


def open_session(model_bytes: bytes, use_memory_arena: bool = True) -> Session:
    """Open a CPU session. With `use_memory_arena`, it retains and reuses its peak memory."""
    options = create_session_options()
    options.enable_cpu_mem_arena, options.enable_mem_pattern = use_memory_arena, False
    session = onnxruntime.InferenceSession(model_bytes, options, providers=[CPU_PROVIDER])
    # The session retains the file's bytes only to fall back to another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session


def open_cuda_session(model_bytes: bytes) -> Session:
    """Open a CUDA session. Raise where onnxruntime would print a warning and use the CPU."""
    if not is_cuda_installed():
        raise CudaUnavailableError('onnxruntime-gpu is not installed; run "make gpu"')
    _load_nvidia_libraries()
    options, providers = create_session_options(dequantize=True), [(CUDA_PROVIDER, _CUDA_OPTIONS)]
    with redirect_stdout(io.StringIO()):
        session = onnxruntime.InferenceSession(model_bytes, options, providers=providers)
    if session.get_providers()[0] != CUDA_PROVIDER:
        raise CudaUnavailableError(
            'no usable GPU, driver or CUDA library; check "nvidia-smi" and run "make gpu"'
        )
    session.disable_fallback()
    return session


@cache
def _load_nvidia_libraries() -> None:
    """Preload the libraries that pip installs outside the dynamic loader's search path."""
    onnxruntime.set_default_logger_severity(4)
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()


class PaddedCudaSession:
    """Runs a detector on CUDA with few input shapes, since cuDNN replans when the shape changes.

    The input is padded to a power-of-two score count, and each shape has its own session.
    """

    def __init__(self, model_bytes: bytes, grid: ScoreGrid) -> None:
        self._grid = grid
        self._get_session = lru_cache(MAX_CACHED_SESSIONS)(
            lambda _shape: open_cuda_session(model_bytes)
        )

    def run(self, output_names: list[str], inputs: dict[str, Floats]) -> list[Floats]:
        """Implement `InferenceSession.run`."""
        features, grid = inputs["features"], self._grid
        score_count = (features.shape[1] - grid.context_frames) // grid.hop_frames + 1
        padded_count = max(1 << score_count.bit_length(), MIN_PADDED_SCORES)
        frame_count = len(grid.get_input_frames(0, padded_count))
        padded = np.pad(features, ((0, 0), (0, frame_count - features.shape[1]), (0, 0)))
        outputs = self._get_session(padded.shape).run(output_names, {"features": padded})
        return [output[:, :score_count] for output in outputs]

    def verify_inference(self, band_count: int) -> None:
        """Run one inference, the only way to detect a missing cuDNN or an unsupported GPU."""
        features = np.zeros((1, self._grid.context_frames, band_count), np.float32)
        try:
            self.run(["logits"], {"features": features})
        except CudaUnavailableError:
            raise
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            cause = " ".join(str(error).split())[-200:]
            raise CudaUnavailableError(
                f'the GPU cannot run the model ({cause}); run "make gpu"'
            ) from error
