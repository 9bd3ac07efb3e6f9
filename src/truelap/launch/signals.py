"""Let a launched program get each signal exactly once, whoever it was sent to."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_RELAYED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_GRACE_S = 0.1


@contextmanager
def relaying_signals(
    child: "subprocess.Popen[bytes]", takes: Callable[[int], bool] = lambda _: True
) -> Iterator[None]:
    """While the child runs, the signals that it `takes` are its business. The launcher lives on."""
    with ExitStack() as stack:
        if os.name == "posix":
            witness = _Witness(child, takes)
            stack.callback(witness.dismiss)
            handler = witness.relay
        else:
            # A console sends Ctrl-C to every process in it, and there is no other signal.
            handler = _ignore
        for name in _RELAYED:
            if (number := getattr(signal, name, None)) and signal.getsignal(
                number
            ) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _ignore(number: int, frame: FrameType | None) -> None:
    pass


class _Witness:
    """An idle shell beside the child, which tells a signal to the group from one to us alone.

    Ctrl-C and schedulers signal the whole group, and the witness dies of it. `kill` signals
    only us, and must be passed on. If we are killed outright, the witness kills the child.
    """

    def __init__(self, child: "subprocess.Popen[bytes]", takes: Callable[[int], bool]) -> None:
        self._child, self._takes = child, takes
        self._shell = self._start()

    def relay(self, number: int, frame: FrameType | None) -> None:
        shell = self._shell
        try:
            shell.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            if self._takes(number):
                self._child.send_signal(number)
        else:
            self._shell = self._start()
            shell.communicate()

    def dismiss(self) -> None:
        self._shell.kill()
        self._shell.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        script = 'read line; kill -KILL "$0"'
        return subprocess.Popen(
            ["/bin/sh", "-c", script, str(self._child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
