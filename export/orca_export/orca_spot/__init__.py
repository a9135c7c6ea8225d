"""Import the `.pk` checkpoints of ORCA-SPOT and ANIMAL-SPOT."""
