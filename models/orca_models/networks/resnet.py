"""A ResNet over (batch, 1, frames, bands), with torchvision's parameter names."""

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn.functional import conv2d, relu

STREAMING_TIME_KERNELS = ((3, 3), (3, 3), (3, 1), (1, 1))
"""Kernel lengths in frames, per stage and block of a streaming ResNet-18. The last blocks convolve
along frequency only, which limits the receptive field to 131 frames."""
STREAMING_TIME_STRIDES = (1, 2, 1, 1)
STREAMING_CONTEXT_FRAMES = 131
STREAMING_HOP_FRAMES = 8

type Size2D = tuple[int, int]


class ResNetShape(BaseModel):
    """`streaming` leaves the time axis unpadded, so outputs do not depend on chunk boundaries."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    blocks: tuple[int, int, int, int] = (2, 2, 2, 2)
    width: int = Field(default=64, ge=4, le=256)
    stem_kernel: int = Field(default=7, ge=1, le=15)
    max_pool: bool = True
    first_stage_stride: int = Field(default=1, ge=1, le=2)
    streaming: bool = False
    bottleneck: bool = False


class _PointwiseConv(nn.Conv2d):
    """A 1x1 convolution that implements its stride by slicing during training.

    In PyTorch 2.13 to 2.16 on a CPU, the backward pass of a strided 1x1 convolution with fewer
    than 16 input channels in channels-last format corrupts the heap.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        return conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def _create_conv(
    in_channels: int, out_channels: int, kernel: Size2D, stride: Size2D, streaming: bool = False
) -> nn.Conv2d:
    padding = 0 if streaming else kernel[0] // 2, kernel[1] // 2
    conv_class = _PointwiseConv if kernel == (1, 1) else nn.Conv2d
    conv = conv_class(in_channels, out_channels, kernel, stride, padding, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return conv


def _create_shortcut(in_channels: int, out_channels: int, stride: Size2D) -> nn.Module:
    if in_channels == out_channels and stride == (1, 1):
        return nn.Identity()
    conv = _create_conv(in_channels, out_channels, (1, 1), stride)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class BasicBlock(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, time_kernel: int, stride: Size2D, streaming: bool
    ) -> None:
        super().__init__()
        self.conv1 = _create_conv(in_channels, out_channels, (time_kernel, 3), stride, streaming)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = _create_conv(out_channels, out_channels, (time_kernel, 3), (1, 1), streaming)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = _create_shortcut(in_channels, out_channels, stride)
        self._crop_frames = time_kernel // 2 * (1 + stride[0]) if streaming else 0

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(relu(self.bn1(self.conv1(x)), inplace=True)))
        cropped = x[:, :, self._crop_frames : -self._crop_frames] if self._crop_frames else x
        return relu(residual + self.downsample(cropped), inplace=True)


class Bottleneck(nn.Module):
    """The block of ResNet-50 and deeper, for imported models. It has no streaming variant."""

    EXPANSION = 4

    def __init__(self, in_channels: int, out_channels: int, stride: Size2D) -> None:
        super().__init__()
        hidden_channels = out_channels // self.EXPANSION
        self.conv1 = _create_conv(in_channels, hidden_channels, (1, 1), (1, 1))
        self.bn1 = nn.BatchNorm2d(hidden_channels)
        self.conv2 = _create_conv(hidden_channels, hidden_channels, (3, 3), stride)
        self.bn2 = nn.BatchNorm2d(hidden_channels)
        self.conv3 = _create_conv(hidden_channels, out_channels, (1, 1), (1, 1))
        self.bn3 = nn.BatchNorm2d(out_channels)
        self.downsample = _create_shortcut(in_channels, out_channels, stride)

    def forward(self, x: Tensor) -> Tensor:
        residual = relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))))
        return relu(self.bn3(self.conv3(residual)) + self.downsample(x))


class ResNet(nn.Module):
    """The convolutional backbone; its output has `self.channels` channels."""

    def __init__(self, shape: ResNetShape) -> None:
        super().__init__()
        streaming, in_channels = shape.streaming, shape.width
        self.conv1 = _create_conv(1, in_channels, (shape.stem_kernel,) * 2, (2, 2), streaming)
        self.bn1 = nn.BatchNorm2d(in_channels)
        pool = nn.MaxPool2d(3, 2, (0 if streaming else 1, 1))
        self.pool = pool if shape.max_pool else nn.Identity()
        stages, expansion = [], Bottleneck.EXPANSION if shape.bottleneck else 1
        for stage, block_count in enumerate(shape.blocks):
            out_channels = (shape.width << stage) * expansion
            blocks = nn.Sequential()
            band_stride = 2 if stage else shape.first_stage_stride
            stride = STREAMING_TIME_STRIDES[stage] if streaming else band_stride, band_stride
            for block_index in range(block_count):
                time_kernel = STREAMING_TIME_KERNELS[stage][block_index] if streaming else 3
                if shape.bottleneck:
                    blocks.append(Bottleneck(in_channels, out_channels, stride))
                else:
                    blocks.append(
                        BasicBlock(in_channels, out_channels, time_kernel, stride, streaming)
                    )
                in_channels, stride = out_channels, (1, 1)
            stages.append(blocks)
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.channels = in_channels

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs of the second stage and of the last."""
        x = self.layer2(self.layer1(self.pool(relu(self.bn1(self.conv1(x)), inplace=True))))
        return x, self.layer4(self.layer3(x))
