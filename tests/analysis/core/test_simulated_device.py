"""True time against what a simulated device really did."""

import random

import pytest

from support.simulator import Simulator
from support.traces import PID, US, Trace, assert_balanced, micros


@pytest.mark.parametrize("seed", range(80))
@pytest.mark.parametrize("records", [True, False])
def test_true_time_is_what_the_device_did(seed, records):
    truth = Simulator(seed, records=records)
    profile = truth.trace.load()
    assert {name: us for name, us in micros(profile).items() if name[0] != "["} == truth.true
    assert micros(profile, "waited_ns") == +truth.waited
    assert profile.waits()["unexplained_ns"].sum() == truth.unexplained * US
    assert_balanced(profile.to_dict())


@pytest.mark.parametrize("seed", range(80))
def test_the_totals_add_up_even_when_nothing_nests(seed):
    rng, trace = random.Random(seed), Trace()
    calls = ["cudaDeviceSynchronize", "cudaMemcpyAsync", "cudaLaunchKernel", "cudaFree"]

    def sometime():
        start = rng.randrange(1000)
        return start, start + rng.choice([0, 1, rng.randrange(400)])

    for _ in range(rng.randint(1, 40)):
        tid = rng.choice([PID, PID, 2, 3])
        match rng.randrange(5):
            case 0:
                trace.op(rng.choice(["a", "b", "MmBackward0"]), *sometime(), tid=tid)
            case 1:
                trace.scope(rng.choice("st"), *sometime(), tid=tid)
            case 2:
                trace.work(None, *sometime())
            case _:
                link = trace.call(rng.choice(calls), *sometime(), tid=tid)
                trace.work(link, *sometime(), cat=rng.choice(["kernel", "gpu_memcpy"]))
    profile = trace.load()
    data = profile.to_dict()
    assert_balanced(data)
    for view in ("scope", "shape"):
        assert profile.ops(by=view)["true_ns"].sum() == sum(op["true_ns"] for op in data["ops"])
