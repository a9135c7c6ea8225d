"""PyTorch networks, losses, data and training. Never needed on a station."""
