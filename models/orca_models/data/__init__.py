"""Decoded audio, clips and splits of labeled recordings."""
