"""A clock for one block, with the interface of torch_simple_timing's."""

import math
import os
import time
from collections.abc import Hashable, Sized
from time import perf_counter
from typing import Any, Self, Unpack

from truelap import devices
from truelap.base.user_code import user_frame
from truelap.errors import TruelapError
from truelap.timing.call import Call, Overlaps, resolve_pending
from truelap.timing.compiling import is_in_compiled_call, itself, nothing, when_compiled
from truelap.timing.options import PLAIN, Keywords, Options
from truelap.timing.tally import Reading
from truelap.timing.watchers import listeners, watchers

__all__ = ["Clock"]

Store = list[float] | dict[Any, list[float]]

_append = list[float].append

_FAST, _IGNORED = "fast", "ignored"
_Start = Call | str
"""A running call: a `Call`, `_FAST` if it needs only the host's clock, or `_IGNORED`."""


class Clock:
    """Time a block, as often as you like, and append each duration in seconds to `store`.

    `store` is a list, or a dict of lists by `name`. With `gpu=True` the clock first waits for
    earlier work on every device in use, and stops when the block's own work is done.
    It also takes `device`, `mode`, `memory`, `nvtx` and `barrier`, as `truelap.lap` does.

    >>> with Clock(gpu=True) as clock:
    ...     y = model(x)
    >>> clock.duration, clock.waited
    """

    def __init__(
        self,
        name: Hashable = None,
        store: Store | None = None,
        gpu: bool | None = False,
        ignore: bool | None = False,
        **options: Unpack[Keywords],
    ) -> None:
        self.name, self.store, self.gpu, self.ignore = name, store, gpu, ignore
        self._options = Options(**options) if options else PLAIN
        # `_first` is the running call, and `_later` has any that began before it stopped.
        self._first: _Start | None = None
        self._later: Overlaps[_Start] | None = None
        self._last: float | Call | None = None  # The fast path leaves only its seconds.
        self._began = self._call_began = -math.inf
        if isinstance(store, dict):
            if not isinstance(name, Hashable):
                raise TypeError(f"name {name!r} must be hashable, to be a key of the store")
            if name not in store:
                store[name] = []
        elif store is not None and not isinstance(store, list):
            raise _bad_store(store)

    @when_compiled(itself)
    def start(self) -> Self:
        """Start, and return the clock: `clock = Clock().start()`."""
        if (
            self.ignore
            or watchers
            or listeners
            or (self.gpu and perf_counter() > devices.absent_until and devices.any_in_use())
            or not self._options.is_plain
            or self._later
            or self._first is not None
        ):
            self._start_slowly()
        else:
            self._first = _FAST
            self._began = perf_counter()
        return self

    @when_compiled(nothing)
    def stop(self, _kind: object = None, _error: object = None, _traceback: object = None) -> None:
        """Stop, and store the duration.

        Raises `KeyError` if the name has gone from a dict store, and `TypeError` if the store
        is no longer a list or a dict of lists.
        """
        now = perf_counter()
        if (
            self._first is not _FAST
            or self._later
            or (self.gpu and now > devices.absent_until and devices.any_in_use())
        ):
            return self._stop_slowly()
        self._last = seconds = now - self._began
        self._first = None
        if type(self.store) is dict:
            try:
                return _append(self.store[self.name], seconds)
            except (KeyError, TypeError):
                pass  # `_store` says what is wrong.
        return self._store(seconds)

    __enter__ = start
    __exit__ = stop

    def __init_subclass__(cls) -> None:
        # `with` goes through a subclass's own `start` and `stop`.
        if "start" in vars(cls) and "__enter__" not in vars(cls):
            cls.__enter__ = lambda self: self.start()
        if "stop" in vars(cls) and "__exit__" not in vars(cls):
            cls.__exit__ = lambda self, *_: self.stop()

    @property
    def duration(self) -> float | None:
        """The seconds that the last block took. With timestamps, reading it waits for them."""
        return self._seconds("time_ns", self._last)

    @duration.setter
    def duration(self, seconds: float | None) -> None:
        self._last = seconds

    @property
    def host_duration(self) -> float | None:
        """The seconds that the host spent in the last block, as a plain timer would see them."""
        return self._seconds("host_ns", self._last)

    @property
    def device_duration(self) -> float | None:
        """The seconds between the last block's two device timestamps, or None without them."""
        return self._seconds("device_ns", None)

    @property
    def waited(self) -> float | None:
        """The seconds spent waiting for earlier work before the last block, outside `duration`."""
        return self._seconds("waited_ns", None if self._last is None else 0.0)

    @property
    def peak_bytes(self) -> int | None:
        """The most device memory in use during the last block. It needs `memory=True`."""
        reading = self._reading()
        return reading.peak_bytes if reading else None

    @property
    def start_time(self) -> float | None:
        """When the clock last started, as `time.time()` counts."""
        began = max(self._began, self._call_began)
        return time.time() - (perf_counter() - began) if math.isfinite(began) else None

    @property
    def end_time(self) -> float | None:
        """When the last block ended: `start_time` plus `duration`."""
        seconds, start = self.duration, self.start_time
        return None if seconds is None or start is None else start + seconds

    def __repr__(self) -> str:
        seconds, store = self.duration, self.store
        shown = (
            {key: _type_and_size(times) for key, times in store.items()}
            if isinstance(store, dict)
            else _type_and_size(store)
        )
        fields = f"store={shown}, name={self.name}, gpu={self.gpu}, ignore={self.ignore}"
        last = "" if seconds is None else f" | duration={seconds:.3f}"
        return f"{type(self).__name__}({fields}{last})"

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy, which has the durations but is not running."""
        return {**vars(self), "_last": self.duration, "_first": None, "_later": None}

    def set_options(self, **options: Unpack[Keywords]) -> None:
        """Replace `device`, `mode`, `memory`, `nvtx` and `barrier`, from the next start on."""
        self._options = Options(**options)

    def new_call(self) -> Call | None:
        """Return a call that `timeit` can pause at each `yield`, or None if this is ignored."""
        return None if self.ignore else self._make_call()

    def _make_call(self) -> Call:
        name = _default_name() if self.name is None else str(self.name)
        return Call(name, self._options, gpu=bool(self.gpu), record=self._record)

    def _start_slowly(self) -> None:
        start: _Start = _IGNORED
        if call := self.new_call():
            start, self._call_began = call.start(), perf_counter()
        later: Overlaps[_Start] = Overlaps()
        # With no function call between a test and its assignment, threads cannot switch there.
        if not self._later and self._first is None:
            self._first = start
            return
        if self._later is None:
            self._later = later
        self._later.push(start)

    def _stop_slowly(self) -> None:
        began = self._began
        start = self._later.take(from_any=self._first is None) if self._later else None
        if start is None:
            start, self._first = self._first, None
        if start is _FAST:
            start = self._make_call().take_over(began)
        if isinstance(start, Call):
            self._last = start
            start.stop()
        elif start is None and not (self.ignore or is_in_compiled_call()):
            which = "this clock" if self.name is None else f"clock {self.name!r}"
            raise TruelapError(
                f"{which} is not running; call start() before stop(), or use it in a `with` block"
            )

    def _record(self, reading: Reading) -> None:
        self._store(reading.time_ns / 1e9)

    def _store(self, seconds: float) -> None:
        times = self.store
        if isinstance(times, dict):
            if self.name not in times:
                raise KeyError(
                    f"{self.name!r} has gone from the clock's store; put it back, "
                    "or make a new clock after changing the store"
                )
            if not isinstance(times := times[self.name], list):
                raise TypeError(f"store[{self.name!r}] must be a list, not {type(times).__name__}")
        if isinstance(times, list):
            times.append(seconds)
        elif times is not None:
            raise _bad_store(times)

    def _reading(self) -> Reading | None:
        if not isinstance(last := self._last, Call):
            return None
        if last.reading is None:
            resolve_pending(last)
        return last.reading

    def _seconds(self, field: str, default: object) -> float | None:
        if reading := self._reading():
            ns: int | None = getattr(reading, field)
            return None if ns is None else ns / 1e9
        return default if isinstance(default, float | int) else None


def _bad_store(store: object) -> TypeError:
    return TypeError(f"store must be a list or a dict of lists, not {type(store).__name__}")


def _type_and_size(value: object) -> str:
    size = f"[{len(value)}]" if isinstance(value, Sized) else ""
    return f"<{type(value).__name__}{size}>"


def _default_name() -> str:
    """Return the name that a profile shows for a clock that has none."""
    frame = user_frame()
    if frame is None:
        return "clock"
    return f"clock at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
