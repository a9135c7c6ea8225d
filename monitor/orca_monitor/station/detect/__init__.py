"""The detect process: analysis, storage, events and metrics for every source."""
