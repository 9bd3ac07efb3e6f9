"""Profile an ONNX model on its own: make inputs that run, time it, and profile its nodes."""
