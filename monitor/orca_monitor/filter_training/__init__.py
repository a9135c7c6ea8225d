"""Fit a site filter on the detector's frame embeddings from reviewed segments."""
