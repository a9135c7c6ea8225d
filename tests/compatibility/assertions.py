"""Comparisons that permit additions, but no loss or change of a value."""

import pytest
import torch


def assert_contains(actual, expected, location="value"):
    """Assert that `actual` equals `expected`, except for additional keys at any depth."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location}: missing key {key!r}"
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    elif isinstance(expected, torch.Tensor):
        assert torch.equal(actual, expected), location
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-4), location
    else:
        assert actual == expected, location
