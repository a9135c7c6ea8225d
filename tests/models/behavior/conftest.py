import pytest
import torch

from orca_models.behavior.config import DEFAULT_RECIPE
from orca_models.behavior.extraction import ExampleExtractor
from orca_monitor.inference.model_set import load_models
from tests.models.behavior.fakes import write_loudness_detector


@pytest.fixture(autouse=True, scope="session")
def single_thread():
    """The networks here are too small to benefit from more threads."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    return write_loudness_detector(tmp_path_factory.mktemp("detector") / "loudness.onnx")


@pytest.fixture(scope="session")
def extractor(detector):
    return ExampleExtractor(
        DEFAULT_RECIPE.front_end, load_models(detector, None, None), log=lambda _: None
    )
