"""Initialize a network from ImageNet weights or from an exported ONNX model."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.resnet import ResNet
from orca_monitor.errors import OrcaError, UsageError

RESNET18 = "timm/resnet18.tv_in1k"
RESNET34 = "timm/resnet34.tv_in1k"
SPEC_KEY = "orca_network"
"""The ONNX metadata key of the `NetworkSpec`."""


def load_imagenet_weights(backbone: ResNet, source: str) -> None:
    """Load `source`, a Hugging Face repository or a .safetensors file, into `backbone`.

    The RGB input channels are summed. A narrower backbone keeps the channels with the largest
    batch normalization scales, and a kernel of one frame gets the sum over the time axis.
    """
    pretrained = _read_safetensors(source)
    try:
        _copy_imagenet_weights(pretrained, backbone)
    except (KeyError, IndexError, RuntimeError) as error:
        raise OrcaError(f"{source}: not the ImageNet weights of a ResNet of this depth") from error


def _read_safetensors(source: str) -> dict[str, Tensor]:
    try:
        is_file = Path(source).suffix == ".safetensors"
        return load_file(source if is_file else hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # Hub, HTTP and safetensors errors have no common base class.
        raise OrcaError(
            f"{source}: cannot load the ImageNet weights ({type(error).__name__}); when offline, "
            'pass --start with a local .safetensors file or "random"'
        ) from error


def _copy_imagenet_weights(pretrained: dict[str, Tensor], backbone: ResNet) -> None:
    state = backbone.state_dict()
    pretrained["conv1.weight"] = pretrained["conv1.weight"].sum(dim=1, keepdim=True)

    def select_channels(*norms: str) -> Tensor:
        scales = torch.stack([pretrained[f"{norm}.weight"].abs() for norm in norms]).sum(dim=0)
        return scales.topk(len(state[f"{norms[0]}.weight"])).indices.sort().values

    def copy_layer(conv: str, norm: str, in_indices: Tensor, out_indices: Tensor) -> None:
        weight = pretrained[f"{conv}.weight"][out_indices][:, in_indices]
        target = state[f"{conv}.weight"]
        target.copy_(weight.sum(dim=2, keepdim=True) if target.shape[2] == 1 else weight)
        for name in ("weight", "bias", "running_mean", "running_var"):
            state[f"{norm}.{name}"].copy_(pretrained[f"{norm}.{name}"][out_indices])

    residual_indices = select_channels("bn1")
    copy_layer("conv1", "bn1", torch.tensor([0]), residual_indices)
    for stage in range(1, 5):
        block_count = len(getattr(backbone, f"layer{stage}"))
        blocks = [f"layer{stage}.{index}" for index in range(block_count)]
        in_indices = residual_indices
        if stage > 1:
            shortcut = f"{blocks[0]}.downsample"
            residual_indices = select_channels(f"{shortcut}.1", *(f"{b}.bn2" for b in blocks))
            copy_layer(f"{shortcut}.0", f"{shortcut}.1", in_indices, residual_indices)
        for block in blocks:
            hidden_indices = select_channels(f"{block}.bn1")
            copy_layer(f"{block}.conv1", f"{block}.bn1", in_indices, hidden_indices)
            copy_layer(f"{block}.conv2", f"{block}.bn2", hidden_indices, residual_indices)
            in_indices = residual_indices


def load_network_from_onnx(path: Path, batch: Tensor) -> Network:
    """Return a trainable network with the outputs of an exported float or int8 model.

    Export folds batch normalization into the convolutions. It is restored with the statistics
    of `batch`, which must be representative training features. A projection is not restored.
    """
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if SPEC_KEY not in metadata:
        raise UsageError(f'{path}: no "{SPEC_KEY}" metadata; expected a model from orca-export')
    network = Network(NetworkSpec.model_validate_json(metadata[SPEC_KEY])).eval()
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    def load_tensor(name: str) -> Tensor:
        if name in arrays:
            return torch.tensor(arrays[name])
        quantized = arrays[f"{name}_quantized"]
        scale = arrays.get(f"{name}_scale", arrays.get(f"{name}_quantized_scale"))
        return torch.tensor((quantized.T * np.asarray(scale)).T, dtype=torch.float32)

    with torch.no_grad():
        hooks, bias = [], torch.empty(0)
        for name, module in network.named_modules():
            if isinstance(module, nn.Conv2d):
                module.weight.copy_(load_tensor(f"{name}.weight"))
                bias = load_tensor(f"{name}.bias")
            elif isinstance(module, nn.BatchNorm2d):
                hooks.append(module.register_forward_pre_hook(partial(_restore_batch_norm, bias)))
        network.head.load_state_dict(
            {name: load_tensor(f"head.{name}") for name in ("weight", "bias")}
        )
        network(batch)
    for hook in hooks:
        hook.remove()
    return network


def _restore_batch_norm(bias: Tensor, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Set the statistics of `norm` from `inputs`, and its parameters so that it adds `bias`."""
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    norm.running_mean, norm.running_var = mean, variance
    norm.weight.copy_((variance + norm.eps).sqrt())
    norm.bias.copy_(bias + mean)
