"""The doctor's checks on a CUDA device, and on work that it does not run itself."""

from functools import partial

import pytest
import torch

from support.programs import profiled
from truelap.doctor.checks import CHECKS
from truelap.doctor.children import check_frameworks
from truelap.doctor.worker import outcome
from truelap.doctor.workloads import FRAMEWORKS
from truelap.doctor.workloads.torch import Products

pytestmark = pytest.mark.gpu

MUST_PASS = {
    "torch": {"window", "wait", "lap", "graph", "window 2"},
    "jax": {"window", "wait", "lap", "window 2"},
    "onnxruntime": {"window", "lap", "graph", "window 2", "nodes"},
    "cupy": {"lap", "graph"},
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_doctor(framework):
    outcomes = check_frameworks([framework], 170)
    assert [it for it in outcomes if it.status == "failed"] == []
    on_gpu = [it for it in outcomes if it.device in ("cuda", "gpu")]
    if not on_gpu:
        pytest.skip(f"needs a build of {framework} for CUDA")
    assert {it.check for it in on_gpu if it.status == "passed"} == MUST_PASS[framework], on_gpu


class Compiled(Products):
    """Inductor leaves the product to `aten::mm`, and writes a kernel of its own for the rest."""

    def __init__(self, **options):
        super().__init__("cuda")
        self._compiled = torch.compile(lambda x: torch.mm(x, x).sin(), **options)
        for _ in range(3):  # CUDA graphs warm up, record and then replay.
            self.read(self.launch())

    def launch(self):
        return self._compiled(self._matrix)


@pytest.mark.parametrize("check", CHECKS)
def test_torch_compile(check):
    status, detail = outcome(partial(CHECKS[check], Compiled()))
    assert status == "passed", detail


def test_a_lap_around_the_graphs_of_torch_compile():
    status, detail = outcome(partial(CHECKS["lap"], Compiled(mode="reduce-overhead")))
    assert status == "passed", detail


def test_nccl(tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices: one rank alone runs no NCCL kernel")
    source = """
        import os, torch, torch.distributed as dist

        def main(rank):
            os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
            torch.cuda.set_device(rank)
            store = "file://" + os.path.abspath("store")
            dist.init_process_group("nccl", store, rank=rank, world_size=2)
            x = torch.ones(4096, 4096, device="cuda")
            for _ in range(5):
                dist.all_reduce(x @ x)
            torch.cuda.synchronize()
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
    """
    data, _ = profiled(tmp_path, source)
    assert {row["rank"] for row in data["ranks"] if row["communication_ns"]} == {0, 1}
    assert {"matmul", "communication"} <= {row["name"] for row in data["classes"]}
