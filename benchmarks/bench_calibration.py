"""How often `compare` cries wolf, and how often it finds a real 5% change. Takes 2 minutes."""

import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import partial

from harness import Targets

import truelap

TRIALS = 100
# Budgets well below the default. Against itself a function often uses all of its budget, and
# the limit on false alarms holds for any; a real change is mostly found long before the end.
SECONDS_AGAINST_ITSELF, SECONDS_FOR_A_CHANGE = 0.2, 1.0


def work(steps):
    total = 0
    for _ in range(steps):
        total ^= 1
    return total


def steps_in_a_millisecond():
    row = truelap.measure(partial(work, 50_000), seconds_per_variant=0.5, quiet=True).best()
    return round(50_000 * 1e6 / row["median_ns"])


def verdicts(steps, other_steps, seconds):
    variants = {"old": partial(work, steps), "new": partial(work, other_steps)}
    results = (
        truelap.compare(variants, seconds_per_variant=seconds, quiet=True) for _ in range(TRIALS)
    )
    return Counter(result.to_dict()["variants"][1]["verdict"] for result in results)


@contextmanager
def another_process_busy():
    with subprocess.Popen([sys.executable, "-c", "while True: sum(range(1000))"]) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    targets, steps = Targets(), steps_in_a_millisecond()
    for machine, load in (("idle", nullcontext), ("busy", another_process_busy)):
        with load():
            itself = verdicts(steps, steps, SECONDS_AGAINST_ITSELF)
            changed = verdicts(steps, round(1.05 * steps), SECONDS_FOR_A_CHANGE)
        print(f"{machine}: against itself {dict(itself)}; with 5% more work {dict(changed)}")
        alarms = itself["faster"] + itself["slower"]
        targets.at_most(f"{machine}, false alarms in {TRIALS}", alarms, 2)
        targets.at_least(f"{machine}, 5% changes found in {TRIALS}", changed["slower"], 95)
    targets.finish()
