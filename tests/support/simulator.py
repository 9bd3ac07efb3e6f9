"""A virtual device that runs a random program one tick at a time, and logs what it really did.

It knows nothing of truelap's rule. Its truth is what each thread did in each tick, which kernel's
end let each other kernel start, and which let each synchronize return.
"""

import random
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from support.traces import PID, Trace

TICK = 50
"""Microseconds. Far above the allowance for clock error, which therefore never decides a case."""
STREAMS = (7, 8, 9)


@dataclass(eq=False)
class Call:
    name: str


@dataclass(eq=False)
class Kernel:
    caller: Call
    link: int
    stream: int
    ticks_left: int
    event: "Kernel | None"
    arrived: int | None = None
    start: int | None = None
    end: int | None = None
    let_in_by: "Kernel | None" = None


class Simulator:
    """Threads call nested operators, which queue kernels, wait on events and drain streams.

    Without `records` the trace does not say which stream or event was waited for, so the program
    is kept to what timing can reveal: one thread, whose synchronizes return at once.
    """

    def __init__(self, seed, *, records):
        self.random, self.trace, self.records = random.Random(seed), Trace(), records
        self.queues = {stream: deque() for stream in STREAMS}
        self.latest, self.arriving, self.just_ended = {}, [], None
        self.true, self.waited, self.unexplained = Counter(), Counter(), 0
        count_of_threads = self.random.randint(1, 3) if records else 1
        threads = [self.thread(PID + number) for number in range(count_of_threads)]
        for self.now in count(0, TICK):
            threads = [thread for thread in threads if next(thread, "ended") != "ended"]
            if not (threads or any(self.queues.values())):
                break
            self.run_device()
        self.random.shuffle(self.trace.events)

    def run_device(self):
        """Run the head of each stream for a tick. No two kernels end together."""
        ended = None
        for queue in self.queues.values():
            kernel = queue[0] if queue else None
            if not kernel or (kernel.event and not self.has_ended(kernel.event)):
                continue
            if kernel.start is None:
                kernel.start = self.now
                kernel.let_in_by = self.just_ended if kernel.arrived < self.now else None
            kernel.ticks_left -= 1
            if kernel.ticks_left <= 0 and not ended:
                ended = queue.popleft()
                ended.end = self.now + TICK
                self.trace.work(ended.link, ended.start, ended.end, stream=ended.stream)
        self.just_ended = ended
        for kernel in self.arriving:
            kernel.arrived = self.now + TICK
            self.queues[kernel.stream].append(kernel)
        self.arriving.clear()

    def has_ended(self, kernel):
        return kernel.end is not None and kernel.end <= self.now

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
        stream, other = self.random.sample(STREAMS, 2)
        at = self.now + 1 + 10 * (tid - PID)
        event = self.latest.get(other) if self.random.random() < 0.3 else None
        if event:
            recorded = self.trace.call("cudaEventRecord", at, at + 1, tid=tid)
            waits = self.trace.call("cudaStreamWaitEvent", at + 2, at + 3, tid=tid)
            if self.records:
                self.trace.record("Stream Wait Event", waits, at + 2, stream, (other, recorded))
        link = self.trace.call("cudaLaunchKernel", at + 4, self.now + TICK, tid=tid)
        self.latest[stream] = Kernel(call, link, stream, self.random.randint(1, 30), event)
        self.arriving.append(self.latest[stream])
        yield from self.compute(call, 1)

    def synchronize(self, call, tid):
        start, stream = self.now, self.random.choice(STREAMS)
        last = self.queues[stream][-1] if self.queues[stream] else None
        while last and not self.has_ended(last):
            yield
        while last and last.end > start:
            blocked = last.end - max(last.start, start)
            self.true[last.caller.name] += blocked
            self.waited[call.name] += blocked if last.caller is not call else 0
            last = last.let_in_by
        overhead = self.random.randint(0, 2) if self.records else 0
        self.unexplained += overhead * TICK
        yield from self.compute(call, overhead)
        link = self.trace.call("cudaStreamSynchronize", start, self.now, tid=tid)
        if self.records:
            self.trace.record("Stream Sync", link, start, stream)
