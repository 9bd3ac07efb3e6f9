"""Which of GeomLoss's back ends is fastest, and which settings are accurate enough?

    pip install geomloss pykeops
    python examples/geomloss_sweep.py

KeOps compiles each formula the first time that it is used. That takes minutes on a CPU, and
shows up only under "First calls".
"""

import argparse

import torch
from geomloss import SamplesLoss

import truelap

ON_GPU = torch.cuda.is_available()
POINTS = 100_000 if ON_GPU else 1_000
# The tensorized back end stores every distance, which 100,000 points do not allow.
BACKENDS = ["online", "multiscale"] if ON_GPU else ["tensorized", "online", "multiscale"]


def sphere(points, seed):
    """Points on a sphere of diameter 1."""
    cloud = torch.randn(points, 3, generator=torch.Generator().manual_seed(seed))
    cloud[:, 0] += seed
    return (cloud / (2 * cloud.norm(dim=1, keepdim=True))).to("cuda" if ON_GPU else "cpu")


def make(loss="sinkhorn", backend="multiscale", truncate=3, scaling=0.5, points=POINTS):
    """Everything here is untimed. The function that it returns is one forward and backward."""
    x, y = sphere(points, seed=0).requires_grad_(), sphere(points, seed=1)
    distance = SamplesLoss(loss, blur=0.05, truncate=truncate, scaling=scaling, backend=backend)

    def forward_and_backward():
        x.grad = None
        value = distance(x, y)
        value.backward()
        return value

    return forward_and_backward


def compare_backends(losses=("gaussian", "sinkhorn"), backends=BACKENDS, make=make, **options):
    """Each loss has its own baseline: the first back end."""
    return truelap.sweep(make, {"loss": losses, "backend": backends}, group_by="loss", **options)


def tune_multiscale(tolerance, make=make, **options):
    """The most careful setting comes first, so errors are measured against it."""
    grid = {"truncate": [5, 2], "scaling": [0.95, 0.9, 0.8, 0.5]}
    return truelap.sweep(make, grid, tolerance=tolerance, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--traces", default="geomloss-traces", help="a folder for the traces")
    parser.add_argument("--tolerance", type=float, default=0.05, help="the error to accept")
    arguments = parser.parse_args()

    compare_backends(trace_dir=arguments.traces)
    print(f"\nOne trace for each variant is in {arguments.traces}.\n")
    best = tune_multiscale(arguments.tolerance).best()
    print(f"\nUse SamplesLoss('sinkhorn', blur=0.05, backend='multiscale', {best['name']}).")
