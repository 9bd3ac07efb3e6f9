"""A fake CUDA device. Everything runs on the CPU, while PyTorch reports that it is on a GPU."""
