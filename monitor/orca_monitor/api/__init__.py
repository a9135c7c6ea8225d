"""The Python API, whose public names the top-level package exports."""
