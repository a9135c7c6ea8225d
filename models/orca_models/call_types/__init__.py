"""Train a call-type classifier on a catalog of calls."""
