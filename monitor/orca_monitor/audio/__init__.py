"""Audio files: finding, decoding and timestamping them."""
