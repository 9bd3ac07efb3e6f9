"""A loop that spends most of its time in one function, which then does half of the work."""

import sys

import torch

import truelap

torch.set_num_threads(1)
matrix = torch.randn(512, 512)


def multiply(times):
    for _ in range(times):
        matrix @ matrix


for _ in range(40):
    with truelap.lap("features"):
        multiply(8 if sys.argv[1] == "before" else 4)
    multiply(3)
    truelap.step()
