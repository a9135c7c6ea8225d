"""Live inputs: sound cards, network streams, played files, the simulator and GPS."""
