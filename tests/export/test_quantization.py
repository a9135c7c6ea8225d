import numpy as np
import onnx
import pytest
import torch

from orca_export import quantization
from orca_export.export import export_float_graph, fold_batch_norm
from orca_export.quantization import stack_stem_frames
from orca_models.networks.network import Network, NetworkSpec
from orca_models.networks.resnet import ResNetShape
from orca_monitor.inference.sessions import open_session


@pytest.mark.parametrize(
    "shape_options",
    [{"streaming": True}, {"stem_kernel": 3, "max_pool": False}, {"stem_kernel": 1}],
    ids=str,
)
@pytest.mark.slow
def test_stack_stem_frames_leaves_outputs_bit_identical(shape_options, monkeypatch):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    shape = ResNetShape(width=8, blocks=(1, 1, 1, 1), **shape_options)
    network = fold_batch_norm(Network(NetworkSpec(trunk=shape, classes=3)))
    example = rng.random((140, 32), np.float32)
    monkeypatch.setattr(quantization, "stack_stem_frames", lambda _: None)
    graph = quantization.quantize_graph(export_float_graph(network, example), [example], {})
    original_session = open_session(graph.SerializeToString())
    stack_stem_frames(graph)
    onnx.checker.check_model(graph, full_check=True)
    stacked_session = open_session(graph.SerializeToString())
    for frame_count in (131, 150):
        inputs = {"features": rng.random((2, frame_count, 32), np.float32)}
        expected = original_session.run(["embedding"], inputs)[0]
        assert expected.std() > 0
        np.testing.assert_array_equal(stacked_session.run(["embedding"], inputs)[0], expected)
