"""Unsupervised clustering of calls, with a report and a manifest."""
