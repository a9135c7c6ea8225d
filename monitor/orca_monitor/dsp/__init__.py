"""Signal processing from arrays to arrays."""
