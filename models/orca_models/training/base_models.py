"""Load a trained model to build on, and carry its attribution and license over."""

from pathlib import Path

from torch import Tensor

from orca_models.networks.network import Network
from orca_models.networks.pretrained import load_network_from_onnx
from orca_models.training.checkpoint import load_checkpoint
from orca_monitor.inference.model import load_model
from orca_monitor.inference.model_card import ModelCard


def is_model_file(initial_weights: str) -> bool:
    """Return whether a `--start` value names a trained model, not random or ImageNet weights."""
    return Path(initial_weights).suffix.lower() in (".onnx", ".pt")


def load_card(path: Path) -> ModelCard:
    return load_checkpoint(path).card if _is_checkpoint(path) else load_model(path).card


def load_network(path: Path, features: Tensor) -> Network:
    """Load a checkpoint or an ONNX model. `features` is a representative training batch."""
    if _is_checkpoint(path):
        return load_checkpoint(path).network
    return load_network_from_onnx(path, features)


def _is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() == ".pt"


def inherit_card(card: ModelCard, source: ModelCard, relation: str) -> ModelCard:
    """Return `card` with the threshold, species classifier, attribution and license of `source`."""
    inherited: dict[str, object] = {
        "grid": source.grid,
        "species": source.species,
        "simulated": card.simulated or source.simulated,
    }
    if source.training_data != card.training_data:
        inherited["training_data"] = f"{card.training_data}; {relation}: {source.training_data}"
    if source.licence != card.licence:
        inherited["licence"] = f"{card.licence}; derived from weights under: {source.licence}"
    return card.model_copy(update=inherited)
