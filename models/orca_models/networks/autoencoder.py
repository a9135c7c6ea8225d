"""An autoencoder: a ResNet-18 from a 128 x 256 spectrogram to a 4 x 8 x 16 code, and a decoder."""

from torch import Tensor, nn
from torch.nn.functional import relu

from orca_models.networks.resnet import ResNet, ResNetShape

CODE_CHANNELS = 4


def _create_transposed_conv(
    in_channels: int, out_channels: int, kernel: int, stride: int
) -> nn.Sequential:
    conv = nn.ConvTranspose2d(
        in_channels, out_channels, kernel, stride, kernel // 2, stride - 1, bias=False
    )
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


class _DecoderBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first = _create_transposed_conv(in_channels, out_channels, 3, stride)
        self.second = _create_transposed_conv(out_channels, out_channels, 3, 1)
        self.skip = (
            _create_transposed_conv(in_channels, out_channels, 3, stride)
            if stride > 1
            else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.second(relu(self.first(x))) + self.skip(x))


class Autoencoder(nn.Module):
    """Spectrograms are (batch, frames, bands). The paper's `width` is 64."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.encoder = ResNet(ResNetShape(width=width, max_pool=False))
        self.squeeze = nn.Conv2d(self.encoder.channels, CODE_CHANNELS, 1)
        self.expand = nn.Conv2d(CODE_CHANNELS, self.encoder.channels, 1)
        self.decoder, in_channels = nn.Sequential(), self.encoder.channels
        for out_channels in (4 * width, 2 * width, width, width):
            self.decoder.append(
                nn.Sequential(
                    _DecoderBlock(in_channels, out_channels, 2),
                    _DecoderBlock(out_channels, out_channels, 1),
                )
            )
            in_channels = out_channels
        # A stride of 2 leaves checkerboard artifacts, which this final layer smooths.
        self.last = nn.ConvTranspose2d(width, 1, 3, stride=1, padding=1)

    def encode(self, spectrograms: Tensor) -> Tensor:
        code: Tensor = self.squeeze(self.encoder(spectrograms.unsqueeze(1))[-1])
        return code

    def forward(self, spectrograms: Tensor) -> Tensor:
        reconstruction: Tensor = self.last(
            self.decoder(relu(self.expand(self.encode(spectrograms))))
        )
        return reconstruction[:, 0].float().sigmoid()
