"""Signal handlers that stand in for the default action, out of the program's sight."""

import faulthandler
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from truelap.capture.process.patches import Around, Patches

Handler = Callable[[int, FrameType | None], None]


class HiddenHandlers:
    """Handlers that are installed only while the program leaves their signals at the default.

    The program is told that the default is what it has. Some, Lightning among them, call any
    handler that they find, and would otherwise be ended by ours.
    """

    def __init__(self, patches: Patches) -> None:
        self._handlers: dict[int, Handler] = {}
        self._detectors: dict[int, _ArrivalDetector] = {}
        self._addresses: dict[int, int | None] = {}
        # `signal` looks these up at each call, so that it does not matter how it was imported.
        native = sys.modules["_signal"]
        self._get, self._set, self._default = native.getsignal, native.signal, native.SIG_DFL
        self._is_possible = is_main_thread()
        if self._is_possible:
            patches.wrap(native, "signal", self._on_signal)
            patches.wrap(native, "getsignal", self._on_getsignal)
            patches.on_undo(self._remove_all)

    def add(self, name: str, handler: Handler, *, detect_arrival: bool = False) -> None:
        """Handle a signal, if this platform and thread can. `has_arrived` needs the option."""
        number = getattr(signal, name, None)
        if number and self._is_possible and is_main_thread():
            self._handlers[number] = handler
            if detect_arrival:
                with suppress(OSError):
                    self._detectors[number] = _ArrivalDetector(number)
            if self._get(number) == self._default and not _native_handler(number):
                self._install(number)

    def has(self, name: str) -> bool:
        """Return whether the signal would reach our handler."""
        return self._is_in_place(getattr(signal, name, 0))

    def has_arrived(self, number: int) -> bool:
        """Return whether a signal has come, even if Python has been unable to run its handler."""
        return number in self._detectors and self._detectors[number].has_fired()

    def _is_in_place(self, number: int) -> bool:
        return (
            number in self._addresses
            and self._get(number) is self._handlers[number]
            and _native_handler(number) == self._addresses[number]
        )

    def _install(self, number: int) -> None:
        self._set(number, self._handlers[number])
        if detector := self._detectors.get(number):
            detector.arm()
        self._addresses[number] = _native_handler(number)

    def _on_getsignal(self, original: Around, number: int, /) -> Any:
        return self._hide_ours(number, original(number))

    def _on_signal(self, original: Around, number: int, handler: Any, /) -> Any:
        if number not in self._handlers or not is_main_thread():
            return original(number, handler)
        if detector := self._detectors.get(number):
            detector.disarm()
        before = original(number, handler)
        if handler == self._default:
            self._install(number)
        return self._hide_ours(number, before)

    def _hide_ours(self, number: int, handler: Any) -> Any:
        is_ours = number in self._handlers and handler is self._handlers[number]
        return self._default if is_ours else handler

    def _remove_all(self) -> None:
        for number in [number for number in self._handlers if self._is_in_place(number)]:
            if detector := self._detectors.get(number):
                detector.disarm()
            with suppress(ValueError):  # Only the main thread may, and another is about to exit.
                self._set(number, self._default)
        while self._detectors:
            self._detectors.popitem()[1].close()
        self._addresses.clear()


class _ArrivalDetector:
    """Detects a signal through faulthandler, which writes a file at once and then tells Python."""

    def __init__(self, number: int) -> None:
        self._number, self._is_armed = number, False
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._inode = os.fstat(self._file.fileno()).st_ino

    def arm(self) -> None:
        if sys.platform != "win32" and self._size() is not None:
            faulthandler.register(self._number, self._file, all_threads=False, chain=True)
            self._is_armed = True

    def disarm(self) -> None:
        if sys.platform != "win32" and self._is_armed:
            faulthandler.unregister(self._number)
            self._is_armed = False

    def close(self) -> None:
        if not self._is_armed and self._size() is not None:
            self._file.close()

    def has_fired(self) -> bool:
        return self._is_armed and bool(self._size())

    def _size(self) -> int | None:
        """Return the file's size, or None if the program closed (and maybe reused) its number."""
        with suppress(OSError, ValueError):
            status = os.fstat(self._file.fileno())
            return status.st_size if status.st_ino == self._inode else None
        return None


def die_of(number: int) -> None:
    """Take a signal's default action, from any thread."""
    with suppress(Exception):
        import ctypes

        ctypes.pythonapi.PyOS_setsig(int(number), None)
        os.kill(os.getpid(), number)
    os._exit(128 + number)


def is_main_thread() -> bool:
    """Return whether this is the only thread that may set a signal's handler."""
    return threading.current_thread() is threading.main_thread()


def _native_handler(number: int) -> int | None:
    """Return the address of a signal's C handler. Python knows nothing of one installed from C."""
    with suppress(Exception):
        import ctypes

        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        return get(int(number))  # type: ignore[no-any-return]
    return None
