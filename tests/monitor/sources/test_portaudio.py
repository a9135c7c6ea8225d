import pytest

from orca_monitor.errors import OrcaError
from orca_monitor.sources.portaudio import InputDevice, select_device


def make_devices(*names):
    return [InputDevice(index, name, 2, 48_000) for index, name in enumerate(names)]


def test_device_is_selected_by_case_insensitive_substring():
    assert (
        select_device(make_devices("Webcam (hw:0,0)", "Scarlett 2i2 (hw:1,0)"), "scarlett").index
        == 1
    )


def test_exact_name_takes_precedence_over_substring():
    assert select_device(make_devices("hydro2", "hydro"), "hydro").index == 1


def test_ambiguous_name_is_rejected_with_candidates():
    with pytest.raises(OrcaError, match='"USB A", "USB B"'):
        select_device(make_devices("USB A", "USB B"), "usb")


def test_device_is_found_again_under_another_card_index():
    identity = make_devices("Scarlett (hw:1,0)")[0].identity
    assert (
        select_device(make_devices("Webcam", "Scarlett (hw:2,0)"), "Scarlett", identity).index == 1
    )


def test_other_device_never_replaces_a_lost_one():
    with pytest.raises(OrcaError, match="not found"):
        select_device(make_devices("hydro2"), "hydro", identity="hydro")
