"""Call embeddings: the autoencoder, the contrastive model and their use."""
