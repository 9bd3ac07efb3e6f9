"""Named clocks and their statistics, with the interface of torch_simple_timing's."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Unpack, overload

from truelap.clock import Clock
from truelap.timing.call import resolve_pending
from truelap.timing.compiling import F, when_compiled
from truelap.timing.decorate import name_of, timed
from truelap.timing.options import Keywords, Options

__all__ = ["Timer", "get_global_timer", "reset_global_timer", "set_global_timer", "timeit"]

Stats = dict[Any, dict[str, float]]


def _idle_clock(*args: object, **kwargs: object) -> Clock:
    return Clock(ignore=True)


class Timer:
    """A set of named clocks that keeps every duration, for means and spreads over a loop.

    The keywords are the defaults of its clocks. For a job too long to keep every duration,
    use `truelap.lap`.

    >>> timer = Timer(gpu=True)
    >>> with timer.clock("forward"):
    ...     y = model(x)
    >>> print(timer.display())
    """

    def __init__(
        self, gpu: bool = False, ignore: bool = False, **options: Unpack[Keywords]
    ) -> None:
        Options(**options)  # Refuse a mistake here, and not at the first clock.
        self.gpu, self.ignore = gpu, ignore
        self.clocks: dict[Any, Clock] = {}
        self._times: dict[Any, list[float]] = {}
        self._options = options
        self._disabled: set[Hashable] = set()

    @property
    def times(self) -> dict[Any, list[float]]:
        """Each clock's durations in seconds. With timestamps, reading it waits for them."""
        for clock in tuple(self.clocks.values()):
            _ = clock.duration
        return self._times

    @times.setter
    def times(self, times: dict[Any, list[float]]) -> None:
        self._times = times

    @when_compiled(_idle_clock)
    def clock(
        self,
        name: Hashable,
        ignore: bool | None = None,
        gpu: bool | None = None,
        **options: Unpack[Keywords],
    ) -> Clock:
        """Return the clock of this name, which is made on first use.

        `ignore` holds for this use alone. `gpu` and the other options stay with the clock.
        """
        try:
            clock = self.clocks[name]
        except KeyError:
            self._times.setdefault(name, [])
            clock = self.clocks.setdefault(
                name, Clock(name, self._times, self.gpu, **self._options)
            )
        if ignore is None:
            clock.ignore = self.ignore or name in self._disabled
        else:
            clock.ignore = ignore
            if not ignore:
                self._disabled.discard(name)
        if gpu is not None:
            clock.gpu = gpu
        if options:
            clock.set_options(**(self._options | options))
        return clock

    def disable(self, clock_names: Iterable[Hashable] | None = None) -> None:
        """Switch off some clocks, or all there are, until `clock(name, ignore=False)`."""
        for name in _chosen_names(clock_names, self.clocks):
            self._disabled.add(name)
            self.clocks[name].ignore = True

    def reset(self, keys: Iterable[Hashable] | None = None) -> None:
        """Forget some clocks and their durations, or all of them."""
        if keys is None:
            self._times, self.clocks, self._disabled = {}, {}, set()
            return
        resolve_pending()
        for name in _chosen_names(keys, {**self._times, **self.clocks}):
            self._times.pop(name, None)
            self.clocks.pop(name, None)
            self._disabled.discard(name)

    def stats(
        self,
        clock_names: Iterable[Hashable] | None = None,
        map_funcs: Mapping[Any, Callable[[float], float]] | None = None,
    ) -> Stats:
        """Return each clock's `mean`, sample `std` and `n`, with NaN if it has too few durations.

        `map_funcs` converts a clock's durations first: `{"forward": lambda s: batch_size / s}`.
        """
        times, convert = self.times, map_funcs or {}
        return {
            name: _moments([float(convert.get(name, float)(seconds)) for seconds in times[name]])
            for name in _chosen_names(clock_names, times)
        }

    def display(
        self,
        clock_names: Iterable[Hashable] | None = None,
        precision: int = 3,
        sort_keys_func: Callable[[Any], Any] | None = None,
        stats: Stats | None = None,
    ) -> str:
        """Return `stats` as text, a line for each clock: `forward : 0.251 ± 0.027 (n=10)`."""
        stats = self.stats(clock_names) if stats is None else stats
        names = sorted(stats, key=sort_keys_func) if sort_keys_func else list(stats)
        labels = _padded([str(name) for name in names], str.ljust)
        means = _padded([f"{stats[name]['mean']:.{precision}f}" for name in names], str.rjust)
        stds = _padded([f"{stats[name]['std']:.{precision}f}" for name in names], str.rjust)
        counts = _padded([str(stats[name]["n"]) for name in names], str.rjust)
        lines = []
        for name, label, mean, std, count in zip(names, labels, means, stds, counts, strict=True):
            spread = f"± {std}" if stats[name]["n"] > 1 else " " * (len(std) + 2)
            lines.append(f"{label} : {mean} {spread} (n={count})")
        return "\n".join(lines)

    def __repr__(self) -> str:
        counts = {name: len(times) for name, times in self.times.items()}
        return f"Timer(gpu={self.gpu}, ignore={self.ignore}, times={counts})"


def _chosen_names(chosen: Iterable[Hashable] | None, known: Iterable[Hashable]) -> list[Hashable]:
    """Return the known names that were chosen, in their own order. A string is one name."""
    if chosen is None:
        return list(known)
    wanted = {chosen} if isinstance(chosen, str) else set(chosen)
    return [name for name in tuple(known) if name in wanted]


def _moments(values: list[float]) -> dict[str, float]:
    count = len(values)
    mean = sum(values) / count if count else math.nan
    squares = sum((value - mean) ** 2 for value in values)
    std = math.sqrt(squares / (count - 1)) if count > 1 else math.nan
    return {"mean": mean, "std": std, "n": count}


def _padded(cells: list[str], justify: Callable[[str, int], str]) -> list[str]:
    width = max(map(len, cells), default=0)
    return [justify(cell, width) for cell in cells]


TIMER = Timer()
"""The global timer."""


def get_global_timer() -> Timer:
    """Return the timer that `timeit` uses unless it is given another."""
    return TIMER


def set_global_timer(timer: Timer) -> None:
    """Replace the global timer, also for functions that are already decorated."""
    global TIMER
    if not hasattr(timer, "clock"):
        raise TypeError(f"timer must be a Timer, not {timer!r}")
    TIMER = timer


def reset_global_timer() -> None:
    """Replace the global timer with an empty one."""
    set_global_timer(Timer())


@overload
def timeit(name: F) -> F: ...
@overload
def timeit(
    name: str | None = None,
    gpu: bool | None = False,
    timer: Timer | None = None,
    **options: Unpack[Keywords],
) -> Callable[[F], F]: ...
def timeit(
    name: Any = None, gpu: bool | None = False, timer: Timer | None = None, **options: Any
) -> Any:
    """Time each call of a function, coroutine or generator, in `timer` or the global timer.

    >>> @timeit(gpu=True)
    ... def train(): ...
    >>> get_global_timer().stats()["train"]
    """
    if callable(name):
        return timeit(None, gpu, timer, **options)(name)
    Options(**options)  # Refuse a mistake here, and not at the first call.

    def decorate(function: F) -> F:
        label = name_of(function, "__name__") if name is None else name

        def clock() -> Clock:
            return (TIMER if timer is None else timer).clock(label, gpu=gpu, **options)

        return timed(function, clock, lambda: clock().new_call())

    return decorate
