"""Evaluate a detector against labels, using the same pipeline as a station."""
