"""A virtual device that runs a random program one tick at a time, and logs what it really did.

It knows nothing of truelap's rule. Its truth is what each thread did in each tick, and which
kernel was in the way while one was blocked.
"""

import random
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from support.traces import PID, Trace

TICK = 10
"""Microseconds. Far above the allowance for clock error, which therefore never decides a case."""


@dataclass(eq=False)
class Call:
    name: str


@dataclass(eq=False)
class Kernel:
    caller: Call
    link: int
    ticks_left: int
    start: int | None = None


class Simulator:
    """Threads call nested operators, which queue kernels on one stream and sometimes drain it."""

    def __init__(self, seed):
        self.random, self.trace = random.Random(seed), Trace()
        self.queue, self.arriving, self.now = deque(), [], 0
        self.true, self.waited, self.unexplained = Counter(), Counter(), 0
        threads = [self.thread(PID + number) for number in range(self.random.randint(1, 3))]
        for self.now in count(0, TICK):
            threads = [thread for thread in threads if next(thread, "ended") != "ended"]
            if not (threads or self.queue):
                break
            self.run_device()
            self.queue += self.arriving
            self.arriving.clear()
        self.random.shuffle(self.trace.events)

    def running(self):
        """The kernel that the device runs in this tick."""
        return self.queue[0] if self.queue else None

    def run_device(self):
        if kernel := self.running():
            kernel.start = self.now if kernel.start is None else kernel.start
            kernel.ticks_left -= 1
            if not kernel.ticks_left:
                self.trace.work(kernel.link, kernel.start, self.now + TICK)
                self.queue.popleft()

    def thread(self, tid):
        for _ in range(self.random.randint(1, 12)):
            yield from self.operator(tid, depth=0)
            yield from [None] * self.random.randint(0, 3)

    def operator(self, tid, depth):
        call, start = Call(self.random.choice("abcde")), self.now
        for _ in range(self.random.randint(0, 3)):
            yield from self.compute(call, self.random.randint(1, 2))
            action = self.random.choice(["launch", "launch", "sync", "nest"])
            if action == "launch":
                yield from self.launch(call, tid)
            elif action == "sync":
                yield from self.synchronize(call, tid)
            elif depth < 3:
                yield from self.operator(tid, depth + 1)
        yield from self.compute(call, self.random.randint(1, 2))
        self.trace.op(call.name, start, self.now, tid=tid)

    def compute(self, call, ticks):
        for _ in range(ticks):
            self.true[call.name] += TICK
            yield

    def launch(self, call, tid):
        link = self.trace.call("cudaLaunchKernel", self.now + 1, self.now + TICK, tid=tid)
        self.arriving.append(Kernel(call, link, self.random.randint(1, 30)))
        yield from self.compute(call, 1)

    def synchronize(self, call, tid):
        start, ahead = self.now, list(self.queue)
        while (kernel := self.running()) in ahead:
            self.true[kernel.caller.name] += TICK
            if kernel.caller is not call:
                self.waited[call.name] += TICK
            yield
        overhead = self.random.randint(0, 2)
        self.unexplained += overhead * TICK
        yield from self.compute(call, overhead)
        self.trace.call("cudaStreamSynchronize", start, self.now, tid=tid)
