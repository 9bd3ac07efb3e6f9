"""`truelap onnx`."""


def onnx() -> None:
    """Not built yet."""
