"""Offline analysis of recordings: parallel, resumable, and independent of the worker count."""
