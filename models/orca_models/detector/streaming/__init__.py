"""The default detector recipe, which trains on synthetic mixtures of recorded clips."""
