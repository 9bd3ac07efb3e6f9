"""What `truelap run` costs a long job: in memory, outside a window, and inside one."""

import statistics
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial

import torch
from harness import SCRATCH, TRUELAP, Targets, side_by_side

import truelap

LOOP = """
import re, sys, time, torch, truelap
x, last, longest = torch.ones(8), time.monotonic(), 0
end = last + float(sys.argv[1])
while (now := time.monotonic()) < end:
    last, longest = now, max(longest, now - last)
    with truelap.lap("step"):
        for _ in range(500):
            x.add(x)
    if len(sys.argv) < 3:
        truelap.step()
print(longest, int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1000)
"""

torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
optimiser = torch.optim.Adam(model.parameters())


def train(batch):
    optimiser.zero_grad()
    model(batch).sum().backward()
    optimiser.step()


def seconds_a_step(step, steps):
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return (time.perf_counter() - start) / steps


def step_of(seconds):
    steps = [partial(train, torch.ones(size, 256)) for size in range(16, 512, 16)]
    return min(steps, key=lambda it: abs(min(seconds_a_step(it, 1) for _ in "12345") - seconds))


def paired_ratio(step, ours, theirs, rounds, steps):
    """Short turns in alternating order, since a machine's speed drifts by more than 1%."""
    ratios = []
    for number in range(rounds):
        seconds = {}
        for context in (ours, theirs)[:: 1 if number % 2 else -1]:
            with context():
                step(), step()
                seconds[context] = seconds_a_step(step, steps)
        ratios.append(seconds[ours] / seconds[theirs])
    return statistics.median(ratios)


step, targets = step_of(0.010), Targets()
print(f"A step takes {1000 * seconds_a_step(step, 50):.1f} ms.")
outside = partial(truelap.profile, quiet=True, delay=3600)
inside = partial(truelap.profile, quiet=True)
slowed = paired_ratio(step, outside, nullcontext, rounds=80, steps=50)
targets.at_most("percent slower outside a window", 100 * (slowed - 1), 1)
slowed = paired_ratio(truelap.lap("step")(step), outside, nullcontext, rounds=80, steps=50)
targets.at_most("the same, with a lap around the step", 100 * (slowed - 1), 1)
slowed = paired_ratio(step, inside, torch.profiler.profile, rounds=30, steps=30)
targets.at_most("time inside a window, over that under torch.profiler", slowed, 1.1)

SCRATCH.mkdir(parents=True, exist_ok=True)
(loop := SCRATCH / "loop.py").write_text(LOOP)
commands = {f"a run of {length} s": [*TRUELAP, "run", loop, length] for length in (15, 150)}
short, long = side_by_side(commands, rounds=1).values()
targets.at_most("memory for ten times the length", long.megabytes / short.megabytes, 1.2)


def pause_and_memory(*command):
    return map(float, subprocess.check_output([str(part) for part in command]).split())


_, plain = pause_and_memory(sys.executable, loop, 1)
for name, arguments in {"with steps": [60], "with no steps": [60, "bare"]}.items():
    pause, peak = pause_and_memory(*TRUELAP, "run", "--quiet", loop, *arguments)
    targets.at_most(f"longest pause in seconds, {name}", pause, 1)
    targets.at_most(f"MB added to the program, {name}", peak - plain, 300)
targets.finish()
