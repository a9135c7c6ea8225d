"""Quantize the convolutions of a network to int8."""

import copy
import logging
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn.functional import unfold

from orca_models.networks.network import Network
from orca_monitor.types import Floats

STAGES = ("stem", "layer1", "layer2", "layer3", "layer4")
"""The parts of the backbone that are each quantized as one unit. A node's name starts with its
stage, and other nodes are never quantized."""
MAX_QUANTIZED_WEIGHT = 64
"""The magnitude that onnxruntime's `reduce_range` maps each channel's largest weight to."""
PATCH_COUNT = 500
"""Patches sampled per calibration input and convolution."""
DAMPING = 0.01
CHANNEL_MULTIPLE = 4
"""onnxruntime's fast int8 kernels require the input channel count to be a multiple of this."""
_SLICE_END = 1 << 62


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, calibration: list[Floats]) -> None:
        self._inputs = ({"features": features[None]} for features in calibration)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._inputs, None)


@contextmanager
def suppress_warning_logs() -> Iterator[None]:
    """Hide the warnings of the exporter and the quantizer, which users cannot act on."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def get_stage(module_names: str) -> str:
    """Return the stage of a backbone module, given text that contains its qualified name."""
    match = re.search(r"trunk\.(layer\d)", module_names)
    return match[1] if match else "stem"


def quantize_graph(
    graph: onnx.ModelProto,
    calibration: list[Floats],
    rounded_weights: Mapping[str, Tensor],
    stages: Collection[str] = STAGES,
    use_extreme_ranges: bool = False,
) -> onnx.ModelProto:
    """Return `graph` in QDQ format, with weight NAME stored as NAME_quantized and NAME_scale.

    Only `stages` are quantized, with their `rounded_weights` in place of the original ones.
    Activation ranges are averaged over the calibration inputs, so that an outlier does not
    coarsen them. `use_extreme_ranges` uses the extremes instead, which max pooling needs.
    """
    graph = copy.deepcopy(graph)
    for tensor in graph.graph.initializer:
        if tensor.name in rounded_weights and get_stage(tensor.name) in stages:
            tensor.CopyFrom(
                numpy_helper.from_array(rounded_weights[tensor.name].numpy(), tensor.name)
            )
    float_nodes = [node.name for node in graph.graph.node if node.name.split(".")[0] not in stages]
    with tempfile.TemporaryDirectory() as directory, suppress_warning_logs():
        float_path, preprocessed_path, int8_path = (
            Path(directory, f"{name}.onnx") for name in ("float", "preprocessed", "int8")
        )
        onnx.save(graph, float_path)
        quantization.quant_pre_process(float_path, preprocessed_path, skip_symbolic_shape=True)
        quantization.quantize_static(
            preprocessed_path,
            int8_path,
            _CalibrationReader(calibration),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=["Conv", "Relu", "MaxPool", "Add", "Slice"],
            nodes_to_exclude=float_nodes,
            per_channel=True,
            # 7-bit weights cannot saturate the 16-bit accumulators of x86 CPUs without VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"CalibMovingAverage": not use_extreme_ranges},
        )
        quantized_graph = onnx.load(int8_path)
    if "stem" in stages:
        stack_stem_frames(quantized_graph)
    return quantized_graph


def round_weights(folded_network: Network, calibration: list[Floats]) -> dict[str, Tensor]:
    """Return the convolution weights by name, rounded to int8 with minimal output error.

    Round-to-nearest at 7 bits causes as much error as quantizing all activations: a kernel's
    inputs are strongly correlated, so its rounding errors accumulate. Instead, the weights not
    yet rounded compensate for each rounding error, by least squares.
    """
    gram_matrices: dict[nn.Conv2d, Tensor] = {}

    def accumulate_gram_matrix(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        padding = int(conv.padding[0]), int(conv.padding[1])
        patches = unfold(inputs[0], conv.kernel_size, 1, padding, conv.stride).mT.flatten(0, 1)
        patches = patches[torch.linspace(0, len(patches) - 1, PATCH_COUNT).long()]
        gram_matrices[conv] = gram_matrices.get(conv, 0) + patches.T @ patches

    convs = {name: m for name, m in folded_network.named_modules() if isinstance(m, nn.Conv2d)}
    hooks = [conv.register_forward_pre_hook(accumulate_gram_matrix) for conv in convs.values()]
    weights = {}
    with torch.no_grad():
        for features in calibration:
            folded_network(torch.from_numpy(features[None]))
        for (name, conv), hook in zip(convs.items(), hooks, strict=True):
            hook.remove()
            rounded = _round_compensated_weights(conv.weight.flatten(1), gram_matrices[conv])
            weights[f"{name}.weight"] = rounded.reshape(conv.weight.shape)
    return weights


def _round_compensated_weights(weights: Tensor, gram_matrix: Tensor) -> Tensor:
    """Round `weights` (outputs, inputs), given the Gram matrix of the layer's inputs."""
    damping = DAMPING * gram_matrix.diag().mean() + 1e-9
    inverse = torch.linalg.inv(gram_matrix.double() + damping * torch.eye(len(gram_matrix)))
    cholesky = torch.linalg.cholesky(inverse, upper=True).float()
    scales = weights.abs().amax(dim=1).clamp(min=1e-30) / MAX_QUANTIZED_WEIGHT
    scaled = (weights / scales[:, None]).T.contiguous()
    # Each output keeps its largest weight, so that onnxruntime derives the same scale.
    largest_indices, nearest = scaled.abs().argmax(dim=0), scaled.round()
    for index, target in enumerate(scaled):
        clamped = target.round().clamp(-MAX_QUANTIZED_WEIGHT, MAX_QUANTIZED_WEIGHT)
        rounded = torch.where(largest_indices == index, nearest[index], clamped)
        error = (rounded - target) / cholesky[index, index]
        scaled[index + 1 :].addr_(cholesky[index, index + 1 :], error)
        scaled[index] = rounded
    return scaled.T * scales[:, None]


def stack_stem_frames(model: onnx.ModelProto) -> None:
    """Rewrite the first int8 convolution in place, so that it runs faster with equal outputs.

    A spectrogram has one channel, not `CHANNEL_MULTIPLE`. The frames under the kernel are
    therefore stacked as channels, and the kernel becomes one frame long. The stored weights keep
    their name and shape; onnxruntime rearranges them once, at load time.
    """
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    stem = next(node for node in graph.node if node.op_type == "Conv")
    input_node, weight_node = producers[stem.input[0]], producers[stem.input[1]]
    stem_attributes = {attribute.name: attribute.ints for attribute in stem.attribute}
    kernel, strides, pads = (stem_attributes[name] for name in ("kernel_shape", "strides", "pads"))
    frame_count, padding_count = kernel[0], -kernel[0] % CHANNEL_MULTIPLE

    def add_constant(*values: int) -> str:
        name = f"stem_constant_{len(graph.initializer)}"
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def insert_node(before: onnx.NodeProto, op_type: str, *inputs: str, **options: object) -> str:
        name = f"stem_{op_type}_{len(graph.node)}"
        node = helper.make_node(op_type, inputs, [name], name, **options)  # type: ignore[arg-type]
        graph.node.insert(list(graph.node).index(before), node)
        return name

    quantized_input, _, zero_point = input_node.input
    if pads[0] or pads[2]:
        time_pads = add_constant(0, 0, pads[0], 0, 0, 0, pads[2], 0)
        quantized_input = insert_node(input_node, "Pad", quantized_input, time_pads, zero_point)
    slices = []
    for offset in range(frame_count):
        start_end_axis_step = offset, (offset + 1 - frame_count) or _SLICE_END, 2, strides[0]
        arguments = map(add_constant, start_end_axis_step)
        slices.append(insert_node(input_node, "Slice", quantized_input, *arguments))
    slices += slices[:1] * padding_count
    input_node.input[0] = insert_node(input_node, "Concat", *slices, axis=1)
    transposed = insert_node(weight_node, "Transpose", weight_node.input[0], perm=[0, 2, 1, 3])
    channel_pads = add_constant(0, 0, 0, 0, 0, padding_count, 0, 0)
    weight_node.input[0] = insert_node(weight_node, "Pad", transposed, channel_pads)
    kernel[0], strides[0], pads[0], pads[2] = 1, 1, 0, 0
