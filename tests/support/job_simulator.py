"""Runs a random training job on virtual ranks, as it is or changed, and keeps what they recorded.

It shares nothing with truelap's replay. A changed job is simply run again from its instructions.
"""

import random
import statistics
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import pairwise

from support.traces import Trace

COMPUTE, SIDE, NCCL = 7, 8, 20
LATENCY, GAP, RETURN = 6, 1, 4
"""Microseconds from a launch to its kernel, between queued kernels, and to leave a synchronize."""


@dataclass
class Job:
    step: list
    ranks: int
    depth: int
    records: bool
    slowness: list
    """How much longer each rank's kernels take."""
    steps: int = 7


@dataclass
class Run:
    traces: list = field(default_factory=list)
    elapsed: list = field(default_factory=list)
    held_launches: int = 0

    @property
    def step_us(self):
        return statistics.median(statistics.median(each) for each in self.elapsed)

    def write(self, folder):
        for rank, trace in enumerate(self.traces):
            trace.write(folder / f"rank-{rank}.json")
        return folder


def random_job(seed):
    rng = random.Random(seed)
    ranks, syncs = rng.choice([1, 1, 2, 3]), rng.random() < 0.6
    host, kernel = rng.choice([15, 60, 150]), rng.choice([40, 150, 400])
    step = [("load", rng.choice([200, 3000, 12000]))]

    def launches(stream, most):
        for _ in range(rng.randint(2, most)):
            name = rng.choice(["aten::mm", "aten::relu", "aten::softmax"])
            step.append(("launch", name, rng.randint(12, host), rng.randint(20, kernel), stream))

    for _ in range(rng.randint(3, 7)):
        launches(COMPUTE, 20)
        other = rng.choice([None, SIDE, NCCL])
        if other:
            step.append(("await", other, COMPUTE))
            if other == SIDE:
                launches(SIDE, 6)
            else:
                step.append(("launch", "record_param_comms", 30, rng.randint(200, 2000), NCCL))
            launches(COMPUTE, 8)
            step.append(("await", COMPUTE, other))
            launches(COMPUTE, 4)
        if syncs and rng.random() < 0.4:
            step.append(("sync",))
    slowness = [rng.uniform(1, 1.5) for _ in range(ranks)]
    job = Job(step, ranks, rng.choice([24, 64]), rng.random() < 0.5, slowness)
    # No trace can show the depth of a queue that never filled, so such a job gets CUDA's.
    return job if run(job).held_launches >= 20 else replace(job, depth=1024)


def run(job, scale=None, remove=()):
    """Each pass learns when the ranks reach one more collective, until nothing moves."""
    meetings = defaultdict(int)
    while True:
        known, result = dict(meetings), Run()
        for rank in range(job.ranks):
            _Rank(job, rank, scale or {}, remove, meetings, result).run()
        if known == meetings:
            return result


class _Rank:
    def __init__(self, job, rank, scale, remove, meetings, result):
        self.job, self.rank, self.scale, self.remove = job, rank, scale, remove
        self.meetings, self.result = meetings, result
        self.trace = Trace(distributedInfo={"rank": rank, "world_size": job.ranks})
        self.now, self.free, self.ends, self.collectives = 0, defaultdict(int), [], 0
        self.told_to_wait = defaultdict(int)

    def run(self):
        completions = [0]
        for number in range(self.job.steps):
            start = self.now
            for action, *arguments in self.job.step:
                getattr(self, f"_{action}")(*arguments)
            self._spend(20)
            self.trace.scope(f"ProfilerStep#{number}", start, self.now)
            completions.append(max(self.now, *self.free.values()))
        self.result.traces.append(self.trace)
        self.result.elapsed.append([b - a for a, b in pairwise(completions)])

    def _spend(self, us):
        self.now += 0 if "launches" in self.remove else us

    def _load(self, us):
        start = self.now
        self.now += 0 if "input" in self.remove else us
        self.trace.scope("enumerate(DataLoader)#__next__", start, self.now)

    def _await(self, stream, other):
        at = self.now
        self._spend(4)
        recorded = self.trace.call("cudaEventRecord", at, at + 1)
        waits = self.trace.call("cudaStreamWaitEvent", at + 2, at + 3)
        if self.job.records:
            self.trace.record("Stream Wait Event", waits, at + 2, stream, (other, recorded))
        self.told_to_wait[stream] = max(self.told_to_wait[stream], self.free[other])

    def _sync(self):
        start = self.now
        if "waits" not in self.remove:
            self.now = max(self.now, self.free[COMPUTE])
        self._spend(RETURN)
        link = self.trace.call("cudaStreamSynchronize", start, self.now)
        if self.job.records:
            self.trace.record("Stream Sync", link, start, COMPUTE)
        self.trace.op("aten::item", start, self.now)

    def _launch(self, op, host, length, stream):
        start = self.now
        self._spend(host - 8)
        called = self.now
        if len(self.ends) >= self.job.depth and sorted(self.ends)[-self.job.depth] > self.now:
            self.now = sorted(self.ends)[-self.job.depth]
            self.result.held_launches += 1
        self._spend(5)
        link = self.trace.call("cudaLaunchKernel", called, self.now)
        begins = max(self.now + LATENCY, self.free[stream] + GAP, self.told_to_wait[stream] + GAP)
        if stream == NCCL:
            self.collectives += 1
            met = self.meetings[self.collectives] = max(self.meetings[self.collectives], begins)
            ends, name = met + length * ("communication" not in self.remove), "ncclKernel_AllReduce"
        else:
            length = round(length * self.job.slowness[self.rank] * self.scale.get(op, 1))
            ends, name = begins + length, f"{op[6:]}_kernel"
        self.trace.work(link, begins, ends, name=name, stream=stream)
        self.free[stream] = ends
        self.ends.append(ends)
        self._spend(3)
        self.trace.op(op, start, self.now)
