"""Read a `.pk` checkpoint without executing code from it."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
import torch
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from orca_monitor.errors import OrcaError
from orca_monitor.inference.model import MAX_MODEL_BYTES

_CHECKPOINT_HINT = "pass the .pk file written at the end of training, without --jit_save"
_LEGACY_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_STORAGE_DTYPES = {
    "HalfStorage": "<f2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "BoolStorage": "?",
    "ByteStorage": "u1",
    "CharStorage": "i1",
    "ShortStorage": "<i2",
    "IntStorage": "<i4",
    "LongStorage": "<i8",
}


class EncoderOptions(BaseModel):
    """`max_pool`: 1 pools after the stem, 0 strides in the first stage, and 2 does neither."""

    input_channels: Literal[1] = 1
    conv_kernel_size: int = Field(ge=1, le=15)
    resnet_size: Literal[18, 34, 50, 101, 152]
    max_pool: Literal[0, 1, 2]


class ClassifierOptions(BaseModel):
    pooling: Literal["avg", "max"]
    num_classes: int = Field(ge=2, le=10_000)


class DataOptions(BaseModel):
    sr: int = Field(gt=0)
    preemphases: float = 0.98
    n_fft: int
    hop_length: int
    n_freq_bins: int = Field(validation_alias=AliasChoices("num_mels", "n_freq_bins"))
    fmin: float
    fmax: float
    freq_compression: str
    min_level_db: float = Field(lt=0)
    ref_level_db: float


class OrcaSpotCheckpoint(BaseModel):
    """`classes` maps class names to output indices; only ANIMAL-SPOT writes it."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    encoder: EncoderOptions = Field(alias="encoderOpts")
    classifier: ClassifierOptions = Field(alias="classifierOpts")
    data: DataOptions = Field(alias="dataOpts")
    encoder_weights: dict[str, torch.Tensor] = Field(alias="encoderState")
    classifier_weights: dict[str, torch.Tensor] = Field(alias="classifierState")
    classes: dict[str, int] | None = None


def read_checkpoint(path: Path) -> OrcaSpotCheckpoint:
    try:
        return OrcaSpotCheckpoint.model_validate(_unpickle_file(path))
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"])) or "top-level object"
        raise OrcaError(
            f"{path}: not an ORCA-SPOT or ANIMAL-SPOT model ({field}: {first_error['msg']}); "
            f"{_CHECKPOINT_HINT}"
        ) from error


def _unpickle_file(path: Path) -> object:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise OrcaError(f"{path}: larger than 1 GiB; {_CHECKPOINT_HINT}")
        file = path.open("rb")
    except OSError as error:
        raise OrcaError(f"{path}: cannot read the checkpoint: {error.strerror}") from error
    try:
        with file, warnings.catch_warnings(action="ignore"):
            if file.peek().startswith(_LEGACY_MAGIC):
                return read_legacy_format(file)
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # A corrupt archive can raise almost any exception type.
        # Plain text also raises UnpicklingError; only a pickle that imports code has a GLOBAL.
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            raise OrcaError(
                f"{path}: expected only weights and settings, found objects that could execute "
                f"code; {_CHECKPOINT_HINT}"
            ) from error
        if zipfile.is_zipfile(path):
            raise OrcaError(
                f"{path}: not a weights-only PyTorch archive; {_CHECKPOINT_HINT}"
            ) from error
        raise OrcaError(f"{path}: corrupt, or not a checkpoint; copy the file again") from error


class _TensorView(NamedTuple):
    """A placeholder, so that the pickle cannot operate on a real tensor."""

    storage_key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, storage_dtypes: dict[str, str]) -> None:
        super().__init__(file)
        self._storage_dtypes = storage_dtypes

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _TensorView(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch", _ if name in _STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"GLOBAL {module}.{name} is not allowed")

    def persistent_load(self, pid: Any) -> Any:
        _, storage_type, key, *_ = pid
        self._storage_dtypes[key] = _STORAGE_DTYPES[storage_type]
        return key


def read_legacy_format(file: BinaryIO) -> object:
    """Read the format from before PyTorch 1.6, which `torch.load` no longer reads safely.

    The file has five pickles (magic number, version, system information, contents, storage keys),
    then each storage as a 64-bit count and its values, little-endian. Only tensors in second-level
    dictionaries are materialized. A corrupt file can raise any exception type.
    """
    dtypes: dict[str, str] = {}
    *_, contents, keys = (_RestrictedUnpickler(file, dtypes).load() for _ in range(5))
    buffer, offset, storages = file.read(), 0, {}
    for key in keys:
        count = int.from_bytes(buffer[offset : offset + 8], "little")
        values = np.frombuffer(buffer, dtypes[key], count, offset + 8)
        storages[key] = torch.from_numpy(values.copy())
        offset += 8 + values.nbytes
    for state in contents.values() if isinstance(contents, dict) else ():
        for name, view in state.items() if isinstance(state, dict) else ():
            if isinstance(view, _TensorView):
                storage = storages[view.storage_key]
                state[name] = storage.as_strided(view.size, view.stride, view.offset)
    return contents
