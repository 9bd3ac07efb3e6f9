"""A stand-in for one CUDA device. Everything runs on the CPU, and only says that it does not."""
