"""The training loop, checkpoints and device selection that every task shares."""
