"""Test support: fixtures, fakes, and wrappers for real programs."""
