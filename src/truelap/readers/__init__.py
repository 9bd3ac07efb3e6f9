"""Turn files into the model."""
