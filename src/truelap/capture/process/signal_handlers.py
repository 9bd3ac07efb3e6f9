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
from typing import IO, Any

from truelap.capture.process.patches import Around, Patches

Handler = Callable[[int, FrameType | None], None]


class HiddenHandlers:
    """Each is in place only while the program leaves its signal at the default.

    The program is told that the default is what it has. Some, Lightning among them, call any
    handler that they find, and would otherwise be ended by ours.
    """

    def __init__(self, patches: Patches) -> None:
        self._ours: dict[int, Handler] = {}
        self._tripwires: dict[int, _Tripwire] = {}
        self._addresses: dict[int, int | None] = {}
        # `signal` looks these up at each call, so that it does not matter how it was imported.
        native = sys.modules["_signal"]
        self._get, self._set, self._default = native.getsignal, native.signal, native.SIG_DFL
        self._is_possible = threading.current_thread() is threading.main_thread()
        if self._is_possible:
            patches.wrap(native, "signal", self._program_sets)
            patches.wrap(native, "getsignal", self._program_gets)
            patches.on_undo(self._remove_all)

    def add(self, name: str, handler: Handler, *, watched: bool = False) -> None:
        """Handle a signal, where that can be done. `has_arrived` knows of a `watched` one."""
        number = getattr(signal, name, None)
        if number and self._is_possible and threading.current_thread() is threading.main_thread():
            self._ours[number] = handler
            if watched:
                with suppress(OSError):
                    self._tripwires[number] = _Tripwire(number)
            if self._get(number) == self._default and not _native_handler(number):
                self._install(number)

    def has(self, name: str) -> bool:
        """Whether the signal would reach our handler."""
        number = getattr(signal, name, 0)
        return self._is_in_place(number)

    def has_arrived(self, number: int) -> bool:
        """Whether it has come, even if the main thread is stuck where no handler can run."""
        return number in self._tripwires and self._tripwires[number].is_tripped()

    def _is_in_place(self, number: int) -> bool:
        return (
            number in self._addresses
            and self._get(number) is self._ours[number]
            and _native_handler(number) == self._addresses[number]
        )

    def _install(self, number: int) -> None:
        self._set(number, self._ours[number])
        if tripwire := self._tripwires.get(number):
            tripwire.arm()
        self._addresses[number] = _native_handler(number)

    def _program_gets(self, original: Around, number: int, /) -> Any:
        return self._shown(number, original(number))

    def _program_sets(self, original: Around, number: int, handler: Any, /) -> Any:
        if number not in self._ours or threading.current_thread() is not threading.main_thread():
            return original(number, handler)
        if tripwire := self._tripwires.get(number):
            tripwire.disarm()
        before = original(number, handler)
        if handler == self._default:
            self._install(number)
        return self._shown(number, before)

    def _shown(self, number: int, handler: Any) -> Any:
        return self._default if number in self._ours and handler is self._ours[number] else handler

    def _remove_all(self) -> None:
        for number in [number for number in self._ours if self._is_in_place(number)]:
            if tripwire := self._tripwires.get(number):
                tripwire.disarm()
            with suppress(ValueError):  # Only the main thread may, and another is about to exit.
                self._set(number, self._default)
        while self._tripwires:
            self._tripwires.popitem()[1].close()
        self._addresses.clear()


class _Tripwire:
    """faulthandler's native handler writes to a file at once, and then calls on Python's."""

    def __init__(self, number: int) -> None:
        self._number, self._is_armed = number, False
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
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

    def is_tripped(self) -> bool:
        return self._is_armed and bool(self._size())

    def _size(self) -> int | None:
        """None if the program has closed the descriptor, which may now be some other file's."""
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


def _native_handler(number: int) -> int | None:
    """Its address. Python knows nothing of a handler that a library has installed from C."""
    with suppress(Exception):
        import ctypes

        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        return get(int(number))  # type: ignore[no-any-return]
    return None
