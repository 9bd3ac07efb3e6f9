"""Makes inputs on which an ONNX model runs."""
