"""Convert a checkpoint to a self-describing ONNX model, and verify it against PyTorch."""

import copy
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules.common import collapse_slice_rule
from pydantic import JsonValue
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from orca_export.calibration import sample_calibration_features
from orca_export.quantization import (
    STAGES,
    get_stage,
    quantize_graph,
    round_weights,
    suppress_warning_logs,
)
from orca_models.networks.network import Network
from orca_models.networks.pretrained import SPEC_KEY
from orca_models.training.checkpoint import Checkpoint
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.inference.model import Model, softmax
from orca_monitor.inference.model_card import METADATA_KEY
from orca_monitor.types import Floats

OPSET = 18
MAX_RESULTS_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class ProbabilityDifference:
    """Statistics, over all outputs, of the largest absolute difference in a class probability."""

    mean: float
    maximum: float

    def is_within(self, tolerance: ProbabilityDifference) -> bool:
        return self.mean <= tolerance.mean and self.maximum <= tolerance.maximum


FLOAT_TOLERANCE = ProbabilityDifference(mean=1e-4, maximum=1e-3)
INT8_TOLERANCE = ProbabilityDifference(mean=0.02, maximum=0.5)
"""Near a decision boundary, about one output in thousands changes by 0.33."""


class ExportedModel(NamedTuple):
    """`difference` is from the PyTorch network. The stages not in `int8_stages` are float."""

    model_bytes: bytes
    difference: ProbabilityDifference
    int8_stages: Sequence[str]


def export_model(checkpoint: Checkpoint, int8: bool) -> ExportedModel:
    """With `int8`, quantize as many stages as `INT8_TOLERANCE` allows."""
    network, calibration = checkpoint.network.eval(), checkpoint.calibration
    folded_network = fold_batch_norm(network)
    float_graph = export_float_graph(folded_network, calibration[0])
    with torch.inference_mode():
        expected = [softmax(network(torch.from_numpy(f[None]))[0].numpy()) for f in calibration]

    def serialize_graph(graph: onnx.ModelProto, int8_stages: Sequence[str]) -> ExportedModel:
        card = checkpoint.card.model_copy(update={"int8": bool(int8_stages)})
        metadata = {METADATA_KEY: card.model_dump_json(), SPEC_KEY: network.spec.model_dump_json()}
        onnx.helper.set_model_props(graph, metadata)
        model_bytes: bytes = graph.SerializeToString()
        difference = measure_difference(Model(model_bytes), calibration, expected)
        return ExportedModel(model_bytes, difference, int8_stages)

    float_model = serialize_graph(float_graph, ())
    _require_float_parity(float_model.difference)
    if not int8:
        return float_model
    weights, use_extreme_ranges = (
        round_weights(folded_network, calibration),
        network.spec.pooling != "mean",
    )

    def quantize_stages(stages: Sequence[str]) -> ExportedModel:
        graph = quantize_graph(float_graph, calibration, weights, stages, use_extreme_ranges)
        return serialize_graph(graph, stages)

    candidates = _iter_int8_candidates(quantize_stages)
    return next((c for c in candidates if c.difference.is_within(INT8_TOLERANCE)), float_model)


def _iter_int8_candidates(
    quantize_stages: Callable[[Sequence[str]], ExportedModel],
) -> Iterator[ExportedModel]:
    """Yield the fully quantized model, then leave one more stage float each time.

    The most sensitive stage is first: the one with the largest error when quantized alone.
    """
    yield quantize_stages(STAGES)

    def measure_sensitivity(stage: str) -> float:
        difference = quantize_stages([stage]).difference
        return max(
            difference.mean / INT8_TOLERANCE.mean, difference.maximum / INT8_TOLERANCE.maximum
        )

    stages = sorted(STAGES, key=measure_sensitivity)
    for count in range(len(stages) - 1, 0, -1):
        yield quantize_stages(stages[:count])


def apply_overrides(
    checkpoint: Checkpoint,
    threshold: float | None,
    calibration_paths: Sequence[Path],
    result_paths: Sequence[Path],
) -> Checkpoint:
    """Apply --threshold, --calibration and --results. A result file's key is its stem."""
    card = checkpoint.card
    if card.task != "detector" and (threshold is not None or calibration_paths):
        raise UsageError(
            f"--threshold and --calibration: expected a detector, found a {card.task} model"
        )
    results = dict(card.results)
    for path in result_paths:
        content = _read_results(path)
        if path.stem in results:
            raise UsageError(f'--results {path}: duplicate key "{path.stem}"; rename the file')
        results[path.stem] = content
    card = card.model_copy(update={"results": results})
    if threshold is not None:
        grid = card.require_grid().model_copy(update={"threshold": threshold})
        card = card.model_copy(update={"grid": grid})
    calibration = checkpoint.calibration
    if calibration_paths:
        calibration = sample_calibration_features(calibration_paths, card)
    return replace(checkpoint, card=card, calibration=calibration)


def fold_batch_norm(network: Network) -> Network:
    """Return a copy with each batch normalization folded into the preceding convolution."""
    folded_network = copy.deepcopy(network).cpu().eval()
    for parent in list(folded_network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return folded_network


def export_float_graph(folded_network: Network, example_features: Floats) -> onnx.ModelProto:
    """Return a float graph with dynamic batch and time axes and PyTorch's parameter names."""
    frame_count, band_count = example_features.shape
    # torch.export specializes an axis of size 1, so trace two inputs of several windows each.
    example_batch = torch.zeros(2, 2 * frame_count, band_count)
    with warnings.catch_warnings(action="ignore"), suppress_warning_logs():
        program = torch.onnx.export(
            folded_network,
            (example_batch,),
            input_names=["features"],
            output_names=["logits", "embedding"],
            dynamic_shapes=({0: "batch", 1: "frames"},),
            opset_version=OPSET,
            # The full optimizer drops and merges initializers, which fine-tuning loads by name.
            optimize=False,
            verbose=False,
        )
    assert program is not None
    optimizer.fold_constants(program.model)
    rewriter.rewrite(program.model, [collapse_slice_rule])
    for node in program.model.graph:
        if "'trunk'" in (scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes", "")):
            node.name = f"{get_stage(scopes)}.{node.name}"
    model: onnx.ModelProto = program.model_proto
    _strip_debug_metadata(model.graph)
    return model


def measure_difference(
    model: Model, calibration: list[Floats], expected: list[Floats]
) -> ProbabilityDifference:
    """`expected` holds the probabilities for each of the `calibration` features."""
    differences = [
        np.abs(model.compute_probabilities(features[None]) - probabilities).max(axis=-1)
        for features, probabilities in zip(calibration, expected, strict=True)
    ]
    per_output = np.concatenate(differences, axis=None)
    return ProbabilityDifference(float(per_output.mean()), float(per_output.max()))


def _require_float_parity(difference: ProbabilityDifference) -> None:
    if not difference.is_within(FLOAT_TOLERANCE):
        raise OrcaError(
            f"no model written: probabilities differ from PyTorch's by {difference.mean:.2g} "
            f"(mean) and {difference.maximum:.2g} (maximum), expected at most "
            f"{FLOAT_TOLERANCE.mean:g} and {FLOAT_TOLERANCE.maximum:g}; "
            "check that training converged"
        )


def _strip_debug_metadata(graph: onnx.GraphProto) -> None:
    """The exporter's stack traces would leak local paths and make the model hash irreproducible."""
    del graph.value_info[:]
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        element.ClearField("metadata_props")


def _read_results(path: Path) -> JsonValue:
    try:
        if path.stat().st_size > MAX_RESULTS_BYTES:
            raise OrcaError(f"--results {path}: larger than 1 MB; pass a summary instead")
        results: JsonValue = json.loads(path.read_bytes())
    except OSError as error:
        raise OrcaError(f"--results {path}: cannot read the file: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise OrcaError(
            f'--results {path}: invalid JSON ({error}); write it with "orca-train evaluate --json"'
        ) from error
    return results
