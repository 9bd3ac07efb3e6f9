"""Make inputs on which an ONNX model runs. Start reading at `search`."""
