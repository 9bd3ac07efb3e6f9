"""An empty block, against torch_simple_timing's; the import; and memory over many laps."""

import subprocess
import sys
import time
import timeit

import psutil
import torch_simple_timing
from harness import Targets

import truelap

BLOCKS = {
    "torch_simple_timing": "with theirs.clock('a'): pass",
    "Timer.clock": "with ours.clock('a'): pass",
    "lap": "with lap('a'): pass",
}
IMPORT = "import time; t = time.perf_counter(); import truelap; print(time.perf_counter() - t)"
CALLS = 10_000
MANY = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000_000


def block_ns(block):
    """In this thread's CPU time, so that other processes add little."""
    names = {"theirs": torch_simple_timing.Timer(), "ours": truelap.Timer(), "lap": truelap.lap}
    return timeit.timeit(block, timer=time.thread_time, number=CALLS, globals=names) / CALLS * 1e9


rounds = [[block_ns(block) for block in BLOCKS.values()] for _ in range(200)]
theirs, clock, lap = best = [min(times) for times in zip(*rounds, strict=True)]
for name, ns in zip(BLOCKS, best, strict=True):
    print(f"{name:<44}{ns:8.0f} ns")
imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]

truelap.laps(reset=True)
before = psutil.Process().memory_info().rss
for _ in range(MANY):
    with truelap.lap("a"):
        pass
grown = psutil.Process().memory_info().rss - before
[row] = truelap.laps().to_dict()["laps"]

targets = Targets()
targets.at_most("Timer.clock, over torch_simple_timing's", clock / theirs, 1)
targets.at_most("lap, over torch_simple_timing's", lap / theirs, 1.25)
targets.at_most("import truelap, in ms", min(imports) * 1e3, 30)
targets.at_most(f"growth over {MANY:,} laps, in MB", grown / 1e6, 5)
targets.at_most("laps miscounted", abs(row["calls"] - MANY), 0)
targets.finish()
