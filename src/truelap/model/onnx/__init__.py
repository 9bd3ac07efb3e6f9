"""What capture, the reader and `truelap onnx` share about ONNX Runtime."""
