"""ONNX model files: metadata, loading and inference."""
