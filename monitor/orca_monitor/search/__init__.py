"""Find the stored calls that are most similar to an example."""
