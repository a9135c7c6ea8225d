import json

import onnx
import pytest

from orca_monitor.errors import UsageError
from orca_monitor.inference.model import BUNDLED_DETECTOR, SIMULATED_BEHAVIOR_MODEL, load_model
from orca_monitor.inference.model_card import METADATA_KEY


def test_bundled_models_have_valid_cards():
    detector, behavior = (
        load_model(BUNDLED_DETECTOR).card,
        load_model(SIMULATED_BEHAVIOR_MODEL).card,
    )
    assert (detector.task, detector.int8, detector.simulated) == ("detector", True, False)
    assert detector.classes == ("noise", "orca", "humpback", "other", "dolphin")
    assert detector.species
    assert "CC BY-NC-SA 4.0" in detector.licence
    assert (behavior.task, behavior.simulated) == ("behavior", True)


def test_model_for_another_task_is_rejected():
    with pytest.raises(UsageError, match="expected a detector model, found a behavior model"):
        load_model(SIMULATED_BEHAVIOR_MODEL, "detector")


@pytest.mark.parametrize("length", [0, 100, 100_000])
def test_truncated_file_is_rejected(tmp_path, length):
    path = tmp_path / "truncated.onnx"
    path.write_bytes(BUNDLED_DETECTOR.read_bytes()[:length])
    with pytest.raises(UsageError, match=r"truncated\.onnx: invalid or truncated ONNX file"):
        load_model(path)


def test_missing_file_is_rejected(tmp_path):
    with pytest.raises(UsageError, match=r"none\.onnx: cannot read the model: No such file"):
        load_model(tmp_path / "none.onnx")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, 'metadata key "orca_monitor" is missing'),
        ({"format_version": 99}, "version 99; upgrade"),
        ({"classes": ["a", "b"]}, 'needs class "orca"'),
        ({"grid": None}, "score grid"),
    ],
)
def test_invalid_card_is_rejected_with_its_cause(tmp_path, change, message):
    graph, card = onnx.load(BUNDLED_DETECTOR), load_model(BUNDLED_DETECTOR).card.model_dump()
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(card | change)} if change else {})
    onnx.save(graph, tmp_path / "model.onnx")
    with pytest.raises(UsageError, match=message):
        load_model(tmp_path / "model.onnx")
