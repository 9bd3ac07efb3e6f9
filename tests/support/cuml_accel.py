"""A stand-in for cuml.accel, which needs a GPU.

It has the interface and the order of events of cuML's `accel/profilers.py` and
`accel/estimator_proxy.py` from 2025: a callback hears of a call when it ends, with its duration.
"""

import time
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field

listening = []
reports_refused_attempts = False
"""The first version of the profiler counted a refused attempt as a GPU call."""


class UnsupportedOnGPU(ValueError):  # noqa: N818
    pass


@dataclass
class MethodStats:
    gpu_calls: int = 0
    gpu_time: float = 0.0
    cpu_calls: int = 0
    cpu_time: float = 0.0
    fallback_reasons: set = field(default_factory=set)


class ProfileResults:
    def __init__(self):
        self.method_calls = defaultdict(MethodStats)

    def _on_gpu_call(self, qualname, duration):
        self.method_calls[qualname].gpu_calls += 1
        self.method_calls[qualname].gpu_time += duration

    def _on_cpu_call(self, qualname, duration, reason=None):
        self.method_calls[qualname].cpu_calls += 1
        self.method_calls[qualname].cpu_time += duration
        self.method_calls[qualname].fallback_reasons |= {reason} - {None}


def enabled():
    return True


@contextmanager
def profile(quiet=False):
    listening.append(results := ProfileResults())
    try:
        yield results
    finally:
        listening.remove(results)
        if not quiet:
            print("cuml.accel profile")


def call(qualname, on_gpu, on_cpu=None):
    """What a proxy estimator does with each method call."""
    start, refusal = time.perf_counter(), None
    try:
        try:
            return on_gpu()
        except UnsupportedOnGPU as error:
            refusal = str(error)
            raise
        finally:
            if refusal is None or reports_refused_attempts:
                for results in listening:
                    results._on_gpu_call(qualname, time.perf_counter() - start)
    except UnsupportedOnGPU:
        start = time.perf_counter()
    try:
        return on_cpu()
    finally:
        for results in listening:
            results._on_cpu_call(qualname, time.perf_counter() - start, reason=refusal)
