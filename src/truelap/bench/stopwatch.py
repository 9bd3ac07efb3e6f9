"""Timing one variant: its first call, its warm-up, and one sample at a time."""

import gc
import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from statistics import median
from time import perf_counter_ns
from typing import Any

from truelap import devices
from truelap.bench.scheduler import preemptions
from truelap.bench.signatures import check_done, needs_argument
from truelap.errors import TruelapError
from truelap.model.trial import Variant

_SHORTEST_SAMPLE_NS = 1_000_000
_LONGEST_BATCH_NS = 50_000_000
_SAMPLE_OVER_IDLE = 100
_LONGEST_FORCED_WARMUP_NS = 250_000_000
_TIME_SLICE_NS = 3_000_000
_RETAKES = 4
_WINDOW = 3
_RECENT = 10
_STILL_FALLING = 0.98


@dataclass(frozen=True)
class Rig:
    """All that timing needs from the machine."""

    now: Callable[[], int] = perf_counter_ns
    sync: Callable[[], object] | None = None
    preemptions: Callable[[], int] = preemptions
    dice: random.Random = field(default_factory=random.Random)
    """Its own: the program's seed must neither steer the order of calls nor be advanced by it."""

    def wait(self) -> None:
        """Return once all queued work is done."""
        if self.sync:
            self.sync()
        devices.synchronize()

    def idle_ns(self) -> float:
        """What a sample of nothing would measure."""
        times = []
        for _ in range(5):
            start = self.now()
            self.wait()
            times.append(self.now() - start)
        return median(times)


class Stopwatch:
    """Calls one variant, and writes what it sees into that variant's record."""

    def __init__(
        self,
        variant: Variant,
        make: Callable[[], Any],
        setup: Callable[[], object] | None,
        rig: Rig,
    ) -> None:
        self.variant, self.rig = variant, rig
        self._make, self._setup = make, setup
        self.function: Any = None
        self._takes_input = False
        self.spent_ns = 0.0
        """What counts against the budget: the samples, their set-up, and the warm-up."""
        self.warm_ns, self.idle_ns = math.inf, 0.0
        self.retaken = 0

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around the user's code: what it raises makes a failed row, and frees its memory."""
        try:
            yield
            return
        except (Exception, SystemExit) as error:
            self.variant.failure = describe(error)
        self.function = None
        gc.collect()

    def build(self) -> None:
        """Have the callable made."""
        self.function = self._make()
        self._takes_input = bool(self._setup) and needs_argument(self.function)

    def prepare(self) -> tuple[object, ...]:
        """Run the set-up and wait for it. Returns the arguments of the next call."""
        made = self._setup() if self._setup else None
        self.rig.wait()
        return (made,) if self._takes_input else ()

    def first_call(self) -> object:
        """Time the call that compiles and tunes, and return its output."""
        self.variant.first_call_ns, output = self._time(1, self.prepare())
        check_done(output)
        return output

    def warm_up(self, budget_ns: float) -> bool:
        """Call until times stop falling, and size the batch. False if they were still falling."""
        variant, now = self.variant, self.rig.now
        least, most = min(budget_ns / 20, _LONGEST_FORCED_WARMUP_NS), budget_ns / 3
        self.idle_ns = self.rig.idle_ns()
        target = min(max(_SAMPLE_OVER_IDLE * self.idle_ns, _SHORTEST_SAMPLE_NS), _LONGEST_BATCH_NS)
        began = now()
        times: list[float] = [self._watch_memory()]
        while True:
            # A call that needs its set-up cannot be repeated without it.
            calls = 1 if self._setup else max(round(target / min(times[-_RECENT:])), 1)
            variant.calls_per_sample = calls
            times.append(self._time(calls, self.prepare())[0] / calls)
            variant.warmup_calls += calls
            elapsed, falling = now() - began, _is_falling(times)
            # Some compilers do their work in the second call, or the third.
            out_of_time = elapsed >= most and 2 * times[-1] > times[-2]
            if out_of_time or (elapsed >= least and falling is False):
                self.warm_ns, self.spent_ns = min(times[-_RECENT:]), min(elapsed, most)
                return not falling

    def sample(self, round_: int) -> None:
        """Take this round's sample, and again if the processor was taken away during it.

        Beside a busy process half of all short samples are many times too long, which is more
        than a median can ignore. A long sample is always interrupted, and averages that out.
        """
        rig, calls, began = self.rig, self.variant.calls_per_sample, self.rig.now()
        retakes = _RETAKES if self.warm_ns * calls < _TIME_SLICE_NS else 0
        for attempt in range(retakes + 1):
            arguments, before = self.prepare(), rig.preemptions()
            ns = self._time(calls, arguments)[0]
            if rig.preemptions() == before:
                break
            self.retaken += attempt == 0 < retakes
        self.variant.samples[round_] = ns / calls
        self.spent_ns += max(rig.now() - began, 1)

    def _watch_memory(self) -> int:
        """Time one call, and record how far it raised the device's memory."""
        arguments = self.prepare()
        devices.reset_peak_memory()
        held = devices.peak_memory()
        ns, _ = self._time(1, arguments)
        if held is not None and (peak := devices.peak_memory()) is not None:
            self.variant.peak_memory_bytes = peak - held
        self.variant.warmup_calls += 1
        return ns

    def _time(self, calls: int, arguments: tuple[object, ...]) -> tuple[int, object]:
        function, now, output = self.function, self.rig.now, None
        start = now()
        for _ in repeat(None, calls):
            output = function(*arguments)
        self.rig.wait()
        return max(now() - start, 1), output


def describe(error: BaseException) -> str:
    """An exception in one line."""
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, TruelapError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _is_falling(times: list[float]) -> bool | None:
    """Whether the last third of some times is below the third before; None if it is too early."""
    size = min(len(times) // 3, 100)
    if size < _WINDOW:
        return None
    return median(times[-size:]) < _STILL_FALLING * median(times[-2 * size : -size])
