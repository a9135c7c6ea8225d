"""Device selection, mixed precision and data loading."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

MAX_WORKER_COUNT = 8
GPU_REPLAY_ROW_COUNT = 28


def get_training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def move_to_training_device[Net: nn.Module](network: Net) -> Net:
    """Move `network` in place, in the channels-last memory format, and return it."""
    network.to(get_training_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def get_default_worker_count() -> int:
    """Return 0 without a GPU, because the network then needs every core."""
    return min((os.cpu_count() or 1) - 1, MAX_WORKER_COUNT) if torch.cuda.is_available() else 0


def get_default_replay_row_count() -> int:
    """Return 0 without a GPU, because mixing a scene then costs less than training on it."""
    return GPU_REPLAY_ROW_COUNT if torch.cuda.is_available() else 0


def use_mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast to bfloat16 if `device` supports it natively; emulation is slower than float32."""
    if device.type == "cuda":
        is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_supported = bool(torch.cpu._is_avx512_bf16_supported())
    return torch.autocast(device.type, torch.bfloat16, enabled=is_supported)


def create_data_loader(
    dataset: Dataset[Any], indices: Iterable[int], worker_count: int, batch_size: int | None = None
) -> DataLoader[Any]:
    """Load the items at `indices`. Without `batch_size`, each item is already a batch."""
    # Workers from Python's default fork server would import PyTorch again for each epoch, and
    # would outlive a killed parent.
    context = "fork" if worker_count and sys.platform == "linux" else None
    return DataLoader(
        dataset,
        batch_size,
        sampler=indices,
        num_workers=worker_count,
        multiprocessing_context=context,
    )
