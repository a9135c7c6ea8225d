"""Train a behavior model on partial labels."""
