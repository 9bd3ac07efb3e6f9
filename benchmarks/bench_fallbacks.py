"""What `only="fallbacks"` adds to a call of 10 ms, for each source that runs without a GPU.

A machine's noise on such a call is larger than the target. So the cost of recording is measured
on the smallest call, in turns with and without it, and then set against 10 ms. The same
comparison on a call that really takes about 10 ms checks that the cost does not grow with it.
"""

import statistics
import time

import numpy as np
import torch
from harness import Targets
from sklearnex import patch_sklearn

import truelap

patch_sklearn(verbose=False)

from sklearn.linear_model import Lasso, Ridge  # noqa: E402
from sklearn.metrics import pairwise_distances  # noqa: E402

CALL_SECONDS = 0.010
ROUNDS = 15


def median_seconds(call, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def pairs(call, repeats):
    """Each round's median time without recording, and with it."""
    median_seconds(call, repeats)
    for _ in range(ROUNDS):
        before = median_seconds(call, repeats)
        with truelap.profile(only="fallbacks", quiet=True) as profile:
            recorded = median_seconds(call, repeats)
        assert profile.fallbacks().height, "the call was not recorded"
        yield (before + median_seconds(call, repeats)) / 2, recorded


def data(rows, columns):
    X = np.random.default_rng(0).normal(size=(rows, columns))  # noqa: N806
    return X, X[:, 0].copy()


def reported():
    with truelap.accelerated("benchmark", "call") as call:
        call.fall_back("a reason")


def fit_of_10_ms():
    rows = 500
    while median_seconds(lambda it=data(rows, 50): Ridge().fit(*it), 9) < CALL_SECONDS:  # noqa: B008
        rows = rows * 5 // 4
    large = data(rows, 50)
    return lambda: Ridge().fit(*large)


small, tensor = data(20, 2), torch.ones(4)
compiled = torch.compile(lambda x: x + 1, backend="eager")
smallest = {
    "scikit-learn-intelex, accelerated": lambda: Ridge().fit(*small),
    "scikit-learn-intelex, fallback": lambda: Ridge(solver="svd").fit(*small),
    "scikit-learn-intelex, a function": lambda: pairwise_distances(small[0], metric="cosine"),
    "scikit-learn, not covered": lambda: Lasso().fit(*small),
    "torch.compile": lambda: compiled(tensor),
    "truelap.accelerated": reported,
}

targets = Targets()
for name, call in smallest.items():
    added = statistics.median(recorded - plain for plain, recorded in pairs(call, 100))
    targets.at_most(f"{name}: % added to 10 ms", 100 * added / CALL_SECONDS, 2)
ratio = statistics.median(recorded / plain for plain, recorded in pairs(fit_of_10_ms(), 30))
targets.at_most("Ridge.fit of about 10 ms: % added", 100 * (ratio - 1), 2)
targets.finish()
