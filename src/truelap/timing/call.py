"""One call of a lap or a clock on the slow path: with devices, watchers, pauses or overlaps."""

import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from threading import RLock, get_ident, get_native_id
from time import time_ns
from types import ModuleType
from typing import Generic, TypeVar

from truelap.errors import warn_once
from truelap.timing import tree
from truelap.timing.options import Options
from truelap.timing.stopwatch import Stopwatch
from truelap.timing.tally import Reading
from truelap.timing.watchers import Interval, listeners, running, safe_point, watchers

T = TypeVar("T")
_MAX_PENDING = 10_000


class Call:
    """A timed call. It runs from `start` to `stop`, less the time from each `pause` to `resume`.

    A lap's call always counts in the lap tree. A clock's call passes its reading to `record`, and
    counts in the tree only under a profile.
    """

    def __init__(
        self,
        name: str,
        options: Options,
        *,
        gpu: bool,
        record: Callable[[Reading], None] | None = None,
    ) -> None:
        self.reading: Reading | None = None
        self._name, self._options, self._record = name, options, record
        self._stopwatch = Stopwatch(options, gpu=gpu)
        self._frame: tree.Frame | None = None
        self._node: tree.Node | None = None
        self._interval: Interval | None = None
        self._end_nvtx_range: Callable[[], object] | None = None
        self._watched_pid: int | None = None

    def start(self) -> "Call":
        """Wait for earlier work, and start counting."""
        if listeners:
            safe_point(is_step=False)
        self._stopwatch.prepare()
        if watchers:
            self._watched_pid = os.getpid()
        if watchers or self._record is None:
            self._frame = tree.enter(self._name)
            self._node = self._frame[0]
        self._begin_interval()
        return self

    def take_over(
        self, began: float, frame: tree.Frame | None = None, interval: Interval | None = None
    ) -> "Call":
        """Continue a call that began on the fast path, at this reading of `perf_counter`."""
        self._frame, self._node = frame, frame[0] if frame else None
        if interval in running:
            self._interval, self._watched_pid = interval, os.getpid()
        self._stopwatch.resume(round(began * 1e9))
        return self

    def resume(self) -> None:
        """Start counting again after a pause."""
        self._stopwatch.prepare()
        self._begin_interval()

    def pause(self) -> None:
        """Stop counting, once the work queued so far is done."""
        try:
            self._stopwatch.pause()
        finally:
            if interval := self._interval:
                self._interval, now = None, time_ns()
                if running.pop(interval, True) is None:  # A forked child no longer has it.
                    for watcher in tuple(watchers):
                        watcher.ended(interval, now)
            if self._end_nvtx_range:
                self._end_nvtx_range()

    def stop(self) -> None:
        """End the call, and record it now or when its timestamps are in."""
        try:
            self.pause()
        finally:
            if self._frame:
                tree.leave(self._frame)
        if self._stopwatch.has_timestamps:
            _enqueue(self)
        else:
            self.resolve()

    def is_ready(self) -> bool:
        """Return whether `resolve` would return at once."""
        return self._stopwatch.is_ready()

    def resolve(self) -> None:
        """Wait for any timestamps, and give the reading to the tree, watchers and `record`."""
        self.reading = reading = self._stopwatch.reading()
        if self._node:
            self._node.add(reading)
            # A call that spans a fork is the parent's.
            if watchers and self._watched_pid == os.getpid():
                for watcher in tuple(watchers):
                    watcher.measured(self._node.path, reading)
        if self._record:
            self._record(reading)

    def _begin_interval(self) -> None:
        if self._options.nvtx:
            self._end_nvtx_range = _open_nvtx_range(self._name)
        if watchers:
            self._interval = interval = Interval(self._name, get_native_id(), time_ns())
            running[interval] = None
            for watcher in tuple(watchers):
                watcher.began(interval)
        self._stopwatch.resume()


_pending: deque[Call] = deque()
"""The calls that have ended on the host, but whose device timestamps are not yet in."""
_lock = RLock()
_inherited: list[object] = []


def _enqueue(call: Call) -> None:
    """Queue a call, and record the earlier ones that are ready. Only a full queue waits."""
    _pending.append(call)
    if _lock.acquire(blocking=False):
        try:
            while _pending and (len(_pending) > _MAX_PENDING or _pending[0].is_ready()):
                _pending.popleft().resolve()
        finally:
            _lock.release()


def resolve_pending(last: Call | None = None) -> None:
    """Wait for the calls that have ended so far, or for those up to `last`, and record them."""
    with _lock:
        calls = list(_pending)
        if last is not None:
            calls = calls[: calls.index(last) + 1] if last in calls else []
        for _ in calls:
            if _pending:
                _pending.popleft().resolve()


def _after_fork() -> None:
    """Set the parent's calls aside, still alive: freeing their events would touch its device."""
    global _pending, _lock
    _inherited.append(_pending)
    _pending, _lock = deque(), RLock()


class Overlaps(dict[object, list[T]], Generic[T]):
    """The calls that began while their clock was running, as a stack for each thread or task."""

    def push(self, call: T) -> None:
        """Add a call of this thread or task."""
        self.setdefault(_task_or_thread(), []).append(call)

    def take(self, *, from_any: bool) -> T | None:
        """Pop this thread or task's latest call or, failing that and if `from_any`, another's."""
        owner = _task_or_thread()
        if owner not in self and from_any:
            owner = next(reversed(list(self)), None)
        if not (stack := self.get(owner)):
            return None
        if len(stack) == 1:
            del self[owner]
        return stack.pop()


def _task_or_thread() -> object:
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    return task or get_ident()


def _open_nvtx_range(name: str) -> Callable[[], object] | None:
    """Start a range for Nsight, and return what ends it. Unlike pushed ones, these may overlap."""
    if nvtx := _nvtx_package():
        return partial(nvtx.end_range, nvtx.start_range(name))
    if nvtx := sys.modules.get("torch.cuda.nvtx"):
        with suppress(RuntimeError):  # A build without CUDA.
            return partial(nvtx.range_end, nvtx.range_start(name))
    warn_once("nvtx=True does nothing here: it needs PyTorch for CUDA, or `pip install nvtx`.")
    return None


@cache
def _nvtx_package() -> ModuleType | None:
    try:
        return import_module("nvtx")
    except ImportError:
        return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
