"""Export a training checkpoint to one self-describing ONNX file."""
