"""Random transforms of training data, shared between tasks."""
