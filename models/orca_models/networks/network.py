"""A ResNet with a linear head, from features (batch, frames, bands) to logits and embedding."""

from typing import Literal

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from orca_models.networks.resnet import ResNet, ResNetShape

BAND_GROUP_COUNT, PROJECTION_DROPOUT = 8, 0.3


class SlidingWindow(BaseModel):
    """The window with which a clip classifier is applied along its input, as a detector."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    frames: int
    hop_frames: int
    min_max: bool = False


class NetworkSpec(BaseModel):
    """The architecture of a network. The field names are keys in checkpoints and ONNX metadata.

    `pooling` "bands" is "max" plus the second stage's maximum in each of `BAND_GROUP_COUNT`
    frequency ranges, which keeps the absolute pitch that global pooling discards.
    With an `embedding_size`, the pooled features are projected to that size.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    trunk: ResNetShape
    classes: int
    pooling: Literal["mean", "max", "bands"] = "mean"
    windows: SlidingWindow | None = None
    input_scale: float = 1
    embedding_size: int | None = None


class Network(nn.Module):
    """Outputs are (batch, scores, n) if streaming or windowed, and otherwise (batch, n)."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__()
        self.spec = spec
        self.trunk = ResNet(spec.trunk)  # The backbone. Its name prefixes stored weight names.
        pooled_size = self.trunk.channels
        if spec.pooling == "bands":
            pooled_size += BAND_GROUP_COUNT * 2 * spec.trunk.width
        self.projection = nn.Sequential()
        if spec.embedding_size:
            self.projection.append(nn.BatchNorm1d(pooled_size, affine=False))
            self.projection.append(nn.Dropout(PROJECTION_DROPOUT))
            self.projection.append(nn.Linear(pooled_size, spec.embedding_size))
        self.head = nn.Linear(spec.embedding_size or pooled_size, spec.classes)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        if self.spec.input_scale != 1:
            features = features * self.spec.input_scale
        if self.spec.windows:
            clips = _extract_windows(features, self.spec.windows)
            pooled = self.compute_pooled_features(clips.flatten(0, 1))
            return self.apply_head(pooled.reshape(features.shape[0], -1, self.trunk.channels))
        return self.apply_head(self.compute_pooled_features(features))

    def compute_pooled_features(self, features: Tensor) -> Tensor:
        feature_maps: tuple[Tensor, Tensor] = self.trunk(features.unsqueeze(1))
        second_maps, last_maps = feature_maps[0], feature_maps[1].float()
        if self.spec.trunk.streaming:
            return last_maps.permute(0, 2, 3, 1).mean(dim=2)
        if self.spec.pooling == "mean":
            return last_maps.mean(dim=(2, 3))
        maxima = last_maps.amax(dim=(2, 3))
        if self.spec.pooling == "max":
            return maxima
        band_groups = torch.unflatten(second_maps.float().amax(dim=2), 2, (BAND_GROUP_COUNT, -1))
        return torch.cat([maxima, band_groups.amax(dim=3).flatten(1)], dim=1)

    def apply_head(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and the embedding."""
        # bfloat16's 8-bit significand is too coarse for ranking and thresholding scores.
        with torch.autocast(pooled.device.type, enabled=False):
            embedding = self.projection(pooled)
            # A 2-D input exports as Gemm, which keeps the name and layout of the weights.
            logits = self.head(embedding.flatten(0, -2))
        return logits.reshape(*embedding.shape[:-1], self.spec.classes), embedding


def _extract_windows(features: Tensor, windows: SlidingWindow) -> Tensor:
    """Return (batch, windows, frames, bands). This exports as one Gather of dynamic length."""
    stop = features.shape[1] - windows.frames + 1
    starts = torch.arange(0, stop, windows.hop_frames, device=features.device)
    indices = starts[:, None] + torch.arange(windows.frames, device=features.device)
    clips = torch.unflatten(features.index_select(1, indices.flatten()), 1, (-1, windows.frames))
    if windows.min_max:
        clips = clips - clips.amin(dim=(2, 3), keepdim=True)
        clips = clips / clips.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)
    return clips
