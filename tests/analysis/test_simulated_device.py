"""The rule for true time against a simulated device, checked one microsecond at a time."""

import random
from collections import Counter
from itertools import count

import pytest

from support.traces import PID, US, Trace, assert_balanced, micros

STREAMS = (7, 8, 9)
TICK = 10
"""Every time is a multiple of this, so that the allowance for skew never decides a case."""


class Simulation:
    """Threads call nested operators, which queue work on streams and sometimes wait for them."""

    def __init__(self, seed):
        self.random, self.trace, self.ids = random.Random(seed), Trace(), count()
        self.free_at = dict.fromkeys(STREAMS, 0)
        self.work, self.syncs, self.owner = [], [], {}
        for tid in range(PID, PID + self.random.randint(1, 3)):
            self.tid, self.now = tid, 0
            for _ in range(self.random.randint(1, 12)):
                self.operator(depth=0)
                self.now += self.pause(0, 3)
        self.random.shuffle(self.trace.events)

    def pause(self, least, most):
        return TICK * self.random.randint(least, most)

    def operator(self, depth):
        call, start = (self.random.choice("abcde"), next(self.ids)), self.now
        for _ in range(self.random.randint(0, 3)):
            self.now += self.pause(1, 2)
            action = self.random.choice(["launch", "launch", "sync", "nest"])
            if action == "launch":
                self.launch(call)
            elif action == "sync":
                self.synchronize(call)
            elif depth < 3:
                self.operator(depth + 1)
        self.now += self.pause(1, 2)
        self.trace.op(call[0], start, self.now, tid=self.tid)
        for instant in range(start, self.now, TICK):
            self.owner.setdefault((self.tid, instant), call[0])

    def launch(self, call):
        stream = self.random.choice(STREAMS)
        link = self.trace.call("cudaLaunchKernel", self.now, self.now + TICK, tid=self.tid)
        taken = {start for start, *_ in self.work}
        start = max(self.free_at[stream], self.now + TICK)
        while start in taken:
            start += TICK
        end = self.free_at[stream] = start + self.pause(1, 30)
        self.trace.work(link, start, end, stream=stream)
        self.work.append((start, end, self.now, call))
        self.now += TICK

    def synchronize(self, call):
        streams = self.random.sample(STREAMS, self.random.randint(1, len(STREAMS)))
        end = max(self.now, *(self.free_at[stream] for stream in streams)) + self.pause(0, 2)
        self.trace.call("cudaStreamSynchronize", self.now, end, tid=self.tid)
        self.syncs.append((self.now, end, call))
        self.now = end

    def expected(self):
        true, waited, unexplained = Counter(), Counter(), 0
        for name in self.owner.values():
            true[name] += TICK
        for began, returned, call in self.syncs:
            earlier = [it for it in sorted(self.work) if it[2] <= began and it[1] <= returned]
            for instant in range(began, returned, TICK):
                running = [by for start, end, _, by in earlier if start <= instant < end]
                unexplained += TICK * (not running)
                if others := [by for by in running if by != call]:
                    waited[call[0]] += TICK
                    true[call[0]] -= TICK
                    true[others[0][0]] += TICK
        return true, waited, unexplained


@pytest.mark.parametrize("seed", range(120))
def test_true_time_matches_a_count_by_hand(seed):
    simulation = Simulation(seed)
    true, waited, unexplained = simulation.expected()
    profile = simulation.trace.load()
    assert {name: us for name, us in micros(profile).items() if name[0] != "["} == true
    assert micros(profile, "waited_ns") == waited
    assert profile.waits()["unexplained_ns"].sum() == unexplained * US
    assert_balanced(profile.to_dict())


@pytest.mark.parametrize("seed", range(80))
def test_the_books_balance_even_when_nothing_nests(seed):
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
