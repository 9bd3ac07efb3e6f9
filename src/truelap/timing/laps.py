"""`truelap.lap`: the everyday clock."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter_ns
from typing import Any, Unpack, overload

from truelap.devices import in_use
from truelap.errors import TruelapError
from truelap.timing.call import Call
from truelap.timing.compiling import is_in_compiled_call, itself, nothing, when_compiled
from truelap.timing.decorate import F, name_of, timed
from truelap.timing.options import PLAIN, Keywords, Options
from truelap.timing.overlaps import Overlaps
from truelap.timing.steps import listeners
from truelap.timing.tree import BATCH, Frame, current
from truelap.timing.watchers import watchers

DISABLED = os.environ.get("TRUELAP_DISABLE", "").lower() not in ("", "0", "false", "no")

# Bound once: Python makes a new method object for each call on an imported name.
_innermost, _make_innermost = current.get, current.set


class LapKeywords(Keywords, total=False):
    """The options of `lap`."""

    gpu: bool


def _no_lap(*args: object, **kwargs: object) -> object:
    return nullcontext()


class Lap(Frame):
    """What `lap` returns. Its first use, with no device or profile, allocates nothing more."""

    __slots__ = ("_began", "_gpu", "_later", "_name", "_options")

    _name: str
    _gpu: bool
    _options: Options
    _began: int | None
    _later: Overlaps[Call] | None

    @when_compiled(itself)
    def __enter__(self) -> "Lap":
        if (
            self._options.is_plain
            and not (watchers or listeners or in_use())
            and self._began is None
            and self._later is None
        ):
            # This is `Frame.open`, written out: a call would add a tenth to an empty lap.
            self._began = 0
            outer = _innermost()
            if not outer.is_open:
                outer = outer.outer
                if not outer.is_open:
                    outer = outer.nearest_open()
            try:
                self.node = outer.node.children[self._name]
            except KeyError:
                self.node = outer.node.child(self._name)
            self.outer = outer
            self.is_open = True
            _make_innermost(self)
            self._began = perf_counter_ns()
        else:
            if self._later is None:
                self._later = Overlaps()
            self._later.push(self._new_call().start())
        return self

    @when_compiled(nothing)
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        now = perf_counter_ns()
        began = self._began
        if self._later is not None or began is None or in_use():
            self._stop_slowly()
            return
        self.is_open = False
        if not self.outer.is_open:
            self.close()
        recent = self.node.recent
        recent.append(now - began)
        if len(recent) > BATCH:
            self.node.count_recent()

    def __call__(self, function: F) -> F:
        """Make a lap of each call of a function, coroutine or generator."""
        named = self._named(self._name or name_of(function, "__qualname__"))
        return timed(function, lambda: named._named(named._name), named._new_call)

    @when_compiled(_no_lap)
    def _named(self, name: str) -> "Lap":
        copy = Lap()
        copy._name, copy._gpu, copy._options = name, self._gpu, self._options
        copy._began = copy._later = None
        return copy

    def _new_call(self) -> Call:
        return Call(self._name, self._options, gpu=self._gpu)

    def _stop_slowly(self) -> None:
        is_running = self._began is not None and self.is_open
        if self._later and (call := self._later.take(anyones=not is_running)):
            call.stop()
        elif is_running and self._began is not None:
            self._new_call().take_over(self._began, self).stop()
        elif not is_in_compiled_call():
            raise TruelapError(f"lap {self._name!r} is not running; use it as `with lap(name):`")


class _Unnamed(Lap):
    """`lap()`, which can only take its name from a function."""

    def __enter__(self) -> "Lap":
        raise TruelapError('a lap around a block needs a name: `with truelap.lap("forward"):`')


class _Off(Lap):
    """Every lap, under `TRUELAP_DISABLE`."""

    def __enter__(self) -> "Lap":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass

    def __call__(self, function: F) -> F:
        return function


_OFF = _Off()


@overload
def lap(name: str = "", **options: Unpack[LapKeywords]) -> Lap: ...
@overload
def lap(name: F, **options: Unpack[LapKeywords]) -> F: ...
@when_compiled(_no_lap)
def lap(name: str | Callable[..., Any] = "", **options: Any) -> Any:
    """Time a block or a function, with the work that it queues on any device in use.

    `truelap.laps()` gives the tree of all laps, and a profile shows them beside its operators.

    >>> with truelap.lap("forward"):
    ...     loss = model(batch)
    >>> @truelap.lap("load", mode="events")
    ... def load(path): ...

    - `gpu=False` times the host alone, and `device=` adds a `Device` or a PyOpenCL queue.
    - `mode="events"` takes the device's timestamps in place of waiting for it.
    - `memory=True` records peak device memory, and `nvtx=True` emits an NVTX range.
    - `barrier=True` first waits for every `torch.distributed` rank.
    """
    if options or DISABLED or type(name) is not str or not name:
        return _unusual_lap(name, **options)
    made = Lap()
    made._name = name
    made._gpu = True
    made._options = PLAIN
    made._began = made._later = None
    return made


def _unusual_lap(name: object, *, gpu: bool = True, **options: Any) -> Any:
    checked = Options(**options) if options else PLAIN
    if callable(name):
        return _unusual_lap("", gpu=gpu, **options)(name)
    if not isinstance(name, str):
        raise TruelapError(f"a lap's name must be text, not {name!r}; try lap(str(name))")
    if DISABLED:
        return _OFF
    made = Lap() if name else _Unnamed()
    made._name, made._gpu, made._options = str.__str__(name), gpu, checked
    made._began = made._later = None
    return made
