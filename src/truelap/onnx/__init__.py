"""Drive an ONNX model: make inputs that run, time it, and profile it."""
